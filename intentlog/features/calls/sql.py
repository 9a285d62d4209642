"""Queries for calls."""

from collections.abc import Sequence
from uuid import UUID

from msgspec.structs import asdict

from intentlog.features.calls.filters import matching
from intentlog.features.calls.model import CallRow, CallSum, CallTotals
from intentlog.features.calls.reads import CallFilter, CallsQuery
from intentlog.protocol.reads import EpisodeFilter
from intentlog.protocol.rows import NodeKey, NodeRow
from intentlog.stores.postgres.database import Database
from intentlog.stores.postgres.episode_filters import page_query
from intentlog.stores.postgres.storage import Storage
from intentlog.stores.postgres.tables import columns

STORAGE = Storage(tables={CallRow: "intentlog.calls"})

_FEW_EPISODES = 1000
_NAMES_MAX = 1000


async def find(database: Database, workspace_id: int, query: CallsQuery) -> list[CallRow]:
    episode_ids = await _few_episodes(database, workspace_id, query)
    source, arguments = matching(workspace_id, query, episode_ids, query.cursor)
    order = f"ORDER BY c.started_at DESC, c.node_id DESC LIMIT ${len(arguments) + 1}"
    sql = f"SELECT {columns(CallRow, 'c')} {source} {order}"
    return await database.fetch_as(CallRow, sql, *arguments, query.limit)


async def totals(database: Database, workspace_id: int, only: CallFilter) -> CallTotals:
    source, arguments = matching(
        workspace_id, only, await _few_episodes(database, workspace_id, only)
    )
    rows = await database.fetch(
        f"""
        SELECT c.type, c.name, count(*), count(*) FILTER (WHERE c.status = 'error'),
               coalesce(sum(c.input_tokens), 0), coalesce(sum(c.output_tokens), 0),
               coalesce(sum(c.seconds), 0)
        {source} GROUP BY GROUPING SETS ((), (c.type, c.name))
        ORDER BY 3 DESC, 1 NULLS FIRST, 2 LIMIT {_NAMES_MAX + 1}
        """,
        *arguments,
    )
    sums = {(r[0], r[1]): CallSum(r[2], r[3], int(r[4]), int(r[5]), round(r[6], 6)) for r in rows}
    models, tools = (
        {name: one for (type_, name), one in sums.items() if type_ == wanted}
        for wanted in ("model_call", "tool_call")
    )
    return CallTotals(**asdict(sums[None, None]), models=models, tools=tools)


async def _few_episodes(
    database: Database, workspace_id: int, only: CallFilter
) -> list[UUID] | None:
    if not (only.subject or only.labels or only.thread):
        return None
    about = EpisodeFilter(only.subject, only.labels, thread=only.thread, limit=_FEW_EPISODES)
    sql, arguments = page_query(workspace_id, about)
    found = await database.fetch_column(sql, *arguments)
    return found if len(found) < _FEW_EPISODES else None


async def stored_rows(database: Database, keys: Sequence[NodeKey]) -> list[CallRow]:
    sql = f"""
        SELECT {columns(CallRow, "c")} FROM unnest($1::uuid[], $2::uuid[]) k(episode, node)
        JOIN intentlog.calls c ON (c.episode_id, c.node_id) = (k.episode, k.node)
    """
    return await database.fetch_as(CallRow, sql, *zip(*keys, strict=True)) if keys else []


async def delete(database: Database, episode_id: UUID, node_ids: Sequence[UUID] | None) -> None:
    """With no `node_ids`, all of the episode's."""
    sql = """
        WITH gone AS (
            DELETE FROM intentlog.calls
            WHERE episode_id = $1 AND ($2::uuid[] IS NULL OR node_id = ANY($2))
            RETURNING workspace_id, trace_id
        ) INSERT INTO intentlog.erased_traces
        SELECT DISTINCT workspace_id, intentlog.keyed_digest(workspace_id, 'trace', trace_id::text)
        FROM gone WHERE trace_id IS NOT NULL ORDER BY 2 ON CONFLICT DO NOTHING
    """
    await database.fetch(sql, episode_id, node_ids)


async def page(database: Database, episode_id: UUID, start: int, limit: int) -> list[NodeRow]:
    sql = f"""
        SELECT {columns(NodeRow)} FROM intentlog.nodes
        WHERE episode_id = $1 AND position >= $2 AND type IN ('model_call', 'tool_call')
        ORDER BY position LIMIT $3
    """
    return await database.fetch_as(NodeRow, sql, episode_id, start, limit)


async def last_model_call(database: Database, episode_id: UUID) -> NodeKey | None:
    """Look in the newest few episodes of this one's thread."""
    sql = """
        SELECT episode_id, node_id FROM (
            SELECT id, thread_number FROM intentlog.episodes
            WHERE thread_id = (SELECT thread_id FROM intentlog.episodes WHERE id = $1)
            ORDER BY thread_number DESC LIMIT 8
        ) e, LATERAL (
            SELECT episode_id, node_id FROM intentlog.nodes
            WHERE episode_id = e.id AND type = 'model_call' ORDER BY position DESC LIMIT 1
        ) n ORDER BY thread_number DESC LIMIT 1
    """
    return next(iter(await database.fetch_as(NodeKey, sql, episode_id)), None)
