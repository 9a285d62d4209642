"""Everything that a commit touches, so that every way of writing a path is judged alike."""

from typing import NamedTuple

from intentlog.protocol.asking import Asking, together
from intentlog.protocol.state import tree
from intentlog.protocol.state.cells import Cell
from intentlog.protocol.state.diff import Delta, diff, merge_diff
from intentlog.protocol.state.job import Job
from intentlog.protocol.state.memory import Memory
from intentlog.protocol.state.paths import Path


class Touch(NamedTuple):
    action: str  # "set" or "delete".
    path: Path
    cell: Cell | None  # What is set.


def deltas_of(job: Job) -> Asking[list[Delta]]:
    return (merge_diff if job.merges else diff)(job.memory, job.before(), job.after())


def touches_of(job: Job, deltas: list[Delta]) -> Asking[list[Touch]]:
    """Return the ops, each path whose value went or was replaced, and each leaf below those."""
    found = [Touch("set" if op.cell else "delete", op.path, op.cell) for op in job.ops]
    for touches in (yield from together(_of_delta(job.memory, delta) for delta in deltas)):
        found += touches
    return found


def _of_delta(memory: Memory, delta: Delta) -> Asking[list[Touch]]:
    kind, path, old, new = delta
    if kind in ("member_added", "member_removed"):
        return [Touch("set" if new else "delete", path, new)]
    gone, made = yield from together(_leaves(memory, path, cell) for cell in (old, new))
    found = [Touch("set", at, cell) for at, cell in made]
    found += (Touch("delete", at, None) for at, _ in gone if at != path)
    # A map that is new may be no more than a parent of what was written.
    return [*found, Touch("set" if new else "delete", path, new)] if old else found


def _leaves(memory: Memory, path: Path, cell: Cell | None) -> Asking[list[tuple[Path, Cell]]]:
    if cell is None:
        return []
    folder = yield from tree.opened(memory, cell)
    inner = (yield from tree.children(memory, folder)) if folder and folder.kind != "set" else {}
    below = yield from together(_leaves(memory, (*path, key), inner[key]) for key in inner)
    return [leaf for leaves in below for leaf in leaves] or [(path, cell)]
