"""Convert the SDK's spans to messages and calls, in the Responses API's form for every model."""

import json
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from agents.tracing import GenerationSpanData, ResponseSpanData, Span

from intentlog.features.threads.items import encode

_PARAMETERS = (
    *("temperature", "top_p", "max_output_tokens", "max_tokens", "frequency_penalty"),
    *("presence_penalty", "tool_choice", "parallel_tool_calls", "reasoning", "text", "truncation"),
    *("verbosity", "top_logprobs", "store", "previous_response_id"),
)

Body = dict[str, Any]


class Exchange(NamedTuple):
    shown: list[Body]
    output: list[Body]
    tools: Any  # Their schemas.
    details: dict[str, Any]  # Fields of its `ModelCall`.


def exchange_of(data: ResponseSpanData | GenerationSpanData) -> Exchange:
    usage = data.usage or {}
    details = {name: usage.get(name) for name in ("input_tokens", "output_tokens")}
    if isinstance(data, GenerationSpanData):
        details |= {"model": data.model, "parameters": _parameters(data.model_config or {})}
        shown = [item for message in _plain(data.input or []) for item in _items_of(message)]
        output = [item for message in _plain(data.output or []) for item in _items_of(message)]
        return Exchange(shown, output, getattr(data, "tools", None), details)
    given = data.input
    shown = [{"content": given, "role": "user"}] if isinstance(given, str) else _plain(given or [])
    response = _plain(data.response.model_dump(exclude_unset=True)) if data.response else {}
    if instructions := response.get("instructions"):
        is_text = isinstance(instructions, str)
        shown[:0] = [{"role": "system", "content": instructions}] if is_text else instructions
    details |= {"provider": "openai", "parameters": _parameters(response)}
    details |= dict.fromkeys(("model", "response_model"), response.get("model"))
    return Exchange(shown, response.get("output") or [], response.get("tools"), details)


def outcome_of(span: Span[Any]) -> dict[str, Any]:
    """Return a call's status and times. An error's `message` is the SDK's, and holds no content."""
    started_at, ended_at = (
        datetime.fromisoformat(time) if time else datetime.now(UTC)
        for time in (span.started_at, span.ended_at)
    )
    failure = {"status": "error", "error_type": span.error["message"]} if span.error else {}
    return {"status": "ok", "started_at": started_at, "ended_at": ended_at, **failure}


def _items_of(message: Body) -> Iterator[Body]:
    """Split a Chat Completions message as the SDK does, so that it matches the session's items."""
    if message.get("object") == "response":  # How the SDK reports a streamed reply.
        yield from message.get("output") or ()
    elif "role" not in message or "type" in message:
        yield message
    elif message["role"] == "tool":
        result = {"call_id": message.get("tool_call_id"), "output": message.get("content")}
        yield {**result, "type": "function_call_output"}
    else:
        calls = message.get("tool_calls") or ()
        rest = {name: value for name, value in message.items() if value and name != "tool_calls"}
        if len(rest) > 1 or not calls:
            yield {"content": "", **rest}
        for call in calls:
            yield {**call.get("function", {}), "call_id": call.get("id"), "type": "function_call"}


def _parameters(given: Mapping[str, Any]) -> dict[str, Any]:
    """Only known names are kept, since headers and extra arguments may hold secrets."""
    kept: dict[str, Any] = _plain({n: given[n] for n in _PARAMETERS if given.get(n) is not None})
    return kept


def _plain(value: object) -> Any:
    return json.loads(encode(value))
