"""`POST /v1/traces`, which takes OTLP/HTTP."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Request, Response
from fastapi.routing import APIRoute

from intentlog import metrics
from intentlog.api.bodies import read_bytes
from intentlog.api.caller import Caller, Writer
from intentlog.api.capacity import usage_of
from intentlog.api.openapi import describe
from intentlog.api.problems import problem_response
from intentlog.features.traces import sql, wire
from intentlog.features.traces.model import BODY_BYTES_MAX, Step
from intentlog.features.traces.placing import place
from intentlog.features.traces.recorder import ThreadRecorder
from intentlog.features.traces.steps import read_request
from intentlog.protocol.errors import IntentlogError, InvalidRequest, Refused
from intentlog.stores.thread_pool import in_thread

_THREADS_AT_ONCE = 64
_MEDIA_TYPES = (wire.PROTOBUF, wire.JSON)


class _OtlpRoute(APIRoute):
    """OTLP has an error body of its own, for a bad token too."""

    def get_route_handler(self) -> Callable[[Request], Any]:
        handle: Callable[[Request], Awaitable[Response]] = super().get_route_handler()

        async def handle_errors(request: Request) -> Response:
            try:
                return await handle(request)
            except IntentlogError as error:
                if (media_type := _media_type(request)) not in _MEDIA_TYPES:
                    raise
                return wire.failure(error, media_type)

        return handle_errors


router = APIRouter(route_class=_OtlpRoute)


def _document(operation: dict[str, Any]) -> None:
    binary = {"schema": {"type": "string", "format": "binary"}}
    both = {wire.JSON: {"schema": {"type": "object"}}, wire.PROTOBUF: binary}
    operation["requestBody"] = {"required": True, "content": both}
    responses = operation["responses"]
    responses["415"] = responses["400"] | {"description": "Unsupported Media Type"}
    for status, response in responses.items():
        response["content"] = both if status == "200" else response["content"] | both


@router.post("/v1/traces")
@describe("Record OpenTelemetry spans", bytes, body=bytes, adjust=_document)
async def record_traces(
    caller: Writer,
    request: Request,
    intentlog_other_spans: Annotated[Literal["count", "store"], Header()] = "count",
) -> Response:
    """The bodies are those of OTLP/HTTP. 200 means committed. It is safe to send spans again."""
    media_type = _media_type(request)
    coding = request.headers.get("content-encoding", "identity").strip().lower()
    if media_type not in _MEDIA_TYPES or coding not in ("identity", "gzip"):
        advice = f"Send {wire.PROTOBUF} or {wire.JSON}, plain or in gzip. Nothing was recorded."
        return problem_response(InvalidRequest(advice), 415)
    body, keep_others = await read_bytes(request, BODY_BYTES_MAX), intentlog_other_spans == "store"
    if coding == "gzip":
        body = await in_thread(lambda: wire.unzip(body))
    usage_of(request).holds(len(body))
    steps, rejected = await in_thread(
        lambda: read_request(wire.spans_in(body, media_type), keep_others=keep_others)
    )
    usage_of(request).end_turn()
    rejected = Counter({f"{why}.": count for why, count in rejected.items()})
    rejected.update(error.message for error in await _record(caller, steps))
    for kind, count in Counter(step.kind for step in steps).items():
        metrics.spans.labels(kind).inc(count)
    metrics.spans_rejected.inc(rejected.total())
    return wire.success(rejected, media_type)


def _media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


async def _record(caller: Caller, steps: list[Step]) -> list[IntentlogError]:
    database, errors = caller.stores.database, list[IntentlogError]()
    secret = await sql.secret(database, caller.workspace_id)
    threads, erased = await place(database, caller.workspace_id, secret, steps)
    errors += [Refused("The calls of their trace were erased, so nothing was recorded.")] * erased
    waiting = iter(threads.items())

    async def record_some() -> None:
        for key, its_steps in waiting:
            errors.extend(await ThreadRecorder(caller, key, secret).record(its_steps))

    try:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(min(len(threads), _THREADS_AT_ONCE)):
                tasks.create_task(record_some())
    except ExceptionGroup as failed:  # The first failure stopped the rest.
        raise failed.exceptions[0] from None
    return errors
