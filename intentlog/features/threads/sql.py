"""Queries for threads and their messages."""

from collections.abc import Collection, Sequence
from typing import Any
from uuid import UUID

from intentlog.features.threads.matching import PAIRING
from intentlog.features.threads.model import MessageRow, ThreadInfo
from intentlog.features.threads.rules import StoredMessages
from intentlog.protocol.fields import labels_of
from intentlog.protocol.queries import LookupResults
from intentlog.protocol.rows import NodeKey, NodeRow, SegmentRow
from intentlog.protocol.threads import SERVICE_THREAD
from intentlog.stores.postgres.database import Database
from intentlog.stores.postgres.erasure_progress import is_cleared
from intentlog.stores.postgres.nodes import is_erased
from intentlog.stores.postgres.query_runner import Source
from intentlog.stores.postgres.storage import Storage
from intentlog.stores.postgres.tables import TABLES, R, array_parameter, array_text, columns

OF_EPISODE = "(SELECT thread_id FROM intentlog.episodes WHERE id = $1)"  # Episode $1's thread.

_LIKE_MAX = 256
_INFO = """
    SELECT e.thread_id, e.id, e.thread, e.finish_batch_id IS NULL, e.subject, e.labels,
           counts.*, e.updated_at
    FROM ({newest}) e, LATERAL (
        SELECT count(*), sum((erased_at IS NOT NULL)::int + (
            SELECT count(*) FROM intentlog.erasures
            WHERE episode_id = one.id AND subject_id <> one.id
        ))::int8 FROM intentlog.episodes one WHERE thread_id = e.thread_id
    ) counts ORDER BY e.created_at DESC, e.id DESC
"""
_ORIGINAL = "(SELECT m.original_episode AS episode_id, m.original_node AS node_id)"
_ORIGINAL_ERASED = f"EXISTS (SELECT FROM {_ORIGINAL} o WHERE {is_erased('o')} OFFSET 0)"


async def thread(database: Database, workspace_id: int, key: str) -> ThreadInfo | None:
    newest = """
        SELECT * FROM intentlog.episodes WHERE workspace_id = $1 AND erased_at IS NULL
        AND thread_digest = (SELECT intentlog.keyed_digest($1, 'thread', $2))
        ORDER BY thread_number DESC LIMIT 1
    """
    rows = await database.fetch(_INFO.format(newest=newest), workspace_id, key)
    return _info(rows[0]) if rows else None


async def thread_ids(database: Database, workspace_id: int, keys: Sequence[str]) -> dict[str, UUID]:
    """Return the threads that these keys name, erased ones too."""
    sql = """
        SELECT k.name, found.thread_id FROM unnest($2::text[]) WITH ORDINALITY k(name, n), LATERAL (
            SELECT thread_id FROM intentlog.episodes WHERE workspace_id = $1
            AND thread_digest = (SELECT intentlog.keyed_digest($1, 'thread', k.name))
            ORDER BY thread_number DESC LIMIT 1
        ) found ORDER BY k.n
    """
    return {row[0]: row[1] for row in await database.fetch(sql, workspace_id, keys)} if keys else {}


async def count_written(database: Database, thread_id: UUID, source: str) -> int:
    sql = "SELECT count(*) FROM intentlog.thread_messages WHERE thread_id = $1 AND source = $2"
    [count] = await database.fetch_column(sql, thread_id, source)
    return int(count)


async def seconds_erased(database: Database, workspace_id: int, key: str) -> float | None:
    """Return the time since the last erasure that left the thread with no episode."""
    sql = """
        WITH its AS (
            SELECT created_at, erased_at FROM intentlog.episodes WHERE workspace_id = $1
            AND thread_digest = (SELECT intentlog.keyed_digest($1, 'thread', $2))
        ) SELECT extract(epoch FROM clock_timestamp() - max(erased_at))::float8 FROM its
        WHERE erased_at <= (
            SELECT coalesce(min(created_at), 'infinity') FROM its WHERE erased_at IS NULL
        )
    """
    [seconds] = await database.fetch_column(sql, workspace_id, key)
    return None if seconds is None else float(seconds)


async def threads(
    database: Database, workspace_id: int, before: UUID | None, limit: int
) -> list[ThreadInfo]:
    newest = f"""
        SELECT * FROM intentlog.episodes e
        WHERE workspace_id = $1 AND NOT starts_with(thread, '{SERVICE_THREAD}')
          AND (created_at, id) < (coalesce(
              (SELECT created_at FROM intentlog.episodes WHERE id = $2 AND workspace_id = $1),
              'infinity'
          ), $2) AND NOT EXISTS (
              SELECT FROM intentlog.episodes WHERE thread_id = e.thread_id
              AND thread_number > e.thread_number AND erased_at IS NULL OFFSET 0
          ) ORDER BY created_at DESC, id DESC LIMIT $3
    """
    rows = await database.fetch(_INFO.format(newest=newest), workspace_id, before, limit)
    return list(map(_info, rows))


def _info(row: Any) -> ThreadInfo:
    values: list[Any] = [*row[:5], labels_of(row[5]), *row[6:]]
    return ThreadInfo(*values)


async def stored_messages(source: Source, lookups: Sequence[StoredMessages]) -> LookupResults:
    arrays = ", ".join(array_parameter(n, "uuid") for n in range(1, 5))
    rows = await source.fetch(
        f"""
        SELECT n, found.* FROM unnest({arrays}) WITH ORDINALITY AS k(thread, ref, said, id, n),
        LATERAL (
            SELECT {columns(MessageRow)} FROM intentlog.thread_messages
            WHERE thread_id = k.thread AND ref = k.ref
            UNION ALL (
                SELECT {columns(MessageRow)} FROM intentlog.thread_messages m
                WHERE thread_id = k.thread AND text_digest = k.said
                  AND (id_digest = k.id OR created_at > now() - $5::interval)
                  AND NOT {is_erased("m")} AND (original_node IS NULL OR NOT {_ORIGINAL_ERASED})
                ORDER BY created_at DESC LIMIT {_LIKE_MAX}
            )
        ) found
        """,
        array_text([lookup.thread_id for lookup in lookups]),
        array_text([lookup.ref for lookup in lookups]),
        array_text([lookup.text_digest for lookup in lookups]),
        array_text([lookup.id_digest for lookup in lookups]),
        PAIRING,
    )
    found: dict[Any, list[MessageRow]] = {lookup: [] for lookup in lookups}
    for n, *row in rows:
        found[lookups[n - 1]].append(MessageRow(*row))
    return found


async def nodes_of_refs(
    database: Database, thread_id: UUID, refs: Sequence[UUID]
) -> dict[UUID, NodeKey]:
    sql = f"""
        SELECT found.* FROM unnest({array_parameter(2, "uuid")}) wanted, LATERAL (
            SELECT ref, episode_id, node_id FROM intentlog.thread_messages
            WHERE thread_id = $1 AND ref = wanted LIMIT 1
        ) found
    """
    rows = await database.fetch(sql, thread_id, array_text(refs))
    return {ref: NodeKey(episode_id, node_id) for ref, episode_id, node_id in rows}


async def content_rows(
    database: Database, workspace_id: int, keys: Collection[NodeKey]
) -> dict[NodeKey, SegmentRow | NodeRow]:
    """Return the workspace's segments and nodes with these keys."""
    found: dict[NodeKey, SegmentRow | NodeRow] = {}
    for segment in await rows_of(database, workspace_id, SegmentRow, keys):
        found[NodeKey(segment.episode_id, segment.node_id)] = segment
    if others := [key for key in keys if key not in found]:
        for node in await rows_of(database, workspace_id, NodeRow, others):
            found[NodeKey(node.episode_id, node.node_id)] = node
    return found


async def rows_of(
    database: Database, workspace_id: int, row_type: type[R], keys: Collection[NodeKey]
) -> list[R]:
    sql = f"""
        SELECT found.* FROM unnest({array_parameter(2, "uuid")}, {array_parameter(3, "uuid")})
        AS k(episode, node), LATERAL (
            SELECT {columns(row_type)} FROM {TABLES[row_type]}
            WHERE episode_id = episode AND node_id = node LIMIT 1
        ) found WHERE episode = ANY(ARRAY(
            SELECT id FROM intentlog.episodes WHERE id = ANY($4) AND +workspace_id = $1
        ))
    """
    episode_ids, node_ids = [key.episode_id for key in keys], [key.node_id for key in keys]
    arrays = (array_text(episode_ids), array_text(node_ids), list(set(episode_ids)))
    return await database.fetch_as(row_type, sql, workspace_id, *arrays)


async def forget_digests(
    database: Database, episode_id: UUID, node_ids: Sequence[UUID] | None
) -> None:
    """With no `node_ids`, for all of the episode's."""
    await database.fetch(
        f"""
        UPDATE intentlog.thread_messages
        SET id_digest = NULL, text_digest = NULL, exact_digest = NULL
        WHERE thread_id = {OF_EPISODE} AND ref = ANY(ARRAY(
            SELECT ref FROM intentlog.thread_messages
            WHERE thread_id = {OF_EPISODE} AND episode_id = $1
              AND ($2::uuid[] IS NULL OR node_id = ANY($2))
              AND num_nonnulls(id_digest, text_digest, exact_digest) > 0 ORDER BY ref FOR UPDATE
        ))
        """,
        episode_id,
        node_ids,
    )


async def copies_left(
    database: Database, episode_id: UUID, node_ids: Sequence[UUID] | None, limit: int
) -> list[tuple[UUID, NodeKey, bool]]:
    """Return the copies of these messages that some store may still hold.

    Each is the original's id, the copy, and whether the copy's erasure has committed. An erased
    episode's own copies go with it.
    """
    rows = await database.fetch(
        f"""
        SELECT DISTINCT original_node, episode_id, node_id, {is_erased("m")} AS erased
        FROM intentlog.thread_messages m
        WHERE thread_id = {OF_EPISODE} AND original_episode = $1
          AND coalesce(original_node = ANY($2::uuid[]), episode_id <> $1)
          AND NOT {is_cleared("m.episode_id", "m.node_id")} ORDER BY erased LIMIT $3
        """,
        *(episode_id, node_ids, limit),
    )
    return [(row[0], NodeKey(row[1], row[2]), row[3]) for row in rows]


async def missing_refs(database: Database, refs: Sequence[NodeKey]) -> list[NodeKey]:
    """Take pairs of an episode and a ref, and return those that lack a row, or whose row a node."""
    sql = """
        SELECT * FROM unnest($1::uuid[], $2::uuid[]) AS k(episode, wanted) WHERE NOT EXISTS (
            SELECT FROM intentlog.thread_messages m
            WHERE thread_id = (SELECT thread_id FROM intentlog.episodes WHERE id = episode)
              AND ref = wanted AND (EXISTS (
                  SELECT FROM intentlog.segments
                  WHERE episode_id = m.episode_id AND node_id = m.node_id
              ) OR EXISTS (
                  SELECT FROM intentlog.nodes
                  WHERE episode_id = m.episode_id AND node_id = m.node_id
              )) OFFSET 0
        )
    """
    return await database.fetch_as(NodeKey, sql, *zip(*refs, strict=True)) if refs else []


STORAGE = Storage(
    tables={MessageRow: "intentlog.thread_messages"}, loaders={StoredMessages: stored_messages}
)
