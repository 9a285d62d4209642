"""Turn batches into the points of one lane, and upsert them a bounded number at a time."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import cast

import msgspec

from intentlog.coordinator.search.points import first_place, point_id, tag
from intentlog.coordinator.search.service import Search
from intentlog.coordinator.search.sources import Cutter, is_private, read_sources
from intentlog.protocol.errors import CorruptData
from intentlog.protocol.formats import NEWEST
from intentlog.protocol.operation_types import SEARCH_TAGS
from intentlog.protocol.rows import NodeKey, SegmentRow
from intentlog.protocol.search import Lane
from intentlog.protocol.search_tags import VERSION_TAG, Tag
from intentlog.protocol.text import Passage
from intentlog.stores.connections import Stores
from intentlog.stores.content import key_of
from intentlog.stores.index import own_vectors
from intentlog.stores.index.contract import LAYOUT_1, Dense, Hybrid, Place, Point, Sparse, Vector
from intentlog.stores.postgres import format_level, indexing, nodes, search_sources
from intentlog.stores.postgres.index_work import Work
from intentlog.stores.postgres.indexing import IndexRow
from intentlog.stores.postgres.search_sources import Source

_PASSAGES_PER_UPSERT = 512

_Points = dict[str, list[tuple[NodeKey, Point]]]  # By collection.


class IndexWriter:
    """Each is used for one `write`."""

    def __init__(self, stores: Stores, search: Search, row: IndexRow, lane: Lane) -> None:
        self._stores = stores
        self._search = search
        self._row = row
        self._lane = lane
        self._waiting: list[tuple[NodeKey, Place, Passage]] = []
        self._embedded: _Points = {}
        self._sizes = set(row.vector_sizes)
        self._secrets: dict[int, bytes] = {}

    async def write(
        self, batch_ids: Sequence[int], only: Collection[Work] | None = None
    ) -> dict[Work, CorruptData]:
        """Index the batches, or `only` these parts. Return, by part, what could not be read."""
        database, layout = self._stores.database, self._row.layout
        cutter = Cutter(layout, await format_level.read(database) if layout == LAYOUT_1 else NEWEST)
        parts = None if only is None else {work[:2] for work in only}
        sources = {
            source.row: source
            for source in await search_sources.of_batches(database, batch_ids, layout)
            if parts is None or source[:2] in parts
        }
        about = await search_sources.episode_tags(database, {row.episode_id for row in sources})
        damaged = {}
        async for contents in read_sources(self._stores, sources):
            for row, content in contents.items():
                try:
                    if isinstance(content, CorruptData):
                        raise content
                    if content and not await is_private(self._stores, row):
                        await self._add(
                            sources[row], about.get(row.episode_id, []), content, cutter
                        )
                except CorruptData as error:
                    damaged[Work(*sources[row][:2])] = error
        await self._advance()
        await self._upsert(self._embedded)
        return damaged

    async def _add(self, source: Source, about: list[Tag], content: bytes, cutter: Cutter) -> None:
        _, workspace_id, row = source
        first = first_place(workspace_id, row, cutter.layout)
        if isinstance(row, SegmentRow) and row.metadata and (of_type := SEARCH_TAGS.get(row.type)):
            about = [*about, *of_type(msgspec.json.decode(row.metadata))]
        shared = await self._digests(workspace_id, about) if about else ()
        for number, passage in enumerate(await cutter.passages(row, content)):
            if passage.section.vector and self._lane == "meaning":
                continue
            tags = shared
            if (name := passage.section.version_of) is not None:
                tags += await self._digests(workspace_id, [(VERSION_TAG, name)])
            place = first._replace(passage=number, tags=tags)
            self._waiting.append((key_of(row), place, passage))
            if len(self._waiting) == _PASSAGES_PER_UPSERT:
                await self._advance()

    async def _digests(self, workspace_id: int, tags: Sequence[Tag]) -> tuple[str, ...]:
        if self._row.layout == LAYOUT_1:
            return ()
        if workspace_id not in self._secrets:
            database = self._stores.database
            self._secrets[workspace_id] = await search_sources.tag_secret(database, workspace_id)
        return tuple(tag(kind, self._secrets[workspace_id], value) for kind, value in tags)

    async def _advance(self) -> None:
        """Embed the waiting passages, while the points made of the last ones are upserted."""
        waiting, self._waiting = self._waiting, []
        texts = [passage.text for _, _, passage in waiting]
        vectors, _ = await asyncio.gather(self._vectors(texts), self._upsert(self._embedded))
        self._embedded = defaultdict(list)
        for (key, place, passage), vector in zip(waiting, vectors, strict=True):
            point = Point(point_id(place), vector, place)
            self._embedded[self._row.collections()[self._lane]].append((key, point))
            if (own := passage.section.vector) and self._row.layout != LAYOUT_1:
                collection = await self._collection_for(own_vectors.size_for(own))
                self._embedded[collection].append(
                    (key, point._replace(vector=own_vectors.padded(own)))
                )

    async def _collection_for(self, size: int) -> str:
        """A new one lacks nothing that the lane has done, so it starts at the lane's mark."""
        row, index = self._row, self._search.index
        if size not in self._sizes:
            await index.create(row.for_vectors(size), size)
            await index.write_mark(
                row.for_vectors(size), await index.read_mark(row.collection) or 0
            )
            await indexing.add_vector_size(self._stores.database, row, size)
            self._sizes.add(size)
        return row.for_vectors(size)

    async def _upsert(self, by_collection: _Points) -> None:
        if not by_collection:
            return
        # Embedding is slow, and an erasure does not wait for it. So look again before the upsert,
        # and after it for an erasure whose delete came in between.
        keys = {key for points in by_collection.values() for key, _ in points}
        index, database = self._search.index, self._stores.database
        before = await nodes.erased(database, keys)
        for collection, points in by_collection.items():
            await index.upsert(collection, [point for key, point in points if key not in before])
        if since := await nodes.erased(database, keys - before):
            for collection, points in by_collection.items():
                await index.delete(collection, [point.id for key, point in points if key in since])

    async def _vectors(self, texts: Sequence[str]) -> Sequence[Vector | Hybrid]:
        row, search = self._row, self._search
        if not texts:
            return []
        if self._lane == "meaning":
            return await (await search.dense(row)).embed_passages(texts)
        sparse = await search.keywords(row).embed_passages(texts)
        if row.layout != LAYOUT_1 or row.setting == "keyword":
            return sparse
        dense = await (await search.dense(row)).embed_passages(texts)
        return list(map(Hybrid, cast(list[Dense], dense), cast(list[Sparse], sparse)))
