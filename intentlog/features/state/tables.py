"""How the tables of shared state move with a workspace."""

from collections.abc import Callable
from typing import Any

from intentlog.features.state.rules.renumbering import renumber, renumber_edits, renumber_page
from intentlog.registry import Table

_Row = dict[str, Any]


def _in_bytes(
    column: str, change: Callable[[bytes, int, int], bytes]
) -> Callable[[_Row, int, int], _Row]:
    def convert(row: _Row, old: int, new: int) -> _Row:
        stored = bytes.fromhex(row[column].removeprefix("\\x"))
        return row | {column: "\\x" + change(stored, old, new).hex()}

    return convert


def _own_key(row: _Row, old: int, new: int) -> _Row:
    return row | {"writer_workspace_id": renumber(row["writer_workspace_id"], old, new)}


TABLES = [
    Table("state_clocks", omit=["reserved_by", "reserved_until"]),
    Table(
        "state_commits",
        values={"hashed_workspace": "coalesce(t.hashed_workspace, t.workspace_id)"},
        convert=_in_bytes("edits", renumber_edits),
    ),
    Table("state_pages", convert=_in_bytes("body", renumber_page)),
    Table("state_keys", convert=_own_key),
    Table("state_branches"),
    Table("state_messages"),
    Table("state_values"),
    Table("state_holds"),
    Table("state_events"),
    Table("state_amendments", stays="Drafts are in Redis, and do not move."),
]
