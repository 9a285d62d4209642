"""The sealer: freeze finished episodes, recompute their roots from stored nodes, and seal them."""

import asyncio
from collections.abc import Sequence
from functools import partial
from uuid import UUID, uuid4

import structlog

from intentlog.coordinator import steps
from intentlog.coordinator.admission import submission
from intentlog.coordinator.patience import keep_at, renewing
from intentlog.protocol.errors import CorruptData
from intentlog.protocol.generic.leaf import leaf_hash
from intentlog.protocol.generic.merkle import Frontier
from intentlog.protocol.lifecycle import Status
from intentlog.protocol.operations import AnyOperation, Close, SealEpisode
from intentlog.protocol.rows import EpisodeRow
from intentlog.protocol.wire import WIRE_VERSION, Intent
from intentlog.stores.bundle import Stores
from intentlog.stores.postgres import reads, sealing
from intentlog.stores.postgres.database import Database

log = structlog.get_logger()

_EPISODES_AT_ONCE = 256
_SLOW_SEGMENT_COUNT = 10_000  # Seals that are ready do not wait for an episode longer than this.


class Sealer:
    def __init__(self, stores: Stores) -> None:
        self._stores = stores

    async def run(self, stop: asyncio.Event) -> None:
        await keep_at(self.run_once, stop)

    async def run_once(self) -> int:
        """Take one round of finished episodes as far as they go, and return how many there were."""
        database, lease_seconds = self._stores.database, self._stores.lease_seconds
        claimed = await sealing.claim(database, _EPISODES_AT_ONCE, lease_seconds)
        if not claimed:
            return 0
        ids = [episode.id for episode in claimed]
        async with renewing(partial(sealing.renew, database, ids, lease_seconds), lease_seconds):
            await self._submit([(e, Close()) for e in claimed if e.status is Status.CLOSING])
            seals: list[tuple[EpisodeRow, AnyOperation]] = []
            for episode in await sealing.frozen(database, ids):  # Smallest first.
                if episode.segment_count > _SLOW_SEGMENT_COUNT:
                    await self._submit(seals)
                    seals = []
                try:
                    root = await recompute_spine(database, episode)
                except CorruptData as alarm:
                    log.error("episode cannot be sealed", episode_id=episode.id, error=str(alarm))
                    await sealing.raise_alarm(database, episode.id, str(alarm))
                else:
                    seals.append((episode, SealEpisode(root, episode.audit_head)))
            await self._submit(seals)
        return len(claimed)

    async def _submit(self, operations: Sequence[tuple[EpisodeRow, AnyOperation]]) -> None:
        """The sealer's writes skip the queue, and take every other step that a client's do."""
        submissions = [
            submission(
                Intent(WIRE_VERSION, episode.id, op, uuid4()), episode.workspace_id, "sealer"
            )
            for episode, op in operations
        ]
        if submissions and (verdict := await steps.write(self._stores, submissions)):
            for episode in verdict.episodes.values():
                if episode.status in (Status.SEALED, Status.CLOSED):
                    log.info(f"episode {episode.status.lower()}", episode_id=episode.id)


async def recompute_spine(database: Database, episode: EpisodeRow) -> bytes:
    """Return the spine root that the stored nodes give, if the episode's head agrees with it."""
    frontier = Frontier()
    async for leaves in reads.leaves(database, episode.id):
        try:
            frontier = frontier.extend(map(leaf_hash, leaves))
        except ValueError as error:
            raise _mismatch(episode.id, str(error)) from error
    if frontier.leaf_count != episode.segment_count:
        found = f"{frontier.leaf_count} are stored, and {episode.segment_count} were written"
        raise _mismatch(episode.id, found)
    if frontier.pack() != episode.frontier or frontier.root() != episode.spine_root:
        raise _mismatch(episode.id, "they give another spine root")
    return frontier.root()


def _mismatch(episode_id: UUID, how: str) -> CorruptData:
    return CorruptData(
        f"The segments of episode {episode_id} changed after they were committed: {how}. "
        "Run `intentlog check`, and restore the rows from a backup.",
        episode_id=episode_id,
    )
