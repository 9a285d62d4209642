"""Convert the conventions' messages to the chat messages and tool results that threads hold.

A message must come out the same as a model's output and as a later call's history.
"""

import dataclasses
import json
from typing import Any

from intentlog.features.calls.shown import SHOWN_MAX
from intentlog.features.threads.items import Item, encode, note, of_body, of_result
from intentlog.features.traces.attributes import first, from_json, text
from intentlog.protocol.messages.parts import parts_of

SOURCE = "traces"

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "developer": "system"}
_RESULTS = ("tool_call_response", "tool-result", "tool_result")
_CALLS = ("tool_call", "tool-call", "tool_use")


def items_of(messages: Any, role: str = "user") -> list[Item]:
    """Take a list of messages, or its JSON. Whatever else it is, it is kept as a note."""
    messages = from_json(messages)
    if messages is None:
        return []
    is_list = isinstance(messages, list) and len(messages) <= SHOWN_MAX
    if is_list and all(isinstance(message, dict) for message in messages):
        return [item for message in messages for item in _items(message, role)]
    if isinstance(messages, str) and not messages.lstrip().startswith(("[", "{")):
        return _items({"content": messages}, role)
    # An exporter's limit on the length of attributes cuts their JSON short.
    return [note(f"Messages that could not be read: {_json(messages)}", SOURCE)]


def result_item(result: Any, tool: str | None, call_id: str | None) -> Item:
    """A tool's span and a history write one result differently, so compare it as a value."""
    item = of_result(result, tool and tool.replace("\0", "")[:1024], {"tool_call_id": call_id})
    value = from_json(result)
    compared = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
    return dataclasses.replace(item, mark=of_result(compared, None, {}).mark)


def _items(message: dict[str, Any], default_role: str) -> list[Item]:
    role = text(message, "role") or default_role
    role = _ROLES.get(role, role)
    content = first(message, "parts", "contents", "content")
    blocks = content if isinstance(content, list) else [] if content is None else [content]
    results = [_result(block) for block in blocks if _type(block) in _RESULTS]
    if role in ("tool", "function") and not results:
        return [
            result_item(content or "", text(message, "name"), text(message, "tool_call_id", "id"))
        ]
    listed = from_json(message.get("tool_calls"))
    calls = [block for block in blocks if _type(block) in _CALLS]
    calls += [call for call in listed if isinstance(call, dict)] if isinstance(listed, list) else []
    thoughts = [block for block in blocks if _type(block) in ("reasoning", "thinking")]
    said = [
        _block(b) for b in blocks if _type(b) not in (*_RESULTS, *_CALLS, "reasoning", "thinking")
    ]
    if results and not (said or calls):
        return results
    is_text = all(isinstance(block, str) for block in said)
    mixed = [{"type": "text", "text": block} if isinstance(block, str) else block for block in said]
    body: dict[str, Any] = {
        "name": text(message, "name"),
        "reasoning_content": "\n".join(map(str, parts_of(thoughts))),
        "tool_calls": list(map(_call, calls)),
    }
    body = {"role": role, "content": "".join(said) if is_text else mixed} | {
        name: value for name, value in body.items() if value
    }
    item = of_body(body)
    if item.mark and role == "system":  # With an id, it is recognized however old it is.
        item = dataclasses.replace(item, mark=item.mark._replace(id=item.mark.text.hex()))
    return [*results, item]


def _type(block: object) -> object:
    return block.get("type") if isinstance(block, dict) else None


def _block(block: Any) -> Any:
    """Return a block of text as its text, and any other as it is."""
    said = block.get("content", block.get("text")) if _type(block) == "text" else None
    return said if isinstance(said, str) else block


def _call(call: dict[str, Any]) -> dict[str, Any]:
    inner = call["function"] if isinstance(call.get("function"), dict) else call
    arguments = from_json(first(inner, "arguments", "input", "args"))
    function = {"name": text(inner, "name", "toolName"), "arguments": _json(arguments or {})}
    return {"id": text(call, "id", "toolCallId"), "type": "function", "function": function}


def _result(block: dict[str, Any]) -> Item:
    match result := first(block, "response", "result", "content", "output"):
        case {"type": str(), "value": value} if "output" in block:  # The AI SDK's wrapper.
            result = value
    tool, call_id = text(block, "name", "toolName"), text(block, "id", "toolCallId", "tool_use_id")
    return result_item("" if result is None else result, tool, call_id)


def _json(value: object) -> str:
    return value if isinstance(value, str) else encode(value).decode()
