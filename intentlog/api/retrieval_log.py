"""Keep retrieval records, behind the reads that they are about, so that they never fail one."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime
from uuid import UUID

import msgspec
import structlog

from intentlog.stores.postgres import trails
from intentlog.stores.postgres.database import Database
from intentlog.stores.postgres.trails import Read

log = structlog.get_logger()

_IDS_HELD_MAX = 200_000
_READS_HELD_MAX = 10_000


class RetrievalLog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._reads: list[Read] = []
        self._id_count = self._dropped = 0
        self._waiting = asyncio.Event()

    def note(
        self,
        episode_id: UUID,
        principal: str,
        actor: str | None,
        tool_name: str,
        parameters: object,
        segment_ids: Sequence[UUID],
        snapshot: int | None,
    ) -> None:
        if self._id_count >= _IDS_HELD_MAX or len(self._reads) >= _READS_HELD_MAX:
            self._dropped += 1
            return
        asked = msgspec.json.encode(parameters).decode()
        what = (tool_name, asked, segment_ids, snapshot, datetime.now(UTC))
        self._reads.append(Read(episode_id, principal, actor or principal, *what))
        self._id_count += len(segment_ids)
        self._waiting.set()

    async def run(self) -> None:
        while await self._waiting.wait():
            await self.flush()

    async def flush(self) -> None:
        reads, self._reads, self._id_count = self._reads, [], 0
        self._waiting.clear()
        try:
            if reads:
                await trails.record_reads(self._database, reads)
        except Exception as error:
            log.warning("retrieval records were lost", count=len(reads), error=type(error).__name__)
        if dropped := self._dropped:
            self._dropped = 0
            log.warning("retrieval records were lost", count=dropped, error="too many at once")
