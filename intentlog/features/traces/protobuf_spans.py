"""Decode OTLP's protobuf, one span at a time.

Parsed whole, a body of millions of empty spans would take gigabytes before it could be refused.
"""

import base64
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

from google.protobuf.message import DecodeError
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from opentelemetry.proto.trace.v1 import trace_pb2

from intentlog.features.traces.model import (
    SPAN_BYTES_MAX,
    SPANS_MAX,
    Attributes,
    Event,
    Span,
    UnusableSpan,
    oversized_span,
    too_many_spans,
)

T = TypeVar("T")

# Field numbers, and the widths of the wire types that have one.
_RESOURCE_SPANS, _RESOURCE, _SCOPE_SPANS, _SPANS = 1, 1, 2, 2
_VARINT, _BYTES, _WIDTHS = 0, 2, {1: 8, 5: 4}
_VALUES_MAX = 2_000_000  # Each takes far more memory than its few bytes.


def decode(body: bytes) -> Iterator[Span | UnusableSpan]:
    """Raise `ValueError` if the body is not a request."""
    fields, values = _Fields(), _Values()
    try:
        for group in fields.of(memoryview(body), _RESOURCE_SPANS):
            about = b"".join(fields.of(group, _RESOURCE))
            if len(about) > SPAN_BYTES_MAX:
                raise ValueError("a resource is too large")
            resource = values.attributes(Resource.FromString(about).attributes)
            for scope in fields.of(group, _SCOPE_SPANS):
                for data in fields.of(scope, _SPANS):
                    yield (
                        _span(bytes(data), resource, values)
                        if len(data) <= SPAN_BYTES_MAX
                        else oversized_span()
                    )
    except (DecodeError, IndexError, KeyError):
        raise ValueError("it is not the protobuf of a request") from None


class _Fields:
    """Walks the fields of the messages around the spans, and bounds their number."""

    def __init__(self) -> None:
        self._left = 16 * SPANS_MAX

    def of(self, message: memoryview, number: int) -> Iterator[memoryview]:
        at = 0
        while at < len(message):
            if (left := self._left - 1) < 0:
                raise too_many_spans()
            self._left, (tag, at) = left, _varint(message, at)
            size, at = (
                _varint(message, at) if tag & 7 in (_VARINT, _BYTES) else (_WIDTHS[tag & 7], at)
            )
            start, at = at, at if tag & 7 == _VARINT else at + size
            if at > len(message) or tag < 8:
                raise DecodeError
            if tag == number << 3 | _BYTES:
                yield message[start:at]


class _Values:
    """Converts a request's attributes, and bounds their number."""

    def __init__(self) -> None:
        self._left = _VALUES_MAX

    def count(self, values: Sequence[T]) -> Sequence[T]:
        self._left -= len(values)
        if self._left < 0:
            raise too_many_spans()
        return values

    def attributes(self, pairs: Sequence[KeyValue]) -> Attributes:
        return {pair.key: self._plain(pair.value) for pair in self.count(pairs)}

    def _plain(self, value: AnyValue) -> Any:
        match kind := value.WhichOneof("value"):
            case "array_value":
                return list(map(self._plain, self.count(value.array_value.values)))
            case "kvlist_value":
                return self.attributes(value.kvlist_value.values)
            case "bytes_value":
                return base64.b64encode(value.bytes_value).decode()
        return getattr(value, kind) if kind else None


def _varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for length in range(10):
        value |= (data[at + length] & 0x7F) << 7 * length
        if data[at + length] < 0x80:
            return value, at + length + 1
    raise DecodeError


def _span(data: bytes, resource: Attributes, values: _Values) -> Span:
    span = trace_pb2.Span.FromString(data)
    return Span(
        trace_id=span.trace_id.hex(),
        span_id=span.span_id.hex(),
        parent_id=span.parent_span_id.hex(),
        name=span.name,
        start_ns=span.start_time_unix_nano,
        end_ns=span.end_time_unix_nano,
        failed=span.status.code == trace_pb2.Status.STATUS_CODE_ERROR,
        status_message=span.status.message,
        attributes=values.attributes(span.attributes),
        events=[Event(e.name, values.attributes(e.attributes)) for e in values.count(span.events)],
        resource=resource,
    )
