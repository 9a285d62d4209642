"""OpenHands' events: actions, and the observations that they cause."""

from typing import Any

from intentlog.protocol.messages.model import Bookkeeping, Reading, Said
from intentlog.protocol.messages.parts import call, parts_of, result


def read(item: dict[str, Any]) -> Reading:
    match item:
        case {"observation": "agent_state_changed" | "null" as name, "source": _}:
            return Bookkeeping(name)
        case {"observation": str(name), "source": _}:
            about = {"name": name, "id": str(item["cause"]) if item.get("cause") else None}
            content = item.get("content") or item.get("extras")
            return Said("tool", result(content, about, failed=name == "error"))
        case {"action": str(name), "source": source, "args": dict(arguments)}:
            role = "system" if name == "system" else "user" if source == "user" else "assistant"
            if name in ("message", "system"):
                return Said(role, arguments.get("content"))
            rest = {key: value for key, value in arguments.items() if key != "thought"}
            thought = list(parts_of(arguments.get("thought"), "reasoning"))
            said = item.get("message") if name == "finish" else None
            return Said(role, [thought, said, call(name, rest, {"id": str(item.get("id"))})])
    return None
