"""Postgres keeps no draft, but knows which are over."""

from collections.abc import Sequence
from uuid import UUID

from intentlog.protocol.state.views import DraftInfo
from intentlog.stores.postgres.database import Database


async def ended(database: Database, workspace_id: int, drafts: Sequence[DraftInfo]) -> set[UUID]:
    """Return the ids of those that a commit has spent, or whose episode is erased."""
    found = await database.fetch(
        """
        SELECT k.id FROM unnest($2::uuid[], $3::uuid[]) AS k(id, episode_id)
        WHERE (SELECT true FROM intentlog.state_commits WHERE workspace_id = $1 AND draft_id = k.id)
           OR (SELECT erased_at IS NOT NULL FROM intentlog.episodes WHERE id = k.episode_id)
        """,
        workspace_id,
        [draft.id for draft in drafts],
        [draft.episode_id for draft in drafts],
    )
    return {row[0] for row in found}
