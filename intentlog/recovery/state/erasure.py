"""Take what an erasure covers out of the state's projection, and out of its drafts."""

from collections.abc import Sequence
from uuid import UUID

from intentlog.coordinator.state import drafts
from intentlog.coordinator.state.workspace import Workspace
from intentlog.stores.bundle import Stores
from intentlog.stores.postgres.erasures import Work
from intentlog.stores.postgres.state import saving


async def forget(stores: Stores, work: Work, node_ids: Sequence[UUID]) -> None:
    await saving.forget(stores.database, work.workspace_id, work.episode_id, node_ids)


async def purge_drafts(stores: Stores, work: Work) -> None:
    """A spent draft is a copy of its commit's values, and any other goes with its episode."""
    await drafts.live(Workspace(stores, work.workspace_id))
