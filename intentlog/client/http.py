"""The HTTP client: reads, pages, uploads, downloads, and writes sent through the API."""

import asyncio
import json
import os
import random
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple, TypeVar

import httpx
import msgspec
from httpx_sse import EventSource, ServerSentEvent

from intentlog.client.event_loops import AtLoopEnd
from intentlog.client.retries import retry_after, retrying
from intentlog.client.transport import Outgoing
from intentlog.environment import tls_context
from intentlog.network.tls import describe_tls_error
from intentlog.protocol.errors import (
    BadSetup,
    IntentlogError,
    Internal,
    InvalidRequest,
    OutcomeUnknown,
    Problem,
    QueueFull,
    RateLimited,
    TooLarge,
    TooSlow,
    Unavailable,
)
from intentlog.protocol.limits import HEARTBEAT_SECONDS, UPLOAD_HEADER_BYTES_MAX
from intentlog.protocol.queue import PARTITIONS
from intentlog.protocol.read_spec import Call
from intentlog.protocol.views import Page
from intentlog.protocol.wire import (
    WAIT_SECONDS,
    Answer,
    HttpEntry,
    Receipt,
    Upload,
    WriteRequest,
    WriteResponse,
)

T = TypeVar("T")
_Owner = tuple[int, asyncio.AbstractEventLoop]

_BINARY = "application/octet-stream"
_READS_MAX = 12  # At once. The rest wait here, since httpx's own queue costs its length squared.
_LIMITS = httpx.Limits(max_connections=2 * PARTITIONS, max_keepalive_connections=16)


class _Pool(NamedTuple):
    http: httpx.AsyncClient
    at_loop_end: AtLoopEnd
    reads: asyncio.Semaphore
    streams: set[httpx.AsyncClient]


class Api:
    # A request lasts until its last answer, so a stalled partition must not go on sharing one.
    lanes = PARTITIONS

    def __init__(
        self, url: str, token: str, timeout_seconds: float, ca_bundle: str | None = None
    ) -> None:
        try:
            base = httpx.URL(url)
        except httpx.InvalidURL:
            base = httpx.URL()
        if base.scheme not in ("http", "https") or not base.host or (base.port or 0) > 65535:
            raise BadSetup("INTENTLOG_URL must look like http://host:port or https://host.")
        self._origin = f"{base.scheme}://{base.netloc.decode()}"
        self._headers = {"authorization": f"Bearer {token}", "content-type": "application/json"}
        self._timeout_seconds = timeout_seconds
        # Plain HTTP has no certificate to verify, and loading the trusted ones takes a while.
        verify = base.scheme == "https" and (
            tls_context(ca_bundle, "INTENTLOG_CA_BUNDLE") if ca_bundle else True
        )
        tls = httpx.create_ssl_context(verify=verify)
        self._connect = partial(
            httpx.AsyncClient, base_url=base, timeout=None, limits=_LIMITS, verify=tls
        )
        self._pools: dict[_Owner, _Pool] = {}
        self._sends_resume_at = 0.0
        self.reopens = True  # Until its client is closed.

    @property
    def _http(self) -> httpx.AsyncClient:
        return self._pool.http

    @property
    def _pool(self) -> _Pool:
        """A connection belongs to one event loop in one process, so each has its own pool."""
        pool = self._pools.get(owner := _owner())
        if pool and not (pool.http.is_closed and self.reopens):
            return pool
        self._require_open()
        for pid, loop in list(self._pools):
            if pid == owner[0] and loop.is_closed():
                self._pools.pop((pid, loop), None)
        http = self._connect()
        pool = _Pool(http, AtLoopEnd(http.aclose), asyncio.Semaphore(_READS_MAX), set())
        self._pools[owner] = pool
        return pool

    def _require_open(self) -> None:
        if not self.reopens:
            raise InvalidRequest("This client is closed. Nothing was done. Make a new one.")

    async def read(self, call: Call[T], *, seconds: float | None = None) -> T:
        """Make a call that is safe to repeat, with retries."""
        # One that is given its own time may take long, and must not hold up the others.
        attempt = partial(
            self._call, call, seconds or self._timeout_seconds, limited=seconds is None
        )
        result: T = await retrying(self._timeout_seconds)(attempt)
        return call.from_json(result) if call.from_json else result

    async def pages(self, call: Call[Page[T]]) -> AsyncGenerator[T, None]:
        while True:
            page = await self.read(call)
            for item in page.items:
                yield item
            if page.next is None:
                return
            call = call.at(page.next)

    async def upload(
        self,
        path: str,
        upload: Upload,
        chunks: Callable[[], AsyncIterator[bytes]],
        *,
        repeatable: bool,
        seconds: float | None,
    ) -> Receipt:
        header = json.dumps(msgspec.json.decode(_json(upload)), separators=(",", ":"))  # As ASCII.
        if len(header) > UPLOAD_HEADER_BYTES_MAX:
            raise TooLarge(
                f"An attachment's source and metadata may take {UPLOAD_HEADER_BYTES_MAX:,} bytes. "
                "Nothing was attached."
            )
        headers = self._headers | {"intentlog-upload": header, "content-type": _BINARY}
        silence_seconds = WAIT_SECONDS + (seconds or self._timeout_seconds)

        unknown_outcomes = 0

        async def attempt() -> Receipt:
            nonlocal unknown_outcomes
            try:
                with self._network_errors():
                    body = chunks()
                    sent = await self._http.post(
                        path, content=body, headers=headers, timeout=silence_seconds
                    )
                return self._decode(sent, Receipt)
            except Unavailable as error:
                unknown_outcomes += not isinstance(error, QueueFull | RateLimited | TooSlow)
                raise
            except Internal as error:
                unknown_outcomes += 1
                raise Unavailable(error.message) from error

        try:
            return await (retrying(self._timeout_seconds)(attempt) if repeatable else attempt())
        except Unavailable as error:
            if not unknown_outcomes:
                raise
            raise OutcomeUnknown(
                "The upload got no answer, so it may or may not be attached. With a key, it is "
                f"safe to repeat. {error}",
                intent_id=upload.id,
            ) from error

    async def download(self, path: str) -> AsyncIterator[bytes]:
        response = await self._stream(self._http, path, {}, {}, self._timeout_seconds)
        try:
            with self._network_errors():
                async for chunk in response.aiter_bytes():
                    yield chunk
        finally:
            await response.aclose()

    async def events(
        self, path: str, params: Mapping[str, Any], last_id: str
    ) -> AsyncGenerator[ServerSentEvent | None, None]:
        """Yield None once connected, and then each event.

        Each stream has a pool of its own, since a pool's work for a request grows with its size.
        """
        pool, headers = self._pool, {"last-event-id": last_id} if last_id else {}
        silence_seconds = HEARTBEAT_SECONDS + self._timeout_seconds
        pool.streams.add(http := self._connect())
        try:
            async with pool.reads:
                response = await self._stream(http, path, params, headers, silence_seconds)
            if not response.headers.get("content-type", "").startswith("text/event-stream"):
                raise self._unexpected_reply(response)
            yield None
            with self._network_errors():
                async for event in EventSource(response).aiter_sse():
                    yield event
        finally:
            pool.streams.discard(http)
            await http.aclose()

    async def _stream(
        self,
        http: httpx.AsyncClient,
        path: str,
        params: Mapping[str, Any],
        headers: dict[str, str],
        silence_seconds: float,
    ) -> httpx.Response:
        """Send a GET, with retries, and return a response whose body is still to be read."""

        async def begin() -> httpx.Response:
            self._require_open()
            with self._network_errors():
                request = http.build_request(
                    "GET",
                    path,
                    params=params,
                    headers=self._headers | headers,
                    timeout=silence_seconds,
                )
                response = await http.send(request, stream=True)
                if not response.is_success:
                    await response.aread()
                    raise self._error(response)
            return response

        response: httpx.Response = await retrying(self._timeout_seconds)(begin)
        return response

    async def send(self, token: str, entries: Sequence[Outgoing]) -> list[Answer]:
        """Send writes, after any Retry-After has passed. The outbox resends those that fail."""
        while (early := self._sends_resume_at - time.monotonic()) > 0:
            await asyncio.sleep(early)
        body = WriteRequest([HttpEntry(msgspec.Raw(e.intent), e.content, e.tag) for e in entries])
        seconds = WAIT_SECONDS + self._timeout_seconds
        params = {"early": True} if len({entry.partition for entry in entries}) > 1 else {}
        try:
            return (
                await self._call(Call("/v1/intents", WriteResponse, params, body), seconds)
            ).answers
        except Unavailable as error:
            # Jitter keeps clients with the same Retry-After from all coming back at once.
            resume_at = time.monotonic() + (error.retry_after_seconds or 0) * random.uniform(1, 1.5)
            self._sends_resume_at = max(self._sends_resume_at, resume_at)
            raise
        except TooLarge as error:  # A proxy's limit may be lower than ours.
            if len(entries) == 1:
                return [Answer.of(entries[0].tag, error.problem())]
        half = len(entries) // 2
        answers = await self.send(token, entries[:half])
        try:
            return answers + await self.send(token, entries[half:])
        except Unavailable:  # Keep the first answers, or a rate limit could bar all progress.
            return answers + [Answer.of(e.tag, Unavailable("").problem()) for e in entries[half:]]

    async def receive(self) -> list[Answer]:
        await asyncio.sleep(3600)  # Over HTTP, every answer comes back from `send`.
        return []

    async def close(self) -> None:
        if pool := self._pools.get(_owner()):
            pool.at_loop_end.cancel()
            for http in (pool.http, *pool.streams):
                await http.aclose()

    async def _call(self, call: Call[T], seconds: float, *, limited: bool = False) -> T:
        content = None if call.body is None else _json(call.body)
        with self._network_errors():
            async with asyncio.timeout(seconds), self._pool.reads if limited else nullcontext():
                response = await self._http.request(
                    "POST" if content else "GET",
                    call.path,
                    params=call.params,
                    content=content,
                    headers=self._headers,
                )
        return self._decode(response, call.result)

    @contextmanager
    def _network_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeEncodeError:
            raise InvalidRequest("A parameter is not valid Unicode.") from None
        except (httpx.HTTPError, TimeoutError) as error:
            if reason := describe_tls_error(error):
                raise Unavailable(
                    f"No connection to intentlog at {self._origin} ({reason}). "
                    "Check INTENTLOG_URL, and name a private authority in INTENTLOG_CA_BUNDLE."
                ) from error
            raise Unavailable(
                f"No answer from intentlog at {self._origin} ({type(error).__name__}). "
                "Check INTENTLOG_URL, and that `intentlog serve` or `intentlog dev` is running."
            ) from error

    def _decode(self, response: httpx.Response, into: type[T]) -> T:
        if not response.is_success:
            raise self._error(response)
        try:
            return msgspec.json.decode(response.content, type=into)
        except (msgspec.DecodeError, UnicodeError):
            raise self._unexpected_reply(response) from None

    def _error(self, response: httpx.Response) -> IntentlogError:
        try:
            error = IntentlogError.from_problem(msgspec.json.decode(response.content, type=Problem))
        except (msgspec.DecodeError, UnicodeError):
            error = self._unexpected_reply(response)
        if isinstance(error, Unavailable):
            error.retry_after_seconds = retry_after(response.headers.get("retry-after", ""))
        return error

    def _unexpected_reply(self, response: httpx.Response) -> IntentlogError:
        if response.status_code == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
            return TooLarge(f"A proxy at {self._origin} refuses a request this large.")
        if response.status_code == HTTPStatus.TOO_MANY_REQUESTS:
            return RateLimited(f"A proxy at {self._origin} refuses this many requests.")
        temporary = response.is_server_error or response.status_code == HTTPStatus.REQUEST_TIMEOUT
        return (Unavailable if temporary else BadSetup)(
            f"{self._origin} answered {response.status_code}, and not as intentlog does. "
            "Check INTENTLOG_URL, and any proxy in between."
        )


def _owner() -> _Owner:
    return os.getpid(), asyncio.get_running_loop()


def _json(body: object) -> bytes:
    try:
        return msgspec.json.encode(body)
    except (ValueError, TypeError) as error:
        raise InvalidRequest(f"The request is not valid JSON ({type(error).__name__}).") from None
