"""Turn a request's spans into steps, each with its conversation, subject, agent and labels."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from intentlog.features.threads.items import JSON, Item, encode
from intentlog.features.traces.attributes import text
from intentlog.features.traces.conventions import CONVENTIONS
from intentlog.features.traces.model import (
    BODY_BYTES_MAX,
    SPANS_MAX,
    Attributes,
    Span,
    Step,
    UnusableSpan,
    too_many_spans,
)
from intentlog.protocol.fields import Labels, Name
from intentlog.protocol.threads import SERVICE_THREAD

_METADATA = "ai.telemetry.metadata."
_CONVERSATION = ("gen_ai.conversation.id", "session.id", f"{_METADATA}sessionId")
_USER = ("user.id", "enduser.id", f"{_METADATA}userId")
_AGENT = ("gen_ai.agent.name", "agent.name", "ai.telemetry.functionId")
_ENVIRONMENT = ("deployment.environment.name", "deployment.environment")
_IDS = re.compile(r"(?!0{32})[0-9a-f]{32}/(?!0{16})[0-9a-f]{16}")
_FROM_RESOURCE = (*_CONVERSATION, *_USER, *_ENVIRONMENT, "tag.tags", "service.name")
_ANCESTORS_MAX = 64
_MESSAGES_MAX = 1_000_000


class Request(NamedTuple):
    steps: list[Step]  # In the order in which they ended.
    rejected: Counter[str]  # By why.


def read_request(spans: Iterable[Span | UnusableSpan], *, keep_others: bool) -> Request:
    steps, rejected = dict[tuple[str, str], Step](), Counter[str]()
    messages = copied = 0  # A resource is sent once, and costs its bytes again for each span.
    for number, span in enumerate(spans):
        if number == SPANS_MAX:
            raise too_many_spans()
        step = span if isinstance(span, UnusableSpan) else _step(span, keep_others)
        if isinstance(step, UnusableSpan):
            rejected[step.why] += 1
        else:
            steps[step.span.trace_id, step.span.span_id] = step
            messages += len(step.shown) + len(step.output)
        if isinstance(span, Span):
            is_whole = keep_others and (isinstance(step, UnusableSpan) or step.kind == "other")
            copied += len(encode(span.resource if is_whole else _used(span.resource)))
        if messages > _MESSAGES_MAX or copied > BODY_BYTES_MAX:
            raise too_many_spans()
    ordered = sorted(steps.values(), key=lambda step: (step.span.end_ns, -step.span.start_ns))
    _inherit(ordered, steps)
    return Request(ordered, rejected)


def _used(resource: Attributes) -> Attributes:
    return {name: resource[name] for name in _FROM_RESOURCE if name in resource}


def _step(span: Span, keep_others: bool) -> Step | UnusableSpan:
    if not _IDS.fullmatch(f"{span.trace_id}/{span.span_id}"):
        return UnusableSpan("its trace id or span id is not valid")
    if not (0 <= span.start_ns < 1 << 64 and 0 <= span.end_ns < 1 << 64):
        return UnusableSpan("its times are not valid")
    try:
        step = next(filter(None, (read(span) for read in CONVENTIONS)), None) or Step(span, "other")
        if keep_others and step.kind == "other":
            whole = span._asdict() | {"events": [event._asdict() for event in span.events]}
            step.output = [Item("data", encode(whole), JSON, source="span")]
    except RecursionError:
        return UnusableSpan("it is nested too deeply")
    given = {**_used(span.resource), **span.attributes}
    names = text(given, *_CONVERSATION), text(given, *_USER), text(span.attributes, *_AGENT)
    tags = given.get("tag.tags")
    pairs = (
        re.split("[:=]", str(tag), maxsplit=1) for tag in (tags if isinstance(tags, list) else ())
    )
    labels = {"env": env} if (env := text(given, *_ENVIRONMENT)) else {}
    labels |= {name: "".join(value) for name, *value in pairs if name}
    try:
        step.conversation, step.subject, step.agent = msgspec.convert(names, list[Name | None])
        step.labels = msgspec.convert(labels, Labels)
        if not all((name or "x").strip() for name in names):
            raise ValueError
    except ValueError:
        return UnusableSpan("its conversation, user, agent or tags are blank, too long or too many")
    if (step.conversation or "").startswith(SERVICE_THREAD):
        return UnusableSpan(f"its conversation's id starts with `{SERVICE_THREAD}`")
    return step


def _inherit(ordered: list[Step], by_id: dict[tuple[str, str], Step]) -> None:
    """Fill in what a span lacks from its nearest ancestor, or else from the rest of its trace."""
    in_trace = defaultdict[tuple[str, str], set[str]](set)
    for step in ordered:
        for name in ("conversation", "subject"):
            in_trace[step.span.trace_id, name].update(filter(None, [getattr(step, name)]))
    for step in reversed(ordered):
        trace_id, above = step.span.trace_id, step
        for _ in range(_ANCESTORS_MAX):
            if not (parent := by_id.get((trace_id, above.span.parent_id))):
                break
            above = parent
            for name in ("conversation", "subject", "agent"):
                setattr(step, name, getattr(step, name) or getattr(above, name))
        for name in ("conversation", "subject"):
            if not getattr(step, name) and len(found := in_trace[trace_id, name]) == 1:
                setattr(step, name, next(iter(found)))
