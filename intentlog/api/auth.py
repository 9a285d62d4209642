"""Token authentication: looking tokens up in Postgres, and bounding what bad ones cost."""

import asyncio
import math
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import NamedTuple

from intentlog import metrics
from intentlog.api.rate_limit import TokenBucket
from intentlog.protocol.errors import RateLimited
from intentlog.stores.postgres import tokens
from intentlog.stores.postgres.tokens import Principal

Found = Mapping[bytes, Principal]
LookUp = Callable[[Collection[bytes]], Awaitable[Found]]

TOKENS_KEPT = 10_000
PAUSE_SECONDS = 0.05  # Between look-ups of new tokens, after one of them was bad.
NEW_TOKENS_MAX = 4096  # Requests that wait for a look-up. Only a stalled Postgres gathers so many.
_TOKEN_BYTES_MAX = 256


class _KnownToken(NamedTuple):
    workspace_id: int
    bucket: TokenBucket


class Authenticator:
    """Every request asks Postgres about its token, so that revoking one works at once.

    A token that was good last time has a query of its own, and a rate limit. All others share
    one query at a time. So bad tokens cost little however many come, and a good one that comes
    among them waits for its turn.
    """

    def __init__(
        self, look_up: LookUp, per_second: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._look_up = look_up
        self._per_second = per_second
        self._clock = clock
        self._known: OrderedDict[bytes, _KnownToken] = OrderedDict()  # Least recently used first.
        self._new_waiting = 0
        self._next_batch: tuple[set[bytes], asyncio.Task[Found]] | None = None
        self._batch_lock = asyncio.Lock()
        self._resume_at = -math.inf

    def workspace_of(self, token: bytes) -> int | None:
        """Return a token's workspace if it was good last time. It may be revoked since."""
        known = self._known.get(token)
        return known.workspace_id if known else None

    async def admit(self, token: bytes) -> Principal:
        if not 0 < len(token) <= _TOKEN_BYTES_MAX:
            return tokens.require_authenticated(None)
        if token in self._known:
            self._count_request(token)  # First, so that a caller over its limit costs no query.
            if (principal := (await self._look_up([token])).get(token)) is None:
                self._known.pop(token, None)
        elif principal := await self._look_up_new(token):
            bucket = TokenBucket(self._per_second)
            self._known.setdefault(token, _KnownToken(principal.workspace_id, bucket))
            if len(self._known) > TOKENS_KEPT:
                self._known.popitem(last=False)
            self._count_request(token)
        return tokens.require_authenticated(principal)

    async def check_again(self, token: bytes) -> None:
        """Raise if the token of a request that is still running has been revoked."""
        tokens.require_authenticated((await self._look_up([token])).get(token))

    def _count_request(self, token: bytes) -> None:
        self._known.move_to_end(token)
        self._known[token].bucket.take(self._clock())

    async def _look_up_new(self, token: bytes) -> Principal | None:
        if self._new_waiting >= NEW_TOKENS_MAX:
            metrics.http_shed.labels("new_tokens").inc()
            raise RateLimited(
                "Too many requests wait for their tokens to be checked. Nothing was done. "
                "Send it again shortly."
            )
        if self._next_batch is None:
            waiting: set[bytes] = set()
            self._next_batch = waiting, asyncio.create_task(self._look_up_batch(waiting))
        waiting, task = self._next_batch
        waiting.add(token)
        self._new_waiting += 1
        try:
            return (await asyncio.shield(task)).get(token)
        finally:
            self._new_waiting -= 1

    async def _look_up_batch(self, waiting: set[bytes]) -> Found:
        async with self._batch_lock:
            await asyncio.sleep(max(0, self._resume_at - self._clock()))
            self._next_batch = None  # Whoever comes from now on is in the next query.
            found: Found = {}
            try:
                found = await self._look_up(waiting)
            finally:
                if len(found) < len(waiting):
                    self._resume_at = self._clock() + PAUSE_SECONDS
            return found
