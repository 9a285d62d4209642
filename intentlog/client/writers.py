"""One outbox for each thread, drained when its event loop or the process ends."""

import asyncio
import os
import sys
import threading
from collections.abc import Callable
from multiprocessing.util import Finalize
from typing import Any

from intentlog.client import sigterm
from intentlog.client.event_loops import AtLoopEnd, OwnLoop
from intentlog.client.outbox import Outbox
from intentlog.client.transport import Transport
from intentlog.protocol.errors import InvalidRequest


class Writer:
    """One thread's outbox, on the loop that the thread last ran."""

    def __init__(self, connect: Callable[[], Transport], token: str, timeout: float) -> None:
        self.timeout = timeout
        self.pid = os.getpid()
        self.thread = threading.current_thread()
        self.loop = asyncio.get_running_loop()
        self.closed = False
        self.shared: dict[object, Any] = {}  # Features' objects that belong to one loop.
        self._connect = connect
        self._transport = connect()
        self.outbox = Outbox(self._transport, token, timeout)
        self._at_loop_end = AtLoopEnd(self._finish)
        # After `SyncClient`'s own. Unlike `atexit`, it also runs in a `multiprocessing` worker.
        self._at_exit = Finalize(None, self._exit, exitpriority=-1)
        sigterm.watch(self)

    def move_here(self) -> None:
        """Continue under the running loop. The last one stopped without shutting down."""
        self.loop, self._transport = asyncio.get_running_loop(), self._connect()
        self.shared = {}
        self._at_loop_end.cancel()
        self._at_loop_end = AtLoopEnd(self._finish)
        self.outbox.move_to(self._transport)

    async def close(self, why: str) -> None:
        self.closed = True
        self._at_loop_end.cancel()
        self._at_exit.cancel()
        self.report(why)
        await self.outbox.close()
        await self._transport.close()

    def waiting(self) -> list[int]:
        return self.outbox.waiting()

    def needs_this_thread(self) -> bool:
        here = self.thread is threading.current_thread()
        return here and self.loop.is_running() and bool(self.waiting())

    def report(self, why: str) -> None:
        self.outbox.report(why)

    async def _finish(self) -> None:
        hooks = sys.get_asyncgen_hooks()
        # By now the loop warns of each new async generator, and httpx makes some for a request.
        sys.set_asyncgen_hooks(firstiter=None)
        try:
            if self.outbox.unreported():
                await self.outbox.drain()
        finally:
            sys.set_asyncgen_hooks(*hooks)
            await self.close("A client was never closed")

    def _exit(self) -> None:
        async def move_and_finish() -> None:
            self.move_here()
            await self._finish()

        if self.loop.is_running():  # On a daemon thread.
            sigterm.Wait([self]).block()
        elif self.waiting():
            with asyncio.Runner(loop_factory=OwnLoop) as runner:
                runner.run(move_and_finish())
        self.report("Python is exiting")


class Writers:
    """A client's writers. Threads and forked processes must not share one."""

    def __init__(self, connect: Callable[[], Transport], token: str, timeout: float) -> None:
        self._settings = connect, token, timeout
        self._by_thread: dict[tuple[int, threading.Thread], Writer] = {}
        self._last: Writer | None = None
        self.closed = False

    def current(self) -> Writer:
        loop, pid, writer = asyncio.get_running_loop(), os.getpid(), self._last
        if writer and writer.loop is loop and writer.pid == pid and not writer.closed:
            return writer
        key = pid, threading.current_thread()
        writer = self._by_thread.get(key)
        if writer is None or writer.closed:
            if self.closed:
                raise InvalidRequest("This client is closed. Nothing was written. Make a new one.")
            for other_key, other in list(self._by_thread.items()):
                if other.closed:
                    self._by_thread.pop(other_key, None)
            writer = self._by_thread[key] = Writer(*self._settings)
        elif writer.loop is not loop:
            writer.move_here()
        self._last = writer
        return writer

    def existing(self) -> Writer | None:
        """Return this thread's writer, if it has written since its last loop ended."""
        writer = self._by_thread.get((os.getpid(), threading.current_thread()))
        return self.current() if writer and not writer.closed else None
