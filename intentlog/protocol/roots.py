"""The roots that seal an episode (ASTP §5.7)."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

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
        field.hash_fields(
            b"CONTEXT_MANIFEST:v1:",
            field.string(capture_posture),
            field.uint(len(context_entries)),
            field.digest(merkle_root(sorted(context_entries)) if context_entries else None),
        ),
    )


def seal_row(
    episode: EpisodeRow, spine_root: bytes, closed_at: datetime, sealed_at: datetime
) -> SealRow:
    parts = components(spine_root, episode.capture_posture)
    return SealRow(
        episode_id=episode.id,
        spine_algorithm_version=SPINE_ALGORITHM_VERSION,
        ordering_version=ORDERING_VERSION,
        hash_version=HASH_VERSION,
        **parts._asdict(),
        episode_root_hash=episode_root(episode.id, parts),
        capture_posture=episode.capture_posture,
        context_entry_count=0,
        leaf_count=episode.segment_count,
        closed_at=closed_at,
        sealed_at=sealed_at,
    )


def episode_root(
    episode_id: UUID, parts: Sequence[bytes], version: int = SPINE_ALGORITHM_VERSION
) -> bytes:
    """Version 2, which we only verify, has the same components but for the last."""
    prefix = b"EPISODE_ROOT:v%d:" % version
    return field.hash_fields(prefix, field.uuid(episode_id), *map(field.digest, parts))
