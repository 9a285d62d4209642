"""The roots that seal an episode (ASTP §5.7)."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from hashlib import sha3_256
from typing import NamedTuple
from uuid import UUID

from intentlog.protocol.context import manifest_hash
from intentlog.protocol.generic import encoding as field
from intentlog.protocol.generic.leaf import HASH_VERSION, Leaf
from intentlog.protocol.generic.merkle import merkle_root
from intentlog.protocol.rows import EpisodeRow, SealRow

SPINE_ALGORITHM_VERSION = 3
ORDERING_VERSION = 2
SEGMENT_SCHEMA_VERSION = "2.0.0"


def segment_leaf(episode_id: UUID, sequence_index: int, node_id: UUID, content_hash: bytes) -> Leaf:
    return Leaf(
        node_id, "segment", SEGMENT_SCHEMA_VERSION, sequence_index, content_hash, episode_id
    )


_LEAF_START = b"LEAF_HASH:v2:\x04"
_LEAF_TYPE = field.string("segment") + field.string(SEGMENT_SCHEMA_VERSION)


def segment_hash(
    episode_id: UUID, sequence_index: int, node_id: UUID, content_hash: bytes
) -> bytes:
    """Return the `leaf_hash` of that `segment_leaf`, without encoding its constants each time."""
    position, digest = field.uint(sequence_index), field.digest(content_hash)
    parts = (_LEAF_START, node_id.bytes, _LEAF_TYPE, position, digest, b"\x04", episode_id.bytes)
    return sha3_256(b"".join(parts)).digest()


class Components(NamedTuple):
    """What an episode root binds, in the order in which it is hashed."""

    spine_root: bytes
    signal_manifest_hash: bytes
    structural_manifest_hash: bytes
    exclusion_hash: bytes
    context_manifest_hash: bytes


def components(
    spine_root: bytes,
    capture_posture: str,
    *,
    signals: Iterable[bytes] = (),
    structural_members: Iterable[bytes] = (),
    excluded: Iterable[bytes] = (),
    context_entries: Sequence[bytes] = (),
) -> Components:
    return Components(
        spine_root,
        field.hash_set(b"SIGNAL_MANIFEST:v2:", signals),
        field.hash_set(b"STRUCTURAL_MANIFEST:v1:", structural_members),
        field.hash_set(b"EXCLUSION:v2:", excluded),
        manifest_hash(
            capture_posture,
            len(context_entries),
            merkle_root(sorted(context_entries)) if context_entries else None,
        ),
    )


def posture(episode: EpisodeRow) -> str:
    """An episode that declared no posture claims only the entries that it has (G-41)."""
    return episode.capture_posture or ("declared_only" if episode.context_count else "none")


def tally(before: bytes, digests: Iterable[bytes]) -> bytes:
    """Add digests up, in any order. It shows the sealer a damaged row, as the frontier does."""
    total = sum(map(int.from_bytes, digests), int.from_bytes(before)) % (1 << 256)
    return total.to_bytes(32) if total else b""


def seal_row(
    episode: EpisodeRow, parts: Components, closed_at: datetime, sealed_at: datetime
) -> SealRow:
    return SealRow(
        episode_id=episode.id,
        spine_algorithm_version=SPINE_ALGORITHM_VERSION,
        ordering_version=ORDERING_VERSION,
        hash_version=HASH_VERSION,
        **parts._asdict(),
        episode_root_hash=episode_root(episode.id, parts),
        capture_posture=posture(episode),
        context_entry_count=episode.context_count,
        leaf_count=episode.leaf_count,
        closed_at=closed_at,
        sealed_at=sealed_at,
    )


def episode_root(
    episode_id: UUID, parts: Sequence[bytes], version: int = SPINE_ALGORITHM_VERSION
) -> bytes:
    """Version 2, which we only verify, has the same components but for the last."""
    prefix = b"EPISODE_ROOT:v%d:" % version
    return field.hash_fields(prefix, field.uuid(episode_id), *map(field.digest, parts))
