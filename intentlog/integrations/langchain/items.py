"""Convert LangChain's messages, documents, errors and model settings to what is recorded."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    FunctionMessage,
    HumanMessage,
    RemoveMessage,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
)
from langchain_core.outputs import LLMResult

from intentlog.features.threads.items import (
    JSON,
    Item,
    encode,
    note,
    of_body,
    of_result,
    utf8,
    without_secrets,
)
from intentlog.protocol.limits import INTENT_BYTES_MAX

SOURCE = "langchain"

_ROLES = {
    HumanMessage: "user",
    AIMessage: "assistant",
    SystemMessage: "system",
    ToolMessage: "tool",
    FunctionMessage: "tool",
}
_ROLE_NAMES = ("user", "human", "assistant", "ai", "system", "developer")


def as_message(value: object) -> BaseMessage | None:
    """Read a message in any of the forms that a graph's `messages` takes."""
    match value:
        case RemoveMessage():
            return None
        case BaseMessage():
            return value
        case [str(role), str()] if role not in _ROLE_NAMES:
            return None
        case str() | [str(), str()] | {"role": str(), "content": _} | {"type": str(), "content": _}:
            try:
                return as_message(convert_to_messages([value])[0])  # type: ignore[list-item]
            except (ValueError, TypeError, LookupError, NotImplementedError):
                return None
    return None


def messages_in(state: Any) -> Sequence[BaseMessage]:
    """Return the `messages` of a graph's state, or of a node's update."""
    if is_langgraph(state, "Command"):
        state = state.update
    elif isinstance(state, list | tuple):
        updates = (
            each for each in state if isinstance(each, dict) or is_langgraph(each, "Command")
        )
        return [message for update in updates for message in messages_in(update)]
    found = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", None)
    found = found.value if is_langgraph(found, "Overwrite") and found else found
    return list(filter(None, map(as_message, found if isinstance(found, list) else [found])))


def is_langgraph(value: object, name: str) -> bool:
    """Ask without importing LangGraph, which need not be installed."""
    kinds = type(value).__mro__
    return any(kind.__name__ == name and kind.__module__.startswith("langgraph") for kind in kinds)


def role_of(message: BaseMessage) -> str:
    known = (role for kind, role in _ROLES.items() if isinstance(message, kind))
    return next(known, None) or str(getattr(message, "role", message.type))


def of_message(message: BaseMessage) -> Item:
    if (role := role_of(message)) == "tool":
        details = {name: getattr(message, name, None) for name in ("id", "tool_call_id", "status")}
        return of_result(message.content, message.name, details)
    rest = {name: value for name, value in message if value and name not in ("type", "content")}
    body = {"role": role, "content": message.content, **rest}
    if isinstance(message, AIMessage) and message.tool_calls:
        body["tool_calls"] = [
            {
                "id": call["id"],
                "type": "function",
                "function": {"name": call["name"], "arguments": encode(call["args"]).decode()},
            }
            for call in message.tool_calls
        ]
    return of_body(body)


def of_document(document: Document, query: str | None) -> Item:
    source = document.metadata.get("source") or document.id
    source = utf8(str(source)[:1024]).decode().replace("\0", "") if source else None
    details = {"query": query, "id": document.id, "metadata": document.metadata}
    if len(encoded := encode(details)) > INTENT_BYTES_MAX // 2 or b"\\ud" in encoded:
        # Metadata cannot hold these details, so they go in the content.
        whole = encode({"page_content": document.page_content, **details})
        return Item("retrieval", whole, JSON, source=source)
    content = utf8(document.page_content)
    return Item("retrieval", content, source=source, metadata=json.loads(encoded))


def of_error(error: BaseException, where: str, partial_reply: str) -> Item:
    text = f"{where} failed with {type(error).__name__}: {error}"
    if not isinstance(error, Exception):
        text = f"{where} was stopped by {type(error).__name__}."
    return note(text + (f"\nIts reply so far: {partial_reply}" if partial_reply else ""), SOURCE)


def replies_in(response: LLMResult) -> list[BaseMessage]:
    return [
        getattr(choice, "message", None) or AIMessage(choice.text)
        for choices in response.generations
        for choice in choices
    ]


def request_details(given: Mapping[str, Any], metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Return the fields of a `ModelCall` that its request has. Nothing that may be a secret is."""
    names = (metadata.get("ls_model_name"), *map(given.get, ("model", "model_name", "model_id")))
    provider = metadata.get("ls_provider") or given.get("_type")
    return {
        "provider": provider and str(provider),
        "model": next((str(name) for name in names if name), None),
        "parameters": without_secrets(given),
    }


def response_details(response: LLMResult) -> dict[str, Any]:
    reply = next(iter(replies_in(response)), None)
    usage = getattr(reply, "usage_metadata", None) or {}
    older = (response.llm_output or {}).get("token_usage") or {}
    about = {**(response.llm_output or {}), **(reply.response_metadata if reply else {})}
    model = about.get("model_name") or about.get("model")
    return {
        "response_model": model and str(model),
        "input_tokens": usage.get("input_tokens", older.get("prompt_tokens")),
        "output_tokens": usage.get("output_tokens", older.get("completion_tokens")),
    }
