"""A process's connection to the index, and the embedders that its indexes were filled with."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Self

import structlog

from intentlog.protocol.errors import BadSetup
from intentlog.protocol.formats import LEVEL_2
from intentlog.protocol.search import Lane
from intentlog.settings import Endpoint, Settings
from intentlog.stores.connections import Stores
from intentlog.stores.embedders import embedder_name, keyword_embedder, load_dense, local_model
from intentlog.stores.embedders.contract import Embedder
from intentlog.stores.index.contract import LAYOUT_1, LAYOUT_2, Index, IndexInUse
from intentlog.stores.index.opening import open_index
from intentlog.stores.postgres import format_level, indexing
from intentlog.stores.postgres.indexing import IndexRow

log = structlog.get_logger()

_NEW_IN_LAYOUT_2 = ("static", "multilingual")


class Search:
    def __init__(
        self, stores: Stores, index: Index, setting: str, endpoint: Endpoint | None = None
    ) -> None:
        self.stores = stores
        self.index = index
        self.setting = setting
        self._endpoint = endpoint
        self._keywords: dict[int, Embedder] = {}
        self._dense: dict[str, Embedder] = {}
        self._loading: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._in_use: IndexRow | None = None

    @classmethod
    @asynccontextmanager
    async def open(
        cls, stores: Stores, settings: Settings, if_owned: Callable[[], Index] | None = None
    ) -> AsyncIterator[Self]:
        """`if_owned` gives another way to an embedded index that some other process owns."""
        embedder_name(settings.embedder)  # A bad setting fails here, before anything is opened.
        if not settings.qdrant_url and not settings.qdrant_path:
            raise BadSetup(
                "This needs an index. Set INTENTLOG_QDRANT_URL for a server, "
                "or INTENTLOG_QDRANT_PATH for the embedded engine."
            )
        try:
            index = await open_index(
                url=settings.qdrant_url,
                path=settings.qdrant_path,
                api_key=settings.qdrant_api_key,
                ca_bundle=settings.qdrant_ca_bundle,
            )
        except IndexInUse:
            if if_owned is None:
                raise
            index = if_owned()
        search = cls(stores, index, settings.embedder, settings.endpoint)
        try:
            yield search
        finally:
            await asyncio.gather(index.close(), search.close_embedders())

    async def close_embedders(self) -> None:
        embedders = [*self._keywords.values(), *self._dense.values()]
        self._keywords, self._dense = {}, {}
        await asyncio.gather(*(embedder.close() for embedder in embedders))

    async def wanted(self) -> tuple[str, str, int]:
        """Return the setting, embedder and layout of a new index.

        At format level 1, the first release must still be able to use it.
        """
        setting, layout = self.setting, LAYOUT_2
        if await format_level.read(self.stores.database) < LEVEL_2:
            setting, layout = "minilm" if setting in _NEW_IN_LAYOUT_2 else setting, LAYOUT_1
        return setting, embedder_name(setting, layout), layout

    async def active(self) -> IndexRow:
        """Return the active index. The first one ever is made for the embedder that is set."""
        while (row := await indexing.find(self.stores.database)) is None:
            await indexing.register(self.stores.database, *await self.wanted())
        if self._in_use is None or self._in_use.collection != row.collection:
            _check_embedder(row, self.setting)
            self._in_use = row
        return row

    async def dimensions(self, row: IndexRow, lane: Lane) -> int | None:
        """Return the size of the dense vectors in a lane's collection, if it has any."""
        if row.setting == "keyword" or (lane == "keyword" and row.layout != LAYOUT_1):
            return None
        return (local_model(row.setting, row.layout) or await self.dense(row)).dimensions

    async def shapes(self, row: IndexRow, lane: Lane) -> dict[str, int | None]:
        """Return each of a lane's collections, with its `dimensions`."""
        sizes = [await self.dimensions(row, lane), *row.vector_sizes]
        return dict(zip(row.collections_of(lane), sizes, strict=False))

    def keywords(self, row: IndexRow) -> Embedder:
        if row.layout not in self._keywords:
            self._keywords[row.layout] = keyword_embedder(row.layout)
        return self._keywords[row.layout]

    async def dense(self, row: IndexRow) -> Embedder:
        """Return the model that fills an index. Vectors of two models never mix."""
        async with self._loading[row.embedder]:
            if row.embedder not in self._dense:
                self._dense[row.embedder] = await load_dense(
                    row.setting, row.layout, self._endpoint
                )
        return self._dense[row.embedder]


def _check_embedder(row: IndexRow, setting: str) -> None:
    if embedder_name(row.setting, row.layout) != row.embedder:
        raise BadSetup(
            f"The index was built with {row.embedder}, which this release no longer has. "
            "The record is safe. Run `intentlog reindex`."
        )
    if row.setting != setting:
        log.warning(
            "INTENTLOG_EMBEDDER is not the index's embedder, which stays in use. "
            "Change the setting, or run `intentlog reindex` to change the index",
            setting=embedder_name(setting),
            index=row.embedder,
        )
