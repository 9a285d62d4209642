"""The base of a runtime's recorder: its share of the backlog, flushing, and finishing threads."""

import asyncio
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any, ClassVar, Self
from uuid import UUID

from intentlog import ErasureReport, IntentlogError, SyncClient, SyncEpisode
from intentlog.features.threads.items import Kind
from intentlog.features.threads.writer import About
from intentlog.integrations.client_loop import default_client
from intentlog.integrations.recording.backlog import Backlog, Share, reason
from intentlog.integrations.recording.events import Invocation
from intentlog.integrations.recording.thread_writer import ThreadWriter
from intentlog.integrations.run_metadata import thread_key


class ThreadEpisode(SyncEpisode):
    """A thread's newest episode. Erasing "all" erases the whole thread."""

    def __init__(self, client: SyncClient, thread: str, episode_id: UUID) -> None:
        episode = client.episode(episode_id)
        super().__init__(episode._inner, episode._clients)
        self._threads, self._thread = client.threads, thread

    def erase(self, node: Any, **options: Any) -> ErasureReport:
        if node == "all":
            return self._threads.erase(self._thread, **options)
        return super().erase(node, **options)


class Recorder:
    source: ClassVar[str]  # The runtime's name.

    def __init__(self, client: SyncClient | None, timeout: float, backlog_bytes: int) -> None:
        self.client = client or default_client(timeout)
        self._share = Share(backlog_bytes, timeout)
        self._shared = Backlog.of(self.client, self.source)

    @property
    def lost(self) -> int:
        """How many events it could not record, or not in full."""
        return self._share.lost

    def flush(self) -> None:
        """Commit what waits now. Raise `NotRecorded` if any was lost since the last time."""
        self._backlog.flush(self._share)

    close = flush

    def episode(self, thread_id: object = None) -> SyncEpisode:
        """Return a thread's newest episode, once what was recorded in it so far is committed."""
        return self._call(thread_id, ThreadWriter.latest)

    def finish(self, thread_id: object = None) -> SyncEpisode:
        """Finish a thread's episode, and return it sealed. If it goes on, it gets a successor."""
        episode = self._call(thread_id, ThreadWriter.finish)
        self._backlog.raise_if_lost(self._share)
        episode.wait_sealed(self._share.timeout)
        return episode

    async def aflush(self) -> None:
        await asyncio.to_thread(self.flush)

    async def afinish(self, thread_id: object = None) -> SyncEpisode:
        return await asyncio.to_thread(self.finish, thread_id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is None:
            self.flush()
        elif isinstance(error, Exception | SystemExit):
            try:
                self.flush()
            except IntentlogError as also:  # The caller's own error is the one to see.
                error.add_note(also.message)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        await asyncio.to_thread(self.__exit__, None, error, None)

    def __deepcopy__(self, _: object) -> Self:
        return self  # A copy of a config still records to the same place.

    @property
    def _backlog(self) -> Backlog:
        if self._shared.pid != os.getpid():  # What waited at the fork is the parent's to write.
            self._share = Share(self._share.bytes_max, self._share.timeout)
            self._shared = Backlog.of(self.client, self.source)
        return self._shared

    @contextmanager
    def _counting_loss(
        self, thread: str, run: Invocation, about: About, kind: Kind
    ) -> Iterator[None]:
        """A runtime swallows an error in a callback, and nobody would count the loss."""
        try:
            yield
        except Exception as error:
            self._backlog.drop(self._share, thread, run, about, {kind}, reason(error))

    def _thread_named(self, thread_id: object) -> object:
        return thread_id

    def _call(self, thread_id: object, work: Callable[[ThreadWriter], UUID]) -> SyncEpisode:
        thread, result = thread_key(self._thread_named(thread_id)), Future[UUID]()
        self._backlog.call(self._share, thread, work, result)
        return ThreadEpisode(self.client, thread, self._backlog.wait_for(self._share, result))
