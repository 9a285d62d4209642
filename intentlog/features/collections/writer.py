"""Send a client's puts and deletes: in order for each document, and not at all if unchanged."""

import asyncio
from collections import deque
from contextlib import suppress
from weakref import WeakValueDictionary

import msgspec

from intentlog.client.session import HasSession
from intentlog.features.collections import reads
from intentlog.features.collections.model import Current, DocumentReceipt
from intentlog.features.collections.puts import Write
from intentlog.features.documents.writer import Target, VersionWriter
from intentlog.protocol.errors import IntentlogError, OutcomeUnknown
from intentlog.protocol.limits import PAGE_ITEMS_MAX

_UNSURE_MAX = 1024

_Lookup = tuple[set[str], asyncio.Task[dict[str, Current]]]


class CollectionWriter(VersionWriter):
    """For use on one event loop."""

    def __init__(self, client: HasSession) -> None:
        super().__init__(client)
        self._turns = WeakValueDictionary[tuple[str, str], asyncio.Lock]()
        self._lookups: dict[str, _Lookup] = {}  # By collection: the one that is not sent yet.
        # Documents with a write that may yet commit, so that a read cannot show one unchanged.
        self._unsure = deque[tuple[str, str]](maxlen=_UNSURE_MAX)

    async def send(self, collection: str, write: Write, timeout: float | None) -> DocumentReceipt:
        key, target = (collection, write.id), write.target
        async with self._turns.setdefault(key, asyncio.Lock()):
            if current := await self.current(collection, write.id):
                same = (write.digest, write.if_version or current.version) == (
                    current.content_digest,
                    current.version,
                )
                is_theirs = target.about.subject in (None, current.subject)
                if same and is_theirs and write.if_version != 0 and key not in self._unsure:
                    return unchanged(current)
                if is_theirs:
                    target = Target(collection, target.about.agent, current.subject)
            try:
                receipt = await self.write(target, write.operation, write.content, timeout)
            except (OutcomeUnknown, asyncio.CancelledError):
                self._unsure.append(key)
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
