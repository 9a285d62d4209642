"""Admission control: share an API process's time and memory fairly among workspaces.

A request takes a *turn*, which limits how many of its workspace's compete for the event loop,
and then *memory* for its body and its reply. Reads and writes have separate limits, so a
workspace that floods one still gets the other. A request that does its work here, and not
through the queue, also takes a share of the Postgres connections for each query.
"""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from intentlog.api.connections import connections_max
from intentlog.api.fair_semaphore import FairSemaphore, Share
from intentlog.api.problems import problem_response
from intentlog.protocol.errors import RateLimited, Unavailable
from intentlog.protocol.limits import KIB, MIB, PAGE_BYTES_MAX, PART_BYTES, REQUEST_BYTES_MAX
from intentlog.stores.postgres.database import CONNECTIONS, connection_share

TURNS_MIN, TURNS_MAX = 2, 32  # For one workspace's writes. Its reads get half as many.

_TURN_SECONDS = 2  # A request that takes longer must not keep its workspace's others waiting.
_BODY_WAIT_SECONDS = 0.02  # Nor must one whose body is still on its way.
_REQUEST_BYTES = 64 * KIB  # What any request counts for, so that their number is bounded too.
_SAMPLE_SECONDS = 0.1
_LAG_SECONDS_MAX = 0.005  # A write passes through the event loop dozens of times.
_RECENT_SECONDS = 10
_CONNECTIONS = CONNECTIONS - 4  # The rest are for writes' tokens, probes and the other roles.


class ConcurrencyLimit:
    """How many requests a workspace may run at once. It falls when a shared event loop lags."""

    def __init__(self) -> None:
        self.each = TURNS_MAX
        self._last: tuple[int | None, float] = None, -math.inf
        self._shared_until = -math.inf

    def record_caller(self, workspace_id: int, now: float) -> None:
        if workspace_id != self._last[0]:
            self._shared_until = self._last[1] + _RECENT_SECONDS
        self._last = workspace_id, now

    def record_lag(self, lag_seconds: float, now: float) -> None:
        """`lag_seconds` is how late the event loop ran a timer."""
        if now > self._shared_until:
            self.each = TURNS_MAX
        elif lag_seconds > _LAG_SECONDS_MAX:
            self.each = max(TURNS_MIN, self.each // 4)
        else:
            self.each = min(TURNS_MAX, self.each + 1)


class Capacity:
    """ASGI middleware. `workspace_of` knows the tokens that were good when last used."""

    def __init__(self, app: ASGIApp, workspace_of: Callable[[bytes], int | None]) -> None:
        self._app = app
        self._workspace_of = workspace_of
        self._sampling = False
        self.limit = ConcurrencyLimit()
        self.read_turns = FairSemaphore("read_turns", each=TURNS_MAX // 2, total=8 * TURNS_MAX)
        self.write_turns = FairSemaphore("write_turns", each=TURNS_MAX, total=8 * TURNS_MAX)
        self.read_memory = FairSemaphore("read_memory", each=128 * MIB, total=384 * MIB)
        self.write_memory = FairSemaphore("write_memory", each=128 * MIB, total=384 * MIB)
        self.download_memory = FairSemaphore("download_memory", each=64 * MIB, total=256 * MIB)
        connections = connections_max()
        self.streams = FairSemaphore("streams", each=connections // 4, total=connections // 2)
        self.postgres = FairSemaphore(
            "postgres_connections", each=_CONNECTIONS // 2, total=_CONNECTIONS
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        usage = scope["usage"] = Usage(self, scope, receive, send)
        token = usage.headers.get("authorization", "").partition(" ")[2].strip()
        connection_share.set(usage.connection)
        try:
            # Before routing and the token's query, so that a request costs little while it waits.
            if (workspace_id := self._workspace_of(token.encode())) is not None:
                await usage.begin(workspace_id)
        except RateLimited as error:
            await problem_response(error)(scope, receive, send)
        else:
            await self._app(scope, usage.receive, usage.send)
        finally:
            usage.end()
            if usage.stream:
                usage.stream.release()
            usage.queries_for = None  # The connection's next request can inherit this context.

    def record_request(self, workspace_id: int) -> None:
        self.limit.record_caller(workspace_id, time.monotonic())
        if not self._sampling:
            self._sample_later()

    def _sample_later(self) -> None:
        self._sampling, due = True, time.monotonic() + _SAMPLE_SECONDS
        asyncio.get_running_loop().call_later(_SAMPLE_SECONDS, self._sample, due)

    def _sample(self, due: float) -> None:
        self._sampling, now = False, time.monotonic()
        self.limit.record_lag(now - due, now)
        self.read_turns.set_each(self.limit.each // 2)
        self.write_turns.set_each(self.limit.each)
        if self.limit.each < TURNS_MAX:
            self._sample_later()


class Usage:
    """The turn, the memory and the connections that one request holds."""

    def __init__(self, capacity: Capacity, scope: Scope, receive: Receive, send: Send) -> None:
        self.headers = Headers(scope=scope)
        self.queries_for: int | None = None  # The workspace whose share its queries take.
        self.stream: Share | None = None
        self._capacity = capacity
        self._scope = scope
        self._receive = receive
        self._send = send
        self._turn: Share | None = None
        self._turn_timer: asyncio.TimerHandle | None = None
        self._memory: Share | None = None
        self._streams = False

    async def begin(self, workspace_id: int) -> None:
        """Wait for a turn and for memory, unless the request has them. May raise `RateLimited`."""
        if self._memory:
            return
        capacity, path = self._capacity, self._scope["path"]
        self._scope["workspace_id"] = workspace_id
        capacity.record_request(workspace_id)
        turns, memory, size = capacity.write_turns, capacity.write_memory, _REQUEST_BYTES
        if path == "/v1/intents":
            size += min(self._body_bytes(), REQUEST_BYTES_MAX)
        elif path == "/v1/traces":  # It may be compressed. See `holds`.
            size += max(min(self._body_bytes(), REQUEST_BYTES_MAX), REQUEST_BYTES_MAX // 2)
        elif not path.endswith("/attachments"):  # `uploads.UploadSlots` bounds those.
            turns, memory, size = capacity.read_turns, capacity.read_memory, PAGE_BYTES_MAX
        if path != "/v1/intents":
            self.queries_for = workspace_id
        self._turn = await turns.take(workspace_id)
        self._turn_timer = asyncio.get_running_loop().call_later(_TURN_SECONDS, self.end_turn)
        self._memory = await memory.take(workspace_id, size)

    def holds(self, size: int) -> None:
        """Say how large the body has turned out to be."""
        if self._memory:
            self._memory.resize(_REQUEST_BYTES + size)

    async def begin_download(self, workspace_id: int, size: int) -> None:
        """A download lasts as long as its reader likes, so it must not hold up other reads."""
        self.end()
        size = _REQUEST_BYTES + min(size, PART_BYTES)
        self._memory = await self._capacity.download_memory.take(workspace_id, size)

    async def begin_stream(self, workspace_id: int) -> None:
        """A stream of events mostly waits, so it holds nothing but its place. See `turn`."""
        self.end()
        self.stream = await self._capacity.streams.take(workspace_id)

    @asynccontextmanager
    async def turn(self, workspace_id: int) -> AsyncIterator[None]:
        """Hold what a read does, while a stream reads and sends."""
        try:
            await self.begin(workspace_id)
            yield
        finally:
            self.end()

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[None]:
        if self.queries_for is None:
            yield
            return
        try:
            share = await self._capacity.postgres.take(self.queries_for)
        except RateLimited:
            if self._scope["method"] == "GET":
                raise
            raise Unavailable(  # It is too late to say that nothing was done.
                "This workspace has its full share of the service's Postgres connections. "
                "Committed writes are safe. Send it again shortly, or send fewer requests at once."
            ) from None
        try:
            yield
        finally:
            share.release()

    def end_turn(self) -> None:
        if self._turn and self._turn_timer:
            self._turn_timer.cancel()
            self._turn.release()
            self._turn = None

    def end(self) -> None:
        self.end_turn()
        if self._memory:
            self._memory.release()
            self._memory = None

    async def receive(self) -> Message:
        if self._turn is None:
            return await self._receive()
        timer = asyncio.get_running_loop().call_later(_BODY_WAIT_SECONDS, self.end_turn)
        try:
            return await self._receive()
        finally:
            timer.cancel()

    async def send(self, message: Message) -> None:
        if self._memory and message["type"] == "http.response.body":
            size = _REQUEST_BYTES + len(message.get("body", b""))
            self._streams |= message.get("more_body", False)
            self._memory.resize(max(size, self._memory.size) if self._streams else size)
            self.end_turn()
        await self._send(message)

    def _body_bytes(self) -> int:
        if "transfer-encoding" in self.headers:
            return REQUEST_BYTES_MAX
        return int(self.headers.get("content-length", 0))


def usage_of(request: Request) -> Usage:
    usage: Usage = request.scope["usage"]
    return usage
