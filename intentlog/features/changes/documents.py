"""Describe a segment that is a version of a document."""

from typing import Any
from uuid import UUID

import msgspec

from intentlog.features.changes.model import ChangedDocument, ChangeKind
from intentlog.protocol.views import Segment


class _Content(msgspec.Struct):
    value: dict[str, Any] | None = None
    text: str | None = None


def document_change(
    segment: Segment, document_id: UUID, version: int
) -> tuple[ChangeKind, ChangedDocument]:
    """An erased version counts as a delete, since no earlier version takes its place."""
    if (names := segment.metadata) is None:
        return "document_deleted", ChangedDocument(document_id, version)
    content = msgspec.json.decode(segment.content or b"{}", type=_Content)
    return "document_deleted" if names.get("deleted") else "document_put", ChangedDocument(
        document_id,
        version,
        collection=names["collection"],
        namespace=tuple(names.get("namespace", ())),
        id=names["id"],
        metadata=content.value,
        text=content.text,
    )
