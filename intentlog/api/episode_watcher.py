"""Wait for episodes to change, with one Postgres query for all of a process's followers of a kind.

It polls, since LISTEN does not pass through a pooler, and NOTIFY would serialize commits.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import Any

from more_itertools import map_reduce

from intentlog.protocol.errors import IntentlogError, Unavailable
from intentlog.stores.postgres import reads
from intentlog.stores.postgres.database import Database

_BUSY_SECONDS, _IDLE_SECONDS = 0.02, 0.1  # Between polls, just after a change and otherwise.
_PAUSE_SECONDS_MAX = 0.5
_PAUSE_PER_SECOND_POLLED = 10  # So that polling takes a small part of the time.

_Change = asyncio.Future[IntentlogError | None]
# Given what each follower has seen, it returns the positions of those that have more to read.
_Query = Callable[[Database, list[Any]], Awaitable[list[int]]]


class EpisodeWatcher:
    def __init__(self, database: Callable[[], Database]) -> None:
        self._database = database
        self._waiting: dict[_Change, tuple[_Query, object]] = {}
        self._polling: asyncio.Task[None] | None = None
        self._closed = False

    async def changes_within(
        self, seen: object, seconds: float, query: _Query | None = None
    ) -> bool:
        """Wait until an episode grows or closes, or `query` finds a change. Return whether so."""
        if self._closed:
            raise _stopping()
        change = asyncio.get_running_loop().create_future()
        self._waiting[change] = query or reads.changed_episodes, seen
        if self._polling is None or self._polling.done():
            # In no request's context, whose share of the connections it would otherwise use.
            self._polling = asyncio.create_task(self._poll(), context=Context())
        try:
            await asyncio.wait([change], timeout=seconds)
        finally:
            self._waiting.pop(change, None)
        if change.done() and (error := change.result()):
            raise IntentlogError.from_problem(error.problem())
        return change.done()

    def close(self) -> None:
        """End every wait, so that the server can stop."""
        self._closed = True
        self._wake(list(self._waiting), _stopping())
        if self._polling:
            self._polling.cancel()

    async def _poll(self) -> None:
        pause = _BUSY_SECONDS
        while True:
            await asyncio.sleep(pause)
            if not self._waiting:
                return
            waiting = dict(self._waiting)
            start = time.monotonic()
            try:
                changed = await self._changed(waiting)
            except IntentlogError as error:
                self._wake(list(waiting), error)
                continue
            self._wake(changed, None)
            least = min((time.monotonic() - start) * _PAUSE_PER_SECOND_POLLED, _PAUSE_SECONDS_MAX)
            pause = max(least, _BUSY_SECONDS if changed else min(1.2 * pause, _IDLE_SECONDS))

    async def _changed(self, waiting: dict[_Change, tuple[_Query, object]]) -> list[_Change]:
        changed = []
        for query, changes in map_reduce(waiting, lambda change: waiting[change][0]).items():
            seen = [waiting[change][1] for change in changes]
            changed += [changes[at] for at in await query(self._database(), seen)]
        return changed

    def _wake(self, changes: list[_Change], error: IntentlogError | None) -> None:
        for change in changes:
            if self._waiting.pop(change, None):
                change.set_result(error)


def _stopping() -> Unavailable:
    return Unavailable("This process is stopping. Nothing is missed. Send the request again.")
