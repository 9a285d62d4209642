"""Write and read documents that are values in namespaces, as a memory store has them."""

from collections.abc import AsyncIterator, Sequence
from functools import partial
from typing import Any, TypeVar

from intentlog.client.namespace import Namespace
from intentlog.client.session import HasSession
from intentlog.features.documents import reads
from intentlog.features.documents.content import Value
from intentlog.features.documents.model import StoredValue, Version
from intentlog.features.documents.rules import PutDocument
from intentlog.features.documents.writer import Target, VersionWriter, encode
from intentlog.features.threads.writer import About
from intentlog.protocol.fields import as_labels
from intentlog.protocol.limits import PAGE_ITEMS_MAX
from intentlog.protocol.read_spec import Call
from intentlog.protocol.views import Page
from intentlog.protocol.wire import Receipt

T = TypeVar("T")


class Memories(Namespace):
    """For use on one event loop."""

    def __init__(self, client: HasSession, name: str) -> None:
        super().__init__(client)
        self.name = name
        self._writer = VersionWriter(client)

    async def put(
        self, namespace: Sequence[str], id: str, value: Value | None, about: About, **fields: Any
    ) -> Receipt:
        """With no value, delete it. With no subject, it keeps the one that it has."""
        content = b"" if value is None else encode(value)[0]
        fields |= {"collection": self.name, "namespace": namespace, "id": id, "agent": about.agent}
        operation = partial(PutDocument, labels=as_labels(about.labels), **fields)
        return await self._writer.write(
            Target(self.name, about.agent, about.subject), operation, content
        )

    async def get(self, namespace: Sequence[str], id: str, refresh_ttl: bool) -> StoredValue | None:
        page = await self._read(reads.GET_DOCUMENT(self.name, tuple(namespace), id, refresh_ttl))
        return next(iter(page.items), None)

    async def search(self, offset: int, limit: int, **only: Any) -> list[StoredValue]:
        return await self._slice(partial(reads.SEARCH_DOCUMENTS, self.name, **only), offset, limit)

    async def namespaces(self, offset: int, limit: int, **only: Any) -> list[tuple[str, ...]]:
        return await self._slice(partial(reads.LIST_NAMESPACES, self.name, **only), offset, limit)

    def history(self, namespace: Sequence[str], id: str) -> AsyncIterator[Version]:
        return self._pages(reads.LIST_VERSIONS(self.name, tuple(namespace), id))

    async def _slice(self, read: "partial[Call[Page[T]]]", offset: int, limit: int) -> list[T]:
        found: list[T] = []
        cursor: str | None = str(offset)
        while cursor and len(found) < limit:
            size = min(limit - len(found), PAGE_ITEMS_MAX)
            page = await self._read(read(cursor=cursor, limit=size))
            found, cursor = found + page.items, page.next
        return found
