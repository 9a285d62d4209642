"""Queries on the outbox table.

A relay names a row by its id and its key. So one that wakes from a pause cannot touch a row that
has been retried since, or another row with the same id.
"""

from collections.abc import Sequence

from intentlog.features.relay.database import Database
from intentlog.features.relay.model import ROW_BYTES_MAX, Head, RefusedRow, Row
from intentlog.features.relay.schema import create_table, quoted
from intentlog.protocol.errors import Problem

_THESE = "id = ANY($1::bigint[]) AND key = ANY($2::uuid[]) AND refused_at IS NULL"
_REFUSED = "target IS NULL AND ($1::bigint[] IS NULL OR id = ANY($1))"
# The next key follows from the last, so a row that a backup brings back meets its own write again.
_AFRESH = """
    key = left(encode(sha256(uuid_send(key)), 'hex'), 32)::uuid, leased_until = NULL,
    refused_at = NULL, refusal_code = NULL, refusal = NULL
"""


class Table:
    def __init__(self, database: Database, name: str) -> None:
        self._fetch = database.fetch
        self._name = name
        self._table = quoted(name)

    async def create(self) -> None:
        await self._fetch(create_table(self._name))
        await self.heads(0, 1)  # This fails if another kind of table has the name.

    async def heads(self, from_target: int, limit: int) -> list[Head]:
        """Return each target's first row, with one index probe for each, however many wait.

        No position is kept in the sequence of ids, so a row that commits late is found too.
        """
        first = f"""
            SELECT target, id, key, bytes, coalesce(leased_until > now(), false) FROM {self._table}
        """
        sql = f"""
            WITH RECURSIVE heads AS (
                ({first} WHERE target >= $1 ORDER BY target, id LIMIT 1)
                UNION ALL
                SELECT next.* FROM heads, LATERAL (
                    {first} WHERE target > heads.target ORDER BY target, id LIMIT 1
                ) next
            )
            SELECT * FROM heads LIMIT $2
        """
        return [Head(*row) for row in await self._fetch(sql, from_target, limit)]

    async def lease(self, heads: Sequence[Head], seconds: float) -> list[Row]:
        """Return those that no other relay has taken meanwhile."""
        sql = f"""
            UPDATE {self._table} SET leased_until = now() + make_interval(secs => $3)
            WHERE id = ANY(ARRAY(
                SELECT id FROM {self._table}
                WHERE {_THESE} AND coalesce(leased_until <= now(), true) FOR UPDATE SKIP LOCKED
            ))
            RETURNING id
        """
        leased = {row["id"] for row in await self._fetch(sql, *_names(heads), seconds)}
        # Apart, since a server that waits for a paused relay to read would keep the rows locked.
        return await self._read([head for head in heads if head.id in leased]) if leased else []

    async def _read(self, heads: Sequence[Head]) -> list[Row]:
        texts = ", ".join(
            f"coalesce(CASE WHEN bytes <= {ROW_BYTES_MAX} THEN {column}::text END, '')"
            for column in ("thread", "collection", "document_id", "content", "options")
        )
        sql = f"""
            SELECT id, key, bytes, action, episode_id, {texts} FROM {self._table} WHERE {_THESE}
        """
        return [Row(*row) for row in await self._fetch(sql, *_names(heads))]

    async def remove(self, rows: Sequence[Row]) -> int:
        sql = f"DELETE FROM {self._table} WHERE {_THESE} RETURNING id"
        return len(await self._fetch(sql, *_names(rows)))

    async def set_aside(self, row: Row, problem: Problem) -> bool:
        sql = f"""
            UPDATE {self._table} SET refused_at = now(), refusal_code = $3, refusal = $4
            WHERE {_THESE} RETURNING id
        """
        return bool(await self._fetch(sql, *_names([row]), problem.code, problem.message))

    async def renew_key(self, row: Row) -> None:
        await self._fetch(f"UPDATE {self._table} SET {_AFRESH} WHERE {_THESE}", *_names([row]))

    async def last_id(self) -> int:
        return int((await self._fetch(f"SELECT coalesce(max(id), 0) FROM {self._table}"))[0][0])

    async def has_waiting(self, up_to_id: int) -> bool:
        sql = f"SELECT FROM {self._table} WHERE id <= $1 AND target IS NOT NULL LIMIT 1"
        return bool(await self._fetch(sql, up_to_id))

    async def refused(self, ids: Sequence[int] | None, after_id: int = 0) -> list[RefusedRow]:
        """Return one page of the rows that are set aside. With no `ids`, any of them."""
        sql = f"""
            SELECT id, action, episode_id,
                left(thread, 1024), left(collection, 1024), left(document_id, 1024),
                refused_at, refusal_code, refusal
            FROM {self._table} WHERE {_REFUSED} AND id > $2 ORDER BY id LIMIT 1000
        """
        return [RefusedRow(*row) for row in await self._fetch(sql, ids, after_id)]

    async def retry(self, ids: Sequence[int] | None) -> list[int]:
        sql = f"UPDATE {self._table} SET {_AFRESH} WHERE {_REFUSED} RETURNING id"
        return [row["id"] for row in await self._fetch(sql, ids)]

    async def drop(self, ids: Sequence[int] | None) -> list[int]:
        sql = f"DELETE FROM {self._table} WHERE {_REFUSED} RETURNING id"
        return [row["id"] for row in await self._fetch(sql, ids)]


def _names(rows: Sequence[Row | Head]) -> tuple[list[int], list[object]]:
    return [row.id for row in rows], [row.key for row in rows]
