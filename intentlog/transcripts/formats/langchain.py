"""LangChain: messages as `messages_to_dict`, `dumpd` and `model_dump` write them."""

from typing import Any

from intentlog.transcripts.conversation import Speaker
from intentlog.transcripts.formats.openai import by_role

_ROLES = {"human": "user", "ai": "assistant"} | {
    kind: kind for kind in ("system", "tool", "function", "chat")
}
_FIELDS = {"type", "content", "id", "name", "tool_call_id", "status", "artifact"}


def speaker(value: Any) -> Speaker | None:
    match value:
        case {"type": "constructor", "id": [*_, str(kind)], "kwargs": dict(fields)}:
            return _speaker(kind, fields.get("role")) if "Message" in kind else None
        case {"type": str(kind), "data": {"content": _} as fields}:
            return _speaker(kind, fields.get("role"))
        # Event logs have `system` lines with content too, but with other fields beside it.
        case {"type": str(kind), "content": _} if (
            kind in ("human", "ai") or "additional_kwargs" in value or _FIELDS.issuperset(value)
        ):
            return _speaker(kind, value.get("role"))
    return None


def _speaker(kind: str, own_role: object) -> Speaker | None:
    role = _ROLES.get(kind.removesuffix("Chunk").removesuffix("Message").lower())
    return by_role(own_role if isinstance(own_role, str) else role) if role else None
