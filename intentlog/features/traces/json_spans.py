"""Decode OTLP's JSON. It is protobuf's JSON, but with ids in hex. Unknown fields are ignored."""

from collections.abc import Iterator
from typing import Any

import msgspec

from intentlog.features.traces.model import (
    SPAN_BYTES_MAX,
    Attributes,
    Event,
    Span,
    UnusableSpan,
    oversized_span,
    too_many_spans,
)

_VALUES_MAX = 4_000_000  # Each takes far more memory than its few bytes.


class _Pair(msgspec.Struct, gc=False):
    key: str = ""
    value: "_Value | None" = None


class _Values(msgspec.Struct, gc=False):
    values: "list[_Value] | None" = None


class _Pairs(msgspec.Struct, gc=False):
    values: list[_Pair] | None = None


class _Value(msgspec.Struct, rename="camel", gc=False):
    string_value: str | None = None
    bool_value: bool | None = None
    int_value: int | None = None
    double_value: float | None = None
    bytes_value: str | None = None  # It stays in base64.
    array_value: _Values | None = None
    kvlist_value: _Pairs | None = None


class _Named(msgspec.Struct, gc=False):
    name: str | None = None
    attributes: list[_Pair] | None = None


class _Status(msgspec.Struct, gc=False):
    code: int | str | None = None
    message: str | None = None


class _Span(_Named, rename="camel"):
    trace_id: str | None = None
    span_id: str | None = None
    parent_span_id: str | None = None
    start_time_unix_nano: int | None = None
    end_time_unix_nano: int | None = None
    status: _Status | None = None
    events: list[_Named] | None = None


class _ScopeSpans(msgspec.Struct):
    spans: list[msgspec.Raw] | None = None


class _ResourceSpans(msgspec.Struct, rename="camel"):
    resource: _Named | None = None
    scope_spans: list[_ScopeSpans] | None = None


class _Request(msgspec.Struct, rename="camel"):
    resource_spans: list[_ResourceSpans] | None = None


def decode(body: bytes) -> Iterator[Span | UnusableSpan]:
    """Raise `ValueError` or `RecursionError` if the body is not a request."""
    if body.count(b",") > _VALUES_MAX:
        raise too_many_spans()
    request = msgspec.json.decode(body, type=_Request, strict=False)  # Integers may be quoted.
    for group in request.resource_spans or ():
        resource = _attributes(group.resource.attributes if group.resource else None)
        for scope in group.scope_spans or ():
            for raw in scope.spans or ():
                yield _span(raw, resource) if len(raw) <= SPAN_BYTES_MAX else oversized_span()


def _span(raw: msgspec.Raw, resource: Attributes) -> Span | UnusableSpan:
    try:
        span = msgspec.json.decode(raw, type=_Span, strict=False)
    except ValueError:
        return UnusableSpan("its fields are not of the types that OTLP gives them")
    return Span(
        trace_id=(span.trace_id or "").lower(),
        span_id=(span.span_id or "").lower(),
        parent_id=(span.parent_span_id or "").lower(),
        name=span.name or "",
        start_ns=span.start_time_unix_nano or 0,
        end_ns=span.end_time_unix_nano or 0,
        failed=bool(span.status and span.status.code in (2, "2", "STATUS_CODE_ERROR")),
        status_message=(span.status and span.status.message) or "",
        attributes=_attributes(span.attributes),
        events=[Event(e.name or "", _attributes(e.attributes)) for e in span.events or ()],
        resource=resource,
    )


def _attributes(pairs: list[_Pair] | None) -> Attributes:
    return {pair.key: _plain(pair.value) for pair in pairs or ()}


def _plain(value: _Value | None) -> Any:
    if value and value.array_value:
        return list(map(_plain, value.array_value.values or ()))
    if value and value.kvlist_value:
        return _attributes(value.kvlist_value.values)
    fields = msgspec.structs.astuple(value) if value else ()
    return next((field for field in fields if field is not None), None)
