"""The roots that seal an episode (ASTP §5.7)."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple
from uuid import UUID

from intentlog.protocol.generic import encoding as field
from intentlog.protocol.generic.leaf import Leaf
from intentlog.protocol.generic.merkle import merkle_root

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


def episode_root(episode_id: UUID, parts: Components) -> bytes:
    return field.hash_fields(b"EPISODE_ROOT:v3:", field.uuid(episode_id), *map(field.digest, parts))
