"""Read a stream of server-sent events, and resume it with no gap whenever it breaks."""

import asyncio
import logging
import random
import time
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from typing import Any, TypeVar

import msgspec

from intentlog.client.http import Api
from intentlog.protocol.errors import IntentlogError, Problem, Unavailable

T = TypeVar("T")

log = logging.getLogger("intentlog")

_PAUSE_SECONDS = (0.05, 2.0)  # Before it connects again: at first, and at most.


async def read_events(
    api: Api, path: str, params: Mapping[str, Any], into: type[T], timeout: float | None
) -> AsyncGenerator[T, None]:
    """Yield each event's data. Once the service has answered, outages last `timeout` at most."""
    params = {name: value for name, value in params.items() if value is not None}
    last_id, has_answered = "", False
    down_since, pause = None, _PAUSE_SECONDS[0]
    while True:
        asked_at = last_id
        try:
            async with aclosing(api.events(path, params, last_id)) as events:
                async for event in events:
                    has_answered = True
                    if event is None:  # It has connected.
                        continue
                    if event.event == "error":
                        problem = msgspec.json.decode(event.data, type=Problem)
                        raise IntentlogError.from_problem(problem)
                    down_since, pause = None, _PAUSE_SECONDS[0]
                    if event.event == "end":
                        break
                    if event.event != "heartbeat":
                        last_id = event.id
                        yield msgspec.json.decode(event.data, type=into)
                else:
                    raise Unavailable("The service's stream of events stopped. Nothing is missed.")
            # The end may have waited in a buffer while the caller was busy, and more happened.
            if last_id == asked_at:
                return
        except Unavailable as error:
            if not has_answered:
                raise
            if down_since is None:
                down_since = time.monotonic()
                log.warning("Waiting to follow %s further. %s", path, error)
            if timeout is not None and time.monotonic() - down_since >= timeout:
                raise
            await asyncio.sleep((error.retry_after_seconds or 0) + pause * random.uniform(0.5, 1))
            pause = min(2 * pause, _PAUSE_SECONDS[1])
