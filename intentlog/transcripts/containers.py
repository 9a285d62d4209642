"""The objects that hold a conversation's messages, and what their other fields mean."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from intentlog.protocol.messages.model import UNKNOWN_ROLE
from intentlog.transcripts.conversation import Conversation
from intentlog.transcripts.grouping import THREAD_IDS, id_in

Fields = dict[str, Any]

LISTS = (
    *("messages", "history", "conversations", "conversation"),
    *("chat_history", "chat_messages", "contents"),
)
_IDS = (*THREAD_IDS, "id", "uuid")
_TIMES = ("create_time", "update_time", "created_at", "updated_at", "startTime", "lastUpdated")
_ABOUT = ("account", "user_id", "projectHash", "kind", "model", "archived", "pinned", "chat")


class Beside(NamedTuple):
    id: object
    title: str
    system: object
    rest: Fields

    def may_hold_messages(self) -> bool:
        """Could what lies beside an empty list be a conversation, in some other form?"""
        return bool(self.system or self.rest.keys() - _ABOUT)


def split_fields(fields: Fields) -> Beside:
    rest = {name: value for name, value in fields.items() if value not in (None, "", [], {})}
    titled = "name" if "uuid" in rest and "title" not in rest else "title"  # As claude.ai has it.
    title = rest.pop(titled) if isinstance(rest.get(titled), str) else ""
    system = rest.pop("system", None)
    others = {name: value for name, value in rest.items() if name not in (*_IDS, *_TIMES)}
    return Beside(id_in(fields, _IDS), title, system, others)


def open_webui_tree(fields: Fields) -> Fields | None:
    """Take the nodes out of an Open WebUI chat, and leave its other fields as ChatGPT's are."""
    match fields:
        case {"chat": {"history": {"messages": dict(nodes)} as history} as chat} if nodes:
            # Its list of messages is a copy of the current branch.
            fields["chat"] = {k: v for k, v in chat.items() if k not in ("history", "messages")}
            fields["current_node"] = history.get("currentId")
            fields.setdefault("title", chat.get("title"))
            return nodes
    return None


def unknown_kinds(conversation: Conversation) -> Iterator[str]:
    for message in conversation:
        if message.role == UNKNOWN_ROLE:
            item = json.loads(message.content)
            kind = item.get("type") if isinstance(item, dict) else None
            yield kind if isinstance(kind, str) else "untyped"
