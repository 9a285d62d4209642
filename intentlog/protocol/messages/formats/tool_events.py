"""Logs with an event for each tool call, each result and the final reply."""

from typing import Any

from intentlog.protocol.messages.model import Reading, Said
from intentlog.protocol.messages.parts import call, result

_ARGUMENTS = ("parameters", "arguments", "input", "args")
_RESULTS = ("value", "output", "result", "content")


def read(item: dict[str, Any]) -> Reading:
    name = item.get("toolName") or item.get("tool_name") or item.get("name")
    match item:
        case {"type": "tool_call" | "tool_use"} if name:
            return Said("assistant", call(name, _first(item, _ARGUMENTS), item))
        case {"type": "tool_result"}:
            return Said("tool", result(_first(item, _RESULTS), item))
        case {"type": "completion", "finalText": str(reply)}:
            return Said("assistant", reply)
    return None


def _first(item: dict[str, Any], names: tuple[str, ...]) -> object:
    """With none of the usual fields, show the whole event."""
    return next((item[name] for name in names if name in item), item)
