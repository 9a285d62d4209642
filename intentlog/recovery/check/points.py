"""Checks of Qdrant against the record: in each lane, one point for each passage, and no other."""

from collections import OrderedDict, defaultdict
from collections.abc import AsyncIterator
from functools import partial
from uuid import UUID

from intentlog.coordinator.search.indexer import Indexer
from intentlog.coordinator.search.points import first_place, point_id, sequence_index_of
from intentlog.coordinator.search.service import Search
from intentlog.coordinator.search.sources import (
    Content,
    Cutter,
    is_private,
    read_sources,
    says_private,
)
from intentlog.coordinator.search.writer import IndexWriter
from intentlog.protocol.errors import CorruptData
from intentlog.protocol.rows import SegmentRow, TitleRow
from intentlog.protocol.search import Lane
from intentlog.protocol.text import Passage
from intentlog.recovery.findings import Finding, Kind
from intentlog.recovery.frames import Frame
from intentlog.stores.connections import Stores
from intentlog.stores.index.contract import LAYOUT_1, Place
from intentlog.stores.index.own_vectors import size_for
from intentlog.stores.postgres import erasure_progress, format_level, search_sources
from intentlog.stores.postgres.indexing import IndexRow
from intentlog.stores.postgres.inventory import BatchRecord
from intentlog.stores.postgres.search_sources import SourceRow

_PAGE = 1000
_COUNTS_KEPT = 200_000


class PointCheck:
    def __init__(self, stores: Stores, search: Search, row: IndexRow) -> None:
        self._stores = stores
        self._search = search
        self._row = row
        # How many passages each source has, so that its content is seldom read a second time.
        self._passage_counts: OrderedDict[UUID, int] = OrderedDict()

    async def missing(self, record: BatchRecord, frames: dict[int, Frame]) -> list[Finding]:
        batch_id, layout = record.batch_id, self._row.layout
        if record.indexed_in != self._row.collection:
            return []  # It still waits for the indexer.
        wanted = defaultdict[tuple[Lane, str], dict[UUID, SourceRow]](dict)
        cutter = await self._cutter()
        for _, workspace_id, row in await search_sources.of_batches(
            self._stores.database, [batch_id], layout
        ):
            if isinstance(content := await self._content(row, frames), bytes):
                first = first_place(workspace_id, row, layout)
                for number, passage in enumerate(await self._passages(cutter, row, content)):
                    for where in self._collections_with(passage):
                        wanted[where][point_id(first._replace(passage=number))] = row
        lacking: dict[Lane, list[SourceRow]] = {}
        for (lane, collection), points in wanted.items():
            exists = collection in self._row.every_collection()
            present = await self._search.index.present(collection, list(points)) if exists else ()
            if rows := list(dict.fromkeys(points[id_] for id_ in points if id_ not in present)):
                lacking[lane] = rows
        return [
            Finding(
                Kind.MISSING_POINT,
                f"batch {batch_id}",
                f"search by {lane} cannot find {_name(rows[0])}"
                + f", and {len(rows) - 1} more" * (len(rows) > 1),
                partial(self._fill, lane, batch_id),
            )
            for lane, rows in lacking.items()
        ]

    async def extra(self) -> AsyncIterator[Finding]:
        for collection in self._row.every_collection():
            after = None
            while page := await self._search.index.scroll(collection, after=after, limit=_PAGE):
                async for id_, place in self._extra_in(page):
                    detail = (
                        f"it claims passage {place.passage} of a {place.type!r:.40} at "
                        f"{place.sequence_index} in episode {place.episode_id}"
                    )
                    delete = partial(self._search.index.delete, collection, [id_])
                    yield Finding(Kind.EXTRA_POINT, f"point {id_}", detail, delete)
                after = page[-1][0]

    def wiped(self) -> Finding:
        detail = "it is gone, and search is empty until an indexer has filled it again"
        refill = Indexer(self._stores, self._search).intact_lanes
        return Finding(Kind.MISSING_POINT, f"collection {self._row.collection}", detail, refill)

    async def _extra_in(self, page: list[tuple[UUID, Place]]) -> AsyncIterator[tuple[UUID, Place]]:
        by_workspace = defaultdict[int, dict[UUID, Place]](dict)
        for id_, place in page:
            by_workspace[place.workspace_id][id_] = place
        for workspace_id, places in by_workspace.items():
            rows = await search_sources.at_places(
                self._stores.database, workspace_id, places.values()
            )
            for id_, place in places.items():
                if id_ != point_id(place) or not await self._belongs(place, rows.get(place.source)):
                    yield id_, place

    async def _belongs(self, place: Place, row: SourceRow | None) -> bool:
        is_layout_1 = self._row.layout == LAYOUT_1
        if row is None or is_layout_1 != (place.node_id is None):
            return False
        if isinstance(row, SegmentRow) and row.ephemeral and not is_layout_1:
            return False
        if row.node_id not in self._passage_counts:
            content = await self._content(row, {})
            if isinstance(content, CorruptData):
                return True  # Reported with its pack. The point may be all that is left of it.
            if content is None:  # Erased. Its points are due to go, unless that is long done.
                database = self._stores.database
                return await erasure_progress.is_open(database, row.episode_id, row.node_id)
            await self._passages(await self._cutter(), row, content)
        return 0 <= place.passage < self._passage_counts[row.node_id]

    async def _content(self, row: SourceRow, frames: dict[int, Frame]) -> Content:
        """Private content reads as empty."""
        if not isinstance(row, TitleRow) and (frame := frames.get(row.frame_offset or -1)):
            return b"" if says_private(frame.submission) else frame.submission.content
        [content] = (await anext(read_sources(self._stores, [row]))).values()
        return (
            b"" if isinstance(content, bytes) and await is_private(self._stores, row) else content
        )

    async def _cutter(self) -> Cutter:
        return Cutter(self._row.layout, await format_level.read(self._stores.database))

    def _collections_with(self, passage: Passage) -> list[tuple[Lane, str]]:
        row, own = self._row, passage.section.vector
        if own and row.layout != LAYOUT_1:
            return [("keyword", row.collection), ("keyword", row.for_vectors(size_for(own)))]
        return list(row.collections().items())

    async def _passages(self, cutter: Cutter, row: SourceRow, content: bytes) -> list[Passage]:
        found = await cutter.passages(row, content)
        self._passage_counts[row.node_id] = len(found)
        if len(self._passage_counts) > _COUNTS_KEPT:
            self._passage_counts.popitem(last=False)
        return found

    async def _fill(self, lane: Lane, batch_id: int) -> bool:
        return not await IndexWriter(self._stores, self._search, self._row, lane).write([batch_id])


def _name(row: SourceRow) -> str:
    if isinstance(row, TitleRow):
        return f"the title of episode {row.episode_id}"
    which = (
        f"segment {sequence_index_of(row)}"
        if isinstance(row, SegmentRow)
        else f"node {row.node_id}"
    )
    return f"{which} of episode {row.episode_id}"
