"""Calls to the HTTP API."""

import asyncio
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any, TypeVar

import httpx
import msgspec
import tenacity

from intentlog.client.transport import Outgoing
from intentlog.protocol.errors import (
    BadSetup,
    IntentlogError,
    InvalidRequest,
    Problem,
    TooLarge,
    Unavailable,
)
from intentlog.protocol.queue import PARTITIONS
from intentlog.protocol.wire import WAIT_SECONDS, Answer, HttpEntry, WriteRequest, WriteResponse

T = TypeVar("T")

_READ_ATTEMPTS = 4
_LIMITS = httpx.Limits(max_connections=2 * PARTITIONS, max_keepalive_connections=2 * PARTITIONS)


class Api:
    # A request lasts until its last answer, so one stalled partition must not share it.
    lanes = PARTITIONS

    def __init__(self, url: str, token: str, timeout_seconds: float) -> None:
        try:
            base = httpx.URL(url)
        except httpx.InvalidURL:
            base = httpx.URL()
        if base.scheme not in ("http", "https") or not base.host or (base.port or 0) > 65535:
            raise BadSetup("INTENTLOG_URL must look like http://host:port or https://host.")
        self._where = f"{base.scheme}://{base.netloc.decode()}"
        self._token = token
        self._timeout_seconds = timeout_seconds
        self._http = httpx.AsyncClient(base_url=base, timeout=None, limits=_LIMITS)

    async def read(self, path: str, into: type[T], *, body: object = None, **params: Any) -> T:
        """Make a call that changes nothing, and so can be tried again."""
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(Unavailable),
            stop=tenacity.stop_after_attempt(_READ_ATTEMPTS)
            | tenacity.stop_after_delay(self._timeout_seconds),
            wait=tenacity.wait_random_exponential(multiplier=0.1),
            reraise=True,
        )
        given = {name: value for name, value in params.items() if value is not None}
        return await retrying(self._call, path, into, body, given, self._timeout_seconds)

    async def send(self, token: str, entries: Sequence[Outgoing]) -> list[Answer]:
        body = WriteRequest([HttpEntry(msgspec.Raw(e.intent), e.content, e.tag) for e in entries])
        seconds = WAIT_SECONDS + self._timeout_seconds
        try:
            return (await self._call("/v1/intents", WriteResponse, body, {}, seconds)).answers
        except TooLarge as error:  # A proxy's limit may be lower than ours.
            if len(entries) == 1:
                return [Answer.of(entries[0].tag, error.problem())]
            half = len(entries) // 2
            return await self.send(token, entries[:half]) + await self.send(token, entries[half:])

    async def receive(self) -> list[Answer]:
        await asyncio.sleep(3600)  # Over HTTP, every answer comes back from `send`.
        return []

    async def close(self) -> None:
        await self._http.aclose()

    async def _call(
        self, path: str, into: type[T], body: object, params: dict[str, Any], seconds: float
    ) -> T:
        headers = {"authorization": f"Bearer {self._token}", "content-type": "application/json"}
        try:
            content = None if body is None else msgspec.json.encode(body)
        except (UnicodeError, TypeError) as error:
            raise InvalidRequest(
                f"The request is not valid JSON ({type(error).__name__})."
            ) from None
        try:
            async with asyncio.timeout(seconds):
                response = await self._http.request(
                    "POST" if content else "GET",
                    path,
                    params=params,
                    content=content,
                    headers=headers,
                )
        except (httpx.HTTPError, TimeoutError) as error:
            raise Unavailable(
                f"No answer from intentlog at {self._where} ({type(error).__name__}). "
                "Check INTENTLOG_URL, and that `intentlog serve` or `intentlog dev` is running."
            ) from error
        try:
            if response.is_success:
                return msgspec.json.decode(response.content, type=into)
            raise IntentlogError.from_problem(msgspec.json.decode(response.content, type=Problem))
        except (msgspec.DecodeError, UnicodeError):
            if response.status_code == HTTPStatus.REQUEST_ENTITY_TOO_LARGE:
                raise TooLarge(f"A proxy at {self._where} refuses a request this large.") from None
            passing = response.is_server_error or response.status_code in (408, 429)
            raise (Unavailable if passing else BadSetup)(
                f"{self._where} answered {response.status_code}, and not as intentlog does. "
                "Check INTENTLOG_URL, and any proxy in between."
            ) from None
