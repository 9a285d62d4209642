"""A span in neither of OTLP's encodings, and what it says about an agent's work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from intentlog.features.calls.model import ModelCall, ToolCall
from intentlog.features.threads.items import Item
from intentlog.protocol.errors import TooLarge
from intentlog.protocol.limits import CONTENT_BYTES_MAX, MIB

BODY_BYTES_MAX = 64 * MIB  # Before and after gzip.
SPAN_BYTES_MAX = CONTENT_BYTES_MAX
SPANS_MAX = 32_768

Attributes = Mapping[str, Any]
SpanKind = Literal["model", "tool", "agent", "other"]


class Event(NamedTuple):
    name: str
    attributes: Attributes


class Span(NamedTuple):
    trace_id: str  # Ids are in lowercase hex.
    span_id: str
    parent_id: str
    name: str
    start_ns: int
    end_ns: int
    failed: bool
    status_message: str
    attributes: Attributes
    events: Sequence[Event]
    resource: Attributes


class UnusableSpan(NamedTuple):
    why: str  # It never quotes the span.


@dataclass(slots=True)
class Step:
    """What one span adds to its thread."""

    span: Span
    kind: SpanKind
    shown: list[Item] = field(default_factory=list)  # To a model. For an agent, its history.
    output: list[Item] = field(default_factory=list)
    tools: Item | None = None
    call: ModelCall | ToolCall | None = None
    conversation: str | None = None
    subject: str | None = None
    agent: str | None = None
    labels: dict[str, str] = field(default_factory=dict)


def too_many_spans() -> TooLarge:
    return TooLarge(
        f"The request has over {SPANS_MAX:,} spans, or far more values than spans have. Nothing "
        "was recorded. Lower OTEL_BSP_MAX_EXPORT_BATCH_SIZE."
    )


def oversized_span() -> UnusableSpan:
    return UnusableSpan(f"it is over {SPAN_BYTES_MAX:,} bytes")
