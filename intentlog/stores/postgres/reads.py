"""Read episodes and intents. A function that takes a workspace shows nothing from any other."""

from typing import Any
from uuid import UUID

from intentlog.protocol import roots
from intentlog.protocol.decide import result_of
from intentlog.protocol.errors import NotFound, Problem, UnknownEpisode
from intentlog.protocol.rows import NO_EPISODE, EpisodeRow, OutcomeRow, SealRow
from intentlog.protocol.views import EpisodeInfo, IntentInfo, Seal
from intentlog.stores.postgres.database import Database
from intentlog.stores.postgres.tables import columns, episode_row

_EPISODES = f"""
    SELECT {columns(EpisodeRow, "e")}, e.seal_alarm,
           (SELECT ({columns(SealRow)}) FROM intentlog.seals WHERE episode_id = e.id) AS seal
    FROM intentlog.episodes e
"""


def _episode_info(row: Any) -> EpisodeInfo:
    head = episode_row(row)
    sealed: list[Any] = [v.hex() if isinstance(v, bytes) else v for v in row["seal"] or ()]
    return EpisodeInfo(
        head.id,
        head.key,
        head.agent,
        head.title,
        head.status,
        head.segment_count,
        head.spine_root.hex() if head.spine_root else None,
        head.created_at,
        Seal(*sealed[1:]) if sealed else None,
        None if head.sealed_at else row["seal_alarm"],
        head.leaf_count,
        head.node_count,
        roots.posture(head),
        head.predecessor_id,
        head.erased_at,
    )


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
