"""OpenTelemetry's GenAI conventions, with messages in attributes or in the span's events."""

from typing import Any

from intentlog.features.threads.items import Item
from intentlog.features.traces.attributes import (
    count,
    first,
    from_json,
    text,
    unflatten,
    with_prefix,
)
from intentlog.features.traces.calls import model_step, tool_step
from intentlog.features.traces.messages import items_of
from intentlog.features.traces.model import Attributes, Event, Span, Step

_MODEL_OPERATIONS = ("chat", "text_completion", "generate_content", "completion")
_AGENT_OPERATIONS = ("invoke_agent", "invoke_workflow")
_ROLE_OF_EVENT = {
    f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")
}
# Events whose attributes are read as if the span had them.
_DETAILS = (
    "gen_ai.client.inference.operation.details",
    "gen_ai.content.prompt",
    "gen_ai.content.completion",
)


def read(span: Span) -> Step | None:
    given = dict(span.attributes)
    for event in span.events:
        given |= event.attributes if event.name in _DETAILS else {}
    operation = text(given, "gen_ai.operation.name", "llm.request.type")
    if operation == "execute_tool" or (operation is None and "gen_ai.tool.name" in given):
        return tool_step(
            span,
            text(given, "gen_ai.tool.name"),
            text(given, "gen_ai.tool.call.id"),
            first(given, "gen_ai.tool.call.arguments", "tool_arguments"),
            given.get("gen_ai.tool.call.result", given.get("tool_response")),
        )
    if operation in _AGENT_OPERATIONS:
        shown, output = _messages(span, given)
        return Step(span, "agent", shown + output)
    if operation in _MODEL_OPERATIONS or (operation is None and "gen_ai.request.model" in given):
        return model_step(
            span,
            *_messages(span, given),
            given.get("gen_ai.tool.definitions"),
            with_prefix(given, "gen_ai.request."),
            **details_of(given),
        )
    return None


def details_of(given: Attributes) -> dict[str, Any]:
    return {
        "provider": text(given, "gen_ai.provider.name", "gen_ai.system"),
        "model": text(given, "gen_ai.request.model"),
        "response_model": text(given, "gen_ai.response.model"),
        "input_tokens": count(given, "gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
        "output_tokens": count(
            given, "gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"
        ),
    }


def _messages(span: Span, given: Attributes) -> tuple[list[Item], list[Item]]:
    """An instrumentation may write two forms at once, so only the first that is there counts."""
    instructions = from_json(given.get("gen_ai.system_instructions"))
    system = items_of([{"role": "system", "parts": instructions}]) if instructions else []
    said = [_in_event(event) for event in span.events if event.name in _ROLE_OF_EVENT]
    replies = [_in_event(event) for event in span.events if event.name == "gen_ai.choice"]
    shown = first(given, "gen_ai.input.messages", "gen_ai.prompt") or said
    output = first(given, "gen_ai.output.messages", "gen_ai.completion") or replies
    return (
        system + items_of(shown or unflatten(given, "gen_ai.prompt")),
        items_of(output or unflatten(given, "gen_ai.completion"), "assistant"),
    )


def _in_event(event: Event) -> dict[str, Any]:
    """A span's event has no body, so the fields are its attributes, or JSON in one of them."""
    body = from_json(first(event.attributes, "gen_ai.event.content", "event.body", "body"))
    fields = body if isinstance(body, dict) else {"content": body, **event.attributes}
    if (message := from_json(fields.get("message"))) is not None:
        fields = message if isinstance(message, dict) else {"content": message}
    elif flattened := with_prefix(fields, "message."):
        fields = flattened
    return {"role": _ROLE_OF_EVENT.get(event.name, "assistant"), **fields}
