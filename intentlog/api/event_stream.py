"""Responses of server-sent events."""

from collections.abc import AsyncIterator
from typing import Generic, TypeVar

import msgspec
from fastapi.responses import StreamingResponse

from intentlog.protocol.errors import IntentlogError

T = TypeVar("T")

MEDIA_TYPE = "text/event-stream"
HEARTBEAT = b"event: heartbeat\ndata: {}\n\n"  # Parsers drop an event that has no data.


class Events(Generic[T]):
    """For `describe`: a stream whose events carry a `T`."""


def event(name: str, data: object, id_: object = None) -> bytes:
    id_line = "" if id_ is None else f"id: {id_}\n"
    return f"event: {name}\n{id_line}data: ".encode() + msgspec.json.encode(data) + b"\n\n"


def event_response(events: AsyncIterator[bytes]) -> StreamingResponse:
    """An error comes too late for a status, so it is the stream's last event."""

    async def body() -> AsyncIterator[bytes]:
        try:
            async for chunk in events:
                yield chunk
        except IntentlogError as error:
            yield event("error", error.problem())

    headers = {"content-type": MEDIA_TYPE, "cache-control": "no-store", "x-accel-buffering": "no"}
    return StreamingResponse(body(), headers=headers)
