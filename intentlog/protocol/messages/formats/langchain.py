"""LangChain's messages, as `messages_to_dict`, `dumpd` and `model_dump` write them."""

from typing import Any

from intentlog.protocol.messages.model import Reading, Said

_ROLES = {"human": "user", "ai": "assistant"} | {
    kind: kind for kind in ("system", "tool", "function", "chat")
}
_FIELDS = {"type", "content", "id", "name", "tool_call_id", "status", "artifact"}


def read(item: dict[str, Any]) -> Reading:
    match item:
        case {"type": "constructor", "id": [*_, str(kind)], "kwargs": dict(fields)}:
            return _said(kind, fields) if "Message" in kind else None
        case {"type": str(kind), "data": {"content": _} as fields}:
            return _said(kind, fields)
        # Event logs have `system` lines with content too, but with other fields beside it.
        case {"type": str(kind), "content": _} if (
            kind in ("human", "ai") or "additional_kwargs" in item or _FIELDS.issuperset(item)
        ):
            return _said(kind, item)
    return None


def _said(kind: str, fields: dict[str, Any]) -> Said | None:
    role = _ROLES.get(kind.removesuffix("Chunk").removesuffix("Message").lower())
    if role and isinstance(fields.get("role"), str):
        role = fields["role"]
    return Said(role, {**fields, "role": role}) if role else None
