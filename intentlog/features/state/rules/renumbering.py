"""Give stored edits and pages another workspace id, as an import must."""

from typing import TypeVar

from msgspec.structs import replace

from intentlog.features.state.model import cells
from intentlog.features.state.model.cells import Cell, Folder, InlineValue
from intentlog.features.state.model.rows import CommitRow

C = TypeVar("C", bound=Cell | None)


def renumber(workspace_id: int, old: int, new: int) -> int:
    if workspace_id != old:
        raise ValueError("its state has values that were merged from another workspace")
    return new


def renumber_edits(edits: bytes, old: int, new: int) -> bytes:
    if not edits:
        return edits
    return cells.encode([(path, _cell(cell, old, new)) for path, cell in cells.decode_edits(edits)])


def renumber_page(body: bytes, old: int, new: int) -> bytes:
    if isinstance(page := cells.decode_page(body), list):
        return body
    return cells.encode(
        {key: replace(slot, cell=_cell(slot.cell, old, new)) for key, slot in page.items()}
    )


def original_hash(commit: CommitRow, hashed_workspace: int | None) -> bytes:
    """Return the hash that the audit chain should have for a commit, imported or not."""
    if hashed_workspace is None:
        return commit.hash()
    try:
        edits = renumber_edits(commit.edits, commit.workspace_id, hashed_workspace)
    except ValueError:
        return b""  # It is damaged, so it matches no record.
    return commit._replace(workspace_id=hashed_workspace, edits=edits).hash()


def _cell(cell: C, old: int, new: int) -> C:
    if cell is None or isinstance(cell, InlineValue):
        return cell
    changes: dict[str, object] = {}
    if isinstance(cell, Folder):
        changes["under"] = _cell(cell.under, old, new)
    if cell.workspace_id:  # A folder that has no pages yet has no workspace either.
        changes["workspace_id"] = renumber(cell.workspace_id, old, new)
    return replace(cell, **changes)
