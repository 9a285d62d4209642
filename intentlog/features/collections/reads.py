"""The calls about collections. Most are POSTs, since an id or a filter can be personal data."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from intentlog.features.collections.model import Current, Document, DocumentRanking
from intentlog.protocol import errors
from intentlog.protocol.fields import Label, Name, check_metadata
from intentlog.protocol.limits import DIMENSIONS_MAX, HITS_MAX, MIB, PAGE_ITEMS_MAX, QUERY_CHARS_MAX
from intentlog.protocol.patterns import described
from intentlog.protocol.read_spec import Limit, Read
from intentlog.protocol.rows import NodeKey
from intentlog.protocol.search import SearchMode
from intentlog.protocol.views import Page

_PATH = described(r"^[0-9a-f]{0,24}$", "the `next` of an earlier page")


class NamesQuery(Struct):
    cursor: Annotated[str, Meta(pattern=_PATH)] = ""
    limit: Limit = 100


class _InCollection(Struct, omit_defaults=True, forbid_unknown_fields=True):
    collection: Name


class _Filtered(_InCollection, kw_only=True):
    where: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        check_metadata(self.where)


class GetQuery(_InCollection):
    id: Label
    vectors: bool = False


class ListQuery(_Filtered):
    prefix: Label = ""
    cursor: Label | None = None
    limit: Limit = 100


class CurrentQuery(_InCollection):
    ids: Annotated[list[Label], Meta(max_length=PAGE_ITEMS_MAX)] | None = None  # Or else all.
    prefix: Label = ""
    cursor: Label | None = None


class CollectionSearch(_Filtered):
    query: Annotated[str, Meta(min_length=1, max_length=QUERY_CHARS_MAX)] | None = None
    vector: Annotated[list[float], Meta(min_length=1, max_length=DIMENSIONS_MAX)] | None = None
    limit: Annotated[int, Meta(ge=1, le=HITS_MAX)] = 10
    mode: SearchMode = "hybrid"
    subject: Name | None = None


class DocumentErasure(_InCollection):
    id: Label
    authority: Name
    request_id: Name
    by: Name | None = None


LIST_COLLECTIONS = Read("GET /v1/collections", NamesQuery, Page[str], "List the collections")
GET = Read("POST /v1/collections/get", GetQuery, Page[Document], "Get a collection's document")
LIST = Read("POST /v1/collections/list", ListQuery, Page[Document], "List documents, by their ids")
LIST_CURRENT = Read(
    "POST /v1/collections/current",
    CurrentQuery,
    Page[Current],
    "List documents' versions and digests, without their content",
    body_bytes_max=8 * MIB,
)
SEARCH = Read(
    "POST /v1/collections/search",
    CollectionSearch,
    DocumentRanking,
    "Find a collection's best documents",
    errors=[errors.Refused],
    body_bytes_max=MIB,
)
ERASE = Read(
    "POST /v1/collections/erase",
    DocumentErasure,
    Page[NodeKey],
    "Erase every version of a document",
    scopes=["erase"],
    errors=[errors.Refused],
)
