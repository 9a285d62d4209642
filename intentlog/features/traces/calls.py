"""Build the steps of model calls and tool calls, from what any convention says of them."""

from datetime import UTC, datetime, timedelta
from typing import Any

from intentlog.features.calls.model import ModelCall, ToolCall
from intentlog.features.threads.items import Item, note, of_tools, without_secrets
from intentlog.features.traces.attributes import from_json, text
from intentlog.features.traces.messages import SOURCE, result_item
from intentlog.features.traces.model import Span, Step

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def model_step(
    span: Span, shown: list[Item], output: list[Item], tools: Any, parameters: Any, **details: Any
) -> Step:
    """`details` are fields of its `ModelCall`."""
    kept = without_secrets(parameters) if isinstance(parameters, dict) else {}
    call = ModelCall(**_outcome(span), parameters=kept, **details)
    schemas = list(map(from_json, tools)) if isinstance(tools := from_json(tools), list) else tools
    return Step(
        span, "model", shown, output + _error(span), of_tools(schemas) if schemas else None, call
    )


def tool_step(
    span: Span, tool: str | None, call_id: str | None, arguments: Any, result: Any
) -> Step:
    tool = tool or span.name
    about = {"tool": tool, "call_id": call_id, "arguments": from_json(arguments)}
    output = [] if result is None else [result_item(result, tool, call_id)]
    call = ToolCall(**_outcome(span), kind="function", **about)
    return Step(span, "tool", output=output + _error(span), call=call)


def _outcome(span: Span) -> dict[str, Any]:
    kind = text(span.attributes, "error.type")
    failed = span.failed or kind is not None
    return {
        "status": "error" if failed else "ok",
        "error_type": (kind or _exception(span, "exception.type")) if failed else None,
        "started_at": _EPOCH + timedelta(microseconds=span.start_ns // 1000),
        "ended_at": _EPOCH + timedelta(microseconds=max(span.start_ns, span.end_ns) // 1000),
        "trace_id": span.trace_id,
    }


def _error(span: Span) -> list[Item]:
    why = span.failed and (_exception(span, "exception.message") or span.status_message)
    return [note(f"{span.name} failed: {why}", SOURCE)] if why else []


def _exception(span: Span, name: str) -> str | None:
    events = (event for event in reversed(span.events) if event.name == "exception")
    return next((text(event.attributes, name) for event in events), None)
