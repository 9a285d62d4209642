"""Move the rows of `protocol.rows` in and out of their tables, many at a time."""

from collections.abc import AsyncIterator, Sequence
from datetime import datetime
from functools import cache
from types import UnionType
from typing import Any, get_args, get_type_hints
from uuid import UUID

from intentlog.protocol.generic.audit import AuditRecord
from intentlog.protocol.lifecycle import Status
from intentlog.protocol.rows import (
    BindingRow,
    DeadLetterRow,
    EpisodeRow,
    ErasureRow,
    NodeRow,
    OutcomeRow,
    PartRow,
    SaltRow,
    SealRow,
    SegmentRow,
)
from intentlog.stores.postgres.database import Connection, Database

TABLES: dict[type, str] = {
    EpisodeRow: "intentlog.episodes",
    SegmentRow: "intentlog.segments",
    NodeRow: "intentlog.nodes",
    PartRow: "intentlog.parts",
    SaltRow: "intentlog.salts",
    BindingRow: "intentlog.bindings",
    ErasureRow: "intentlog.erasures",
    SealRow: "intentlog.seals",
    AuditRecord: "intentlog.audit_records",
    OutcomeRow: "intentlog.outcomes",
    DeadLetterRow: "intentlog.dead_letters",
}

# Arrays cannot nest unevenly, so a list of ids travels as one text.
_IDS = tuple[str, ...]

_SQL_TYPES: dict[object, str] = {
    UUID: "uuid",
    int: "int8",
    str: "text",
    Status: "text",
    _IDS: "text",
    bytes: "bytea",
    bool: "bool",
    datetime: "timestamptz",
}


@cache
def _fields(row_type: type) -> dict[str, object]:
    """Return each field's type, with `| None` taken off."""
    hints = get_type_hints(row_type).items()
    return {
        name: get_args(hint)[0] if isinstance(hint, UnionType) else hint for name, hint in hints
    }


def columns(row_type: type, table_alias: str = "") -> str:
    return ", ".join(f"{table_alias}.{name}".lstrip(".") for name in _fields(row_type))


@cache
def _unnest(row_type: type) -> str:
    """Return a query that turns one array for each column into rows.

    COPY is no faster at this size, and a client paused in the middle of one keeps its locks
    past every server-side time-out.
    """
    fields = _fields(row_type)
    arrays = (f"${n}::{_SQL_TYPES[kind]}[]" for n, kind in enumerate(fields.values(), 1))
    values = (
        f"string_to_array({name}, ' ') AS {name}" if kind == _IDS else name
        for name, kind in fields.items()
    )
    return f"SELECT {', '.join(values)} FROM unnest({', '.join(arrays)}) AS t({columns(row_type)})"


def _arrays(row_type: type, rows: Sequence[tuple[Any, ...]]) -> list[Sequence[Any]]:
    kinds = _fields(row_type).values()
    return [
        [" ".join(ids) for ids in column] if kind == _IDS else column
        for kind, column in zip(kinds, zip(*rows, strict=True), strict=True)
    ]


async def insert(tx: Connection, row_type: type, rows: Sequence[tuple[Any, ...]]) -> None:
    if rows:
        sql = f"INSERT INTO {TABLES[row_type]} ({columns(row_type)}) {_unnest(row_type)}"
        await tx.execute(sql, *_arrays(row_type, rows))


async def update_by_id(tx: Connection, row_type: type, rows: Sequence[tuple[Any, ...]]) -> None:
    if rows:
        sql = f"""
            UPDATE {TABLES[row_type]} stored
            SET ({columns(row_type)}) = ({columns(row_type, "fresh")})
            FROM ({_unnest(row_type)}) fresh WHERE stored.id = fresh.id
        """
        await tx.execute(sql, *_arrays(row_type, rows))


async def pages(
    database: Database, row_type: type, names: str, episode_id: UUID, size: int
) -> AsyncIterator[list[Any]]:
    """Yield all of an episode's rows, in the order of the first column in `names`."""
    order, after = names.partition(",")[0], -1 << 63
    while rows := await database.fetch(
        f"""
        SELECT {names} FROM {TABLES[row_type]} t
        WHERE episode_id = $1 AND t.{order} > $2 ORDER BY t.{order} LIMIT $3
        """,
        episode_id,
        after,
        size,
    ):
        yield rows
        if len(rows) < size:
            return
        after = rows[-1][0]


def episode_row(record: Any) -> EpisodeRow:
    values = {name: record[name] for name in _fields(EpisodeRow)}
    values["status"] = Status(values["status"])
    return EpisodeRow(**values)
