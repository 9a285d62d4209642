"""The items of OpenAI's Responses API that have no role, which the Agents SDK lists too."""

from typing import Any

from intentlog.protocol.messages.model import Part, Reading, Said
from intentlog.protocol.messages.parts import call, result

_HOSTED = ("mcp_list_tools", "mcp_approval_request", "mcp_approval_response")
_OUTCOME = ("output", "outputs", "aggregated_output", "result", "results", "tools", "error")
_ABOUT = ("type", "id", "call_id", "status", "name", "tool")


def read(item: dict[str, Any]) -> Reading:
    match item:
        case {"object": "response", "output": [*output]}:
            readings = (read(one) or Said("", one) for one in output if isinstance(one, dict))
            return Said("assistant", [said.content for said in readings if isinstance(said, Said)])
        case {"type": "function_call" | "custom_tool_call", "name": name}:
            arguments = item.get("arguments", item.get("input", item.get("args")))
            return Said("assistant", call(name, arguments, item))
        case {"type": "reasoning", "summary": _}:
            return Said("assistant", item)
        case {"type": "agent_message", "content": content}:
            return Said(str(item.get("author") or "assistant"), content)
        case {"type": str(kind), "output": output} if kind.endswith("_output"):
            return Said("tool", result(output, item))
        case {"type": str(kind)} if kind in _HOSTED or (
            kind.endswith("_call") and kind != "tool_call"
        ):
            return Said("assistant", hosted_call(item))
    return None


def hosted_call(item: dict[str, Any]) -> list[Part]:
    """A tool that the provider runs has its request and its outcome in one item."""
    name = item.get("name") or item.get("tool") or str(item.get("type")).removesuffix("_call")
    outcome = {field: item[field] for field in _OUTCOME if item.get(field) is not None}
    request = {k: v for k, v in item.items() if k not in (*_OUTCOME, *_ABOUT)}
    parts = [call(name, _alone(request), item)]
    return [*parts, result(_alone(outcome), item)] if outcome else parts


def _alone(fields: dict[str, Any]) -> object:
    return next(iter(fields.values())) if len(fields) == 1 else fields
