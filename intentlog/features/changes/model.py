"""A change, as consumers get it."""

from typing import Any, Literal
from uuid import UUID

import msgspec

from intentlog.protocol.errors import InvalidRequest
from intentlog.protocol.views import EpisodeInfo, Node, Segment

ChangeKind = Literal[
    "opened",
    "segment",
    "node",
    "document_put",
    "document_deleted",
    "finished",
    "sealed",
    "closed",
    "archived",
    "node_erased",
    "episode_erased",
]


class ChangedDocument(msgspec.Struct, frozen=True):
    """One version of a document. An erased one has only its first two fields."""

    document_id: UUID  # Random, and the same in all its versions.
    version: int
    collection: str | None = None
    namespace: tuple[str, ...] = ()
    id: str | None = None
    metadata: dict[str, Any] | None = None
    text: str | None = None


class Change(msgspec.Struct, frozen=True, omit_defaults=True):
    """One change to one episode. Its parts are as they are when it is read."""

    kind: ChangeKind
    episode_id: UUID
    cursor: str  # A read from here gives the changes after this one.
    episode: EpisodeInfo | None = None  # If the change is to the episode as a whole.
    segment: Segment | None = None  # A document's version is a segment too.
    node: Node | None = None  # For `node_erased`, the erasure. Its `subject_id` is what it erased.
    document: ChangedDocument | None = None


class UnknownCursor(InvalidRequest):
    """The cursor is from another workspace, or from history that a restore has undone."""

    code = "unknown_cursor"
