"""Each table's columns, and its rows, read page by page."""

from collections.abc import AsyncIterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from intentlog import CallInfo, Client, EpisodeInfo, Node, Segment
from intentlog.protocol.fields import json_text
from intentlog.protocol.limits import PAGE_ITEMS_MAX
from intentlog.protocol.messages.model import ChatMessage, Part
from intentlog.protocol.text import readable

Filters = Mapping[str, Any]

_AS_IN_INFO = (
    "thread",
    "title",
    "agent",
    "status",
    "subject",
    "labels",
    "segment_count",
    "created_at",
)


class EpisodeRow(NamedTuple):
    episode_id: str
    thread: str | None
    title: str
    agent: str
    status: str
    subject: str | None
    labels: dict[str, str]
    segment_count: int
    created_at: datetime
    sealed_at: datetime | None
    episode_root: str | None
    predecessor_id: str | None
    erased: bool


class MessageRow(NamedTuple):
    episode_id: str
    node_id: str
    sequence_index: int | None  # None for a tool's result that is a context entry.
    created_at: datetime
    type: str
    agent: str
    role: str | None
    text: str | None
    reasoning: str | None
    calls: str | None  # JSON.
    results: str | None  # JSON.
    erased: bool


class CallRow(NamedTuple):
    episode_id: str
    node_id: str
    trace_id: str | None
    type: str
    name: str | None
    status: str
    error_type: str | None
    agent: str
    started_at: datetime
    seconds: float
    provider: str | None = None
    input_tokens: int | None = None
    output_tokens: int | None = None
    call_id: str | None = None
    arguments: str | None = None  # JSON. None if the message `request_id` has them.
    request_id: str | None = None
    result_id: str | None = None


async def episodes(client: Client, only: Filters) -> AsyncIterator[EpisodeRow]:
    async for info in _matching(client, only):
        yield EpisodeRow(
            episode_id=str(info.episode_id),
            sealed_at=info.seal.sealed_at if info.seal else None,
            episode_root=info.seal.episode_root_hash if info.seal else None,
            predecessor_id=_text(info.predecessor_id),
            erased=bool(info.erased_at),
            **{name: getattr(info, name) for name in _AS_IN_INFO},
        )


async def messages(client: Client, only: Filters) -> AsyncIterator[MessageRow]:
    async for info in _matching(client, only):
        episode = client.episode(info.episode_id)
        if info.segment_count:
            async for segment in episode.segments():
                yield _message(segment)
        if info.node_count:
            async for entry in episode.nodes("context"):
                if entry.payload.get("entry_type") == "tool_output":
                    yield _message(entry)


async def calls(client: Client, only: Filters) -> AsyncIterator[CallRow]:
    async for info in client.calls(**only, limit=PAGE_ITEMS_MAX):
        if row := _call(info):
            yield row


async def _matching(client: Client, only: Filters) -> AsyncIterator[EpisodeInfo]:
    if "episode_id" in only:
        yield await client.episode(only["episode_id"]).info()
        return
    async for info in client.episodes(**only):
        yield info


def _message(stored: Segment | Node) -> MessageRow:
    text = None if stored.content is None else readable(stored.content, stored.media_type)
    message, index = stored.message, stored.sequence_index if isinstance(stored, Segment) else None
    if isinstance(stored, Node) and text is not None and not message:
        call_id = (stored.metadata or {}).get("tool_call_id")
        message = ChatMessage("tool", [Part("result", text, stored.source, _text(call_id))])
    return MessageRow(
        episode_id=str(stored.episode_id),
        node_id=str(stored.node_id),
        sequence_index=index,
        created_at=stored.created_at,
        type=stored.type,
        agent=stored.agent,
        role=message.role if message else None,
        text=message.text if message else text,
        reasoning=message.reasoning or None if message else None,
        calls=json_text(message.calls or None) if message else None,
        results=json_text(message.results or None) if message else None,
        erased=stored.erased,
    )


def _call(info: CallInfo) -> CallRow | None:
    if not (call := info.model_call or info.tool_call):
        return None
    row = CallRow(
        *(str(info.episode_id), str(info.node_id), call.trace_id, info.type, None),
        *(call.status, call.error_type, info.agent, call.started_at, call.seconds),
    )
    if model := info.model_call:
        return row._replace(
            name=model.model or model.response_model,
            provider=model.provider,
            input_tokens=model.input_tokens,
            output_tokens=model.output_tokens,
        )
    if not (tool := info.tool_call):
        return None
    return row._replace(
        name=tool.tool,
        call_id=tool.call_id,
        arguments=json_text(tool.arguments),
        request_id=_text(tool.request and tool.request.node_id),
        result_id=_text(tool.result and tool.result.node_id),
    )


def _text(value: object) -> str | None:
    return None if value is None else str(value)


TABLES: dict[str, tuple[Any, Any]] = {
    "episodes": (EpisodeRow, episodes),
    "messages": (MessageRow, messages),
    "calls": (CallRow, calls),
}
