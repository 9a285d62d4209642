"""What reads ask and what they return."""

from datetime import datetime
from typing import Annotated, Any, Generic, TypeVar
from uuid import UUID

import msgspec

from intentlog.protocol.errors import Problem
from intentlog.protocol.limits import HITS_MAX, QUERY_CHARS_MAX
from intentlog.protocol.wire import Receipt

T = TypeVar("T")


class Page(msgspec.Struct, Generic[T], frozen=True):
    items: list[T]
    next: str | None  # Pass it as `cursor` for the next page. None on the last one.


class Seal(msgspec.Struct, frozen=True):
    """An episode's roots, in hex, with the versions of the constructions that made them."""

    spine_algorithm_version: int
    ordering_version: int
    hash_version: int
    spine_root: str
    signal_manifest_hash: str
    structural_manifest_hash: str
    exclusion_hash: str
    context_manifest_hash: str
    episode_root_hash: str
    capture_posture: str
    context_entry_count: int
    leaf_count: int
    closed_at: datetime
    sealed_at: datetime


class EpisodeInfo(msgspec.Struct, frozen=True):
    episode_id: UUID
    key: str | None
    agent: str
    title: str
    status: str
    segment_count: int
    spine_root: str | None
    created_at: datetime
    seal: Seal | None
    seal_alarm: str | None  # Why the sealer will not seal it.


class Segment(msgspec.Struct, frozen=True):
    sequence_index: int
    node_id: UUID
    intent_id: UUID
    type: str
    agent: str
    media_type: str | None
    metadata: dict[str, Any] | None
    content_hash: str
    created_at: datetime
    claimed_at_ms: int | None
    content: bytes | None  # None once erased.

    @property
    def erased(self) -> bool:
        return self.content is None

    @property
    def text(self) -> str | None:
        """The content as UTF-8, with U+FFFD for bytes that are not. `content` is exact."""
        return None if self.content is None else self.content.decode(errors="replace")


class SearchRequest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    query: Annotated[str, msgspec.Meta(min_length=1, max_length=QUERY_CHARS_MAX)]
    episode_id: UUID | None = None
    limit: Annotated[int, msgspec.Meta(ge=1, le=HITS_MAX)] = 10


class Hit(msgspec.Struct, frozen=True):
    node_id: UUID
    episode_id: UUID
    sequence_index: int
    type: str
    agent: str
    score: float
    text: str  # The passage that matched: all of a short segment, part of a long one.


class IntentInfo(msgspec.Struct, frozen=True):
    """A decided intent, and how far its batch has come."""

    operation: str
    phase: str
    receipt: Receipt | None
    problem: Problem | None


class Backlog(msgspec.Struct, frozen=True):
    count: int
    oldest_seconds: float | None
