"""The HTTP handlers for documents. Writing and deleting one are intents."""

from collections.abc import Sequence

from intentlog.api.caller import Caller
from intentlog.api.router import Router
from intentlog.features.documents import reads, search, sql
from intentlog.features.documents.model import StoredValue, Version, digest_of
from intentlog.features.threads.sql import rows_of
from intentlog.protocol.fields import labels_of
from intentlog.protocol.rows import NodeKey, SegmentRow
from intentlog.protocol.views import Page
from intentlog.stores.content import by_size, key_of, read_content

router = Router()


@router.read(reads.GET_DOCUMENT)
async def get_document(caller: Caller, query: reads.DocumentQuery) -> Page[StoredValue]:
    """The page has one document, or none."""
    digest = digest_of(query.collection, query.namespace, query.id)
    rows = await sql.live(caller.stores.database, caller.workspace_id, digest)
    documents, _ = await _documents(caller, [(row, None) for row in rows], query.refresh_ttl)
    return Page(documents, None)


@router.read(reads.SEARCH_DOCUMENTS)
async def search_documents(caller: Caller, query: reads.DocumentsQuery) -> Page[StoredValue]:
    """Only current versions are returned, even while the index is behind."""
    found = await search.find(caller.search, caller.workspace_id, query)
    documents, count = await _documents(caller, found, query.refresh_ttl)
    more = count < len(found) or count == query.limit
    return Page(documents, str(int(query.cursor or 0) + count) if more else None)


@router.read(reads.LIST_NAMESPACES)
async def list_namespaces(caller: Caller, query: reads.NamespacesQuery) -> Page[tuple[str, ...]]:
    found = await sql.namespaces(caller.stores.database, caller.workspace_id, query)
    more = len(found) == query.limit
    return Page(found, str(int(query.cursor or 0) + len(found)) if more else None)


@router.read(reads.LIST_VERSIONS)
async def list_versions(caller: Caller, query: reads.HistoryQuery) -> Page[Version]:
    digest, after = digest_of(query.collection, query.namespace, query.id), int(query.cursor or 0)
    rows = await sql.versions(
        caller.stores.database, caller.workspace_id, digest, after, query.limit
    )
    read = await read_versions(caller, [NodeKey(row.episode_id, row.node_id) for row in rows])
    items = [
        Version(row.version, *key_of(segment), segment.agent, segment.created_at, content or None)
        for row, (segment, content) in zip(rows, read, strict=False)
        if content is not None
    ]
    more = len(read) < len(rows) or len(rows) == query.limit
    return Page(items, str(rows[len(read) - 1].version) if more else None)


async def _documents(
    caller: Caller, found: Sequence[search.Scored], refresh_ttl: bool
) -> tuple[list[StoredValue], int]:
    """Return the first of them, and how many of `found` that covers."""
    read = await read_versions(caller, [NodeKey(row.episode_id, row.node_id) for row, _ in found])
    if refresh_ttl:
        await sql.refresh(caller.stores.database, [row for row, _ in found[: len(read)]])
    documents = [
        StoredValue(
            *(tuple(row.namespace), row.id, row.version, content, labels_of(row.labels)),
            *(row.created_at, row.updated_at, score),
        )
        for (row, score), (_, content) in zip(found, read, strict=False)
        if content
    ]
    return documents, len(read)


async def read_versions(
    caller: Caller, keys: Sequence[NodeKey]
) -> list[tuple[SegmentRow, bytes | None]]:
    """Read as many of these segments as fit on a page."""
    if not keys:
        return []
    stored = await rows_of(caller.stores.database, caller.workspace_id, SegmentRow, keys)
    by_key = {key_of(row): row for row in stored}
    rows = next(by_size(by_key[key] for key in keys))
    contents = await read_content(caller.stores, rows)
    caller.note_retrievals("get_documents", rows)
    return list(zip(rows, contents, strict=True))
