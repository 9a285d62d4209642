"""Claude Code's logs, and others whose events wrap a message."""

import json
from typing import Any

from intentlog.protocol.messages.model import Bookkeeping, Reading, Said
from intentlog.protocol.messages.parts import beside, parts_of

_BOOKKEEPING = (
    *("summary", "custom-title", "ai-title", "tag", "last-prompt", "permission-mode"),
    *("file-history-snapshot", "queue-operation", "progress", "stream_event"),
)
_SUBTYPES = ("init", "turn_duration", "stop_hook_summary", "success")


def read(item: dict[str, Any]) -> Reading:
    match item:
        case {"message": {"role": str(role)} as inner}:
            content = [inner, beside(item, "message")]
            return Said(role, content, replaces=_prompt(inner) if role == "user" else None)
        case {"type": "user" | "assistant" as role, "message": str() | {"content": _} as inner}:
            return Said(role, [inner, beside(item, "message")])
        # A prompt that is typed during a turn is queued, and logged again when it is delivered.
        case {"type": "queue-operation", "operation": "enqueue", "content": prompt}:
            return Said("user", prompt, id=_prompt(prompt), is_draft=True)
        case {"type": "attachment", "attachment": {"type": "queued_command", "prompt": prompt}}:
            return Said("user", prompt, replaces=_prompt(prompt))
        case {"type": "system", "subtype": str(), "content": str(notice)}:
            return Said("system", notice)
        case {"type": "result", "subtype": "success", "structured_output": dict() | list() as data}:
            return Said("assistant", [item.get("result"), json.dumps(data, ensure_ascii=False)])
        case {"type": "result", "subtype": "success", "result": str(answer)} if answer.strip():
            return Said("assistant", answer, may_be_copy=True)
        case {"type": "system" | "result", "subtype": str(kind)} if kind in _SUBTYPES:
            return Bookkeeping(kind)
        case {"type": str(kind)} if kind in _BOOKKEEPING:
            return Bookkeeping(kind)
    return None


def _prompt(content: object) -> str:
    return "".join(part.text for part in parts_of(content) if part.kind == "text").strip()
