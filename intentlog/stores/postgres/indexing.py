"""Queries for the search index's registration and progress mark.

A *mark* counts completions. Each of an index's collections stores its own beside its points, so one
that was wiped or restored shows an older mark than Postgres, and only the batches past that mark
can be missing. Two lanes draw their numbers from one counter, and a batch gets one later than both.

No transaction stays open while the index is called. An indexer upserts its points, reserves a
number, writes it to the index, and completes its batches only if the row is as it was. A number is
reserved once, after its points and those of every lower number were confirmed, so an index that
shows it holds them all. The lease on a reservation only keeps indexers from undoing each other's
work: a mark that is written late is too low, and has some batches indexed again.
"""

from collections.abc import Sequence
from typing import NamedTuple

from intentlog.protocol.search import LANES, Lane
from intentlog.protocol.text import LEVEL_1_CHARS_MAX
from intentlog.stores.index.contract import LAYOUT_1
from intentlog.stores.index.layout import DENSE_SUFFIX
from intentlog.stores.postgres import index_work
from intentlog.stores.postgres.database import Connection, Database
from intentlog.stores.postgres.index_work import BACK_IN_BACKLOG, Work
from intentlog.stores.postgres.tables import columns

_REOPEN_AT_ONCE = 200  # Each has its segments counted.
_NEXT_NUMBER = "greatest(reserved_mark, mark) + 1"
_CURRENT = "collection = $1 AND generation = $2 AND state = 'active'"


class IndexRow(NamedTuple):
    collection: str
    setting: str
    embedder: str
    mark: int
    generation: int
    layout: int
    keyword_mark: int
    meaning_mark: int
    vector_sizes: Sequence[int] = ()

    def collections(self) -> dict[Lane, str]:
        """With one collection, the keyword lane does the work of both."""
        if self.layout == LAYOUT_1 or self.setting == "keyword":
            return {"keyword": self.collection}
        return {"keyword": self.collection, "meaning": self.collection + DENSE_SUFFIX}

    def for_vectors(self, size: int) -> str:
        return f"{self.collection}_own{size}"

    def collections_of(self, lane: Lane) -> list[str]:
        """Writers' own vectors need no model, so the keyword lane fills their collections too."""
        own = map(self.for_vectors, self.vector_sizes if lane == "keyword" else ())
        return [self.collections()[lane], *own]

    def every_collection(self) -> list[str]:
        return [name for lane in self.collections() for name in self.collections_of(lane)]

    def mark_of(self, lane: Lane) -> int:
        """Return the mark that a lane's collection must show at least."""
        mark: int = getattr(self, f"{_prefix(self, lane)}mark")
        return mark

    def lanes_served_by(self, lane: Lane) -> tuple[Lane, ...]:
        return (lane,) if "meaning" in self.collections() else LANES


class Reservation(NamedTuple):
    expected: int  # The mark that the index must show at least.
    mark: int  # The mark to write to it.


def _prefix(index: IndexRow, lane: Lane) -> str:
    """Return how the names of the columns with a lane's mark and reservation start."""
    return f"{lane}_" if "meaning" in index.collections() else ""


def _key(index: IndexRow) -> tuple[str, int]:
    return index.collection, index.generation


async def find(database: Database, state: str = "active") -> IndexRow | None:
    sql = f"SELECT {columns(IndexRow)} FROM intentlog.indexes WHERE state = $1"
    return next((IndexRow(*row) for row in await database.fetch(sql, state)), None)


async def register(
    database: Database, setting: str, embedder: str, layout: int, state: str = "active"
) -> None:
    """Name a new index, unless there is one in that state already."""
    await database.fetch(
        """
        INSERT INTO intentlog.indexes (state, setting, embedder, layout) VALUES ($1, $2, $3, $4)
        ON CONFLICT DO NOTHING
        """,
        state,
        setting,
        embedder,
        layout,
    )


async def add_vector_size(database: Database, index: IndexRow, size: int) -> None:
    """The new generation fails any round that would leave the new collection's mark behind."""
    sql = """
        UPDATE intentlog.indexes SET vector_sizes = vector_sizes || $2::int,
            generation = generation + 1
        WHERE collection = $1 AND $2 <> ALL(vector_sizes)
    """
    await database.fetch(sql, index.collection, size)


async def is_current(database: Database, index: IndexRow) -> bool:
    """Return whether `index` is still active, and has not been rewound since it was read."""
    return await database.fetch_any(f"SELECT FROM intentlog.indexes WHERE {_CURRENT}", *_key(index))


async def reserve_mark(
    database: Database, index: IndexRow, lane: Lane, lease_seconds: float
) -> Reservation | None:
    """Return None while another indexer holds a reservation, or if `index` is not current."""
    own = _prefix(index, lane)
    numbers = ", ".join(f"{prefix}reserved_mark = {_NEXT_NUMBER}" for prefix in sorted({"", own}))
    rows = await database.fetch(
        f"""
        UPDATE intentlog.indexes
        SET {numbers}, {own}reserved_until = now() + make_interval(secs => $3)
        WHERE {_CURRENT} AND {own}reserved_until <= now() RETURNING {own}mark, reserved_mark
        """,
        *_key(index),
        lease_seconds,
    )
    return Reservation(*rows[0]) if rows else None


async def renew_reservation(
    database: Database, index: IndexRow, lane: Lane, reservation: Reservation, lease_seconds: float
) -> None:
    own = _prefix(index, lane)
    await database.fetch(
        f"""
        UPDATE intentlog.indexes SET {own}reserved_until = now() + make_interval(secs => $3)
        WHERE collection = $1 AND {own}reserved_mark = $2 AND {own}reserved_until > now()
        """,
        index.collection,
        reservation.mark,
        lease_seconds,
    )


async def complete(
    database: Database, index: IndexRow, lane: Lane, work: Sequence[Work], reservation: Reservation
) -> list[float] | None:
    """Finish work whose points and mark `index` has confirmed, as `index_work.finish` does.

    Return None instead if its row has changed since the reservation.
    """
    own = _prefix(index, lane)
    batches_number = f"mark = {_NEXT_NUMBER}, reserved_mark = {_NEXT_NUMBER}," if own else ""
    async with database.transaction() as tx:
        mark = await tx.fetchval(
            f"""
            UPDATE intentlog.indexes SET {batches_number} {own}mark = $4, {own}reserved_until =
                CASE {own}reserved_mark WHEN $4 THEN '-infinity' ELSE {own}reserved_until END
            WHERE {_CURRENT} AND {own}mark = $3 RETURNING mark
            """,
            *_key(index),
            *reservation,
        )
        if mark is None:
            return None
        return await index_work.finish(tx, work, index.lanes_served_by(lane), mark)


async def rewind(database: Database, index: IndexRow, lane: Lane, mark: int) -> bool:
    """Put some batches completed after `mark` back in the backlog. Return True once none is left.

    Postgres's own mark goes back last, so an interrupted rewind is noticed and taken up again.
    """
    async with database.transaction() as tx:
        if not await tx.fetch(
            f"SELECT FROM intentlog.indexes WHERE {_CURRENT} FOR UPDATE", *_key(index)
        ):
            return True  # Someone else has done it.
        if await reopen(tx, mark, _REOPEN_AT_ONCE):
            return False
        await index_work.undo(tx, index.lanes_served_by(lane))
        await tx.execute(
            f"""
            UPDATE intentlog.indexes
            SET mark = least(mark, $1), {lane}_mark = least({lane}_mark, $1),
                generation = generation + 1
            WHERE state <> 'retired'  -- One that is being built follows the same marks.
            """,
            mark,
        )
    return True


async def reopen(tx: Connection, after_mark: int, limit: int | None) -> int:
    rows = await tx.fetch(
        f"""
        UPDATE intentlog.batches SET {BACK_IN_BACKLOG}
        WHERE id = ANY(ARRAY(SELECT id FROM intentlog.batches WHERE index_mark > $1 LIMIT $2))
        RETURNING id
        """,
        after_mark,
        limit,
    )
    return len(rows)


async def reopen_cut_short(tx: Connection) -> None:
    """Put back in the backlog the batches whose text format level 1 indexes only in part.

    This goes with the rise to level 2. The new generation fails any round that began below it.
    """
    await tx.execute("UPDATE intentlog.indexes SET generation = generation + 1")
    await tx.execute(
        f"""
        UPDATE intentlog.batches SET {BACK_IN_BACKLOG}
        WHERE index_mark IS NOT NULL AND id IN (
            SELECT batch_id FROM intentlog.segments
            WHERE searchable AND (frame_length > $1 OR media_type ~* 'charset(?!="?utf-?8)')
        )
        """,
        LEVEL_1_CHARS_MAX // 2,  # A message's text can be longer than its JSON.
    )


async def every(database: Database) -> list[IndexRow]:
    """Return every index that may hold points, be it active, being built or not dropped."""
    return await database.fetch_as(IndexRow, f"SELECT {columns(IndexRow)} FROM intentlog.indexes")
