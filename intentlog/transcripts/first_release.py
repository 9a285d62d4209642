"""What the first release's `import` recorded, and under which key, so that none of it is doubled.

This describes stored data, so it never changes.
"""

import json
from collections.abc import Iterable, Iterator
from hashlib import sha3_256
from typing import Any

ID_FIELDS = ("sessionId", "session_id", "conversation_id", "thread_id", "id")

_LANGCHAIN_KINDS = ("human", "ai", "system", "tool", "function", "chat")
_LANGCHAIN_FIELDS = {"type", "content", "id", "name", "tool_call_id", "status", "artifact"}


def recorded(item: object) -> bool:
    match item:
        case {"from": str(), "value": _} | {"message": {"role": str()}}:
            return True
        case {"type": "user" | "assistant", "message": str() | {"content": _}}:
            return True
        case {"type": "response_item", "payload": inner}:
            return _is_openai(inner)
    return _is_openai(item) or _is_langchain(item)


def episode_keys(
    contents: Iterable[bytes], system: bytes | None, own_id: object, copy_number: int
) -> Iterator[str]:
    """Yield the key that it gave the conversation's first message, its first two, and so on."""
    running = sha3_256()
    for number, content in enumerate(contents):
        running.update(b"\n" * bool(number) + content)
        digest = running.copy()
        if system or own_id is not None:
            digest.update(b"\n\n%s\n%s" % (json.dumps(own_id).encode(), system or b""))
        yield f"import:{digest.hexdigest()[:32]}:{copy_number}"


def _is_openai(item: object) -> bool:
    match item:
        case (
            {"role": str()}
            | {"type": "function_call" | "custom_tool_call", "name": _}
            | {"type": "function_call_output" | "custom_tool_call_output", "output": _}
            | {"type": "reasoning", "summary": _}
        ):
            return True
    return False


def _is_langchain(item: Any) -> bool:
    match item:
        case {"type": "constructor", "id": [*_, str(kind)], "kwargs": dict()} if "Message" in kind:
            pass
        case {"type": str(kind), "data": {"content": _}}:
            pass
        case {"type": str(kind), "content": _} if (
            kind in ("human", "ai")
            or "additional_kwargs" in item
            or _LANGCHAIN_FIELDS.issuperset(item)
        ):
            pass
        case _:
            return False
    return kind.removesuffix("Chunk").removesuffix("Message").lower() in _LANGCHAIN_KINDS
