"""The index as its users see it: the active collection, with the embedder that filled it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Self
from uuid import UUID

import structlog

from intentlog.protocol.errors import BadSetup, CorruptData
from intentlog.protocol.rows import SegmentRow
from intentlog.protocol.text import passages
from intentlog.protocol.views import Hit
from intentlog.settings import Settings
from intentlog.stores.bundle import Stores
from intentlog.stores.content import read_content
from intentlog.stores.embedders import Embedder, embedder_name, load_embedder
from intentlog.stores.index import Index, IndexInUse, Match, open_index
from intentlog.stores.postgres import indexing, reads, segments
from intentlog.stores.postgres.indexing import IndexRow

log = structlog.get_logger()

_MATCHES_MAX = 4096
_SEGMENTS_READ_AT_ONCE = 10


class Search:
    def __init__(self, stores: Stores, index: Index, setting: str) -> None:
        self.index = index
        self._stores = stores
        self.setting = setting
        self._embedders: dict[str, Embedder] = {}
        self._loading = asyncio.Lock()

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
        try:
            yield cls(stores, index, settings.embedder)
        finally:
            await index.close()

    async def active(self) -> IndexRow:
        """Return the active index. The first one ever is made for the embedder that is set."""
        while (row := await indexing.find(self._stores.database)) is None:
            embedder = await self.embedder(self.setting)
            await indexing.register(self._stores.database, self.setting, embedder.name)
        return row

    async def embedder_of(self, row: IndexRow) -> Embedder:
        """Return the embedder that filled an index. Vectors of two embedders never mix."""
        if embedder_name(row.setting) != row.embedder:
            raise BadSetup(
                f"The index was built with {row.embedder}, which this release no longer has. "
                "The record is safe. Run `intentlog reindex`."
            )
        if row.setting != self.setting and row.setting not in self._embedders:
            log.warning(
                "INTENTLOG_EMBEDDER is not the index's embedder, which stays in use. "
                "Change the setting, or run `intentlog reindex` to change the index",
                setting=embedder_name(self.setting),
                index=row.embedder,
            )
        return await self.embedder(row.setting)

    async def embedder(self, setting: str) -> Embedder:
        async with self._loading:
            if setting not in self._embedders:
                self._embedders[setting] = await load_embedder(setting)
        return self._embedders[setting]

    async def find(
        self, workspace_id: int, query: str, *, episode_id: UUID | None, limit: int
    ) -> list[Hit]:
        """Return the best segments. The index only suggests them; Postgres and S3 supply them."""
        if episode_id is not None:
            await reads.episode(self._stores.database, workspace_id, episode_id)
        best = await self._best_matches(workspace_id, query, episode_id, limit)
        found = await segments.at_positions(self._stores.database, workspace_id, best)
        hits: list[Hit] = []
        for start in range(0, len(found), _SEGMENTS_READ_AT_ONCE):
            some = found[start : start + _SEGMENTS_READ_AT_ONCE]
            reading = (self._hit(s, best[s.episode_id, s.sequence_index]) for s in some)
            hits += filter(None, await asyncio.gather(*reading))
        return sorted(hits, key=lambda hit: -hit.score)

    async def _hit(self, segment: SegmentRow, match: Match) -> Hit | None:
        try:
            [content] = await read_content(self._stores, [segment])
        except CorruptData as error:
            log.error("a search hit is left out", error=str(error))
            return None
        if content is None:
            return None  # Erased, and its points are about to go.
        number = match.place.passage
        return Hit(
            segment.node_id,
            segment.episode_id,
            segment.sequence_index,
            segment.type,
            segment.agent,
            match.score,
            "".join(passages(content, segment.media_type)[number : number + 1]),
        )

    async def _best_matches(
        self, workspace_id: int, query: str, episode_id: UUID | None, limit: int
    ) -> dict[tuple[UUID, int], Match]:
        row = await self.active()
        if row.mark == 0 and await self.index.read_mark(row.collection) is None:
            return {}  # No indexer has made the collection yet.
        vector = await (await self.embedder_of(row)).embed_query(query)
        wanted = limit * 4
        while True:
            matches = await self.index.search(
                row.collection,
                vector,
                workspace_id=workspace_id,
                episode_id=episode_id,
                limit=wanted,
            )
            best: dict[tuple[UUID, int], Match] = {}
            for match in matches:
                best.setdefault((match.place.episode_id, match.place.sequence_index), match)
            # The passages of one long segment can crowd out all others. If so, look further.
            if len(best) >= limit or len(matches) < wanted or wanted == _MATCHES_MAX:
                return dict(list(best.items())[:limit])
            wanted = min(wanted * 8, _MATCHES_MAX)
