"""Seal a frozen episode, under the spine root that the sealer recomputed from its nodes."""

from msgspec.structs import replace

from intentlog.protocol import roots
from intentlog.protocol.errors import Refused
from intentlog.protocol.lifecycle import Status, may_become
from intentlog.protocol.operations.base import Change, Operation, Situation


class SealEpisode(Operation, frozen=True, tag="seal"):
    ledger_name = "EPISODE_SEAL"
    scope = None

    spine_root: bytes
    audit_head: bytes | None  # As the sealer saw it, before it read the nodes.

    def decide(self, at: Situation) -> Change:
        episode = at.episode
        if not may_become(episode.status, Status.SEALED) or episode.closed_at is None:
            raise Refused(f"Episode {episode.id} is {episode.status}, not frozen.", rule="§4.4.1")
        if (self.audit_head, self.spine_root) != (episode.audit_head, episode.spine_root):
            raise Refused(f"Episode {episode.id} changed while it was being sealed.", rule="§9.3")
        seal = roots.seal_row(episode, self.spine_root, episode.closed_at, at.now)
        head = replace(episode, status=Status.SEALED, sealed_at=seal.sealed_at)
        delta: dict[str, object] = {
            "episode_root_hash": seal.episode_root_hash.hex(),
            "spine_root": seal.spine_root.hex(),
            "status": head.status,
        }
        return Change(head, delta, episode.id, episode.agent, (seal,))
