"""Seal a frozen episode, under the spine root that the sealer recomputed from its nodes."""

from msgspec.structs import replace

from intentlog.protocol import roots
from intentlog.protocol.errors import Refused
from intentlog.protocol.generic.leaf import HASH_VERSION
from intentlog.protocol.lifecycle import Status, may_become
from intentlog.protocol.operations.base import Change, Operation, Situation
from intentlog.protocol.rows import SealRow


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
        parts = roots.components(self.spine_root, episode.capture_posture)
        seal = SealRow(
            episode_id=episode.id,
            spine_algorithm_version=roots.SPINE_ALGORITHM_VERSION,
            ordering_version=roots.ORDERING_VERSION,
            hash_version=HASH_VERSION,
            **parts._asdict(),
            episode_root_hash=roots.episode_root(episode.id, parts),
            capture_posture=episode.capture_posture,
            context_entry_count=0,
            leaf_count=episode.segment_count,
            closed_at=episode.closed_at,
            sealed_at=at.now,
        )
        head = replace(episode, status=Status.SEALED, sealed_at=seal.sealed_at)
        delta: dict[str, object] = {
            "episode_root_hash": seal.episode_root_hash.hex(),
            "spine_root": seal.spine_root.hex(),
            "status": head.status,
        }
        return Change(head, delta, episode.id, episode.agent, (seal,))
