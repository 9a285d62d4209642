"""OTLP/HTTP's envelope: content types, gzip, and the bodies of responses and errors."""

import gzip
import io
import zlib
from collections import Counter
from collections.abc import Iterator

import msgspec
from fastapi import Response
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from google.rpc import code_pb2, status_pb2
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTracePartialSuccess,
    ExportTraceServiceResponse,
)

from intentlog.api.problems import problem_response
from intentlog.features.traces import json_spans, protobuf_spans
from intentlog.features.traces.model import BODY_BYTES_MAX, Span, UnusableSpan
from intentlog.protocol.errors import IntentlogError, InvalidRequest, TooLarge

PROTOBUF, JSON = "application/x-protobuf", "application/json"

_REASONS_MAX = 5
_RPC_CODES = {
    401: code_pb2.UNAUTHENTICATED,
    403: code_pb2.PERMISSION_DENIED,
    413: code_pb2.RESOURCE_EXHAUSTED,
    429: code_pb2.RESOURCE_EXHAUSTED,
    500: code_pb2.INTERNAL,
    503: code_pb2.UNAVAILABLE,
}


def unzip(body: bytes) -> bytes:
    try:
        whole = gzip.GzipFile(fileobj=io.BytesIO(body)).read(BODY_BYTES_MAX + 1)
    except (OSError, EOFError, zlib.error):
        raise InvalidRequest("The body is not whole, valid gzip. Nothing was recorded.") from None
    if len(whole) > BODY_BYTES_MAX:
        raise TooLarge(
            f"The body expands to over {BODY_BYTES_MAX:,} bytes. Nothing was recorded. "
            "Lower OTEL_BSP_MAX_EXPORT_BATCH_SIZE."
        )
    return whole


def spans_in(body: bytes, media_type: str) -> Iterator[Span | UnusableSpan]:
    try:
        yield from (json_spans if media_type == JSON else protobuf_spans).decode(body)
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(
            f"The body is not an OTLP export of traces: {error!s:.200}. Nothing was recorded."
        ) from None


def success(rejected: Counter[str], media_type: str) -> Response:
    reply = ExportTraceServiceResponse()
    if rejected:
        reasons = " ".join(f"{n:,}: {why}" for why, n in rejected.most_common(_REASONS_MAX))
        said = f"Some spans were not recorded, or not whole. The others are. {reasons}"
        partial = ExportTracePartialSuccess(rejected_spans=rejected.total(), error_message=said)
        reply = ExportTraceServiceResponse(partial_success=partial)
    return Response(_encode(reply, media_type), media_type=media_type)


def failure(error: IntentlogError, media_type: str) -> Response:
    problem = problem_response(error)
    # Exporters give up on a 408, and would lose the spans.
    status = 503 if problem.status_code == 408 else problem.status_code
    code = _RPC_CODES.get(status, code_pb2.INVALID_ARGUMENT)
    headers = {k: v for k, v in problem.headers.items() if not k.startswith("content-")}
    headers = {"retry-after": "1"} | headers if status == 503 else headers
    body = _encode(status_pb2.Status(code=code, message=error.message), media_type)
    return Response(body, status, headers, media_type)


def _encode(message: Message, media_type: str) -> bytes:
    if media_type == JSON:
        return msgspec.json.encode(MessageToDict(message))
    return bytes(message.SerializeToString())
