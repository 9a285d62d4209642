"""The names, rows and read results of documents. Each version is a segment."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Annotated, Any, NamedTuple
from uuid import UUID

import msgspec

from intentlog.features.threads.model import digest
from intentlog.protocol.errors import Refused
from intentlog.protocol.fields import Label
from intentlog.protocol.search_tags import VERSION_TAG, Tag, tags_about
from intentlog.protocol.threads import SERVICE_THREAD

THREAD_PREFIX = f"{SERVICE_THREAD}documents/"  # Of the threads that clients write versions to.
SEGMENT_TYPE = "DOCUMENT"
VALUE_MEDIA_TYPE = "application/vnd.intentlog.value+json"  # See `content.Value`.
DEPTH_MAX = 16
TTL_SECONDS_MAX = 100 * 366 * 86_400

Namespace = Annotated[tuple[Label, ...], msgspec.Meta(max_length=DEPTH_MAX)]


def path_of(collection: str, namespace: Sequence[str]) -> str:
    """Return a string that starts with the path of each prefix of the namespace."""
    return "".join(digest(part).hex[:24] for part in (collection, *namespace))


def digest_of(collection: str, namespace: Sequence[str], id: str) -> UUID:
    return digest(collection, *namespace, id)


def path_tag(collection: str, namespace: Sequence[str]) -> Tag:
    return "path:", path_of(collection, namespace)


def search_tags(metadata: Any) -> Iterator[Tag]:
    collection, namespace = metadata["collection"], metadata["namespace"]
    yield from (path_tag(collection, namespace[:depth]) for depth in range(len(namespace) + 1))
    yield from tags_about(None, metadata.get("labels"))
    yield VERSION_TAG, digest_of(collection, namespace, metadata["id"]).hex


class HeadRow(msgspec.Struct, frozen=True):
    """A row of `documents`."""

    workspace_id: int
    digest: UUID
    document_id: UUID
    path: str
    namespace: Sequence[str]
    id: str
    version: int
    episode_id: UUID
    node_id: UUID
    batch_id: int
    deleted: bool
    fields: str | None
    labels: str | None
    ttl_seconds: float | None
    expires_at: datetime | None
    created_at: datetime
    created_index: int
    updated_at: datetime
    content_digest: UUID | None
    dimensions: int


class VersionRow(NamedTuple):
    episode_id: UUID
    node_id: UUID
    document_id: UUID
    version: int


class StoredValue(msgspec.Struct, frozen=True):
    """A document in a namespace, such as a memory."""

    namespace: tuple[str, ...]
    id: str
    version: int
    content: bytes
    labels: dict[str, str]
    created_at: datetime
    updated_at: datetime
    score: float | None = None


class Version(msgspec.Struct, frozen=True):
    version: int
    episode_id: UUID
    node_id: UUID
    author: str
    created_at: datetime
    content: bytes | None  # None if this version deleted the document.


class VersionConflict(Refused):
    """The document is not at `if_version`. `details` has its `version`, which is 0 for none."""

    code = "version_conflict"


class WrongDimensions(Refused):
    """Its vectors are not as long as its collection's. `details` has their `dimensions`."""

    code = "wrong_dimensions"


class DocumentHasSubject(Refused):
    """It is about a subject, and this write names none. `details` has the `thread` to write to."""

    code = "document_has_subject"
