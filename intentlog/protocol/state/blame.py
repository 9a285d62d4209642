"""Find the commits that changed the value at a path, following first parents."""

from typing import NamedTuple

from intentlog.protocol.asking import Asking
from intentlog.protocol.state import pages, tree
from intentlog.protocol.state.ancestry import revision_at
from intentlog.protocol.state.cells import Cell, Folder
from intentlog.protocol.state.diff import same
from intentlog.protocol.state.limits import STEPS_MAX
from intentlog.protocol.state.memory import Memory
from intentlog.protocol.state.paths import Path
from intentlog.protocol.state.rows import Revision

_PAGE_STEPS = STEPS_MAX // 4


class Changes(NamedTuple):
    found: list[Revision]  # Newest first.
    rest: Revision | None  # Where to go on from, unless the path was not there before.


def changes(
    memory: Memory, workspace_id: int, revision: Revision, path: Path, count: int
) -> Asking[Changes]:
    """Return up to `count`. Any number of commits may write the same value, so it may be none."""
    found: list[Revision] = []
    steps_max = memory.steps + _PAGE_STEPS
    cell = yield from tree.lookup(memory, revision.root(workspace_id), path)
    while cell and revision.clock:
        clock = yield from _last_written(memory, revision, revision.root(workspace_id), path)
        writer = yield from revision_at(memory, workspace_id, clock)
        revision = yield from revision_at(memory, workspace_id, writer.parent)
        earlier = yield from tree.lookup(memory, revision.root(workspace_id), path)
        if not (yield from same(memory, earlier, cell)):
            found.append(writer)
        cell = earlier
        if len(found) == count or memory.steps > steps_max:
            break
    return Changes(found, revision if cell and revision.clock else None)


def _last_written(memory: Memory, revision: Revision, root: Folder, path: Path) -> Asking[int]:
    """Return the last clock that wrote at or below a path, or put a whole cell above it.

    What a merge brought in has another branch's clocks inside it, but the merge's own is later.
    """
    cell: Cell | None = root
    placed, changed = 0, revision.clock
    for key in path:
        slot = (yield from pages.find(memory, cell, key)) if isinstance(cell, Folder) else None
        if slot is None:
            return placed
        cell, placed, changed = slot.cell, max(placed, slot.placed), slot.changed
    return max(placed, changed)
