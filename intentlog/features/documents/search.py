"""Find the current documents that match a filter, and rank them for a query."""

import asyncio
import time
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from typing import Any
from uuid import UUID

import msgspec

from intentlog.coordinator.search.queries import match
from intentlog.coordinator.search.ranking import Candidate, Verdicts
from intentlog.coordinator.search.service import Search
from intentlog.features.documents import filters, sql
from intentlog.features.documents.model import HeadRow, path_tag
from intentlog.features.documents.reads import DocumentsQuery
from intentlog.protocol.errors import InvalidRequest
from intentlog.protocol.limits import PAGED_HITS_MAX
from intentlog.protocol.search import SearchRequest
from intentlog.protocol.search_tags import VERSION_TAG
from intentlog.stores.index.contract import Place
from intentlog.stores.postgres.database import Database

Scored = tuple[HeadRow, float | None]

_PAGE = 1024
# Up to this many matches, the index is asked about exactly those, so no filter is too narrow.
_LISTED_MAX = 1000
_INDEX_WAIT_SECONDS = 2
_POLL_SECONDS = 0.02


async def find(search: Search, workspace_id: int, query: DocumentsQuery) -> list[Scored]:
    """With a query, those that the index has ranked come first, and then the others."""
    database, start = search.stores.database, int(query.cursor or 0)
    filters.check(query.where or {})
    if query.query is None:
        rows = await _take(_matching(database, workspace_id, query), start, query.limit)
        return [(row, None) for row in rows]
    if (end := start + query.limit) > PAGED_HITS_MAX:
        raise InvalidRequest(f"A search by meaning reaches its first {PAGED_HITS_MAX:,} results.")
    listed = await _take(_matching(database, workspace_id, query), 0, _LISTED_MAX + 1)
    if not listed:
        return []
    await _wait_for_index(database, listed)

    async def keep(candidates: Sequence[Candidate]) -> Verdicts[HeadRow]:
        places = {candidate.row.node_id: candidate.places[0] for candidate in candidates}
        heads = filtered(
            await sql.matching_among(database, workspace_id, query, places), query.where
        )
        verdicts = Verdicts({row.node_id: (places[row.node_id], row) for row in heads})
        verdicts.current_in = await current_in(database, places)
        return verdicts

    request = SearchRequest(query.query, limit=end, subject=query.subject, labels=query.labels)
    only = [row.node_id for row in listed] if len(listed) <= _LISTED_MAX else []
    tags = [path_tag(query.collection, query.prefix)]
    ranked = (await match(search, workspace_id, request, keep, tags, only)).found
    # Again, since some may have been replaced while this waited.
    listed = await _take(_matching(database, workspace_id, query), 0, _LISTED_MAX + 1)
    seen = {row.digest for row, _ in ranked}
    return [*ranked, *((row, None) for row in listed if row.digest not in seen)][start:end]


async def current_in(
    database: Database, places: Mapping[UUID, Place]
) -> dict[str, Collection[UUID]]:
    """Say which version of each document is current, so that a search can skip its others."""
    return {
        tag: [current] if current else []
        for node_id, current in (await sql.current_versions(database, places)).items()
        for tag in places[node_id].tags
        if tag.startswith(VERSION_TAG)
    }


async def _matching(
    database: Database, workspace_id: int, query: DocumentsQuery
) -> AsyncIterator[HeadRow]:
    wanted = int(query.cursor or 0) + query.limit
    size, after = _PAGE if query.where or query.query else min(wanted, _PAGE), None
    while True:
        page = await sql.matching(database, workspace_id, query, after, size)
        for row in filtered(page, query.where):
            yield row
        if len(page) < size:
            return
        after = page[-1]


def filtered(rows: Iterable[HeadRow], where: Mapping[str, Any] | None) -> Iterable[HeadRow]:
    if not (where := filters.shortened(where)):
        return rows
    return (row for row in rows if filters.matches(msgspec.json.decode(row.fields or "{}"), where))


async def _take(rows: AsyncIterator[HeadRow], skip: int, count: int) -> list[HeadRow]:
    taken = []
    async for row in rows:
        if (skip := skip - 1) < 0:
            taken.append(row)
            if len(taken) == count:
                break
    return taken


async def _wait_for_index(database: Database, rows: Sequence[HeadRow]) -> None:
    """An agent often searches for what it has just written."""
    end, batch_ids = time.monotonic() + _INDEX_WAIT_SECONDS, {row.batch_id for row in rows}
    while await sql.any_unindexed(database, batch_ids) and time.monotonic() < end:
        await asyncio.sleep(_POLL_SECONDS)
