"""Read episodes and intents. A function that takes a workspace shows nothing from any other."""

from typing import Any
from uuid import UUID

from intentlog.protocol import roots
from intentlog.protocol.errors import NotFound, Problem, UnknownEpisode
from intentlog.protocol.fields import labels_of
from intentlog.protocol.lifecycle import FIXED, PENDING_HITL
from intentlog.protocol.outcomes import result_of
from intentlog.protocol.reads import EpisodeFilter
from intentlog.protocol.rows import NO_EPISODE, EpisodeRow, OutcomeRow, SealRow
from intentlog.protocol.views import EpisodeInfo, IntentInfo, Seal
from intentlog.stores.postgres import index_work, plain_hashes
from intentlog.stores.postgres.database import Database
from intentlog.stores.postgres.episode_filters import page_query
from intentlog.stores.postgres.tables import columns, episode_row

_EPISODES = f"""
    SELECT {columns(EpisodeRow, "e")}, e.seal_alarm,
           (SELECT ({columns(SealRow)}) FROM intentlog.seals WHERE episode_id = e.id) AS seal
    FROM intentlog.episodes e
"""


def seal_view(row: SealRow) -> Seal:
    values: list[Any] = [value.hex() if isinstance(value, bytes) else value for value in row[1:]]
    return Seal(*values)


def _episode_info(row: Any) -> EpisodeInfo:
    head = episode_row(row)
    sealed = row["seal"]
    return EpisodeInfo(
        head.id,
        head.key,
        head.agent,
        head.title,
        PENDING_HITL if head.blocking_gates and not head.finish_batch_id else head.status,
        head.segment_count,
        head.spine_root.hex() if head.spine_root else None,
        head.created_at,
        seal_view(SealRow(*sealed)) if sealed else None,
        None if head.sealed_at else row["seal_alarm"],
        head.leaf_count,
        head.node_count,
        roots.posture(head),
        head.predecessor_id,
        head.erased_at,
        head.open_gates,
        head.blocking_gates,
        head.witness_count,
        head.episode_root_hash.hex() if head.episode_root_hash and not sealed else None,
        head.subject,
        labels_of(head.labels),
        head.thread,
        head.thread_id,
    )


async def episode(database: Database, workspace_id: int, episode_id: UUID) -> EpisodeInfo:
    sql = f"{_EPISODES} WHERE e.id = $1 AND e.workspace_id = $2"
    for row in await database.fetch(sql, episode_id, workspace_id):
        return _episode_info(row)
    raise UnknownEpisode(
        f"This workspace has no episode {episode_id}. `intentlog episodes` lists those it has.",
        episode_id=episode_id,
    )


async def episodes(database: Database, workspace_id: int, only: EpisodeFilter) -> list[EpisodeInfo]:
    """Return a page of the episodes that match, newest first."""
    page, arguments = page_query(workspace_id, only)
    sql = f"{_EPISODES} WHERE e.id = ANY(ARRAY({page})) ORDER BY e.created_at DESC, e.id DESC"
    return [_episode_info(row) for row in await database.fetch(sql, *arguments)]


async def episodes_by_id(database: Database, episode_ids: list[UUID]) -> list[EpisodeInfo]:
    sql = f"{_EPISODES} WHERE e.id = ANY($1) ORDER BY e.created_at, e.id"
    return [_episode_info(row) for row in await database.fetch(sql, episode_ids)]


async def changed_episodes(database: Database, seen: list[EpisodeInfo]) -> list[int]:
    """Return the positions in `seen` of the episodes that have grown or closed since."""
    return await database.fetch_column(
        """
        SELECT s.n - 1 FROM unnest($1::uuid[], $2::bigint[], $3::bigint[], $4::bool[])
            WITH ORDINALITY AS s (id, segment_count, node_count, closed, n)
        WHERE (SELECT (e.segment_count, e.node_count, e.status = ANY($5::text[]))
                      <> (s.segment_count, s.node_count, s.closed)
               FROM intentlog.episodes e WHERE e.id = s.id)
        """,
        [each.episode_id for each in seen],
        [each.segment_count for each in seen],
        [each.node_count for each in seen],
        [each.status in FIXED for each in seen],
        list(FIXED),
    )


async def segment_counts(database: Database, episode_ids: list[UUID]) -> dict[UUID, int]:
    sql = "SELECT id, segment_count FROM intentlog.episodes WHERE id = ANY($1)"
    return {row[0]: row[1] for row in await database.fetch(sql, episode_ids)}


async def intent(
    database: Database, workspace_id: int, episode_id: UUID, intent_id: UUID
) -> IntentInfo:
    for row in await database.fetch(
        f"""
        SELECT b.phase, {index_work.KEYWORDS_DONE} AS keywords, {columns(OutcomeRow, "o")}
        FROM intentlog.outcomes o JOIN intentlog.batches b ON b.id = o.batch_id
        WHERE o.scope_id IN ($1, $2) AND o.workspace_id = $3 AND o.intent_id = $4
        ORDER BY o.scope_id DESC
        """,
        episode_id,
        NO_EPISODE,
        workspace_id,
        intent_id,
    ):
        result = result_of(await plain_hashes.as_read(database, OutcomeRow(*row[2:])))
        if isinstance(result, Problem):
            return IntentInfo(row["operation"], row["phase"], None, result, row["keywords"])
        return IntentInfo(row["operation"], row["phase"], result, None, row["keywords"])
    raise NotFound(
        f"Intent {intent_id} has no outcome yet. It is still under way, or it never arrived.",
        intent_id=intent_id,
        episode_id=episode_id,
    )
