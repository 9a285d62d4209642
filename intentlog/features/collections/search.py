"""Find a collection's best current documents, by text, by a vector or by both."""

from collections.abc import AsyncIterator, Mapping, Sequence
from functools import partial
from itertools import islice, starmap
from typing import Any
from uuid import UUID

import msgspec

from intentlog.api.caller import Caller
from intentlog.coordinator.search.queries import Matches, match
from intentlog.coordinator.search.ranking import Candidate, Verdicts
from intentlog.features.collections import sql
from intentlog.features.collections.model import DocumentHit, DocumentRanking
from intentlog.features.collections.reads import CollectionSearch
from intentlog.features.documents import filters
from intentlog.features.documents import sql as documents
from intentlog.features.documents.api import read_versions
from intentlog.features.documents.content import Value, check_vector, packed, sections_of
from intentlog.features.documents.model import HeadRow, WrongDimensions, path_tag
from intentlog.features.documents.reads import DocumentsQuery
from intentlog.features.documents.search import current_in, filtered
from intentlog.protocol.errors import InvalidRequest
from intentlog.protocol.rows import NodeKey
from intentlog.protocol.search import SearchRequest
from intentlog.protocol.text import passages
from intentlog.stores.thread_pool import in_thread

_PAGE = 1024
# The index is asked about exactly the documents that match a filter, if they are this few...
_FEW = 500
# ...or, once a search of them all has found too few that match, this many.
_LISTED_MAX = 50_000

Found = tuple[HeadRow, int]  # A document, and its best passage's number.


async def find(caller: Caller, query: CollectionSearch) -> DocumentRanking:
    database, workspace_id = caller.stores.database, caller.workspace_id
    dimensions = await sql.dimensions(database, workspace_id, query.collection)
    _check(query, dimensions)
    if dimensions is None:
        return DocumentRanking([], behind=False, incomplete=False)
    among = DocumentsQuery(query.collection, subject=query.subject)

    async def keep(candidates: Sequence[Candidate]) -> Verdicts[Found]:
        places = {candidate.row.node_id: candidate.places[0] for candidate in candidates}
        heads = await documents.matching_among(database, workspace_id, among, places)
        kept = {
            head.node_id: (places[head.node_id], (head, places[head.node_id].passage))
            for head in filtered(heads, query.where)
            if not head.namespace
        }
        return Verdicts(kept, current_in=await current_in(database, places))

    async def search(only: Sequence[UUID]) -> Matches[Found]:
        text = "" if query.vector and query.mode == "meaning" else query.query or ""
        vector = None if query.query and query.mode == "keyword" else query.vector
        mode = "keyword" if dimensions else query.mode  # That lane has the writers' own vectors.
        request = SearchRequest(text, limit=query.limit, mode=mode, subject=query.subject)
        tags = [path_tag(query.collection, ())]
        return await match(caller.search, workspace_id, request, keep, tags, only, vector)

    listed, matching = list[UUID](), _matching(caller, query.collection, query.where)
    is_few = bool(query.where) and await _list(matching, listed, _FEW)
    if is_few and not listed:
        return DocumentRanking([], behind=False, incomplete=False)
    found = await search(listed if is_few else ())
    if (
        found.incomplete
        and query.where
        and not is_few
        and await _list(matching, listed, _LISTED_MAX)
    ):
        found = await search(listed)
    return DocumentRanking(await _hits(caller, found.found), found.behind, found.incomplete)


def _check(query: CollectionSearch, dimensions: int | None) -> None:
    filters.check(query.where or {})
    if not (query.vector or query.query):
        raise InvalidRequest("A search takes a query, a vector or both.")
    if dimensions and not query.vector and query.mode == "meaning":
        raise InvalidRequest(
            "This collection has its own vectors, so give one to search by meaning."
        )
    try:
        size = check_vector(packed(query.vector)) if query.vector else dimensions
    except ValueError as error:
        raise InvalidRequest(f"The search is refused: {error}.") from None
    if dimensions not in (None, size):
        raise WrongDimensions(
            f"The vector has {size:,} dimensions, and this collection's own have {dimensions:,}.",
            details={"dimensions": dimensions},
        )


async def _matching(
    caller: Caller, collection: str, where: Mapping[str, Any] | None
) -> AsyncIterator[UUID]:
    database, after = caller.stores.database, None
    while True:
        page = await sql.page(database, caller.workspace_id, collection, "", after, _PAGE, where)
        for head in filtered(page, where):
            yield head.node_id
        if len(page) < _PAGE:
            return
        after = page[-1].id


async def _list(matching: AsyncIterator[UUID], listed: list[UUID], most: int) -> bool:
    """Add to `listed`, and return whether that is all of them."""
    async for node_id in matching:
        listed.append(node_id)
        if len(listed) > most:
            return False
    return True


async def _hits(caller: Caller, found: Sequence[tuple[Found, float]]) -> list[DocumentHit]:
    hits: list[DocumentHit | None] = []
    while rest := found[len(hits) :]:
        read = await read_versions(caller, [NodeKey(h.episode_id, h.node_id) for (h, _), _ in rest])
        pairs = [(*one, content) for one, (_, content) in zip(rest, read, strict=False)]
        hits += await in_thread(partial(list, starmap(_hit, pairs)))
    # Asked last, since a search that looks deep may have judged its first hits long ago.
    kept = [hit for hit in hits if hit]
    current = await documents.current_versions(caller.stores.database, [h.node_id for h in kept])
    return [hit for hit in kept if current.get(hit.node_id) == hit.node_id]


def _hit(found: Found, score: float, content: bytes | None) -> DocumentHit | None:
    head, number = found
    passage = next(islice(passages(sections_of(content)), number, None), None) if content else None
    if not (content and passage):
        return None
    value = msgspec.json.decode(content, type=Value)
    span = value.chunk_span(number) if passage.section.is_chunk else (passage.start, passage.end)
    start, end = span or (None, None)
    about = (head.id, head.version, value.value, passage.text)
    return DocumentHit(*about, start, end, number, score, head.episode_id, head.node_id)
