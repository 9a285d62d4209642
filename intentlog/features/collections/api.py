"""The HTTP handlers for collections. Putting and deleting a document are intents."""

from collections.abc import Sequence

import msgspec

from intentlog.api.bodies import malformed_body
from intentlog.api.caller import Caller
from intentlog.api.router import Router
from intentlog.features.collections import erasing, reads, search, sql
from intentlog.features.collections.model import Current, Document, DocumentRanking
from intentlog.features.documents import filters
from intentlog.features.documents.api import read_versions
from intentlog.features.documents.content import Value
from intentlog.features.documents.model import HeadRow
from intentlog.features.documents.search import filtered
from intentlog.protocol.blank_text import check_not_blank
from intentlog.protocol.limits import PAGE_ITEMS_MAX
from intentlog.protocol.rows import NodeKey
from intentlog.protocol.views import Page

router = Router()


@router.read(reads.LIST_COLLECTIONS)
async def list_collections(caller: Caller, query: reads.NamesQuery) -> Page[str]:
    """The names of those that have a document, in no useful order."""
    found = await sql.names(caller.stores.database, caller.workspace_id, query.cursor, query.limit)
    return Page([name for _, name in found], found[-1][0] if len(found) == query.limit else None)


@router.read(reads.GET)
async def get_from_collection(caller: Caller, query: reads.GetQuery) -> Page[Document]:
    """The page has one document, or none."""
    heads = await sql.by_ids(
        caller.stores.database, caller.workspace_id, query.collection, [query.id]
    )
    return Page((await _documents(caller, heads, query.vectors))[0], None)


@router.read(reads.LIST)
async def list_collection(caller: Caller, query: reads.ListQuery) -> Page[Document]:
    """With a filter, a page may be short or empty, and still have a `next`."""
    filters.check(query.where or {})
    size = PAGE_ITEMS_MAX if query.where else query.limit
    among = (query.collection, query.prefix, query.cursor, size, query.where)
    page = await sql.page(caller.stores.database, caller.workspace_id, *among)
    heads = list(filtered(page, query.where))
    documents, count = await _documents(caller, heads[: query.limit], False)
    if count < len(heads):
        return Page(documents, heads[count - 1].id)
    return Page(documents, page[-1].id if len(page) == size else None)


@router.read(reads.LIST_CURRENT)
async def list_current(caller: Caller, query: reads.CurrentQuery) -> Page[Current]:
    database, where = caller.stores.database, (caller.workspace_id, query.collection)
    if query.ids is not None:
        return Page(
            await sql.current(database, await sql.by_ids(database, *where, query.ids)), None
        )
    heads = await sql.page(database, *where, query.prefix, query.cursor, PAGE_ITEMS_MAX)
    after = heads[-1].id if len(heads) == PAGE_ITEMS_MAX else None
    return Page(await sql.current(database, heads), after)


@router.read(reads.SEARCH)
async def search_collection(caller: Caller, query: reads.CollectionSearch) -> DocumentRanking:
    """Each document comes once, with its best passage. Only current versions are returned."""
    return await search.find(caller, query)


@router.read(reads.ERASE)
async def erase_document(caller: Caller, query: reads.DocumentErasure) -> Page[NodeKey]:
    """Returns the versions, which are then unreadable. Call it again while `next` is not null."""
    try:
        check_not_blank(query)
    except ValueError as error:
        raise malformed_body(error) from None
    return await erasing.erase(caller, query)


async def _documents(
    caller: Caller, heads: Sequence[HeadRow], with_vectors: bool
) -> tuple[list[Document], int]:
    """Return the first of them, and how many of `heads` that covers."""
    read = await read_versions(caller, [NodeKey(head.episode_id, head.node_id) for head in heads])
    documents = []
    for head, (_, content) in zip(heads, read, strict=False):
        if content:
            value = msgspec.json.decode(content, type=Value)
            vectors = list(map(list, value.vector_arrays())) if with_vectors else None
            about = (head.id, head.version, value.text or "", value.value, head.updated_at)
            where = (head.episode_id, head.node_id)
            documents.append(Document(*about, *where, value.chunk_texts(), vectors or None))
    return documents, len(read)
