"""The proof of record: a sealed episode as one JSON document that anyone can check."""

from datetime import UTC, datetime
from typing import Literal
from uuid import UUID

import msgspec

from intentlog.protocol.generic.leaf import Leaf
from intentlog.protocol.views import Seal

FORMAT = "astp-proof-of-record/1"
PROTOCOL_VERSION = "7.0.0"

# A full proof lists every leaf. An attested one gives only the roots.
Profile = Literal["full", "attested"]


def proof_head(episode_id: UUID, title: str, seal: Seal, profile: Profile) -> dict[str, object]:
    """Return all of a proof but its `stored` part, which may be too long to hold."""
    times = {"closed_at": _instant(seal.closed_at), "sealed_at": _instant(seal.sealed_at)}
    return {
        "format": FORMAT,
        "protocol_version": PROTOCOL_VERSION,
        "profile": profile,
        "episode_id": str(episode_id),
        "title": title,
        "seal": msgspec.to_builtins(seal) | times,
        "notes": None,
    }


def stored_besides_segments() -> dict[str, object]:
    return {
        "signal_content_hashes": [],
        "excluded_content_hashes": [],
        "structural_member_hashes": [],
        "context_entries": [],
        "resolved_signal_order": None,
    }


def stored_segment(leaf: Leaf) -> dict[str, object]:
    return leaf._asdict() | {"content_hash": leaf.content_hash.hex()}


def _instant(instant: datetime) -> str:
    # Always the same width: the reference verifier compares these two times as text.
    return instant.astimezone(UTC).isoformat(timespec="milliseconds")
