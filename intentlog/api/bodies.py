"""Reading request bodies within their size and time limits, and writing JSON responses."""

import asyncio
import io
import time
from collections.abc import AsyncGenerator
from typing import Any, TypeVar

import msgspec
from fastapi import Request, Response
from starlette.requests import ClientDisconnect

from intentlog.protocol.errors import InvalidRequest, TooLarge, TooSlow
from intentlog.protocol.json_keys import check_unique_keys
from intentlog.protocol.limits import BODY_BYTES_PER_SECOND_MIN

T = TypeVar("T")


async def read_body(request: Request, into: type[T], bytes_max: int, shape: Any = Any) -> T:
    """Read a JSON body. `shape` tells `check_unique_keys` which parts are checked later."""
    body = await read_bytes(request, bytes_max)
    try:
        value = msgspec.json.decode(body, type=into)
        check_unique_keys(body, shape)
    except (ValueError, RecursionError) as error:
        raise malformed_body(error) from None
    return value


async def read_bytes(request: Request, bytes_max: int) -> bytes:
    too_large = TooLarge(
        f"The request is over the limit of {bytes_max:,} bytes. Nothing was done. Split it."
    )
    if int(request.headers.get("content-length", 0)) > bytes_max:
        raise too_large
    body = io.BytesIO()
    async for chunk in body_chunks(request):
        body.write(chunk)
        if body.tell() > bytes_max:
            raise too_large
    return body.getvalue()


def malformed_body(error: Exception) -> InvalidRequest:
    return InvalidRequest(f"The body is malformed: {error!s:.300}. Nothing was done.")


async def body_chunks(request: Request) -> AsyncGenerator[bytes, None]:
    """Yield the body's chunks. Time out if it stalls, or falls behind the minimum rate."""
    chunks = request.stream()
    seconds_left = seconds_max = request.app.state.settings.body_timeout_seconds
    while True:
        start = time.monotonic()
        try:
            async with asyncio.timeout(seconds_left):
                chunk = await anext(chunks, None)
        except ClientDisconnect:
            raise InvalidRequest("The body broke off. Nothing was done.") from None
        except TimeoutError:
            raise TooSlow(
                f"The body stalled for {seconds_max:g} s, or fell that far behind a pace of "
                f"{BODY_BYTES_PER_SECOND_MIN:,} bytes a second. Nothing was done. Send it again."
            ) from None
        if chunk is None:
            return
        waited = time.monotonic() - start
        seconds_left = min(
            seconds_max, seconds_left - waited + len(chunk) / BODY_BYTES_PER_SECOND_MIN
        )
        yield chunk


def json_response(value: object) -> Response:
    return Response(msgspec.json.encode(value), media_type="application/json")
