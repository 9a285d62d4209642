"""`IntentlogStore`: LangGraph's long-term memory, kept as a collection of documents."""

import asyncio
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple, Self
from uuid import UUID

import msgspec
from langgraph.config import get_config
from langgraph.store.base import (
    BaseStore,
    GetOp,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    TTLConfig,
    get_text_at_path,
)

from intentlog import InvalidRequest, SyncClient
from intentlog.client.blocking import Async
from intentlog.features.documents.content import Value
from intentlog.features.documents.memories import Memories
from intentlog.features.documents.model import StoredValue, Version
from intentlog.features.threads.writer import About
from intentlog.integrations import run_metadata
from intentlog.integrations.client_loop import OnClientLoop, default_client
from intentlog.protocol.limits import QUERY_CHARS_MAX

Namespace = tuple[str, ...]


class MemoryVersion(NamedTuple):
    version: int
    value: dict[str, Any] | None  # None if this version deleted the memory.
    author: str
    created_at: datetime
    episode_id: UUID
    node_id: UUID


class IntentlogStore(BaseStore):
    """Keeps every version of each memory in the record, and searches the current ones.

    A memory is about the subject that `subject` gives for its namespace or, failing that, the one
    under `subject_key` in the running graph's metadata. `fields` are the paths that are searched,
    if not all. `client` is made from the environment unless given.
    """

    supports_ttl = True

    def __init__(
        self,
        *,
        client: SyncClient | None = None,
        agent: str = "assistant",
        subject: Callable[[Namespace], str | None] | None = None,
        subject_key: str | None = run_metadata.SUBJECT_KEY,
        labels: Mapping[str, str] | None = None,
        fields: Sequence[str] | None = None,
        ttl: TTLConfig | None = None,
        collection: str = "memories",
    ) -> None:
        self._agent = run_metadata.check_agent(agent)
        self._subject, self._subject_key = subject, subject_key
        self._labels = dict(labels or {})
        self._fields = fields
        self.ttl_config = ttl
        self.client = client or default_client()
        self._loop = OnClientLoop(self.client, partial(Memories, name=collection))

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        return self._loop.call(self._work(list(ops)))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await self._loop.acall(self._work(list(ops)))

    def find(
        self,
        namespace_prefix: Namespace = (),
        *,
        subject: str | None = None,
        labels: Mapping[str, str] | None = None,
        query: str | None = None,
        filter: dict[str, Any] | None = None,
        limit: int = 10,
        offset: int = 0,
    ) -> list[SearchItem]:
        """`search`, among the memories with this subject and these labels. It refreshes no TTL."""
        op = SearchOp(namespace_prefix, filter, limit, offset, query, False)
        about = {"subject": subject, "labels": dict(labels) if labels else None}
        return self._loop.call(lambda memories: _search(memories, op, **about))

    def history(self, namespace: Namespace, key: str) -> list[MemoryVersion]:
        """Return a memory's versions that are not erased, oldest first."""
        return self._loop.call(partial(_history, namespace, key))

    async def ahistory(self, namespace: Namespace, key: str) -> list[MemoryVersion]:
        return await self._loop.acall(partial(_history, namespace, key))

    def erase(self, namespace: Namespace, key: str, *, authority: str, request_id: str) -> int:
        """Erase a memory's versions for good, with its namespace and key. Return how many."""
        versions = self.history(namespace, key)
        for wait in ("committed", "complete"):
            for version in versions:
                self.client.episode(version.episode_id).erase(
                    version.node_id, authority=authority, request_id=request_id, wait=wait
                )
        return len(versions)

    def __deepcopy__(self, _: object) -> Self:
        return self

    def _work(self, ops: Sequence[Op]) -> Callable[[Memories], Async[list[Result]]]:
        """The run's config and the caller's values are read here, in the caller's thread."""
        config: Mapping[str, Any] = {}
        with suppress(RuntimeError):  # No graph is running.
            config = get_config()
        about = run_metadata.about_run(config, self._agent, self._subject_key)
        last_puts = {(op.namespace, op.key): op for op in ops if isinstance(op, PutOp)}
        puts = [self._put(op, about) for op in last_puts.values()]

        async def work(memories: Memories) -> list[Result]:
            results = await asyncio.gather(*(_read(memories, op) for op in ops))
            # The first may have to open an episode. The others then keep their order.
            for some in (puts[:1], puts[1:]):
                await asyncio.gather(*(put(memories) for put in some))
            return results

        return work

    def _put(self, op: PutOp, run: About) -> Callable[[Memories], Any]:
        subject = (self._subject and self._subject(op.namespace)) or run.subject
        about = About(run.agent, subject, {**(run.labels or {}), **self._labels})
        value = None
        if op.value is not None:
            plain, paths = _plain(dict(op.value)), op.index or self._fields
            texts = (text for path in paths or () for text in get_text_at_path(plain, path))
            value = Value(plain, "\n".join(texts) if paths else None)
        options = {"index": op.index is not False, "ttl_seconds": op.ttl * 60 if op.ttl else None}
        return lambda memories: memories.put(op.namespace, op.key, value, about, **options)


async def _read(memories: Memories, op: Op) -> Result:
    match op:
        case GetOp():
            found = await memories.get(op.namespace, op.key, op.refresh_ttl)
            return Item(**_fields_of(found)) if found else None
        case SearchOp():
            return await _search(memories, op)
        case ListNamespacesOp():
            patterns: dict[str, list[tuple[str | None, ...]]] = {"prefix": [], "suffix": []}
            for kind, path in op.match_conditions or ():
                patterns[kind].append(tuple(None if label == "*" else label for label in path))
            ends = {"prefixes": patterns["prefix"], "suffixes": patterns["suffix"]}
            return await memories.namespaces(op.offset, op.limit, **ends, max_depth=op.max_depth)
    return None


async def _search(memories: Memories, op: SearchOp, **about: Any) -> list[SearchItem]:
    found = await memories.search(
        op.offset,
        op.limit,
        prefix=tuple(op.namespace_prefix),
        where=_plain(op.filter) if op.filter else None,
        query=op.query[:QUERY_CHARS_MAX] if op.query else None,
        refresh_ttl=op.refresh_ttl,
        **about,
    )
    return [SearchItem(**_fields_of(document), score=document.score) for document in found]


async def _history(namespace: Namespace, key: str, memories: Memories) -> list[MemoryVersion]:
    return [_version(version) async for version in memories.history(namespace, key)]


def _version(v: Version) -> MemoryVersion:
    value = _value_of(v.content) if v.content else None
    return MemoryVersion(v.version, value, v.author, v.created_at, v.episode_id, v.node_id)


def _fields_of(document: StoredValue) -> dict[str, Any]:
    return {
        "namespace": document.namespace,
        "key": document.id,
        "value": _value_of(document.content),
        "created_at": document.created_at,
        "updated_at": document.updated_at,
    }


def _value_of(content: bytes) -> dict[str, Any]:
    return msgspec.json.decode(content, type=Value).value


def _plain(value: Mapping[str, Any]) -> dict[str, Any]:
    """Tuples, dates and the like take the forms that JSON has for them."""
    try:
        plain: dict[str, Any] = json.loads(
            json.dumps(value, allow_nan=False, default=msgspec.to_builtins)
        )
    except (ValueError, TypeError, RecursionError):
        raise InvalidRequest(
            "A memory's value and a filter are JSON: no NaN, no infinity, and no object that JSON "
            "has no form for. Nothing was done."
        ) from None
    return plain
