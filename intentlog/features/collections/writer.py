"""Send a client's puts and deletes: in order for each document, and not at all if unchanged."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from uuid import UUID
from weakref import WeakKeyDictionary, WeakValueDictionary

import msgspec

from intentlog.client.outbox import Outbox
from intentlog.client.session import HasSession
from intentlog.features.collections import reads
from intentlog.features.collections.model import Current, DocumentReceipt
from intentlog.features.collections.puts import Write
from intentlog.features.documents.writer import Target, VersionWriter
from intentlog.protocol.errors import IntentlogError, OutcomeUnknown
from intentlog.protocol.limits import PAGE_ITEMS_MAX

DocumentKey = tuple[str, str]  # A collection and an id.
_Lookup = tuple[set[str], asyncio.Task[dict[str, Current]]]

# Documents with writes that nobody waits for any more, and the episodes that those were sent to.
# They go with the outbox, which keeps sending them, and can outlive an event loop.
_UNSURE = WeakKeyDictionary[Outbox, dict[DocumentKey, frozenset[UUID]]]()


class CollectionWriter(VersionWriter):
    """For use on one event loop."""

    def __init__(self, client: HasSession) -> None:
        super().__init__(client)
        self._turns = WeakValueDictionary[DocumentKey, asyncio.Lock]()
        self._lookups: dict[str, _Lookup] = {}  # By collection: the one that is not sent yet.
        self._outbox = self._session.outbox
        self._unsure = _UNSURE.setdefault(self._outbox, {})

    def give_up_on(self, keys: Iterable[DocumentKey], episode_id: UUID) -> None:
        """Note that a write of these documents has no answer, and may yet commit."""
        for key in keys:
            self._unsure[key] = self._unsure.get(key, frozenset()) | {episode_id}

    async def wait_for_earlier(self, keys: Iterable[DocumentKey], timeout: float | None) -> None:
        """Such a write would undo a later one, be it skipped as unchanged or sent another way."""
        if self._unsure and not self._outbox.waiting():
            self._unsure.clear()
        for key in keys:
            if episode_ids := self._unsure.get(key):
                await self._outbox.drain_episodes(episode_ids, timeout)
                if self._unsure.get(key) is episode_ids:
                    del self._unsure[key]

    async def send(self, collection: str, write: Write, timeout: float | None) -> DocumentReceipt:
        key, target = (collection, write.id), write.target
        async with self._turns.setdefault(key, asyncio.Lock()):
            await self.wait_for_earlier([key], timeout)
            if current := await self.current(collection, write.id):
                same = (write.digest, write.if_version or current.version) == (
                    current.content_digest,
                    current.version,
                )
                is_theirs = target.about.subject in (None, current.subject)
                if write.content and same and is_theirs and write.if_version != 0:
                    return unchanged(current)
                if is_theirs:
                    target = Target(collection, target.about.agent, current.subject)
            try:
                receipt = await self.write(target, write.operation, write.content, timeout)
            except (OutcomeUnknown, asyncio.CancelledError):
                if target.episode_id:
                    self.give_up_on([key], target.episode_id)
                raise
        return DocumentReceipt(*msgspec.structs.astuple(receipt))

    async def current(self, collection: str, id: str) -> Current | None:
        """Those that are asked for at once share one read. None also if it cannot be read."""
        lookup = self._lookups.get(collection)
        if lookup is None or len(lookup[0]) == PAGE_ITEMS_MAX:
            ids = set[str]()
            lookup = self._lookups[collection] = (
                ids,
                asyncio.create_task(self._read_current(collection, ids)),
            )
        lookup[0].add(id)
        return (await asyncio.shield(lookup[1])).get(id)

    async def _read_current(self, collection: str, ids: set[str]) -> dict[str, Current]:
        if self._lookups.get(collection, [None])[0] is ids:
            del self._lookups[collection]
        with suppress(IntentlogError):  # It only saves work. The write will meet any real fault.
            page = await self._read(reads.LIST_CURRENT(collection, list(ids)))
            return {one.id: one for one in page.items}
        return {}


def unchanged(current: Current) -> DocumentReceipt:
    ids = (current.intent_id, current.episode_id, current.node_id, current.batch_id)
    return DocumentReceipt(*ids, details={"version": current.version})
