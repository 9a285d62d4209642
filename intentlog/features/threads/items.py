"""The writes that a run gives, in no runtime's own types, and the marks that identify them."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from typing import Any, Literal, NamedTuple
from uuid import UUID, uuid4

import msgspec

from intentlog.features.threads.model import MessageKey, digest
from intentlog.features.threads.rules import AddMessageContext, AddMessageData, AppendMessage
from intentlog.protocol.messages.reading import MESSAGE_MEDIA_TYPE, read_stored
from intentlog.protocol.operations.base import Operation
from intentlog.protocol.views import Node, Segment

Kind = Literal["CONVERSATION", "ANNOTATION", "tool_output", "retrieval", "external", "data"]

JSON = "application/json"
ERASED_TEXT = "[erased]"

_NOT_PARAMETERS = ("model", "model_name", "model_id", "tools", "functions", "_type")
_SECRET = re.compile(r"(^|_)(key|secret|password|token|credentials?|headers|authorization)$", re.I)
_TEXT_BLOCKS = ("text", "input_text", "output_text")
_MEDIA_FIELDS = ("base64", "data", "url", "image_url", "file_id", "file_data", "source", "file")


class Mark(NamedTuple):
    """Identifies a message. An erased one has only its role left."""

    role: str
    id: str | None = None
    text: bytes = b""  # A digest of its text and tool calls.
    media: bytes = b""  # And of its other blocks, such as images.


@dataclass(frozen=True, slots=True, weakref_slot=True)
class Item:
    """One write, copied out of objects that the agent may go on to change."""

    kind: Kind
    content: bytes
    media_type: str | None = None
    mark: Mark | None = None  # What has none is written each time that it comes.
    source: str | None = None
    metadata: dict[str, Any] | None = None
    by: str | None = None  # Its author, if that is not the running agent.

    @property
    def is_message(self) -> bool:
        return self.mark is not None and self.kind in ("CONVERSATION", "tool_output")

    def agent(self, running: str) -> str:
        """Return who wrote it or, for a context entry, who was given it."""
        if self.mark and self.mark.role in ("user", "system"):
            return self.mark.role
        return self.by or running

    def size(self) -> int:
        return 512 + len(self.content) + (len(encode(self.metadata)) if self.metadata else 0)

    def exact_digest(self) -> UUID:
        """Digest all of it but its id, which a runtime may add later."""
        content, metadata = self.content, dict(self.metadata or {})
        if self.media_type == MESSAGE_MEDIA_TYPE:
            body = json.loads(content)
            if "type" not in body:  # A typed item's id is its provider's, and never changes.
                body.pop("id", None)
            content = json.dumps(body, sort_keys=True).encode()
        metadata.pop("id", None)
        return digest(content, ascii((self.media_type, self.source, sorted(metadata.items()))))

    def operation(
        self, seen_by: str, running: str, ref: UUID | None = None, *, needs_exact: bool = False
    ) -> Callable[[], Operation]:
        key = MessageKey(ref or uuid4(), seen_by)
        if mark := self.mark:
            digests = digest(mark.text, mark.media), digest(mark.id) if mark.id else None
            key = MessageKey(key.ref, seen_by, *digests, self.exact_digest(), needs_exact)
        fields: dict[str, Any] = {
            "agent": self.agent(running),
            "media_type": self.media_type,
            "metadata": self.metadata,
            "message": key,
        }
        if self.kind == "CONVERSATION" or self.kind == "ANNOTATION":
            return partial(AppendMessage, type=self.kind, **fields)
        if self.kind == "data":
            return partial(AddMessageData, source=self.source, **fields)
        return partial(AddMessageContext, type=self.kind, source=self.source, **fields)


def of_body(body: Mapping[str, Any]) -> Item:
    """Take a chat message, or an item of OpenAI's Responses API."""
    mark = _mark(body)
    kind: Kind = "tool_output" if mark.role == "tool" else "CONVERSATION"
    return Item(kind, encode(body), MESSAGE_MEDIA_TYPE, mark)


def of_result(result: object, tool: str | None, details: Mapping[str, Any]) -> Item:
    metadata = {name: value for name, value in details.items() if value}
    mark = _mark({"role": "tool", "content": result, **metadata})
    return Item("tool_output", *_text_or_json(result), mark, tool, metadata)


def of_question(value: object, interrupt_id: str) -> Item:
    return _external("interrupt", value, interrupt_id)


def of_answer(value: object, id_: str | None = None) -> Item:
    return _external("resume", value, id_)


def of_tools(schemas: object) -> Item:
    content = encode(schemas)
    name = sha256(content).digest()
    return Item("data", content, JSON, Mark("tools", name.hex(), name), "tools")


def note(text: str, by: str) -> Item:
    """It is not by the agent, or the agent's context entries would bind to it."""
    return Item("ANNOTATION", utf8(text), by=by)


def mark_of(stored: Segment | Node) -> Mark | None:
    """Return the mark of a message in the record. Other writers may have added other things."""
    is_result = isinstance(stored, Node) and stored.payload.get("entry_type") == "tool_output"
    if not (is_result or stored.type == "CONVERSATION"):
        return None
    if stored.erased:
        role = stored.agent if stored.agent in ("user", "system") else "assistant"
        return Mark("tool" if is_result else role)
    if stored.text is None:
        return None
    try:
        if stored.media_type == MESSAGE_MEDIA_TYPE:
            return _mark(json.loads(stored.text))
        if is_result:
            result = json.loads(stored.text) if stored.media_type == JSON else stored.text
            return _mark({**(stored.metadata or {}), "role": "tool", "content": result})
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    return None


def call_ids(content: bytes | None, media_type: str | None) -> list[str]:
    """Return the ids of the tool calls that a message asks for."""
    message = read_stored(content, media_type) if b"call" in (content or b"") else None
    return [call.call_id for call in message.calls if call.call_id] if message else []


def without_secrets(request: Mapping[str, Any]) -> dict[str, Any]:
    """Return a request's parameters as plain JSON, but for any that may be a secret."""
    kept = {
        name: value
        for name, value in request.items()
        if value is not None and name not in _NOT_PARAMETERS and not _SECRET.search(name)
    }
    plain: dict[str, Any] = json.loads(encode(kept))
    return plain


def encode(value: object) -> bytes:
    """Write any value as JSON. That has no NaN or infinity, so those become strings."""
    try:
        encoded = msgspec.json.encode(value, enc_hook=_plain)
        if b"null" not in encoded:  # Which is how msgspec writes them.
            return encoded
        return msgspec.json.encode(_finite(msgspec.to_builtins(value, enc_hook=_plain)))
    except (UnicodeError, TypeError):  # A lone surrogate, or a key that JSON has no form for.
        loose = json.dumps(value, default=_plain, skipkeys=True)
        return json.dumps(json.loads(loose, parse_constant=str)).encode()


def utf8(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def _external(role: str, value: object, id_: str | None) -> Item:
    content, media_type = _text_or_json(value)
    mark = Mark(role, id_, sha256(role.encode() + content).digest())
    return Item("external", content, media_type, mark, role)


def _text_or_json(value: object) -> tuple[bytes, str | None]:
    return (utf8(value), None) if isinstance(value, str) else (encode(value), JSON)


def _mark(body: Mapping[str, Any]) -> Mark:
    """Leave out what applications add to a message later, or drop when they keep a history."""
    kind, id_ = body.get("type") or "message", body.get("id")
    calls = [call.get("function", call) for call in body.get("tool_calls") or ()]
    content: Any
    if kind == "function_call":
        role, content, id_ = "assistant", "", body.get("call_id")
        calls = [{"name": body.get("name"), "arguments": body.get("arguments")}]
    elif kind == "function_call_output":
        role, content, id_ = "tool", body.get("output"), body.get("call_id")
    elif "role" in body:
        role, content = (
            "system" if body["role"] == "developer" else body["role"],
            body.get("content"),
        )
    else:  # Reasoning, or a call or result of a hosted tool.
        role = "tool" if str(kind).endswith("_output") else "assistant"
        content = json.dumps({**body, "id": None}, sort_keys=True, default=_plain)
    text, media = list[str](), list[object]()
    for block in content if isinstance(content, list) else [content]:
        if isinstance(block, dict) and block.get("type") in _TEXT_BLOCKS:
            block = block.get("text")
        if isinstance(block, str):
            text.append(block)
        elif role != "assistant":
            media.append(list(_payloads(block)) or block)
    said = sha256(utf8("".join(text)) + encode([role, calls])).digest()
    id_ = None if id_ == "__fake_id__" else id_  # The Agents SDK's, for a provider that gives none.
    return Mark(str(role), str(id_) if id_ else None, said, sha256(encode(media)).digest())


def _payloads(block: object) -> Iterator[str]:
    """Yield a media block's data or address, which stay when a runtime reformats the block."""
    if isinstance(block, dict) and str(block.get("type")).endswith(("image", "url", "file")):
        for value in (block.get(name) for name in _MEDIA_FIELDS):
            if isinstance(value, str):
                yield value.partition(";base64,")[2] or value
            elif isinstance(value, dict):
                yield from _payloads({**value, "type": "file"})


def _finite(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value


def _plain(value: Any) -> object:
    return value.model_dump() if hasattr(value, "model_dump") else repr(value)
