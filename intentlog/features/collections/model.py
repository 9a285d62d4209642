"""What the reads of a collection return."""

from datetime import datetime
from typing import Any
from uuid import UUID

import msgspec

from intentlog.protocol.wire import Receipt


class Document(msgspec.Struct, frozen=True):
    """A collection's document."""

    id: str
    version: int
    text: str
    metadata: dict[str, Any]
    updated_at: datetime
    episode_id: UUID  # These two name the version's segment.
    node_id: UUID
    chunks: list[str] | None = None  # If its writer gave any.
    vectors: list[list[float]] | None = None  # Only if they were asked for.


class DocumentHit(msgspec.Struct, frozen=True):
    id: str
    version: int
    metadata: dict[str, Any]
    text: str  # The passage or chunk that matched best.
    # Where that is in the document's text, in code points. None for a chunk that is not in it.
    start: int | None
    end: int | None
    chunk: int  # Its number.
    score: float
    episode_id: UUID
    node_id: UUID


class DocumentRanking(msgspec.Struct, frozen=True):
    items: list[DocumentHit]
    behind: bool  # Whether committed writes may be missing, as they wait for the index.
    incomplete: bool  # Whether matches may be missing, as the search reached its bound.


class Current(msgspec.Struct, frozen=True):
    """A document's current version, without its content."""

    id: str
    version: int
    content_digest: UUID | None
    subject: str | None
    intent_id: UUID
    episode_id: UUID
    node_id: UUID
    batch_id: int


class DocumentReceipt(Receipt, frozen=True):
    @property
    def version(self) -> int:
        """The document's version after the write. 0 if there was nothing to delete."""
        return int((self.details or {}).get("version", 0))

    @property
    def changed(self) -> bool:
        return self.sequence_index is not None
