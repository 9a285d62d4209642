"""A checkpoint's reference to a message, and rebuilding the message from that and the record."""

import json
from copy import deepcopy
from typing import Any, Literal
from uuid import UUID

import msgspec
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ChatMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)

from intentlog import Message
from intentlog.features.threads.items import ERASED_TEXT, JSON, Item
from intentlog.integrations.langchain.items import role_of

Form = Literal["message", "str", "tuple", "list", "dict"]

_CLASSES = {"user": HumanMessage, "assistant": AIMessage, "system": SystemMessage}
_ALIASES = {"human": "user", "ai": "assistant", "developer": "system"}


class Reference(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """It outlives the message's erasure, so it has only what a placeholder needs."""

    ref: UUID
    form: Form
    role: str  # As that form spells it.
    id: str | None
    call_ids: tuple[str | None, ...]  # Of the tool calls that it makes, or answers.


def reference_to(ref: UUID, value: Any, message: BaseMessage) -> Reference:
    """`message` is `value`, converted."""
    form: Any = "message" if value is message else type(value).__name__
    role = value[0] if form in ("tuple", "list") else role_of(message)
    if form == "dict":
        role = value.get("role", role)
    calls = [call["id"] for call in getattr(message, "tool_calls", ())]
    answered = [message.tool_call_id] if isinstance(message, ToolMessage) else []
    return Reference(ref, form, role, message.id, (*calls, *answered))


def rebuild(reference: Reference, stored: Item | Message) -> Any:
    """Return the message in its first form, or a placeholder if it is erased."""
    body = _placeholder(reference) if stored.content is None else _body(reference, stored)
    body.pop("id", None)
    body |= {"id": reference.id} if reference.id else {}
    match reference.form:
        case "str":
            return body["content"]
        case "tuple":
            return reference.role, body["content"]
        case "list":
            return [reference.role, body["content"]]
        case "dict":
            body.pop("status", None)
            return body | {"role": reference.role}
    role = body.pop("role")
    if role == "tool":
        return ToolMessage(**body)
    if calls := body.get("tool_calls"):
        body["tool_calls"] = [
            {
                "name": call["function"]["name"],
                "args": json.loads(call["function"]["arguments"]),
                "id": call["id"],
                "type": "tool_call",
            }
            for call in calls
        ]
    return _CLASSES[role](**body) if role in _CLASSES else ChatMessage(role=role, **body)


def _body(reference: Reference, stored: Item | Message) -> dict[str, Any]:
    content = stored.content or b""
    if reference.role != "tool":
        return msgspec.json.decode(content, type=dict[str, Any])
    result = msgspec.json.decode(content) if stored.media_type == JSON else content.decode()
    name = {"name": stored.source} if stored.source else {}
    return {"role": "tool", "content": result, **name, **(stored.metadata or {})}


def _placeholder(reference: Reference) -> dict[str, Any]:
    """Its tool calls stay paired with their results, but name no tool that could run."""
    role = _ALIASES.get(reference.role, reference.role)
    body: dict[str, Any] = {"role": role, "content": ERASED_TEXT}
    if role == "tool":
        return body | {"tool_call_id": next(iter(reference.call_ids), "")}
    function = {"name": "erased", "arguments": "{}"}
    calls = [{"id": id_, "type": "function", "function": function} for id_ in reference.call_ids]
    return body | ({"tool_calls": calls} if calls else {})


def copy_of(value: Any) -> Any:
    """A deep copy, which is quick for the usual message."""
    if not isinstance(value, BaseMessage) or value.__pydantic_extra__:
        return deepcopy(value)
    copied = value.__copy__()
    fields = copied.__dict__
    for name, item in fields.items():
        if item is not None and type(item) is not str:
            is_empty = type(item) in (dict, list) and not item
            fields[name] = type(item)() if is_empty else deepcopy(item)
    return copied


def is_same(one: Any, other: Any) -> bool:
    if type(one) is not type(other):
        return False
    try:
        if isinstance(one, BaseMessage):
            same_extra = one.__pydantic_extra__ == other.__pydantic_extra__
            return bool(one.__dict__ == other.__dict__ and same_extra)
        return bool(one == other)
    except (ValueError, TypeError):  # An array's `==` has no single truth.
        return False
