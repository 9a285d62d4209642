"""Pydantic AI's requests and responses, as `all_messages_json()` writes them."""

from typing import Any

from intentlog.protocol.messages.model import Reading, Said

_ROLES = {"system-prompt": "system", "tool-return": "tool", "retry-prompt": "tool"}


def read(item: dict[str, Any]) -> Reading:
    match item:
        case {"kind": "response", "parts": [*parts]}:
            return Said("assistant", parts)
        case {"kind": "request", "parts": [*parts]}:
            kinds = {str(part.get("part_kind")) for part in parts if isinstance(part, dict)}
            roles = {_ROLES.get(kind, "user") for kind in kinds}
            return Said(roles.pop() if len(roles) == 1 else "user", parts)
    return None
