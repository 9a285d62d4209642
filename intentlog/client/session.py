"""The connections that a client and its episodes share."""

import asyncio
import hmac
import re
import time
from asyncio import Task
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Literal, Protocol
from uuid import UUID, uuid4

from intentlog.client.http import Api
from intentlog.client.outbox import Outbox
from intentlog.client.queue import QueueTransport
from intentlog.client.writers import Writers
from intentlog.network.redis_pool import redis_pool
from intentlog.protocol.errors import BadSetup, IntentlogError, NotComplete, Unavailable
from intentlog.protocol.lifecycle import Phase
from intentlog.protocol.operations.open import Open
from intentlog.protocol.reads import GET_INTENT
from intentlog.protocol.views import IntentInfo
from intentlog.protocol.wire import Receipt

_POLL_SECONDS = (0.02, 0.5)  # At first, and at most.


class Session:
    def __init__(
        self,
        url: str | None,
        token: str,
        queue_url: str | None,
        timeout: float,
        ca_bundle: str | None,
    ) -> None:
        if not re.fullmatch(r"[!-~]{1,256}", token):
            raise BadSetup(
                "INTENTLOG_TOKEN is not set, or is not a token. "
                "Make one with `intentlog token create`."
            )
        self.timeout = timeout
        self._token = token
        self._api = Api(url, token, timeout, ca_bundle) if url else None
        if queue_url:
            redis_pool(queue_url, "INTENTLOG_QUEUE_URL")  # A bad setting fails now.
            self.writers = Writers(partial(QueueTransport, queue_url, timeout), token, timeout)
        else:
            api = self.api
            self.writers = Writers(lambda: api, token, timeout)
        self._phase_checks: dict[tuple[asyncio.AbstractEventLoop, int], Task[IntentInfo]] = {}

    @property
    def outbox(self) -> Outbox:
        return self.writers.current().outbox

    @property
    def api(self) -> Api:
        if self._api is None:
            raise BadSetup(
                "INTENTLOG_URL is not set. Set it to the service's address, or run "
                "`intentlog dev` and load the settings that it writes."
            )
        return self._api

    def keyed_digest(self, text: str) -> str:
        return hmac.digest(self._token.encode(), ascii(text).encode(), "sha256").hex()

    async def open_episode(
        self, operation: Callable[[], Open], key: str | None, timeout: float | None
    ) -> UUID:
        pending = await self.outbox.submit(uuid4(), operation, b"", key, timeout)
        return (await pending.result(timeout)).episode_id

    async def wait_indexed(
        self, receipt: Receipt, until: Literal["keyword", "complete"], timeout: float | None
    ) -> None:
        seconds = self.timeout if timeout is None else timeout
        advice = "`intentlog status` shows the index's backlog."
        # The write has committed, so no error here may read as if it could be made again.
        async for _ in polls(seconds):
            try:
                info = await asyncio.shield(self._check_phase(receipt))
                if info.phase == Phase.COMPLETE or (until == "keyword" and info.keyword_indexed):
                    return
            except IntentlogError as error:
                advice = f"Asking about it failed ({error.code}). That needs the API, and `read`."
                if not isinstance(error, Unavailable):
                    break
        raise NotComplete(
            f"Intent {receipt.intent_id} is committed and safe, but not known to be searchable. "
            f"Do not write it again. {advice}"
        ).about(receipt.intent_id, receipt.episode_id)

    def _check_phase(self, receipt: Receipt) -> Task[IntentInfo]:
        """A batch completes as one, so all who wait on it share each request."""
        key = asyncio.get_running_loop(), receipt.batch_id
        if key not in self._phase_checks:
            call = GET_INTENT(receipt.episode_id, receipt.intent_id)
            task = self._phase_checks[key] = asyncio.create_task(self.api.read(call))
            task.add_done_callback(lambda _: self._phase_checks.pop(key))
        return self._phase_checks[key]

    async def close(self) -> None:
        self.writers.closed = True
        if self._api:
            self._api.reopens = False
        if writer := self.writers.existing():
            await writer.close("A client is closing")
        for (loop, _), task in list(self._phase_checks.items()):
            if loop is asyncio.get_running_loop():
                task.cancel()
        if self._api:
            await self._api.close()


class HasSession(Protocol):
    """A client, an episode or a namespace."""

    _session: Session


async def polls(seconds: float) -> AsyncIterator[None]:
    """Yield at once, then at growing intervals until `seconds` have passed."""
    deadline, interval = time.monotonic() + seconds, _POLL_SECONDS[0]
    yield
    while (left := deadline - time.monotonic()) > 0:
        await asyncio.sleep(min(interval, left))
        interval = min(interval * 2, _POLL_SECONDS[1])
        yield
