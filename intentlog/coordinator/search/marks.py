"""Keep an index's marks, in its collections and in Postgres, as `postgres.indexing` explains."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from functools import partial

from intentlog.coordinator.retry import renewing
from intentlog.protocol.search import Lane
from intentlog.stores.index.contract import Index
from intentlog.stores.postgres import indexing
from intentlog.stores.postgres.database import Database
from intentlog.stores.postgres.index_work import Work
from intentlog.stores.postgres.indexing import IndexRow, Reservation

_RESERVATION_SECONDS = 3  # How long an indexer that dies while it moves the mark delays the others.
_RESERVATION_POLL_SECONDS = 0.05


async def read_mark(index: Index, collections: Iterable[str]) -> int | None:
    """Return the oldest mark of some collections, or None if one of them is missing."""
    marks = await asyncio.gather(*map(index.read_mark, collections))
    return None if None in marks else min(mark or 0 for mark in marks)


async def has_lost_points(index: Index, row: IndexRow) -> bool:
    found = {lane: await read_mark(index, row.collections_of(lane)) for lane in row.collections()}
    return any((mark or 0) < row.mark_of(lane) for lane, mark in found.items())


async def write_mark(index: Index, collections: Iterable[str], mark: int) -> None:
    await asyncio.gather(*(index.write_mark(name, mark) for name in collections))


@asynccontextmanager
async def reserved(
    database: Database, row: IndexRow, lane: Lane
) -> AsyncIterator[Reservation | None]:
    """Keep other indexers from moving the mark meanwhile. None if `row` is no longer current."""
    while not (
        reservation := await indexing.reserve_mark(database, row, lane, _RESERVATION_SECONDS)
    ):
        if not await indexing.is_current(database, row):
            yield None
            return
        await asyncio.sleep(_RESERVATION_POLL_SECONDS)
    renew = partial(
        indexing.renew_reservation, database, row, lane, reservation, _RESERVATION_SECONDS
    )
    async with renewing(renew, _RESERVATION_SECONDS):
        yield reservation


async def complete(
    database: Database, index: Index, row: IndexRow, lane: Lane, work: Sequence[Work]
) -> list[float] | None:
    """Advance the mark, in the index and then in Postgres, where that finishes `work`.

    Return how long each batch that is now complete has waited, or None if the index has changed.
    """
    collections = row.collections_of(lane)
    while True:
        async with reserved(database, row, lane) as reservation:
            if reservation is None:
                return None
            found = await read_mark(index, collections)
            if intact := found is not None and found >= reservation.expected:
                await write_mark(index, collections, reservation.mark)
        waits = await indexing.complete(database, row, lane, work, reservation) if intact else None
        if waits is not None:
            return waits
        await indexing.renew_reservation(database, row, lane, reservation, 0)
        if not intact:
            return None
