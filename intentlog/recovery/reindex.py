"""`intentlog reindex`: build a new index beside the active one, and then switch to it."""

import math
from collections.abc import Callable, Sequence

import msgspec
from more_itertools import chunked

from intentlog.coordinator.search import marks
from intentlog.coordinator.search.service import Search
from intentlog.coordinator.search.writer import IndexWriter
from intentlog.protocol.errors import BadSetup
from intentlog.protocol.search import Lane
from intentlog.recovery.pacing import with_retries
from intentlog.stores.connections import Stores
from intentlog.stores.index.contract import LAYOUT_1
from intentlog.stores.postgres import index_work, indexing, reindexing
from intentlog.stores.postgres.indexing import IndexRow

_BATCHES_AT_ONCE = 32


class Reindexed(msgspec.Struct):
    embedder: str
    resumed: bool
    batches: int = 0
    left_to_indexers: int = 0
    unreadable: list[int] = []  # Batches whose packs are damaged, and so are not in the new index.


async def reindex(
    stores: Stores, search: Search, progress: Callable[[int, int], None]
) -> Reindexed:
    """Index everything with the embedder that is set. `progress` gets batches done and due."""
    stores, database = with_retries(stores), stores.database
    setting, embedder, layout = await search.wanted()
    earlier = await indexing.find(database, "building")
    if earlier and earlier.embedder != embedder:
        await reindexing.give_up(database, earlier)
    await indexing.register(database, setting, embedder, layout, "building")
    building = await _intact(stores, search, embedder)
    result = Reindexed(embedder, resumed=building.mark > 0)
    if setting != "keyword":
        await search.dense(building)  # Never switch to a model that cannot be loaded.
    active = await indexing.find(database)
    after: int | None = 0
    while after is not None and layout != LAYOUT_1 and (not active or active.layout == LAYOUT_1):
        after = await reindexing.queue_never_indexed(database, after)

    # Writes go on meanwhile, so repeat for as long as the remainder shrinks.
    left_before = None
    while left := await reindexing.batches_left(database, building):
        if left_before is not None and left >= left_before:
            break
        left_before, goal = left, result.batches + left
        while result.batches < goal and await _copy_next(stores, search, building, result):
            progress(result.batches, goal)
            building = await _intact(stores, search, embedder)

    await _switch(stores, search, building, result)
    for retired in await reindexing.retired(database):
        for collection in retired.every_collection():
            await search.index.drop(collection)
    return result


async def _intact(stores: Stores, search: Search, embedder: str) -> IndexRow:
    """Return the index being built, with its mark moved back if a collection lost points."""
    while True:
        building = await indexing.find(stores.database, "building")
        if building is None or building.embedder != embedder:
            raise _taken_over()
        mark = await marks.read_mark(search.index, building.every_collection())
        if mark is not None and mark >= building.mark:
            return building
        await reindexing.set_mark(stores.database, building, mark or 0)
        for lane in building.collections():
            for collection, dimensions in (await search.shapes(building, lane)).items():
                await search.index.create(collection, dimensions)


async def _copy_next(stores: Stores, search: Search, building: IndexRow, result: Reindexed) -> bool:
    mark, batch_ids = await reindexing.next_batches(stores.database, building)
    for lane in building.collections():
        await _copy(stores, search, building, lane, batch_ids, result)
    await marks.write_mark(search.index, building.every_collection(), mark)
    await reindexing.set_mark(stores.database, building, mark)
    result.batches += len(batch_ids)
    return bool(batch_ids)


async def _copy(
    stores: Stores,
    search: Search,
    building: IndexRow,
    lane: Lane,
    batch_ids: Sequence[int],
    result: Reindexed,
) -> None:
    for some in chunked(batch_ids, _BATCHES_AT_ONCE):
        damaged = await IndexWriter(stores, search, building, lane).write(some)
        for part, error in damaged.items():
            await index_work.set_aside(stores.database, part, str(error))
            if part.batch_id not in result.unreadable:
                result.unreadable.append(part.batch_id)


async def _switch(stores: Stores, search: Search, building: IndexRow, result: Reindexed) -> None:
    """Switch so that every write whose words could be found before still can be.

    The last few are copied while the indexers are kept from finishing any more.
    """
    database, copied = stores.database, set[int]()

    async def copy_words() -> int:
        found = await reindexing.found_by_keyword_only_in_active(database, building)
        new = [batch_id for batch_id in found if batch_id not in copied]
        await _copy(stores, search, building, "keyword", new, result)
        copied.update(new)
        return len(new)

    before, last = math.inf, await copy_words()
    while _BATCHES_AT_ONCE < last < before:
        before, last = last, await copy_words()
    async with marks.reserved(database, await indexing.find(database) or building, "keyword"):
        await copy_words()
        if not await reindexing.switch(database, building):
            raise _taken_over()
    row = await search.active()
    if (row.collection, row.generation) == (building.collection, building.generation):
        for some in chunked(sorted(copied - set(result.unreadable)), 1000):
            work = await index_work.of_batches(database, some)
            await marks.complete(database, search.index, row, "keyword", work)
    result.left_to_indexers = await reindexing.backlog(database)


def _taken_over() -> BadSetup:
    return BadSetup(
        "Another `intentlog reindex` has finished or replaced this one. Search is unaffected. "
        "`intentlog doctor` shows which embedder the index has."
    )
