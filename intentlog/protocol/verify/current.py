"""Recompute a seal of version 2 or 3, whose spine is a tree of leaf hashes."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from uuid import UUID

from intentlog.protocol import roots
from intentlog.protocol.generic import encoding as field
from intentlog.protocol.generic.leaf import HASH_VERSION, Leaf, leaf_hash
from intentlog.protocol.generic.merkle import merkle_root
from intentlog.protocol.verify.document import Document, Stored, StoredEntry, StoredSegment


def component_names(document: Document) -> Sequence[str]:
    """Return what this seal's episode root binds, having checked that the seal holds all of it."""
    seal = document.seal
    version = seal.spine_algorithm_version
    if seal.ordering_version != roots.ORDERING_VERSION or seal.hash_version not in (
        None,
        HASH_VERSION,
    ):
        raise ValueError(f"a version {version} seal has ordering_version 2 and hash_version 2")
    names = roots.Components._fields[: None if version == 3 else -1]
    for name in (*names, "episode_root_hash", *(["capture_posture"] if version == 3 else [])):
        if getattr(seal, name) is None:
            raise ValueError(f"a version {version} seal needs {name}")
    return names


def components(document: Document, stored: Stored) -> dict[str, str]:
    leaves = sorted(map(_leaf, stored.segments), key=lambda leaf: leaf.sequence_index)
    if any(a.sequence_index == b.sequence_index for a, b in pairwise(leaves)):
        raise ValueError("two segments have the same sequence index (G-3)")
    parts = roots.components(
        merkle_root(map(leaf_hash, leaves)),
        document.seal.capture_posture or "",
        signals=map(bytes.fromhex, stored.signal_content_hashes),
        structural_members=map(bytes.fromhex, stored.structural_member_hashes),
        excluded=map(bytes.fromhex, stored.excluded_content_hashes),
        context_entries=entry_hashes(stored.context_entries),
    )
    return {name: getattr(parts, name).hex() for name in component_names(document)}


def episode_root(document: Document, parts: Mapping[str, str]) -> str:
    digests = [bytes.fromhex(parts[name]) for name in component_names(document)]
    version = document.seal.spine_algorithm_version
    return roots.episode_root(UUID(document.episode_id), digests, version).hex()


def _leaf(segment: StoredSegment) -> Leaf:
    if segment.node_id is None or segment.schema_version is None or segment.sequence_index is None:
        raise ValueError("a segment needs its node_id, schema_version and sequence_index")
    return Leaf(
        segment.node_id,
        segment.node_type,
        segment.schema_version,
        segment.sequence_index,
        bytes.fromhex(segment.content_hash),
        segment.parent_node_id,
    )


def entry_hashes(entries: Sequence[StoredEntry]) -> list[bytes]:
    """An entry that fills a declared gap binds the hash of the entry that declared it (§5.7.3)."""
    gaps = {
        entry.entry_id: _entry_hash(entry, None)
        for entry in entries
        if entry.capture_state == "declared_incomplete" and entry.resolves is None
    }
    for entry in entries:
        if entry.resolves is not None and entry.resolves not in gaps:
            raise ValueError(f"context entry {entry.entry_id} resolves no gap in this proof")
    return [_entry_hash(e, gaps[e.resolves] if e.resolves else None) for e in entries]


def _entry_hash(entry: StoredEntry, resolves_hash: bytes | None) -> bytes:
    def digest(value: str | None) -> bytes:
        return field.digest(None if value is None else bytes.fromhex(value))

    return field.hash_fields(
        b"CONTEXT_ENTRY:v1:",
        field.uuid(entry.entry_id),
        field.uuid(entry.episode_id),
        field.string(entry.entry_type),
        field.string(entry.provided_to),
        field.timestamp(entry.provided_at),
        field.uint(entry.provided_before_sequence_index),
        field.string(entry.capture_state),
        digest(entry.content_hash),
        field.boolean(entry.salted),
        field.string(entry.verifiability_at_seal),
        field.string(entry.media_type),
        digest(entry.source_version_hash),
        field.digest(resolves_hash),
    )
