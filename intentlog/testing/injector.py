"""Causes faults from outside the service.

Clients reach the API and the queue through proxies, which can lose replies. The service reaches
each store through a proxy, which can hold all traffic. The embedded index has no address, so its
processes are suspended instead.
"""

import math
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from typing import Self

import psutil

from intentlog.protocol.queue import redis_key
from intentlog.testing.proxy import Proxy

_STORE_URLS = {
    "s3": "AWS_ENDPOINT_URL",
    "postgres": "INTENTLOG_POSTGRES_URL",
    "redis": "INTENTLOG_REDIS_URL",
    "qdrant": "INTENTLOG_QDRANT_URL",
}

# Many reads are POSTs too, so the method does not tell.
HTTP_WRITE = re.compile(
    rb"""POST[ ]/v1/(
        intents | traces | episodes/[^/ ]+/attachments
        | erasure/workspace | (threads|subjects|collections)/erase | subjects/reopen
        | checkpoints/hide-(thread|runs) | state/drafts(/amend)?
    )[ ?]""",
    re.VERBOSE,
)
_REDIS_POP = re.compile(rb"\*\d+\r\n\$\d+\r\nBLM?POP\r\n", re.IGNORECASE)
_INBOX = redis_key("inbox", "").encode()  # The reply to a pop names its list, unless it is empty.


class Injector:
    service_pid: int

    def __init__(self, stores: Mapping[str, Proxy], api: Proxy, queue: Proxy) -> None:
        self.api = api
        self.queue = queue
        self.paused: set[str] = set()
        self.replies_lost = 0
        self._stores = stores
        self._suspended: list[psutil.Process] = []
        self._replies_to_lose: float = 0
        api.tracks, api.loses_reply = HTTP_WRITE.match, lambda _: self._loses_reply()
        queue.tracks = _REDIS_POP.match
        queue.loses_reply = lambda reply: _INBOX in reply and self._loses_reply()

    @classmethod
    @asynccontextmanager
    async def open(cls, env: Mapping[str, str]) -> AsyncIterator[Self]:
        """Put a proxy before each address in a service's settings."""
        async with AsyncExitStack() as stack:
            stores = {
                store: await stack.enter_async_context(Proxy(env[name]))
                for store, name in _STORE_URLS.items()
                if name in env
            }
            api = await stack.enter_async_context(Proxy(env["INTENTLOG_URL"]))
            queue = await stack.enter_async_context(Proxy(stores["redis"].url))
            yield cls(stores, api, queue)

    @property
    def store_env(self) -> dict[str, str]:
        """The settings that lead to the stores through their proxies."""
        return {_STORE_URLS[store]: proxy.url for store, proxy in self._stores.items()}

    def set_paused(self, store: str, on: bool) -> None:
        if store in self._stores:
            self._stores[store].mode = "stall" if on else "pass"
        elif on:
            self._suspend_index()
        else:
            self._resume_index()
        self.paused = self.paused | {store} if on else self.paused - {store}

    def set_losing_replies(self, on: bool, limit: int | None) -> None:
        self._replies_to_lose = (limit or math.inf) if on else 0

    def end_faults(self) -> None:
        for store in _STORE_URLS:
            self.set_paused(store, on=False)
        self._replies_to_lose = self.replies_lost = 0

    def _loses_reply(self) -> bool:
        if not self._replies_to_lose:
            return False
        self._replies_to_lose -= 1
        self.replies_lost += 1
        return True

    def _suspend_index(self) -> None:
        """The service's only children are the index's processes and a local model's."""
        self._suspended = psutil.Process(self.service_pid).children()
        for process in self._suspended:
            process.suspend()

    def _resume_index(self) -> None:
        while self._suspended:
            with suppress(psutil.NoSuchProcess):
                self._suspended.pop().resume()
