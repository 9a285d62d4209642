"""One commit while it is being made: what its verb works on, and what the guard then judges."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from intentlog.protocol.asking import Asking
from intentlog.protocol.state import tree
from intentlog.protocol.state.cells import Cell, Fact, Folder, Said
from intentlog.protocol.state.editor import Editor
from intentlog.protocol.state.memory import Memory
from intentlog.protocol.state.paths import Path
from intentlog.protocol.state.rows import Revision
from intentlog.protocol.state.values import Value
from intentlog.protocol.state.why import Why


class Author(NamedTuple):
    agent: str  # As the caller names it.
    principal: str  # Its token's id, which it cannot choose.
    governs: bool


class Op(NamedTuple):
    path: Path
    cell: Cell | None  # None deletes.
    raw: bool  # Whether the caller chose the path, and not a verb.


class EntryEvent(NamedTuple):
    entry_id: UUID
    chain_id: UUID
    entry_at: int


@dataclass
class Job:
    memory: Memory
    workspace_id: int
    clock: int
    now: datetime
    author: Author
    why: Why
    said: list[Said]  # The message's values, in the order of `Verb.values`.
    said_id: UUID  # The commit that said them: this one, or the held one that it releases.
    commit_id: UUID
    draft_id: UUID | None
    branch: str
    head: Revision
    main: Folder
    editor: Editor
    size: int  # Of all that a reader of the commit is shown.
    source: int | None = None  # What a merge takes from. A release has it already.

    ops: list[Op] = field(default_factory=list)
    read: list[Path] = field(default_factory=list)
    touched: dict[Path, Path] = field(default_factory=dict)  # With as much of each as may be kept.
    missing: list[Path] = field(default_factory=list)  # Objects that a patch did not find.
    action: str | None = None  # What policies call a change that has no path.
    merges: bool = False
    other_parent: Revision | None = None
    moves_to: Revision | None = None  # An existing revision that the branch now stands at.
    subject: str | None = None
    entry: EntryEvent | None = None
    details: dict[str, object] = field(default_factory=dict)  # For its receipt.

    def before(self) -> Folder:
        return self.head.root(self.workspace_id)

    def after(self) -> Folder:
        return self.moves_to.root(self.workspace_id) if self.moves_to else self.editor.root

    def apply(self, op: Op) -> Asking[None]:
        self.ops.append(op)
        if op.cell is None:
            return (yield from self.editor.delete(op.path))
        yield from self.editor.set(op.path, op.cell)

    def set(self, path: Path, cell: Cell) -> Asking[None]:
        return self.apply(Op(path, cell, raw=False))

    def set_fact(self, path: Path, value: Value) -> Asking[None]:
        return self.set(path, Fact(self.clock, value))

    def delete(self, path: Path) -> Asking[None]:
        return self.apply(Op(path, None, raw=False))

    def lookup(self, path: Path) -> Asking[Cell | None]:
        return tree.lookup(self.memory, self.editor.root, path)

    def peek(self, path: Path, default: Value = None) -> Asking[Value]:
        """Read one of the workspace's own documents, which are on `main`."""
        return tree.peek(self.memory, self.main, path, default)
