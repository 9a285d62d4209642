"""Answer a search. The index only ranks passages; Postgres and S3 supply them."""

import asyncio
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Generic, NamedTuple, TypeVar
from uuid import UUID

from msgspec.structs import replace

from intentlog.coordinator.search.cursor import Cursor
from intentlog.coordinator.search.details import with_details
from intentlog.coordinator.search.hits import HitReader
from intentlog.coordinator.search.points import tag
from intentlog.coordinator.search.ranking import Keep, Nearest, PageFiller, Result
from intentlog.coordinator.search.scoring import Side
from intentlog.coordinator.search.service import Search
from intentlog.coordinator.search.sources import Cutter
from intentlog.protocol.errors import InvalidRequest
from intentlog.protocol.formats import NEWEST
from intentlog.protocol.generic.encoding import milliseconds
from intentlog.protocol.limits import PAGED_HITS_MAX
from intentlog.protocol.search import LANES, Hit, Lane, Ranking, SearchRequest
from intentlog.protocol.search_tags import Tag, tags_about
from intentlog.stores.embedders.keywords import parse_query, query_vector
from intentlog.stores.index import own_vectors
from intentlog.stores.index.contract import LAYOUT_1, SearchFilter, Vector
from intentlog.stores.postgres import index_work, reads, search_sources
from intentlog.stores.postgres.indexing import IndexRow

T = TypeVar("T")


class Matches(NamedTuple, Generic[T]):
    found: list[tuple[T, float]]  # Each with its score, best first.
    behind: bool
    incomplete: bool  # Whether the page is short only because a search looks no further.


class _Plan(NamedTuple):
    row: IndexRow
    among: SearchFilter
    sides: dict[Side, Nearest]
    lags: Mapping[Lane, float | None]  # Of each lane that is behind.
    lanes: tuple[Lane, ...]  # Those that this search reads.

    @property
    def behind(self) -> bool:
        return any(lane in self.lags for lane in self.lanes)


async def match(
    search: Search,
    workspace_id: int,
    request: SearchRequest,
    keep: Keep[T],
    tags: Sequence[Tag] = (),
    only_nodes: Sequence[UUID] = (),
    vector: Sequence[float] | None = None,
) -> Matches[T]:
    """Return what `keep` makes of the best `request.limit` candidates that it keeps.

    `vector` is compared with writers' own vectors. With one, the query may be empty.
    """
    plan = await _plan(search, workspace_id, request, tags)
    if vector:
        collection = plan.row.for_vectors(own_vectors.size_for(vector))
        if await search.index.read_mark(collection) is not None:
            plan.sides["meaning"] = partial(
                search.index.search, collection, own_vectors.padded(vector)
            )
    among = plan.among._replace(only_nodes=tuple(only_nodes))
    filler = PageFiller(search.stores.database, among, plan.sides, keep)
    page, incomplete = await filler.fill(request.limit)
    return Matches([result[:2] for result in page], plan.behind, incomplete)


async def find(search: Search, workspace_id: int, request: SearchRequest) -> Ranking:
    """Return one page of the best hits."""
    database, cursor = search.stores.database, Cursor(request.cursor)
    plan, query = await _plan(search, workspace_id, request), parse_query(request.query)
    cutter, outdated = Cutter(plan.row.layout, NEWEST), request.include_outdated
    reader = HitReader(search.stores, workspace_id, cutter, query, include_outdated=outdated)
    limit = min(request.limit, PAGED_HITS_MAX - len(cursor))

    # Hits with the quoted phrases come first. Others follow only if there is more to go by.
    passes: list[tuple[dict[Side, Nearest], bool]] = [(plan.sides, False)]
    if query.phrases and "keyword" in plan.sides:
        passes.insert(0, ({"keyword": plan.sides["keyword"]}, True))
        if request.mode == "keyword" or query.terms == query.phrase_terms:
            passes.pop()
    page: list[Result[Hit]] = []
    incomplete = False
    for sides, phrases in passes:
        if len(page) < limit:
            filler = PageFiller(
                database,
                plan.among,
                sides,
                partial(reader.keep, phrases=phrases),
                cursor.plus(result.place for result in page).lists,
                with_context=request.mode == "hybrid",
            )
            more, gave_up = await filler.fill(limit - len(page), len(cursor) + len(page))
            ceiling = page[-1].score if page else 1
            page += (result._replace(score=result.score * ceiling) for result in more)
            incomplete |= gave_up

    hits = [replace(result.value, score=result.score) for result in page]
    following = cursor.plus(result.place for result in page)
    at_end = len(following) >= PAGED_HITS_MAX
    return Ranking(
        await with_details(database, workspace_id, reader, query, hits, request.around),
        str(following) if len(page) == limit and not at_end else None,
        plan.behind,
        max((lag for lane in plan.lanes if (lag := plan.lags.get(lane)) is not None), default=None),
        incomplete or reader.incomplete or at_end,
        [lane for lane in LANES if lane in plan.lags],
    )


async def _plan(
    search: Search, workspace_id: int, request: SearchRequest, tags: Sequence[Tag] = ()
) -> _Plan:
    database = search.stores.database
    if request.episode_id is not None:
        await reads.episode(database, workspace_id, request.episode_id)
    # Before the search, so that what was not waiting then is sure to be in the index.
    lags: dict[Lane, float | None] = {}
    lags |= await index_work.lag_seconds(database, workspace_id, request.episode_id)
    row = await search.active()
    lanes = LANES if request.mode == "hybrid" else (request.mode,)
    if row.setting == "keyword":
        if request.mode == "meaning":
            raise InvalidRequest(
                "This index has only keywords, so it cannot search by meaning. Use another mode, "
                "or run `intentlog reindex` with another INTENTLOG_EMBEDDER."
            )
        lanes = ("keyword",)
        lags.pop("meaning", None)
    sides: dict[Side, Nearest] = {}
    collections = [row.collections().get(lane, row.collection) for lane in lanes]
    marks = await asyncio.gather(*map(search.index.read_mark, collections))
    for lane, collection, mark in zip(lanes, collections, marks, strict=True):
        if (mark or 0) < row.mark_of(lane):
            lags.setdefault(lane, None)
        if mark is not None and request.query:  # With no mark, the collection is yet to be made.
            for side, vector in (await _vectors(search, row, lane, request.query)).items():
                sides[side] = partial(search.index.search, collection, vector)
    since, until = (milliseconds(at) if at else None for at in (request.since, request.until))
    among = SearchFilter(
        workspace_id, request.episode_id, request.agent, request.type, since, until
    )
    if tags := [*tags, *tags_about(request.subject, request.labels)]:
        if row.layout == LAYOUT_1:
            raise InvalidRequest(
                "This index is from before subjects, labels and memories, so it cannot filter by "
                "them. Run `intentlog reindex`."
            )
        secret = await search_sources.tag_secret(database, workspace_id)
        among = among._replace(tags=tuple(tag(kind, secret, value) for kind, value in tags))
    return _Plan(row, among, sides, lags, lanes)


async def _vectors(search: Search, row: IndexRow, lane: Lane, text: str) -> dict[Side, Vector]:
    if lane == "meaning":
        return {"meaning": await (await search.dense(row)).embed_query(text)}
    vectors: dict[Side, Vector] = {"keyword": await search.keywords(row).embed_query(text)}
    if row.layout != LAYOUT_1 and (identifiers := parse_query(text).identifiers):
        vectors["exact"] = query_vector(identifiers)
    return vectors
