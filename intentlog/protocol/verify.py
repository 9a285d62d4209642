"""Check a proof of record from the document alone, and say exactly what was recomputed."""

from datetime import datetime
from itertools import pairwise
from typing import Annotated, Literal
from uuid import UUID

import msgspec

from intentlog.protocol import roots
from intentlog.protocol.generic import encoding as field
from intentlog.protocol.generic.leaf import Leaf, leaf_hash
from intentlog.protocol.generic.merkle import merkle_root
from intentlog.protocol.limits import LABEL_CHARS_MAX
from intentlog.protocol.proof import Profile

_Hex = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-fA-F]{64}\Z")]
_Instant = Annotated[datetime, msgspec.Meta(tz=True)]
# Text is normalised before it is hashed, which takes quadratic time in a run of combining marks.
_Text = Annotated[str, msgspec.Meta(max_length=LABEL_CHARS_MAX)]


class _Seal(msgspec.Struct):
    spine_algorithm_version: Literal[3]
    ordering_version: Literal[2]
    spine_root: _Hex
    signal_manifest_hash: _Hex
    structural_manifest_hash: _Hex
    exclusion_hash: _Hex
    context_manifest_hash: _Hex
    episode_root_hash: _Hex
    capture_posture: _Text
    hash_version: Literal[2] = 2
    leaf_count: int | None = None
    context_entry_count: int | None = None
    closed_at: _Instant | None = None
    sealed_at: _Instant | None = None


class _Segment(msgspec.Struct):
    node_id: UUID
    schema_version: _Text
    sequence_index: int
    content_hash: _Hex
    node_type: _Text = "segment"
    parent_node_id: UUID | None = None


class _ContextEntry(msgspec.Struct):
    entry_id: UUID
    episode_id: UUID
    entry_type: _Text
    provided_to: _Text
    provided_at: _Instant
    capture_state: _Text
    salted: bool = False
    provided_before_sequence_index: int | None = None
    content_hash: _Hex | None = None
    verifiability_at_seal: _Text | None = None
    media_type: _Text | None = None
    source_version_hash: _Hex | None = None
    resolves: UUID | None = None


class _Stored(msgspec.Struct):
    segments: list[_Segment]
    signal_content_hashes: list[_Hex] = []
    excluded_content_hashes: list[_Hex] = []
    structural_member_hashes: list[_Hex] = []
    context_entries: list[_ContextEntry] = []


class _Proof(msgspec.Struct):
    format: Literal["astp-proof-of-record/1"]
    profile: Profile
    episode_id: UUID
    seal: _Seal
    stored: _Stored | None = None


class Verification(msgspec.Struct):
    """`ok` means that nothing failed. Only with the full profile does that cover the leaves."""

    ok: bool = False
    profile: str | None = None
    episode_root_hash: str | None = None
    recomputed: list[str] = []
    not_checked: list[str] = []
    failures: list[str] = []


def verify_proof(document: object) -> Verification:
    """Check a proof, given as parsed JSON. A malformed one fails; it does not raise."""
    report = Verification()
    try:
        proof = msgspec.convert(document, _Proof)
        report.profile, report.episode_root_hash = proof.profile, proof.seal.episode_root_hash
        _check(proof, report)
    except ValueError as error:
        report.failures.append(f"not a proof with a version 3 seal: {error}")
    report.ok = not report.failures
    return report


def _check(proof: _Proof, report: Verification) -> None:
    seal = proof.seal
    if seal.sealed_at and seal.closed_at and seal.sealed_at < seal.closed_at:
        report.failures.append("sealed_at is before closed_at (G-40)")

    if proof.profile == "full":
        parts = _recompute(proof, report)
        found = parts._asdict()
        report.not_checked.append("content, of which a proof holds only the hashes")
    else:
        names = roots.Components._fields
        parts = roots.Components(*(bytes.fromhex(getattr(seal, name)) for name in names))
        found = {}
        report.not_checked += [f"{name}, whose members this profile withholds" for name in names]
    report.not_checked.append("the title and the times, which no root binds")

    found["episode_root_hash"] = roots.episode_root(proof.episode_id, parts)
    for name, value in found.items():
        sealed = getattr(seal, name).lower()
        if value.hex() == sealed:
            report.recomputed.append(name)
        else:
            report.failures.append(f"{name} is sealed as {sealed} but comes to {value.hex()}")


def _recompute(proof: _Proof, report: Verification) -> roots.Components:
    seal, stored = proof.seal, proof.stored
    if stored is None:
        raise ValueError("a full proof needs `stored`")
    segments = sorted(stored.segments, key=lambda segment: segment.sequence_index)
    if any(a.sequence_index == b.sequence_index for a, b in pairwise(segments)):
        report.failures.append("two segments have the same sequence index (G-3)")
    for name, sealed, listed in (
        ("leaf_count", seal.leaf_count, len(segments)),
        ("context_entry_count", seal.context_entry_count, len(stored.context_entries)),
    ):
        if sealed not in (None, listed):
            report.failures.append(f"{name} is {sealed}, but the proof lists {listed}")
    return roots.components(
        merkle_root(map(_segment_hash, segments)),
        seal.capture_posture,
        signals=map(bytes.fromhex, stored.signal_content_hashes),
        structural_members=map(bytes.fromhex, stored.structural_member_hashes),
        excluded=map(bytes.fromhex, stored.excluded_content_hashes),
        context_entries=_entry_hashes(stored.context_entries),
    )


def _segment_hash(s: _Segment) -> bytes:
    content_hash = bytes.fromhex(s.content_hash)
    return leaf_hash(
        Leaf(
            s.node_id,
            s.node_type,
            s.schema_version,
            s.sequence_index,
            content_hash,
            s.parent_node_id,
        )
    )


def _entry_hashes(entries: list[_ContextEntry]) -> list[bytes]:
    """An entry that fills a declared gap binds the hash of the entry that declared it (§5.7.3)."""
    gaps = {e.entry_id: _entry_hash(e, None) for e in entries if e.resolves is None}
    for entry in entries:
        if entry.resolves is not None and entry.resolves not in gaps:
            raise ValueError(f"context entry {entry.entry_id} resolves no gap in this proof")
    return [_entry_hash(e, gaps[e.resolves] if e.resolves else None) for e in entries]


def _entry_hash(entry: _ContextEntry, resolves_hash: bytes | None) -> bytes:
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
