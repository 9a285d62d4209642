"""ShareGPT: `from` and `value`."""

from typing import Any

from intentlog.protocol.messages.model import Reading, Said
from intentlog.protocol.messages.parts import result

_ROLES = {"human": "user", "gpt": "assistant", "function_call": "assistant", "observation": "tool"}


def read(item: dict[str, Any]) -> Reading:
    match item:
        case {"from": str(name), "value": _}:
            role = _ROLES.get(name, name)
            return Said(role, result(item["value"], {}) if role == "tool" else item)
    return None
