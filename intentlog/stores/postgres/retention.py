"""Queries for episodes that are idle or past their retention period."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import cast
from uuid import UUID

from intentlog.protocol.batch import SERVICE
from intentlog.protocol.limits import ERASED_THREAD_DAYS, THREAD_EPISODE_SECONDS_MAX
from intentlog.protocol.node_types import ERASABLE_TYPES
from intentlog.protocol.operations.erase import Erase
from intentlog.protocol.operations.retention import ThreadWrittenSince, WrittenSince
from intentlog.protocol.queries import LookupResults
from intentlog.protocol.rows import EpisodeRow
from intentlog.protocol.threads import SERVICE_THREAD
from intentlog.stores.postgres.database import Database
from intentlog.stores.postgres.nodes import is_erased
from intentlog.stores.postgres.query_runner import Source
from intentlog.stores.postgres.tables import columns, episode_row

_CUTOFF = "now() - make_interval(secs => $1)"
_NOT_UPLOADING = """
    NOT EXISTS (SELECT FROM intentlog.parts WHERE pending AND episode_id = episodes.id)
"""
# An erasure, a seal or a time-out is no reason to keep an episode for longer.
_CALLERS_WRITE = f"session_id NOT IN {SERVICE} AND delta_type <> '{Erase.ledger_name}'"


async def idle(database: Database, seconds: float, limit: int) -> list[EpisodeRow]:
    # An index on `updated_at` would cost every write, so this looks at each open episode.
    sql = f"""
        SELECT {columns(EpisodeRow)} FROM intentlog.episodes
        WHERE created_at < {_CUTOFF} AND updated_at < {_CUTOFF}
          AND finish_batch_id IS NULL AND blocking_gates = 0 AND {_NOT_UPLOADING}
        ORDER BY created_at LIMIT $2
    """
    return list(map(episode_row, await database.fetch(sql, seconds, limit)))


async def idle_in_threads(database: Database, seconds: float, limit: int) -> list[EpisodeRow]:
    """Return threads' open episodes that are idle, or have been open for too long."""
    sql = f"""
        SELECT {columns(EpisodeRow)} FROM intentlog.episodes
        WHERE thread_id IS NOT NULL AND finish_batch_id IS NULL AND erased_at IS NULL
          AND created_at < {_CUTOFF} AND open_gates = 0 AND {_NOT_UPLOADING}
          AND (updated_at < {_CUTOFF} OR created_at < now() - make_interval(secs => $3))
        ORDER BY created_at LIMIT $2
    """
    rows = await database.fetch(sql, seconds, limit, THREAD_EPISODE_SECONDS_MAX)
    return list(map(episode_row, rows))


async def cutoff(database: Database, seconds: float) -> datetime:
    [time] = await database.fetch_column(f"SELECT {_CUTOFF}", seconds)
    return cast(datetime, time)


def _written_since(episode: str, time: str) -> str:
    return f"""({episode}.updated_at >= {time} AND greatest(
        {episode}.created_at,
        (SELECT wall_clock_time FROM intentlog.audit_records
         WHERE chain_key = {episode}.id::text AND {_CALLERS_WRITE}
         ORDER BY delta_sequence DESC LIMIT 1),
        (SELECT wall_clock_time FROM intentlog.audit_runs
         WHERE episode_id = {episode}.id ORDER BY last_position DESC LIMIT 1)
    ) >= {time})"""


def _thread_written_since(thread_id: str, time: str) -> str:
    """A thread that waits for a person is in use too."""
    return f"""EXISTS (
        SELECT FROM (
            SELECT * FROM intentlog.episodes newer WHERE newer.thread_id = {thread_id}
            ORDER BY thread_number DESC LIMIT 1
        ) newest WHERE NOT coalesce(starts_with(thread, '{SERVICE_THREAD}'), false)
          AND (open_gates > 0 OR {_written_since("newest", time)})
    )"""


async def opened_before(
    database: Database, time: datetime, after: EpisodeRow | None, limit: int
) -> list[tuple[EpisodeRow, bool]]:
    """Return a page of the unerased episodes that are this old, and whether each is expired.

    It is if its last write and its thread's are this old too, and it waits for no gate or upload.
    """
    sql = f"""
        SELECT *, open_gates = 0 AND {_NOT_UPLOADING} AND NOT {_written_since("episodes", "$1")}
                  AND NOT {_thread_written_since("episodes.thread_id", "$1")} AS expired FROM (
            SELECT {columns(EpisodeRow)} FROM intentlog.episodes
            WHERE erased_at IS NULL AND created_at < $1
              AND created_at >= coalesce($2::timestamptz, '-infinity')
              AND ($2 IS NULL OR (created_at, id) > ($2, $3::uuid))
            ORDER BY created_at, id LIMIT $4
        ) episodes ORDER BY created_at, id
    """
    rows = await database.fetch(sql, time, after and after.created_at, after and after.id, limit)
    return [(episode_row(row), row["expired"]) for row in rows]


async def erasable_nodes(
    database: Database, episode_id: UUID, excluding: Collection[UUID], limit: int
) -> list[UUID]:
    """Return nodes that still have content."""
    sql = f"""
        SELECT node_id FROM (
            SELECT episode_id, node_id FROM intentlog.segments WHERE episode_id = $1
            UNION ALL SELECT episode_id, node_id FROM intentlog.nodes
            WHERE episode_id = $1 AND type = ANY($2)
        ) n WHERE node_id NOT IN (SELECT unnest($3::uuid[])) AND NOT {is_erased("n")} LIMIT $4
    """
    return await database.fetch_column(sql, episode_id, ERASABLE_TYPES, list(excluding), limit)


async def written_since(source: Source, lookups: Sequence[WrittenSince]) -> LookupResults:
    sql = f"""
        SELECT FROM intentlog.audit_records
        WHERE chain_key = $1::uuid::text AND delta_sequence > $2 AND {_CALLERS_WRITE}
        UNION ALL SELECT FROM intentlog.audit_runs WHERE episode_id = $1 AND last_position > $2
        LIMIT 1
    """
    return {q: bool(await source.fetch(sql, q.episode_id, q.audit_count)) for q in lookups}


async def thread_written_since(
    source: Source, lookups: Sequence[ThreadWrittenSince]
) -> LookupResults:
    sql = f"SELECT WHERE {_thread_written_since('$1', '$2::timestamptz')}"
    return {q: bool(await source.fetch(sql, q.thread_id, q.time)) for q in lookups}


async def forget_thread_digests(database: Database, limit: int) -> bool:
    """Drop the digests of keys that were erased long ago. Return whether there were any.

    An import's key cannot be guessed, and its digest keeps the same file from coming back.
    """
    sql = """
        UPDATE intentlog.episodes SET thread_digest = NULL WHERE id = ANY(ARRAY(
            SELECT id FROM intentlog.episodes
            WHERE thread_digest IS NOT NULL AND agent <> 'import'
              AND erased_at < now() - make_interval(days => $1)
            LIMIT $2 FOR NO KEY UPDATE SKIP LOCKED
        )) RETURNING 1
    """
    return await database.fetch_any(sql, ERASED_THREAD_DAYS, limit)
