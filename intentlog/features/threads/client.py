"""`log.threads`, async and blocking."""

import builtins
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Literal, TypeVar
from uuid import UUID, uuid4

from intentlog.client.blocking import blocking
from intentlog.client.episode import check_wait
from intentlog.client.erasure import Progress, erase_in_bulk
from intentlog.client.namespace import Namespace, SyncNamespace, read_method
from intentlog.features.threads import reads
from intentlog.features.threads.model import READ_MAX, Message, ThreadHead, ThreadInfo
from intentlog.protocol.errors import Unavailable
from intentlog.protocol.fields import as_labels
from intentlog.protocol.operations.finish import Finish
from intentlog.protocol.operations.open import Open
from intentlog.protocol.read_spec import Call
from intentlog.protocol.rows import NodeKey
from intentlog.protocol.threads import SERVICE_THREAD
from intentlog.protocol.views import BulkErasureReport

T = TypeVar("T")

ATTEMPTS_MAX = 8  # At catching a thread's newest episode while it is open.


class Threads(Namespace):
    attribute = "threads"
    list = read_method(reads.LIST_THREADS)

    async def get(self, thread: str) -> ThreadInfo:
        """Return a thread's state, or raise `NotFound`."""
        return await self._read(reads.GET_THREAD(thread))

    async def open(
        self,
        thread: str,
        *,
        agent: str,
        subject: str | None = None,
        labels: Mapping[str, str] | None = None,
        title: str | None = None,
        timeout: float | None = None,
    ) -> ThreadHead:
        """Return the episode that takes a thread's writes, opening one if need be.

        An episode's subject and labels are fixed, so with new ones the thread goes on in a new one.
        """
        if title is None:
            title = "" if isinstance(thread, str) and thread.startswith(SERVICE_THREAD) else thread
        opening = partial(Open, agent, title, None, None, subject, as_labels(labels), thread)
        for _ in range(ATTEMPTS_MAX):
            pending = await self._session.outbox.submit(uuid4(), opening, b"", None, timeout)
            receipt = await pending.result(timeout)
            details = receipt.details or {}
            if details["matches"]:
                return ThreadHead(UUID(details["thread_id"]), receipt.episode_id)
            await self._write(receipt.episode_id, Finish, timeout=timeout)
        raise keeps_moving()

    async def finish(self, thread: str, *, timeout: float | None = None) -> ThreadInfo:
        """Have a thread's newest episode sealed now. If the thread goes on, it gets another."""
        info = await self.get(thread)
        await self._write(info.episode_id, Finish, timeout=timeout)
        return await self.get(thread)

    async def erase(
        self,
        thread: str,
        *,
        authority: str,
        request_id: str,
        by: str | None = None,
        dry_run: bool = False,
        wait: Literal["committed", "complete"] = "complete",
        timeout: float | None = None,
        progress: Progress | None = None,
    ) -> BulkErasureReport:
        """Erase all of a thread's episodes, with its checkpoints and its key."""
        check_wait(wait)
        call = reads.ERASE_THREAD(thread, authority, request_id, by, dry_run)
        return await erase_in_bulk(self._session, call, wait, timeout, progress)

    async def _seconds_since_erasure(self, thread: str) -> float | None:
        return (await self._read(reads.GET_LAST_ERASURE(thread))).seconds_ago

    async def _earlier(self, threads: Sequence[str], episodes: Sequence[str]) -> reads.UsedKeys:
        return await self._read(reads.FIND_KEYS(list(threads), list(episodes)))

    async def _missing(self, thread: str, source: str, refs: Sequence[UUID]) -> reads.MissingRefs:
        return await self._read(reads.FIND_MISSING(thread, source, list(refs)))

    async def _by_ref(self, thread_id: UUID, refs: Sequence[UUID]) -> builtins.list[Message]:
        return await self._read_all(partial(reads.READ_MESSAGES, thread_id), refs)

    async def _by_node(self, nodes: Sequence[NodeKey]) -> builtins.list[Message]:
        return await self._read_all(reads.READ_NODES, nodes)

    async def _read_all(
        self, read: Callable[[builtins.list[T]], Call[reads.Messages]], names: Sequence[T]
    ) -> builtins.list[Message]:
        found: list[Message] = []
        while len(found) < len(names):
            found += (await self._read(read(list(names[len(found) :][:READ_MAX])))).items
        return found


def keeps_moving() -> Unavailable:
    return Unavailable(
        "Other writers keep finishing this thread's episodes, or giving it other subjects or "
        "labels. Earlier writes are safe, and this one was not stored. Try it again."
    )


class SyncThreads(SyncNamespace):
    async_class = Threads
    list = blocking(Threads.list)
    get = blocking(Threads.get)
    open = blocking(Threads.open)
    finish = blocking(Threads.finish)
    erase = blocking(Threads.erase)
    _seconds_since_erasure = blocking(Threads._seconds_since_erasure)
