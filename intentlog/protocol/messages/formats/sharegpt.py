"""ShareGPT: `from` and `value`."""

from typing import Any

from intentlog.protocol.messages.model import Reading, Said
from intentlog.protocol.messages.parts import beside, result

_ROLES = {"human": "user", "gpt": "assistant", "function_call": "assistant", "observation": "tool"}


def read(item: dict[str, Any]) -> Reading:
    match item:
        case {"from": str(name), "value": _}:
            role = _ROLES.get(name, name)
            if role == "tool":
                return Said(role, [result(item["value"], {}), beside(item, "value")])
            return Said(role, item)
    return None
