"""Codex's session files, and the output of `codex exec --json`."""

from typing import Any

from intentlog.protocol.messages.formats import chat, responses
from intentlog.protocol.messages.model import Bookkeeping, Reading, Said

# Counts, and copies of response items.
_EVENTS = (
    *("token_count", "task_started", "task_complete", "context_compacted"),
    *("user_message", "agent_message", "agent_reasoning", "agent_reasoning_raw_content"),
)


def read(item: dict[str, Any]) -> Reading:
    match item:
        case {"type": "response_item", "payload": dict(inner)}:
            return chat.read(inner) or responses.read(inner)
        case {
            "type": "item.started" | "item.updated" | "item.completed" as kind,
            "item": dict(inner),
        }:
            id_, is_draft = str(inner.get("id")), kind != "item.completed"
            is_said = inner.get("type") in ("agent_message", "reasoning")
            content = inner if is_said else responses.hosted_call(inner)
            return Said("assistant", content, id_ if is_draft else None, id_, is_draft)
        case {"type": "compacted", "payload": {"message": str(summary)}} if summary:
            return Said("system", summary)
        case {"type": "session_meta", "payload": dict(about)}:
            return Bookkeeping("session_meta", about.get("id"))
        case {"type": "event_msg", "payload": {"type": str(kind)}} if kind in _EVENTS:
            return Bookkeeping(kind)
        case {
            "type": "thread.started" | "turn.started" | "turn.completed" | "turn_context" as kind
        }:
            return Bookkeeping(kind, item.get("thread_id"))
    return None
