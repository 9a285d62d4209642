"""Proofs: a sealed episode, or one member of it, as a JSON document that anyone can check."""

from datetime import UTC, datetime
from typing import Literal
from uuid import UUID

import msgspec

from intentlog.protocol.context import ContextEntry
from intentlog.protocol.generic.leaf import Leaf
from intentlog.protocol.generic.merkle import InclusionProof
from intentlog.protocol.views import Seal

FORMAT = "astp-proof-of-record/1"
INCLUSION_FORMAT = "intentlog-inclusion-proof/1"  # ASTP fixes the path (§9.2), but no document.
PROPOSAL_FORMAT = "intentlog-proposal/1"  # A full proof in all but name, before there is a seal.
PROTOCOL_VERSION = "7.0.0"

# A full proof lists every leaf. An attested one gives only the roots.
Profile = Literal["full", "attested"]


def proof_head(episode_id: UUID, title: str, seal: Seal, profile: Profile) -> dict[str, object]:
    """Return all of a proof but its `stored` part, which may be too long to hold."""
    return {
        "format": FORMAT,
        "protocol_version": PROTOCOL_VERSION,
        "profile": profile,
        "episode_id": str(episode_id),
        "title": title,
        "seal": _seal(seal),
        "notes": None,
    }


def proposal_head(episode_id: UUID, title: str, seal: Seal) -> dict[str, object]:
    unsealed = {"format": PROPOSAL_FORMAT, "seal": _seal(seal) | {"sealed_at": None}}
    return proof_head(episode_id, title, seal, "full") | unsealed


def inclusion_proof(
    episode_id: UUID,
    seal: Seal,
    subject: Leaf | ContextEntry,
    path: InclusionProof,
    resolves_hash: bytes | None = None,
) -> dict[str, object]:
    """Return the proof that one segment or context entry is under a seal. It shows no other."""
    if isinstance(subject, Leaf):
        root_name, shown = "spine_root", {"segment": stored(subject)}
    else:
        resolved = {"resolves_entry_hash": resolves_hash.hex() if resolves_hash else None}
        root_name, shown = "context_tree_root", {"context_entry": stored(subject) | resolved}
    return {
        "format": INCLUSION_FORMAT,
        "protocol_version": PROTOCOL_VERSION,
        "episode_id": str(episode_id),
        "seal": _seal(seal),
        **shown,
        "proof": {
            "leaf_index": path.leaf_index,
            "leaf_count": path.leaf_count,
            "leaf_hash": path.leaf_hash.hex(),
            "siblings": [sibling.hex() for sibling in path.siblings],
            root_name: path.root.hex(),
        },
    }


def stored(member: Leaf | ContextEntry) -> dict[str, object]:
    fields = member._asdict().items()
    return {name: value.hex() if isinstance(value, bytes) else value for name, value in fields}


def _seal(seal: Seal) -> dict[str, object]:
    times = {"closed_at": _instant(seal.closed_at), "sealed_at": _instant(seal.sealed_at)}
    return dict(msgspec.to_builtins(seal) | times)


def _instant(instant: datetime) -> str:
    # Always the same width: the reference verifier compares these two times as text.
    return instant.astimezone(UTC).isoformat(timespec="milliseconds")
