"""Gemini CLI's chats. In its JSON Lines, a message is written again each time that it grows."""

from typing import Any

from intentlog.protocol.messages.model import Bookkeeping, Reading, Said
from intentlog.protocol.messages.parts import call, parts_of, result

_ROLES = {"user": "user", "gemini": "assistant"} | dict.fromkeys(
    ("info", "warning", "error"), "system"
)


def read(item: dict[str, Any]) -> Reading:
    match item:
        case {"type": str(kind), "id": str(id_), "timestamp": _, "content": said} if kind in _ROLES:
            thoughts = [
                [t.get("subject"), t.get("description")] for t in _objects(item, "thoughts")
            ]
            content = [list(parts_of(thoughts, "reasoning")), said]
            for one in _objects(item, "toolCalls"):
                content.append(call(one.get("name"), one.get("args"), one))
                content += [result(one["result"], one)] if one.get("result") else []
            return Said(_ROLES[kind], content, id=id_, replaces=id_)
        case {"sessionId": session, "projectHash": _} if "messages" not in item:
            return Bookkeeping("session header", session)
        case {"$set": dict(changed)} if "messages" not in changed:
            return Bookkeeping("$set")
    return None


def _objects(item: dict[str, Any], name: str) -> list[dict[str, Any]]:
    listed = item.get(name)
    return [one for one in listed if isinstance(one, dict)] if isinstance(listed, list) else []
