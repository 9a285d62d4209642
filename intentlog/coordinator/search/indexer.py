"""The indexer: embed what was committed, and complete its batch once the index confirms.

It has two lanes, so that words never wait for a model. Each runs several rounds at once, for
different workspaces. Nothing else waits for it.
"""

import asyncio
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import structlog

from intentlog import metrics
from intentlog.coordinator.retry import renewing
from intentlog.coordinator.search import marks, turns
from intentlog.coordinator.search.points import erase_points
from intentlog.coordinator.search.service import Search
from intentlog.coordinator.search.writer import IndexWriter
from intentlog.coordinator.supervisor import run_cancellable_loops
from intentlog.protocol.limits import KIB, MIB
from intentlog.protocol.search import LANES, Lane
from intentlog.stores.connections import Stores
from intentlog.stores.embedders import local_model
from intentlog.stores.index.contract import LAYOUT_1
from intentlog.stores.postgres import index_work, indexing
from intentlog.stores.postgres.index_work import Work
from intentlog.stores.postgres.indexing import IndexRow

log = structlog.get_logger()

_ROUNDS_AT_ONCE = 6  # In each lane.
_LARGE_ROUNDS_AT_ONCE = 3
# A keyword round mostly waits for one store or another, so a busy workspace's rounds overlap.
_ROUNDS_PER_WORKSPACE = {"keyword": 3, "meaning": 1}
_ROUND_GAP_SECONDS = 0.2
_GIVE_WAY_SECONDS_MAX = 5
_INTACT_SECONDS = 1
# A round of a local model is this many of its slices, and so takes about a second.
_SLICES_PER_ROUND = 16
_KEYWORD_ROUND_BYTES = MIB
_ENDPOINT_ROUND_BYTES = 256 * KIB
_POLL_SECONDS = (0.02, 0.15)


class _Round(NamedTuple):
    row: IndexRow
    work: list[Work]
    started_at: float


@dataclass
class _LaneState:
    rounds: list[_Round] = field(default_factory=list)  # Those under way.
    last_workspace: int = -1  # The one that was first in line.
    intact: IndexRow | None = None  # The index that the last round ended well in.
    intact_at: float = 0
    polling: asyncio.Lock = field(default_factory=asyncio.Lock)
    # Quicker than polling for the end of our own reservations.
    marking: asyncio.Lock = field(default_factory=asyncio.Lock)
    round_ended: asyncio.Event = field(default_factory=asyncio.Event)

    def busy_workspaces(self, rounds_max: int) -> set[int]:
        """Return those that may not start another round now."""
        counts, recent = Counter[int](), time.monotonic() - _ROUND_GAP_SECONDS
        for one in self.rounds:
            weight = rounds_max if one.started_at > recent else 1
            counts.update(dict.fromkeys((work.workspace_id for work in one.work), weight))
        return {workspace_id for workspace_id, count in counts.items() if count >= rounds_max}


class Indexer:
    def __init__(self, stores: Stores, search: Search) -> None:
        self._stores = stores
        self._search = search
        self._lanes = {lane: _LaneState() for lane in LANES}
        self._created: set[str] = set()

    async def run(self, stop: asyncio.Event) -> None:
        # A round can take minutes and loses nothing if cut short, so stopping does not wait for it.
        erase = partial(erase_points, self._stores.database, self._search.index)
        rounds = [partial(self._next_round, lane) for lane in LANES] * _ROUNDS_AT_ONCE
        await run_cancellable_loops(stop, *rounds, erase)

    async def run_once(self, lanes: tuple[Lane, ...] = LANES) -> int:
        """Run one round in each lane, and return how many parts of batches they took."""
        count = 0
        for lane in lanes:
            if claimed := await self._claim(lane):
                count += await self._run_round(lane, claimed)
        return count

    async def intact_index(self, lane: Lane = "keyword") -> IndexRow:
        """Return the active index, after putting what a lane has lost back in the backlog."""
        while True:
            row = await self._search.active()
            if (collection := row.collections().get(lane)) is None:
                return row
            mark = await marks.read_mark(self._search.index, row.collections_of(lane))
            is_intact = mark is not None and mark >= row.mark_of(lane)
            if is_intact and collection in self._created:
                return row
            # First, since this may fail, and each rewind interrupts the other lane's rounds.
            shapes = await self._search.shapes(row, lane)
            if not is_intact:
                if row.mark_of(lane):
                    log.warning("the index has lost points, and will be filled again", found=mark)
                while not await indexing.rewind(self._stores.database, row, lane, mark or 0):
                    pass
            # Once even if the collection exists, since its creator may have died midway.
            for name, dimensions in shapes.items():
                await self._search.index.create(name, dimensions)
            self._created.add(collection)

    async def intact_lanes(self) -> None:
        for lane in LANES:
            await self.intact_index(lane)

    async def _next_round(self, lane: Lane) -> int:
        state, seconds = self._lanes[lane], _POLL_SECONDS[0]
        async with state.polling:  # One asks Postgres, however many are idle.
            while True:
                if lane == "meaning":
                    await self._give_way_to_keywords()
                if claimed := await self._claim(lane):
                    break
                with suppress(TimeoutError):
                    async with asyncio.timeout(seconds):
                        await state.round_ended.wait()
                seconds = min(seconds * 2, _POLL_SECONDS[1])
        return await self._run_round(lane, claimed)

    async def _give_way_to_keywords(self) -> None:
        """When the CPU cannot keep up with both lanes, words come first. The wait is bounded."""
        keywords, end = self._lanes["keyword"], time.monotonic() + _GIVE_WAY_SECONDS_MAX
        while len(keywords.rounds) > 1 and time.monotonic() < end:
            await asyncio.sleep(_POLL_SECONDS[1])

    async def _claim(self, lane: Lane) -> _Round | None:
        database, state = self._stores.database, self._lanes[lane]
        state.round_ended.clear()
        busy = state.busy_workspaces(_ROUNDS_PER_WORKSPACE[lane])
        backlogs = await index_work.waiting(database, lane, state.last_workspace, busy)
        # An idle lane goes on, to notice if a collection that had points was wiped.
        if not backlogs and (state.rounds or not (await self._search.active()).mark_of(lane)):
            return None
        # A round checks the index as it ends, so one that follows closely need not as it starts.
        row = state.intact
        if not (row and backlogs and time.monotonic() - state.intact_at < _INTACT_SECONDS):
            row = await self.intact_index(lane)
        if lane not in row.collections():
            return None
        backlogs = backlogs or await index_work.waiting(database, lane, state.last_workspace, busy)
        size = _round_bytes(row, lane)
        large = sum(one.work[0].bytes > size for one in state.rounds)
        chosen = turns.choose(backlogs, size, may_be_large=large < _LARGE_ROUNDS_AT_ONCE)
        if not chosen:
            return None
        state.last_workspace = chosen[0].workspace_id
        if not (work := await index_work.claim(database, lane, chosen, self._stores.lease_seconds)):
            return None
        state.rounds.append(_Round(row, work, time.monotonic()))
        return state.rounds[-1]

    async def _run_round(self, lane: Lane, claimed: _Round) -> int:
        try:
            await self._index(lane, claimed.row, list(claimed.work))
        finally:
            self._lanes[lane].rounds.remove(claimed)
            self._lanes[lane].round_ended.set()
        return len(claimed.work)

    async def _index(self, lane: Lane, row: IndexRow, work: list[Work]) -> None:
        database, lease_seconds = self._stores.database, self._stores.lease_seconds
        renew = partial(index_work.renew, database, lane, work)
        async with renewing(partial(renew, lease_seconds), lease_seconds):
            writer = IndexWriter(self._stores, self._search, row, lane)
            damaged = await writer.write(sorted({part.batch_id for part in work}), work)
            work[:] = [part for part in work if Work(*part[:2]) not in damaged]
            for part, error in damaged.items():
                log.error("batch cannot be indexed", batch_id=part.batch_id, error=str(error))
                await index_work.set_aside(database, part, str(error))
            async with self._lanes[lane].marking:
                waits = await marks.complete(database, self._search.index, row, lane, work)
        state = self._lanes[lane]
        state.intact, state.intact_at = None if waits is None else row, time.monotonic()
        for seconds in waits or ():
            metrics.phase_seconds.labels("coordinated").observe(seconds)
        if waits is None:
            await renew(0)  # The index has changed. Start over.


def _round_bytes(row: IndexRow, lane: Lane) -> int:
    if row.setting == "keyword" or (lane == "keyword" and row.layout != LAYOUT_1):
        return _KEYWORD_ROUND_BYTES
    model = local_model(row.setting, row.layout)
    return model.slice_chars * _SLICES_PER_ROUND if model else _ENDPOINT_ROUND_BYTES
