"""Freeze a finished episode. The sealer does this once no write to it is under way (G-41)."""

from msgspec.structs import replace

from intentlog.protocol.errors import Refused
from intentlog.protocol.lifecycle import Status, may_become
from intentlog.protocol.operations.base import Change, Operation, Situation


class Close(Operation, frozen=True, tag="close"):
    ledger_name = "EPISODE_CLOSE"
    scope = None

    def decide(self, at: Situation) -> Change:
        episode = at.episode
        # An empty tree has no root (§5.4), so an episode with no leaf stays unsealed.
        status = Status.CLOSING_PENDING_SEAL if episode.segment_count else Status.CLOSED
        if not may_become(episode.status, status):
            raise Refused(f"Episode {episode.id} is {episode.status}, not CLOSING.", rule="§4.4.1")
        head = replace(episode, status=status, closed_at=at.now)
        return Change(head, {"status": status}, episode.id, episode.agent)
