"""Read the record. A function that takes a workspace shows nothing from any other."""

from collections.abc import AsyncIterator, Collection
from typing import Any
from uuid import UUID

from intentlog.protocol.decide import result_of
from intentlog.protocol.errors import CorruptData, NotFound, Problem, UnknownEpisode
from intentlog.protocol.generic.leaf import Leaf
from intentlog.protocol.limits import PAGE_BYTES_MAX
from intentlog.protocol.roots import segment_leaf
from intentlog.protocol.rows import NO_EPISODE, OutcomeRow, SealRow, SegmentRow
from intentlog.protocol.views import EpisodeInfo, IntentInfo, Seal
from intentlog.stores.postgres.database import Database
from intentlog.stores.postgres.tables import columns

_LEAVES_PER_PAGE = 2000  # Few enough to hash without holding up the event loop.

_EPISODES = f"""
    SELECT e.id, e.key, e.agent, e.title, e.status, e.segment_count, encode(e.spine_root, 'hex'),
           e.created_at, CASE WHEN e.sealed_at IS NULL THEN e.seal_alarm END,
           {columns(SealRow, "s")}
    FROM intentlog.episodes e LEFT JOIN intentlog.seals s ON s.episode_id = e.id
"""


def _episode_info(row: Any) -> EpisodeInfo:
    *head, alarm = row[:9]
    sealed_id, *seal = (v.hex() if isinstance(v, bytes) else v for v in row[9:])
    return EpisodeInfo(*head, Seal(*seal) if sealed_id else None, alarm)  # type: ignore[call-arg,arg-type]


async def episode(database: Database, workspace_id: int, episode_id: UUID) -> EpisodeInfo:
    sql = f"{_EPISODES} WHERE e.id = $1 AND e.workspace_id = $2"
    for row in await database.fetch(sql, episode_id, workspace_id):
        return _episode_info(row)
    raise UnknownEpisode(
        f"This workspace has no episode {episode_id}. `intentlog episodes` lists those it has.",
        episode_id=episode_id,
    )


async def episodes(
    database: Database, workspace_id: int, *, before: UUID | None, limit: int
) -> list[EpisodeInfo]:
    """Return episodes newest first."""
    older = """
        AND (e.created_at, e.id) <
            ((SELECT created_at FROM intentlog.episodes WHERE id = $3 AND workspace_id = $1), $3)
    """
    rows = await database.fetch(
        f"""
        {_EPISODES} WHERE e.workspace_id = $1 {older if before else ""}
        ORDER BY e.created_at DESC, e.id DESC LIMIT $2
        """,
        workspace_id,
        limit,
        *([before] if before else []),
    )
    return [_episode_info(row) for row in rows]


async def segments(
    database: Database, episode_id: UUID, start: int, limit: int
) -> list[SegmentRow]:
    """Return `limit` committed segments from `start`, or fewer once they fill a page."""
    rows = await database.fetch(
        f"""
        SELECT {columns(SegmentRow)} FROM (
            SELECT *,
                   sum(frame_length) OVER (ORDER BY sequence_index) - frame_length AS bytes_before
            FROM intentlog.segments
            WHERE episode_id = $1 AND sequence_index >= $2 AND sequence_index < $2 + $3
        ) page WHERE bytes_before < $4 ORDER BY sequence_index
        """,
        episode_id,
        start,
        limit,
        PAGE_BYTES_MAX,
    )
    if not rows or rows[-1]["sequence_index"] != start + len(rows) - 1:
        raise CorruptData(
            f"Episode {episode_id} lacks a segment from {start} on. "
            "Run `intentlog check`, and restore its rows from a backup.",
            episode_id=episode_id,
        )
    return [SegmentRow(*row) for row in rows]


async def segments_at(
    database: Database, workspace_id: int, positions: Collection[tuple[UUID, int]]
) -> list[SegmentRow]:
    if not positions:
        return []
    rows = await database.fetch(
        f"""
        SELECT found.* FROM unnest($2::uuid[], $3::int8[]) AS k(episode, position), LATERAL (
            SELECT {columns(SegmentRow, "s")}
            FROM intentlog.segments s JOIN intentlog.episodes e ON e.id = s.episode_id
            WHERE s.episode_id = k.episode AND s.sequence_index = k.position AND e.workspace_id = $1
            LIMIT 1
        ) found
        """,
        workspace_id,
        *zip(*positions, strict=True),
    )
    return [SegmentRow(*row) for row in rows]


async def leaves(database: Database, episode_id: UUID) -> AsyncIterator[list[Leaf]]:
    """Yield every stored leaf of an episode in order, whatever its head says of their number."""
    after = -1 << 63
    while rows := await database.fetch(
        """
        SELECT sequence_index, node_id, content_hash FROM intentlog.segments
        WHERE episode_id = $1 AND sequence_index > $2 ORDER BY sequence_index LIMIT $3
        """,
        episode_id,
        after,
        _LEAVES_PER_PAGE,
    ):
        yield [segment_leaf(episode_id, *row) for row in rows]
        after = rows[-1][0]


async def intent(
    database: Database, workspace_id: int, episode_id: UUID, intent_id: UUID
) -> IntentInfo:
    for row in await database.fetch(
        f"""
        SELECT b.phase, {columns(OutcomeRow, "o")}
        FROM intentlog.outcomes o JOIN intentlog.batches b ON b.id = o.batch_id
        WHERE o.scope_id IN ($1, $2) AND o.workspace_id = $3 AND o.intent_id = $4
        ORDER BY o.scope_id DESC
        """,
        episode_id,
        NO_EPISODE,
        workspace_id,
        intent_id,
    ):
        result = result_of(OutcomeRow(*row[1:]))
        if isinstance(result, Problem):
            return IntentInfo(row["operation"], row["phase"], None, result)
        return IntentInfo(row["operation"], row["phase"], result, None)
    raise NotFound(
        f"Intent {intent_id} has no outcome yet. It is still under way, or it never arrived.",
        intent_id=intent_id,
        episode_id=episode_id,
    )
