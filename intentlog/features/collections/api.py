"""The HTTP handlers for collections. Putting and deleting a document are intents."""

from collections.abc import Sequence

import msgspec

from intentlog.api.bodies import malformed_body
from intentlog.api.caller import Caller
from intentlog.api.router import Router
from intentlog.coordinator import internal_writes
from intentlog.features.collections import reads, search, sql
from intentlog.features.collections.model import Current, Document, DocumentRanking
from intentlog.features.documents import filters
from intentlog.features.documents.api import read_versions
from intentlog.features.documents.content import Value
from intentlog.features.documents.model import HeadRow, digest_of
from intentlog.features.documents.search import filtered
from intentlog.protocol.blank_text import check_not_blank
from intentlog.protocol.errors import IntentlogError, Problem
from intentlog.protocol.limits import PAGE_ITEMS_MAX
from intentlog.protocol.operations.erase import Erase
from intentlog.protocol.rows import NodeKey
from intentlog.protocol.views import Page

router = Router()

_ERASE_ROUNDS_MAX = 8  # So that a writer who never stops cannot keep an erasure from ending.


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
    versions: dict[NodeKey, None] = {}
    for _ in range(_ERASE_ROUNDS_MAX):  # A put may commit between a listing and its erasure.
        listed, count = await _erase_some(caller, query)
        versions |= dict.fromkeys(listed)
        if count in (0, PAGE_ITEMS_MAX):
            break
    return Page(list(versions), "more" if count == PAGE_ITEMS_MAX else None)


async def _erase_some(caller: Caller, query: reads.DocumentErasure) -> tuple[list[NodeKey], int]:
    """Return some versions, all now erased, and how many of them this erased."""
    digest, workspace_id = digest_of(query.collection, (), query.id), caller.workspace_id
    left = await sql.versions_left(caller.stores.database, workspace_id, digest, PAGE_ITEMS_MAX)
    why = (query.authority, query.request_id)
    writes = [
        internal_writes.new_write(
            caller.token_id, workspace_id, episode_id, Erase(*why, node_id, query.by)
        )
        for (episode_id, node_id), is_erased in left
        if not is_erased
    ]
    for result in await internal_writes.submit_in_time(caller.stores, writes):
        if isinstance(result, Problem):
            raise IntentlogError.from_problem(result)
    return [key for key, _ in left], len(writes)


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
