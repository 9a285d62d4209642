"""A bounded queue of callback events, written by worker threads in each conversation's order."""

import logging
import os
import threading
import weakref
from collections import OrderedDict, deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from multiprocessing.util import Finalize
from uuid import UUID

from intentlog import IntentlogError, OutcomeUnknown, SyncClient
from intentlog.client import sigterm
from intentlog.features.threads.items import Item, Kind
from intentlog.features.threads.writer import About
from intentlog.integrations.recording.events import Event, Invocation
from intentlog.integrations.recording.thread_writer import ThreadWriter

log = logging.getLogger("intentlog")

_WORKERS_MAX = 16
_IDLE_THREADS_MAX = 1024
_IDLE_MESSAGES_MAX = 100_000
_JOB_BYTES = 1024
_SPARE_BYTES = 8 << 20  # Past the limit, for declaring gaps and for finishing.
_FULL = "the backlog was full"


class NotRecorded(IntentlogError):
    """Some of what the agent did is not in the record."""

    code = "not_recorded"


@dataclass(eq=False)
class Share:
    """One recorder's share of the backlog."""

    bytes_max: int
    timeout: float
    waiting: OrderedDict[int, None] = field(default_factory=OrderedDict)  # Serials, oldest first.
    lost: int = 0
    reported: int = 0
    why: str = ""


@dataclass(slots=True)
class _Gap:
    run: Invocation
    about: About
    why: str
    kinds: set[Kind] = field(default_factory=set)
    count: int = 0


@dataclass(slots=True)
class _Call:
    work: Callable[[ThreadWriter], UUID]
    result: "Future[UUID] | None"


@dataclass(slots=True)
class _Job:
    share: Share
    what: Event | _Gap | _Call
    size: int = _JOB_BYTES
    serial: int = -1


class Backlog:
    """One runtime's recorders on one client share one, so a thread's events stay in order."""

    def __init__(self, client: SyncClient, source: str) -> None:
        self._source = source
        self.pid = os.getpid()
        self._client = client
        self._changed = threading.Condition()
        self._jobs: dict[str, deque[_Job]] = {}  # The first of each stays until it is done.
        self._ready: deque[str] = deque()
        self._idle: OrderedDict[str, ThreadWriter] = OrderedDict()
        self._idle_messages = 0
        self._items = weakref.WeakValueDictionary[object, Item]()
        self._bytes = self._workers = self._done = self._serial = 0
        # Above the client's own priority. Unlike `atexit`, it also runs in `multiprocessing`.
        Finalize(self, _at_exit, (weakref.ref(self),), exitpriority=1)
        sigterm.watch(self)
        client._clients.current().feeders.add(self)

    @classmethod
    def of(cls, client: SyncClient, source: str) -> "Backlog":
        key = os.getpid(), id(client), source  # No lock, which a fork could catch held.
        return _BACKLOGS.get(key) or _BACKLOGS.setdefault(key, cls(client, source))

    @classmethod
    def wait_for_thread(cls, thread: str, seconds: float) -> None:
        """Wait, for a bounded time, until this process holds no event of a thread."""
        for backlog in [each for each in list(_BACKLOGS.values()) if each.pid == os.getpid()]:
            with backlog._changed:
                backlog._changed.wait_for(partial(backlog._is_done_with, thread), seconds)

    def _is_done_with(self, thread: str) -> bool:
        return thread not in self._jobs

    def record(self, share: Share, thread: str, event: Event) -> None:
        with self._changed:
            if self._bytes >= share.bytes_max:
                kinds = {item.kind for item in event.items}
                self.drop(share, thread, event.run, event.about, kinds, _FULL)
                return
            # Histories that wait would otherwise take room with the square of their length.
            items, size = [], _JOB_BYTES + 8 * len(event.items)
            for item in event.items:
                held = item
                if event.turn is not None and item.mark:
                    same = thread, item.mark, hash(item.content), item.source, str(item.metadata)
                    held = self._items.setdefault(same, item)
                items.append(held)
                size += item.size() if held is item else 0
            size += event.prompt.tools.size() if event.prompt and event.prompt.tools else 0
            self._add(thread, _Job(share, replace(event, items=items), size))

    def drop(
        self, share: Share, thread: str, run: Invocation, about: About, kinds: set[Kind], why: str
    ) -> None:
        """Count one event as lost and, if there is room, have the record say so."""
        with self._changed:
            self.lose(share, why)
            jobs = self._jobs.get(thread, deque())
            gap = jobs[-1].what if len(jobs) > 1 else None
            if not (isinstance(gap, _Gap) and (gap.about, gap.why) == (about, why)):
                if self._bytes >= share.bytes_max + _SPARE_BYTES and len(jobs) != 1:
                    return
                self._add(thread, _Job(share, gap := _Gap(run, about, why)))
            gap.kinds |= kinds
            gap.count += 1

    def call(
        self,
        share: Share,
        thread: str,
        work: Callable[[ThreadWriter], UUID],
        result: "Future[UUID] | None" = None,
    ) -> None:
        """Run `work` after the thread's writes. With no `result`, a failure counts as a loss."""
        with self._changed:
            if result or self._bytes < share.bytes_max + _SPARE_BYTES or thread in self._jobs:
                self._add(thread, _Job(share, _Call(work, result)))
            else:
                self.lose(share, _FULL)

    def lose(self, share: Share, why: str) -> None:
        with self._changed:
            share.lost += 1
            share.why = why
            count = share.lost - share.reported
        if count.bit_count() == 1:  # An outage must not flood the log.
            log.error("Part of an agent's run was not recorded: %s. Lost so far: %d.", why, count)

    def flush(self, share: Share) -> None:
        """Wait for the jobs so far. Other conversations may never stop adding more."""
        with self._changed:
            end = self._serial
            finished = self._wait(lambda: next(iter(share.waiting), end) >= end, share.timeout)
            self.raise_if_lost(share)
            if not finished:
                raise self.unanswered(share)

    def raise_if_lost(self, share: Share) -> None:
        with self._changed:
            count, share.reported = share.lost - share.reported, share.lost
        if count:
            raise NotRecorded(
                f"Events that were lost: {count:,}. The last reason: {share.why}. "
                "The agent was not held up, and the episode declares each gap that it could."
            )

    def unanswered(self, share: Share) -> OutcomeUnknown:
        return OutcomeUnknown(
            f"Events that wait to be recorded: {len(share.waiting):,}. None was answered for "
            f"{share.timeout:g} s. They are kept while this process lives. "
            "Is the service running? `intentlog status` shows what waits."
        )

    def wait_for(self, share: Share, result: "Future[UUID]") -> UUID:
        with self._changed:
            if not self._wait(result.done, share.timeout):
                raise self.unanswered(share)
        return result.result()

    def drain(self, why: str) -> None:
        with self._changed:
            end, queues = self._serial, self._jobs.values()
            self._wait(lambda: all(jobs[0].serial >= end for jobs in queues), self.timeout)
            self.report(why)

    @property
    def timeout(self) -> float:
        return max((job.share.timeout for job in self._unfinished()), default=0)

    def waiting(self) -> list[int]:
        return [job.serial for job in self._unfinished()]

    def needs_this_thread(self) -> bool:
        return False

    def report(self, why: str) -> None:
        if count := len(self._unfinished()):
            log.error("%s. Events that may never be recorded: %d.", why, count)

    def _unfinished(self) -> list[_Job]:
        """This takes no lock, since a signal handler calls it. Each `list` is an atomic copy."""
        return [job for jobs in list(self._jobs.values()) for job in list(jobs)]

    def _wait(self, finished: Callable[[], bool], seconds: float) -> bool:
        """Wait for as long as jobs keep getting done."""
        while not finished():
            done = self._done
            if not self._changed.wait(seconds) and done == self._done:
                return False
        return True

    def _add(self, thread: str, job: _Job) -> None:
        self._bytes += job.size
        job.serial, self._serial = self._serial, self._serial + 1
        job.share.waiting[job.serial] = None
        if thread not in self._jobs:
            self._jobs[thread] = deque()
            self._ready.append(thread)
        self._jobs[thread].append(job)
        if self._workers < min(len(self._jobs), _WORKERS_MAX):
            threading.Thread(target=self._work, name="intentlog-recorder", daemon=True).start()
            self._workers += 1

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._ready:
                    self._workers -= 1
                    return
                name = self._ready.popleft()
                job = self._jobs[name][0]
                if (thread := self._idle.pop(name, None)) is None:
                    thread = ThreadWriter(self._client, name, self._source)
                self._idle_messages -= len(thread)
            self._run_job(thread, job)
            with self._changed:
                self._jobs[name].popleft()
                if self._jobs[name]:
                    self._ready.append(name)
                else:
                    del self._jobs[name]
                self._cache_idle(name, thread)
                self._bytes -= job.size
                del job.share.waiting[job.serial]
                self._done += 1
                self._changed.notify_all()

    def _run_job(self, thread: ThreadWriter, job: _Job) -> None:
        what = job.what
        try:
            match what:
                case Event():
                    for error in thread.record(what):
                        self.lose(job.share, reason(error))
                case _Gap():
                    thread.declare_gap(what.run, what.about, what.kinds, what.count, what.why)
                case _Call():
                    episode_id = what.work(thread)
                    if what.result:
                        what.result.set_result(episode_id)
        except Exception as error:
            if isinstance(what, _Call) and what.result:
                what.result.set_exception(error)
            elif not isinstance(what, _Gap):  # That loss is counted already.
                self.lose(job.share, reason(error))

    def _cache_idle(self, name: str, thread: ThreadWriter) -> None:
        """Cache a thread's history. One that is evicted is read back when it is needed."""
        self._idle[name] = thread
        self._idle_messages += len(thread)
        while len(self._idle) > _IDLE_THREADS_MAX or self._idle_messages > _IDLE_MESSAGES_MAX:
            self._idle_messages -= len(self._idle.popitem(last=False)[1])


_BACKLOGS = weakref.WeakValueDictionary[tuple[int, int, str], Backlog]()


def reason(error: Exception) -> str:
    """Our own errors never quote content. Any other might."""
    return error.message.rstrip(".") if isinstance(error, IntentlogError) else type(error).__name__


def _at_exit(reference: "weakref.ref[Backlog]") -> None:
    if backlog := reference():
        backlog.drain("Python is exiting")
