"""The reads of documents. Each is a POST, since a namespace or an id can be personal data."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from intentlog.features.documents.model import DEPTH_MAX, Namespace, StoredValue, Version
from intentlog.protocol.fields import Count, Label, Labels, Name, check_metadata
from intentlog.protocol.limits import QUERY_CHARS_MAX
from intentlog.protocol.patterns import described
from intentlog.protocol.read_spec import Limit, Read
from intentlog.protocol.views import Page

Pattern = Annotated[tuple[Label | None, ...], Meta(max_length=DEPTH_MAX)]  # None matches anything.
Position = Annotated[str, Meta(pattern=described("^[0-9]{1,15}$", "the `next` of an earlier page"))]


class _Query(Struct, omit_defaults=True, forbid_unknown_fields=True):
    collection: Name


class DocumentQuery(_Query):
    namespace: Namespace
    id: Label
    refresh_ttl: bool = False


class HistoryQuery(_Query):
    namespace: Namespace
    id: Label
    cursor: Position | None = None
    limit: Limit = 100


class DocumentsQuery(_Query):
    prefix: Namespace = ()
    where: dict[str, Any] | None = None
    query: Annotated[str, Meta(min_length=1, max_length=QUERY_CHARS_MAX)] | None = None
    subject: Name | None = None
    labels: Labels | None = None
    limit: Limit = 10
    cursor: Position | None = None  # How many matches to skip.
    refresh_ttl: bool = False

    def __post_init__(self) -> None:
        check_metadata(self.where)


class NamespacesQuery(_Query):
    prefixes: Annotated[list[Pattern], Meta(max_length=DEPTH_MAX)] = []
    suffixes: Annotated[list[Pattern], Meta(max_length=DEPTH_MAX)] = []
    max_depth: Count | None = None
    limit: Limit = 100
    cursor: Position | None = None


GET_DOCUMENT = Read(
    "POST /v1/documents/get", DocumentQuery, Page[StoredValue], "Get a document, if there is one"
)
SEARCH_DOCUMENTS = Read(
    "POST /v1/documents/search",
    DocumentsQuery,
    Page[StoredValue],
    "List the documents that match, oldest first, or best first for a query",
)
LIST_NAMESPACES = Read(
    "POST /v1/documents/namespaces",
    NamespacesQuery,
    Page[tuple[str, ...]],
    "List the namespaces that have documents",
)
LIST_VERSIONS = Read(
    "POST /v1/documents/history",
    HistoryQuery,
    Page[Version],
    "List a document's versions that are not erased, oldest first",
)
