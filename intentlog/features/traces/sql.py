"""Queries for recording traces."""

from collections.abc import Collection, Sequence
from typing import NamedTuple
from uuid import UUID

from intentlog.stores.postgres.database import Database
from intentlog.stores.postgres.nodes import is_erased
from intentlog.stores.postgres.tables import array_parameter, array_text

_THREADS_PER_TRACE = 16


class Thread(NamedTuple):
    key: str
    id: UUID


async def secret(database: Database, workspace_id: int) -> bytes:
    sql = "SELECT intentlog.keyed_digest($1, 'secret', 'traces')"
    [found] = await database.fetch_column(sql, workspace_id)
    return bytes(found)


async def threads_of(
    database: Database, workspace_id: int, trace_ids: Collection[str]
) -> dict[str, list[Thread]]:
    """Return the threads in which each trace has calls, that of its newest call first."""
    sql = f"""
        SELECT wanted, thread, thread_id FROM unnest($2::uuid[]) wanted, LATERAL (
            SELECT e.thread, e.thread_id, max(c.started_at) AS newest FROM (
                SELECT * FROM intentlog.calls WHERE trace_id = wanted OFFSET 0
            ) c, LATERAL (
                SELECT thread, thread_id FROM intentlog.episodes WHERE id = c.episode_id OFFSET 0
            ) e WHERE c.workspace_id = $1 AND e.thread IS NOT NULL
            GROUP BY 1, 2 ORDER BY 3 DESC LIMIT {_THREADS_PER_TRACE}
        ) found ORDER BY newest DESC
    """
    rows = await database.fetch(sql, workspace_id, list(map(UUID, trace_ids))) if trace_ids else []
    threads: dict[str, list[Thread]] = {}
    for trace_id, key, thread_id in rows:
        threads.setdefault(trace_id.hex, []).append(Thread(key, thread_id))
    return threads


async def erased(database: Database, workspace_id: int, trace_ids: Collection[str]) -> set[str]:
    """Return the traces that have had calls, all of which are erased."""
    calls = "SELECT FROM intentlog.calls c WHERE trace_id = wanted AND workspace_id = $1"
    sql = f"""
        SELECT wanted FROM unnest($2::uuid[]) wanted WHERE (EXISTS ({calls} OFFSET 0) OR EXISTS (
            SELECT FROM intentlog.erased_traces WHERE workspace_id = $1
            AND digest = intentlog.keyed_digest($1, 'trace', wanted::text) OFFSET 0
        )) AND NOT EXISTS ({calls} AND NOT {is_erased("c")} OFFSET 0)
    """
    found = await database.fetch_column(sql, workspace_id, list(map(UUID, trace_ids)))
    return {trace_id.hex for trace_id in found}


async def known_refs(database: Database, refs: Sequence[tuple[UUID, UUID]]) -> set[UUID]:
    """Take pairs of a thread's id and a ref, and return the refs that their threads have."""
    sql = f"""
        SELECT wanted FROM unnest({array_parameter(1, "uuid")}, {array_parameter(2, "uuid")})
        AS k(thread, wanted) WHERE EXISTS (
            SELECT FROM intentlog.thread_messages WHERE thread_id = thread AND ref = wanted OFFSET 0
        )
    """
    arrays = (array_text(column) for column in zip(*refs, strict=True))
    return set(await database.fetch_column(sql, *arrays)) if refs else set()
