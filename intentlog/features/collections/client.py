"""`log.collection(name)`, async and blocking."""

import asyncio
import builtins
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from typing import Any, Literal, Unpack

import msgspec

from intentlog.client.blocking import Blocking, blocking
from intentlog.client.episode import WAITS, Wait, check_wait
from intentlog.client.erasure import ErasureMonitor
from intentlog.client.namespace import Namespace, SyncNamespace, read_method
from intentlog.client.session import HasSession
from intentlog.features.collections import puts, reads
from intentlog.features.collections.model import (
    Current,
    Document,
    DocumentHit,
    DocumentRanking,
    DocumentReceipt,
)
from intentlog.features.collections.puts import DeleteOptions, PutOptions
from intentlog.features.collections.writer import CollectionWriter, unchanged
from intentlog.features.documents.content import Value, check_vector, packed
from intentlog.features.documents.reads import LIST_VERSIONS
from intentlog.protocol.errors import InvalidRequest
from intentlog.protocol.fields import check_metadata
from intentlog.protocol.reads import GET_ERASURE_REPORT
from intentlog.protocol.rows import NodeKey
from intentlog.protocol.search import SearchMode

_PUTS_AT_ONCE = 1024


class DocumentHits(list[DocumentHit]):
    """Hits, best first, with the other fields of a `DocumentRanking`."""

    def __init__(self, ranking: DocumentRanking) -> None:
        super().__init__(ranking.items)
        self.behind = ranking.behind
        self.incomplete = ranking.incomplete


class Collection(Namespace):
    """Documents of text, by their own ids. Get it from `log.collection(name)`."""

    def __init__(self, client: HasSession, name: str, dimensions: int | None = None) -> None:
        super().__init__(client)
        if not isinstance(name, str):
            raise InvalidRequest("A collection's name is a string.")
        self.name = name
        self.dimensions = dimensions

    async def put(
        self,
        id: str,
        text: str,
        *,
        wait: Wait = "committed",
        timeout: float | None = None,
        **options: Unpack[PutOptions],
    ) -> DocumentReceipt:
        """Replace the whole document. If nothing differs, this writes nothing."""
        return await self._send(
            puts.put(self.name, self.dimensions, id, text, options), wait, timeout
        )

    async def put_many(
        self,
        documents: Iterable[Mapping[str, Any]],
        *,
        wait: Wait = "committed",
        timeout: float | None = None,
    ) -> builtins.list[DocumentReceipt]:
        """Put each, given as the arguments of `put`. A failure stops those not yet sent."""
        check_wait(wait, WAITS)
        waiting, receipts = enumerate(documents), dict[int, DocumentReceipt]()

        async def put_some() -> None:
            for number, document in waiting:
                receipts[number] = await self.put(**document, timeout=timeout)

        try:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(_PUTS_AT_ONCE):
                    tasks.create_task(put_some())
        except ExceptionGroup as failed:
            raise failed.exceptions[0] from None
        for receipt in {one.batch_id: one for one in receipts.values()}.values():
            await self._wait(receipt, wait, timeout)
        return [receipts[number] for number in range(len(receipts))]

    async def delete(
        self,
        id: str,
        *,
        wait: Wait = "committed",
        timeout: float | None = None,
        **options: Unpack[DeleteOptions],
    ) -> DocumentReceipt:
        """Search and reads lose it at the commit, whatever `wait` is. Its versions stay."""
        check_wait(wait, WAITS)
        return await self._per_loop(CollectionWriter).send(
            self.name, puts.delete(self.name, id, options), timeout
        )

    async def get(self, id: str, *, vectors: bool = False) -> Document | None:
        return next(iter((await self._read(reads.GET(self.name, id, vectors))).items), None)

    def list(
        self, *, prefix: str = "", where: Mapping[str, Any] | None = None
    ) -> AsyncIterator[Document]:
        """Yield the documents that match, in the order of their ids."""
        return self._pages(reads.LIST(self.name, prefix, where=_plain(where)))

    def versions(
        self, *, prefix: str = "", ids: Sequence[str] | None = None
    ) -> AsyncIterator[Current]:
        """Yield each document's `id`, `version` and `content_digest`. This reads no content."""
        return self._pages(reads.LIST_CURRENT(self.name, None if ids is None else [*ids], prefix))

    async def history(self, id: str) -> AsyncIterator[Document]:
        """Yield a document's versions, oldest first, without deletions and erased ones."""
        async for one in self._pages(LIST_VERSIONS(self.name, (), id)):
            if one.content:
                value = msgspec.json.decode(one.content, type=Value)
                about = (id, one.version, value.text or "", value.value, one.created_at)
                yield Document(*about, one.episode_id, one.node_id, value.chunk_texts())

    async def search(
        self,
        query: str | None = None,
        *,
        vector: Sequence[float] | None = None,
        where: Mapping[str, Any] | None = None,
        limit: int = 10,
        mode: SearchMode = "hybrid",
        subject: str | None = None,
    ) -> DocumentHits:
        """Return the best current documents, each once, with its best passage."""
        try:
            size = None if vector is None else check_vector(packed(vector))
        except ValueError as error:
            raise InvalidRequest(f"The search is refused: {error}.") from None
        if size and self.dimensions not in (None, size):
            raise InvalidRequest(
                f"This collection's vectors have {self.dimensions:,} dimensions, not {size:,}."
            )
        numbers = None if vector is None else [*map(float, vector)]
        call = reads.SEARCH(self.name, query, numbers, limit, mode, subject, where=_plain(where))
        return DocumentHits(await self._read(call))

    async def erase(
        self,
        id: str,
        *,
        authority: str,
        request_id: str,
        by: str | None = None,
        dry_run: bool = False,
        wait: Literal["committed", "complete"] = "complete",
        timeout: float | None = None,
    ) -> int:
        """Erase every version, with the id and the metadata. Return how many there were."""
        check_wait(wait)
        if dry_run:
            return len([one.version async for one in self._pages(LIST_VERSIONS(self.name, (), id))])
        if writer := self._session.writers.existing():
            await self._per_loop(CollectionWriter).wait_for_earlier([(self.name, id)], timeout)
            await writer.outbox.drain(writer.outbox.next_serial)
        erased, more = set[NodeKey](), True
        while more:
            page = await self._read(reads.ERASE(self.name, id, authority, request_id, by))
            erased, more = erased | set(page.items), page.next is not None
        for key in erased if wait == "complete" else ():
            monitor = ErasureMonitor(self._session, GET_ERASURE_REPORT(*key), key.episode_id)
            await monitor.until_complete(timeout, None)
        return len(erased)

    async def _send(self, write: puts.Write, wait: Wait, timeout: float | None) -> DocumentReceipt:
        check_wait(wait, WAITS)
        writer = self._per_loop(CollectionWriter)
        receipt = await writer.send(self.name, write, timeout)
        if receipt.node_id == receipt.episode_id:  # The service found it unchanged.
            current = await writer.current(self.name, write.id)
            if current and current.version == receipt.version:  # Not another's later one.
                receipt = unchanged(current)
        await self._wait(receipt, wait, timeout)
        return receipt

    async def _wait(self, receipt: DocumentReceipt, wait: Wait, timeout: float | None) -> None:
        if wait != "committed":
            await self._session.wait_indexed(receipt, wait, timeout)


def _plain(where: Mapping[str, Any] | None) -> dict[str, Any] | None:
    try:
        check_metadata(plain := None if where is None else dict(where))
    except (ValueError, TypeError):
        raise InvalidRequest(
            "A filter is plain JSON: dicts, lists, strings and finite numbers."
        ) from None
    return plain


class Collections(Namespace):
    attribute = "collection"
    names = read_method(reads.LIST_COLLECTIONS)

    def __call__(self, name: str, *, dimensions: int | None = None) -> Collection:
        """Name a collection. With `dimensions`, each put must bring vectors of that length."""
        return Collection(self, name, dimensions)


class SyncCollection(Blocking):
    """`Collection`, without `await`."""

    put = blocking(Collection.put)
    put_many = blocking(Collection.put_many)
    delete = blocking(Collection.delete)
    get = blocking(Collection.get)
    list = blocking(Collection.list)
    versions = blocking(Collection.versions)
    history = blocking(Collection.history)
    search = blocking(Collection.search)
    erase = blocking(Collection.erase)


class SyncCollections(SyncNamespace):
    async_class = Collections
    __call__ = blocking(Collections.__call__, SyncCollection)
    names = blocking(Collections.names)
