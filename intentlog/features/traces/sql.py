"""Queries for recording traces."""

from collections.abc import Collection
from uuid import UUID

from intentlog.stores.postgres.database import Database


async def secret(database: Database, workspace_id: int) -> bytes:
    sql = "SELECT intentlog.keyed_digest($1, 'secret', 'traces')"
    [found] = await database.fetch_column(sql, workspace_id)
    return bytes(found)


async def threads_of(
    database: Database, workspace_id: int, trace_ids: Collection[str]
) -> dict[str, str]:
    """Return the key of the thread in which each trace has its newest call."""
    sql = """
        SELECT wanted, found.thread FROM unnest($2::uuid[]) wanted, LATERAL (
            SELECT (SELECT thread FROM intentlog.episodes WHERE id = c.episode_id) FROM (
                SELECT * FROM intentlog.calls WHERE trace_id = wanted OFFSET 0
            ) c WHERE workspace_id = $1 ORDER BY started_at DESC LIMIT 1
        ) found WHERE found.thread IS NOT NULL
    """
    rows = await database.fetch(sql, workspace_id, list(map(UUID, trace_ids))) if trace_ids else []
    return {trace_id.hex: thread for trace_id, thread in rows}
