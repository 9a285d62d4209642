"""What is under way, read from the stores themselves. A store that is down hides only its part."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

import msgspec

from intentlog.protocol.errors import Unavailable
from intentlog.protocol.views import Backlog
from intentlog.stores.bundle import MARKER_KEY, Stores
from intentlog.stores.postgres import backlog

T = TypeVar("T")


class ServiceStatus(msgspec.Struct):
    phases: dict[str, Backlog]  # Intents in each phase before `complete`.
    waiting: dict[str, Backlog]  # What else waits for a role, or for an operator.
    workers: list[str] | None
    stores: dict[str, str | None]  # What is wrong with each. None if it answers.


async def read_status(stores: Stores) -> ServiceStatus:
    trouble: dict[str, str | None] = {"s3": None, "postgres": None, "redis": None}

    async def ask(store: str, call: Awaitable[T]) -> T | None:
        try:
            return await call
        except Unavailable as error:
            trouble[store] = str(error)
            return None

    queued, workers, counts, _ = await asyncio.gather(
        ask("redis", stores.queue.backlog()),
        ask("redis", stores.queue.workers()),
        ask("postgres", backlog.measure(stores.database)),
        ask("s3", stores.bucket.get(MARKER_KEY)),
    )
    waiting = counts or {}
    phases = {"queued": queued} if queued else {}
    phases |= {phase: waiting.pop(phase) for phase in backlog.OPEN_PHASES if phase in waiting}
    return ServiceStatus(phases, waiting, workers, trouble)
