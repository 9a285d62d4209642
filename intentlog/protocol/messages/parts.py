"""Split a message's content into parts, without its ids and blobs.

Formats borrow each other's blocks, so one table reads them all.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from intentlog.protocol.charsets import encodable
from intentlog.protocol.messages.model import Part, PartKind

_REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking", "thoughts")
# The fields that hold text, or blocks that do, in the order in which they are read.
_FIELDS = (
    *("message", "payload", "kwargs"),
    *(*_REASONING_FIELDS, "summary", "user_profile", "user_instructions"),
    *("title", "content", "parts", "text", "value", "result", "output", "transcript", "refusal"),
    *("audio", "tool_calls", "invalid_tool_calls", "function", "function_call"),
)
_REASONING = ("thinking", "reasoning", "thoughts", "reasoning_recap")
_RESULTS = ("tool_result", "tool-result", "tool_call_response", "tool-return", "retry-prompt")
_PLACEHOLDERS = {
    **dict.fromkeys(("image", "image_url", "input_image", "image_asset_pointer"), "[image]"),
    **dict.fromkeys(("audio", "input_audio", "audio_asset_pointer"), "[audio]"),
    **dict.fromkeys(("document", "file", "input_file", "blob", "binary"), "[file]"),
}
_CALL_IDS = ("call_id", "tool_call_id", "toolCallId", "tool_use_id", "id")
_DATA_URL = re.compile(r"data:([\w/+.-]{1,100});base64,[A-Za-z0-9+/=]+")
_BLOB = re.compile(r'"[A-Za-z0-9+/=_-]{2000,}"')


def parts_of(value: Any, kind: PartKind = "text") -> Iterator[Part]:
    match value:
        case Part():
            yield value
        case str() if value:
            yield Part(kind, _clean(value))
        case list() | tuple():
            for item in value:
                yield from parts_of(item, kind)
        case dict():
            yield from _block(value, kind)


def call(name: object, arguments: object, fields: Mapping[str, Any]) -> Part:
    """`fields` has the call's id, under any of its usual names."""
    return Part("call", as_text(arguments), _clean(str(name)), _call_id(fields))


def result(content: object, fields: Mapping[str, Any], *, failed: bool = False) -> Part:
    """`fields` has the call's id, the tool's name and its status, under their usual names."""
    is_blocks = isinstance(content, list) and all(map(_is_block, content))
    text = "\n".join(map(str, parts_of(content))) if is_blocks else as_text(content)
    name = fields.get("name") or fields.get("tool_name") or fields.get("toolName")
    failed = failed or fields.get("is_error") is True or fields.get("status") in ("error", "failed")
    return Part(
        "result", text, _clean(name) if isinstance(name, str) else None, _call_id(fields), failed
    )


def beside(block: Mapping[str, Any], *used: str, kind: PartKind = "text") -> list[Part]:
    """Return what a block says in its other fields than those that were `used`."""
    return [
        part
        for name in _FIELDS
        if name in block and name not in used
        for part in parts_of(block[name], "reasoning" if name in _REASONING_FIELDS else kind)
    ]


def as_text(value: object) -> str:
    if value is None or isinstance(value, str):
        return _clean(value or "")
    return _clean(_BLOB.sub('"[data]"', json.dumps(value, ensure_ascii=False)))


def _block(block: dict[str, Any], kind: PartKind) -> Iterator[Part]:
    type_ = str(block.get("type") or block.get("part_kind") or block.get("content_type"))
    match block:
        case {"function": {"name": name, "arguments": arguments}}:
            yield from beside(block, "function", kind=kind)
            yield call(name, arguments, block)
        case {"functionCall": dict(inner)} | {"function_call": {"args": _} as inner}:
            yield from beside(block, "function_call", kind=kind)
            yield call(inner.get("name"), inner.get("args"), inner)
        case {"functionResponse": dict(inner)} | {"function_response": dict(inner)}:
            yield result(inner.get("response"), inner)
            yield from beside(block, kind=kind)
        case {"output": {"type": str(how), "value": output}} if type_ == "tool-result":
            yield result(output, block, failed=how.startswith("error"))
            yield from beside(block, "output", kind=kind)
        case _ if type_ in _RESULTS or type_.endswith(("_tool_result", "-tool-return")):
            names = ("content", "response", "result", "output")
            field = next((name for name in names if block.get(name) is not None), "content")
            yield result(block.get(field), block, failed=type_ == "retry-prompt")
            yield from beside(block, field, kind=kind)
        case {"type": "document", "source": {"type": "text" | "content"} as source}:
            yield from parts_of([block.get("title"), source.get("data"), source.get("content")])
        case {"type": "redacted_thinking"}:
            yield Part("reasoning", "[redacted thinking]")
        case {"inlineData": _} | {"inline_data": _} | {"kind": "binary"}:
            yield Part(kind, "[file]")
            yield from beside(block, kind=kind)
        case _ if type_ in _PLACEHOLDERS:
            yield Part(kind, _PLACEHOLDERS[type_])
        case {"role": "tool" | "function", "content": content} if not _has_results(content):
            yield result(content, block)
            yield from beside(block, "content", kind=kind)
        case _ if (found := _as_call(block)) is not None:
            yield found
        case _:
            is_reasoning = type_ in _REASONING or block.get("thought") is True
            yield from _fields(block, "reasoning" if is_reasoning else kind)


def _as_call(block: dict[str, Any]) -> Part | None:
    name = block.get("name") or block.get("tool_name") or block.get("toolName")
    field = next((field for field in ("arguments", "input", "args") if field in block), None)
    is_call = "content" not in block and (field or block.get("type") == "tool_call")
    if is_call and isinstance(name, str):
        return call(name, block.get(field or ""), block)
    return None


def _fields(block: dict[str, Any], kind: PartKind) -> Iterator[Part]:
    found = beside(block, kind=kind)
    if isinstance(data := block.get("data"), dict) and "content" in data:
        found += parts_of(data, kind)
    if isinstance(extra := block.get("additional_kwargs"), dict):
        # LangChain keeps reasoning here, and older versions their calls.
        has_calls = bool(block.get("tool_calls"))
        found += (p for p in _fields({**extra, "role": ""}, kind) if not (has_calls and p.name))
    if block.get("tool_calls") and isinstance(block.get("content"), list):
        # LangChain repeats a provider's own blocks as its `tool_calls`.
        found = list({replace(part, call_id=None): part for part in found}.values())
    if not found and block and "role" not in block and block.keys().isdisjoint(_FIELDS):
        found = [Part(kind, as_text(block))]  # A block of an unknown kind is shown as it is.
    yield from found


def _is_block(value: object) -> bool:
    """Is it for reading, and not an item of a tool's own data?"""
    if not isinstance(value, dict):
        return isinstance(value, str)
    return "type" in value or "functionResponse" in value or value.keys() == {"text"}


def _has_results(content: object) -> bool:
    blocks = content if isinstance(content, list) else ()
    return any(isinstance(block, dict) and block.get("type") in _RESULTS for block in blocks)


def _call_id(fields: Mapping[str, Any]) -> str | None:
    found = (fields[name] for name in _CALL_IDS if isinstance(fields.get(name), str))
    return next(map(_clean, found), None)


def _clean(text: str) -> str:
    return encodable(_DATA_URL.sub(r"[\1]", text))
