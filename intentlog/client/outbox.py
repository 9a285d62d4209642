"""The outbox, which keeps each write until it is answered: `OutboxCore`, run on asyncio."""

import asyncio
import logging
import math
import os
import time
from collections.abc import Callable, Container
from contextlib import suppress
from uuid import UUID, uuid4

import msgspec

from intentlog.client.outbox_core import WARN_SECONDS, OutboxCore, Progress, Write
from intentlog.client.pending import Pending
from intentlog.client.trace import current_trace
from intentlog.client.transport import Transport
from intentlog.protocol.errors import InvalidRequest, Problem, QueueFull
from intentlog.protocol.ids import random_ids
from intentlog.protocol.operations.append import Append
from intentlog.protocol.operations.base import Operation
from intentlog.protocol.wire import WIRE_VERSION, Answer, Intent, malformed, parse_intent

log = logging.getLogger("intentlog")

_TICK_SECONDS = 0.05
_RECEIVE_RETRY_SECONDS = 0.5
_WIDEST_N = (1 << 53) - 1
_FAILURES_KEPT = 1000


class Outbox:
    def __init__(self, transport: Transport, token: str, timeout: float) -> None:
        self._transport = transport
        self._token = token
        self._timeout = timeout
        self._core = OutboxCore(uuid4(), transport.lanes)
        self._ids = random_ids(os.urandom)
        self._admissions: dict[Write, asyncio.Future[None]] = {}
        self._failures: list[Pending] = []
        self._progress = asyncio.Event()
        self._last_error: Exception | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._closed = False

    async def submit(
        self,
        episode_id: UUID,
        op: Callable[[], Operation],
        content: bytes,
        key: str | None,
        timeout: float | None,
        *,
        urgent: bool = False,
    ) -> Pending:
        """Accept a write. Its place in the order is fixed before this first waits.

        An `urgent` one is small, and goes ahead of those that wait for room, up to a point.
        """
        if self._closed:
            raise InvalidRequest("This client is closed. Nothing was written. Make a new one.")
        write = self._prepare(episode_id, op, content, key)
        pending: Pending = write.handle
        self._keep_running()
        if not self._core.unanswered:
            self._busy.set()
        if self._core.submit(write, time.monotonic(), urgent):
            self._wake_sender()
            return pending
        seconds = self._timeout if timeout is None else timeout
        admitted = self._admissions[write] = asyncio.get_running_loop().create_future()
        try:
            while not admitted.done():
                await asyncio.wait([admitted], timeout=seconds)
                if not admitted.done() and self._core.time_out(write):
                    raise QueueFull(
                        f"This client has {len(self._core.unanswered):,} writes unanswered, and "
                        f"none was answered for {seconds:g} s. This one was not sent. {self._why()}"
                    )
        finally:
            self._core.withdraw(write)
            del self._admissions[write]
        return pending

    @property
    def next_serial(self) -> int:
        """Every write that has been submitted has, or will have, a serial below this."""
        return self._core.next_serial + len(self._core.waiting)

    async def drain(self, below: float = math.inf, timeout: float = math.inf) -> None:
        """Wait until every write `below` a serial is answered, or none has been for a time-out."""
        with suppress(TimeoutError):
            while next(iter(self._core.unanswered), math.inf) < below:
                self._keep_running()
                self._progress.clear()
                async with asyncio.timeout(min(timeout, self._timeout)):
                    await self._progress.wait()

    async def drain_episodes(self, episode_ids: Container[UUID], timeout: float | None) -> None:
        """Wait for the earlier writes to these episodes. Raise if one stays unanswered."""
        earlier = [w for w in self._core.unanswered.values() if w.episode_id in episode_ids]
        if earlier:
            await self.drain(earlier[-1].serial + 1, timeout or math.inf)
        if any(write.serial in self._core.unanswered for write in earlier):
            raise QueueFull(f"Earlier writes have no answer, so this was not sent. {self._why()}")

    async def flush(self, *, later_too: bool = False) -> None:
        """Others may never stop writing, so only a close waits for writes that come later."""
        core = self._core  # A close that comes meanwhile leaves this one as it was.
        below = math.inf if later_too else self.next_serial
        await self.drain(below)
        unanswered = [write.handle for write in core.unanswered.values() if write.serial < below]
        unseen = [pending for pending in (*self._failures, *unanswered) if not pending.reported]
        self._failures.clear()
        for pending in unseen:
            pending.reported = True
        if unseen:
            error = unseen[0].error(f"got no answer within {self._timeout:g} s")
            error.add_note(
                f"Nobody awaited it. Such writes, failed or unanswered: {len(unseen):,}."
            )
            raise error

    def waiting(self) -> list[int]:
        """Return the serials of the unanswered writes. Any thread may call this."""
        return list(self._core.unanswered)

    def unreported(self) -> list[Pending]:
        """Return the failed and unanswered writes for which no caller has had an error."""
        unanswered = [write.handle for write in list(self._core.unanswered.values())]
        return [pending for pending in (*self._failures, *unanswered) if not pending.reported]

    def report(self, why: str) -> None:
        """Log the unreported writes, when there is no call left to raise from."""
        if unseen := self.unreported():
            message = "%s. Writes that failed, or may be lost: %d. The first: %s"
            log.error(message, why, len(unseen), unseen[0].error("got no answer"))
            for pending in unseen:
                pending.reported = True

    def move_to(self, transport: Transport) -> None:
        """Continue under another event loop, with its connections."""
        self._transport, self._progress = transport, asyncio.Event()
        self._core.waiting.clear()  # Their `submit` never returned.
        self._restart()

    async def close(self) -> None:
        self._closed = True
        for task in self._tasks:
            task.cancel()
        core, self._core = self._core, OutboxCore(uuid4(), self._transport.lanes)
        for write in core.unanswered.values():
            write.handle.settle(write.handle.error("outlived its client").problem())
        for write in core.waiting:
            write.handle.settle(QueueFull("The client closed before this was sent.").problem())
            self._admissions[write].set_result(None)
        self._progress.set()
        # Last, because a `drain` that found writes meanwhile would start the tasks again.
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _keep_running(self) -> None:
        """`asyncio.run` cancels every task as it ends, and so do some programs' shutdowns."""
        if not self._tasks or self._tasks[0].cancelling():
            self._restart()

    def _restart(self) -> None:
        for task in self._tasks:
            with suppress(RuntimeError):  # Its loop is closed.
                task.cancel()
        self._core.restart()
        self._busy = asyncio.Event()
        self._wakeups = asyncio.Queue[None]()  # Unlike an event, it wakes only one sender.
        senders = [self._send() for _ in range(self._transport.lanes)]
        self._tasks = [asyncio.create_task(job) for job in (self._listen(), self._tick(), *senders)]

    def _prepare(
        self, episode_id: UUID, op: Callable[[], Operation], content: bytes, key: str | None
    ) -> Write:
        """Check a write as the worker will, so that a bad one never takes a place in the order."""
        try:
            intent_id = next(self._ids) if key is None else None
            now_ms = time.time_ns() // 1_000_000
            intent = Intent(
                WIRE_VERSION, episode_id, op(), intent_id, key, None, now_ms, **current_trace()
            )
            encoded = msgspec.json.encode(intent)
        except UnicodeError:
            raise malformed("a string in it is not valid Unicode") from None
        except (ValueError, TypeError) as error:
            raise malformed(error) from None
        widest = self._core.with_order(encoded, _WIDEST_N, _WIDEST_N)
        parse_intent(widest, len(content), encoded_here=True)
        pending = Pending(intent.intent_id(), episode_id, self._timeout, self._why)
        size = len(encoded) + len(content)
        ordered, may_group = not intent.op.opens_episode, type(intent.op) is Append
        return Write(episode_id, encoded, ordered, content, size, pending, may_group)

    def _wake_sender(self) -> None:
        if self._wakeups.empty() and self._core.can_send():
            self._wakeups.put_nowait(None)

    async def _send(self) -> None:
        result: list[Answer] | Exception
        while True:
            while entries := self._core.next_send(time.monotonic()):
                self._wake_sender()
                try:
                    result = await self._transport.send(self._token, entries)
                    self._last_error = None
                except Exception as error:
                    result = self._last_error = error
                self._apply(self._core.end_send(entries, result, time.monotonic()))
            await self._wakeups.get()

    async def _listen(self) -> None:
        while True:
            try:
                answers = await self._transport.receive()
                self._apply(self._core.receive(answers, time.monotonic()))
                self._wake_sender()
            except Exception as error:
                self._last_error = error
                await asyncio.sleep(_RECEIVE_RETRY_SECONDS)

    async def _tick(self) -> None:
        while True:
            if not self._core.unanswered:
                self._busy.clear()
                await self._busy.wait()
            await asyncio.sleep(_TICK_SECONDS)
            if self._core.tick(time.monotonic()):
                log.warning("Writes have had no answer for %d s. %s", WARN_SECONDS, self._why())
            self._wake_sender()

    def _apply(self, progress: Progress) -> None:
        for write, result in progress.settled:
            write.handle.settle(result)
            if isinstance(result, Problem):
                if len(self._failures) == 2 * _FAILURES_KEPT:
                    self._failures = [p for p in self._failures if not p.reported][:_FAILURES_KEPT]
                self._failures.append(write.handle)
        if progress.settled:
            self._progress.set()
        for write in progress.admitted:
            self._admissions[write].set_result(None)

    def _why(self) -> str:
        """Return the likely cause of a silence."""
        return str(self._last_error or "Is a worker running? `intentlog status` shows what waits.")
