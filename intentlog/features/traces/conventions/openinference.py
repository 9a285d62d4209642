"""OpenInference, which Arize Phoenix's instrumentations write."""

from typing import Any

from intentlog.features.threads.items import Item
from intentlog.features.traces.attributes import count, first, from_json, text, unflatten
from intentlog.features.traces.calls import model_step, tool_step
from intentlog.features.traces.messages import items_of
from intentlog.features.traces.model import Attributes, Span, Step


def read(span: Span) -> Step | None:
    given = span.attributes
    match str(given.get("openinference.span.kind")).upper():
        case "LLM":
            parameters = from_json(given.get("llm.invocation_parameters"))
            return model_step(
                span,
                _messages(given, "input", "user"),
                _messages(given, "output", "assistant"),
                [
                    _inner(_inner(one, "tool"), "json_schema")
                    for one in unflatten(given, "llm.tools")
                ],
                parameters,
                provider=text(given, "llm.provider", "llm.system"),
                model=text(given, "llm.model_name"),
                input_tokens=count(given, "llm.token_count.prompt"),
                output_tokens=count(given, "llm.token_count.completion"),
            )
        case "TOOL":
            result, call_id = given.get("output.value"), text(given, "tool_call.id", "tool.id")
            match from_json(result):  # LangChain's tools return a whole message.
                case {"type": "tool", "data": {"content": content} as message} | {
                    "lc": _,
                    "kwargs": {"content": content} as message,
                }:
                    result, call_id = content, call_id or text(message, "tool_call_id")
            return tool_step(
                span, text(given, "tool.name"), call_id, given.get("input.value"), result
            )
        case "AGENT":
            return Step(span, "agent")
    return None


def _messages(given: Attributes, side: str, role: str) -> list[Item]:
    if messages := unflatten(given, f"llm.{side}_messages"):
        return items_of([_unwrapped(_inner(message, "message")) for message in messages], role)
    whole = first(given, f"{side}.value")  # A completion, which has no messages.
    return [] if whole is None else items_of([{"content": whole}], role)


def _unwrapped(message: Any) -> Any:
    for name, wrapper in (("contents", "message_content"), ("tool_calls", "tool_call")):
        if isinstance(message, dict) and isinstance(message.get(name), list):
            message[name] = [_inner(item, wrapper) for item in message[name]]
    return message


def _inner(value: Any, name: str) -> Any:
    return value.get(name, value) if isinstance(value, dict) else value
