"""Write checkpoints and tasks' writes, each after the messages that it refers to."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID, uuid4

import msgspec
from langgraph.checkpoint.base import WRITES_IDX_MAP, Checkpoint
from langgraph.checkpoint.serde.types import INTERRUPT, RESUME
from langgraph.constants import START
from msgspec.structs import replace

from intentlog import Client, EpisodeErased
from intentlog.features.checkpoints.rules import SaveCheckpoint
from intentlog.features.threads.items import Item, of_answer, of_question
from intentlog.features.threads.model import ThreadHead, digest
from intentlog.features.threads.writer import About, Outgoing
from intentlog.integrations.langgraph import records, values
from intentlog.integrations.langgraph.grouping import Grouping
from intentlog.integrations.langgraph.loading import Loader
from intentlog.integrations.langgraph.message_table import SOURCE
from intentlog.integrations.langgraph.records import Record, Value
from intentlog.integrations.langgraph.runs import Run
from intentlog.integrations.langgraph.serializing import Serializer
from intentlog.integrations.langgraph.thread_cache import Saved, ThreadCache, ThreadState
from intentlog.integrations.run_metadata import thread_key
from intentlog.protocol.rows import NodeKey

_NO_TASK = str(UUID(int=0))  # Under this id, LangGraph writes a run's input.


class Target(NamedTuple):
    """Where a write goes."""

    serializer: Serializer
    thread_id: object
    namespace: str
    checkpoint_id: str | None  # The one that it follows.
    about: About
    run: Run | None = None  # If LangGraph's own loop is the writer, so more will follow.


class Writer:
    def __init__(
        self, client: Client, cache: ThreadCache, loader: Loader, grouping: Grouping
    ) -> None:
        self._client = client
        self._cache = cache
        self._loader = loader
        self._grouping = grouping

    async def checkpoint(
        self,
        target: Target,
        checkpoint: Checkpoint,
        metadata: Mapping[str, Any],
        changed: Mapping[str, object],
    ) -> None:
        serializer, thread_id, namespace, parent_id, about, _ = target
        key, id_ = thread_key(thread_id), checkpoint["id"]
        with self._dropping_if_erased(key):
            parent = await self._parent(target)
            state, unsent = self._cache.state(key), list[Outgoing]()
            raws = _unchanged(serializer, parent, checkpoint, changed)
            kept = {name: parent.values[name] for name in raws} if parent else {}
            for name, value in checkpoint["channel_values"].items():
                if name not in raws:
                    table = state.messages
                    raws[name] = values.encode(name, value, table, serializer, about.agent, unsent)
        rest = serializer.dumps({k: v for k, v in checkpoint.items() if k != "channel_values"})
        record = Record(1, {}, namespace, parent_id, rest, serializer.dumps(metadata))
        run = digest(str(metadata["run_id"])) if metadata.get("run_id") else None
        fields = {"checkpoint_id": id_, "run": run}

        async def save(wait: Callable[[str], Awaitable[None]]) -> None:
            with self._dropping_if_erased(key):
                await wait(key)
                saved = await self._write(state, target, record, raws, parent, unsent, fields)
                await self._grouping.settle((key, namespace, parent_id))
            state.remember(saved)
            self._cache.count(state)

        if target.run and metadata.get("source") == "input" and START in changed:
            like = parent and parent._replace(record=record, values=kept)
            self._grouping.start_input((key, namespace, id_), like, save(self._grouping.linger))
        else:
            await save(self._grouping.release)

    async def _parent(self, target: Target) -> Saved | None:
        serializer, thread_id, namespace, parent_id, *_ = target
        key = thread_key(thread_id)
        if pending := self._grouping.input((key, namespace, parent_id)):
            return pending[0]
        if parent_id and not self._cache.state(key).saved(namespace, parent_id):
            await self._loader.one(serializer, thread_id, namespace, parent_id, include_hidden=True)
        return self._cache.state(key).saved(namespace, parent_id)

    async def writes(
        self, target: Target, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str
    ) -> None:
        serializer, thread_id, namespace, checkpoint_id, about, run = target
        key = thread_key(thread_id)
        with self._dropping_if_erased(key):
            state = self._cache.state(key)
            asked = () if serializer.encrypts else _interrupts(writes, task_id)
            unsent = [_outgoing(item, about.agent) for item in asked]
            raws = {
                str(place): values.encode(
                    name, value, state.messages, serializer, about.agent, unsent
                )
                for place, (name, value) in enumerate(writes)
            }
            places = [(WRITES_IDX_MAP.get(name, n), name) for n, (name, _) in enumerate(writes)]
            record = Record(1, {}, namespace, task_id=task_id, task_path=task_path, writes=places)
            fields = {"checkpoint_id": checkpoint_id, "is_writes": True}
            if run:
                await self._grouping.linger(key)
            await self._write(state, target, record, raws, None, unsent, fields)
            await self._grouping.settle((key, namespace, checkpoint_id))

    async def _write(
        self,
        state: ThreadState,
        target: Target,
        record: Record,
        raws: Mapping[str, bytes],
        parent: Saved | None,
        unsent: Sequence[Outgoing],
        fields: Mapping[str, Any],
    ) -> Saved:
        run = target.run

        async def attempt(head: ThreadHead) -> Saved:
            if run and run.episode_id != head.episode_id:  # Any later erasure takes this one too.
                await run.check_not_erased(self._client)
                run.episode_id = head.episode_id
            own = parent.values if parent and parent.node.episode_id == head.episode_id else {}
            # A subgraph starts with its parent's messages, and hands them all back at its end.
            like = _root_messages(state, head) if record.namespace or record.writes else None
            earlier = {name: own[name] for name in raws if name in own and own[name].chain}
            stored = {
                name: records.store(raw, earlier.get(name, like), is_own=name in earlier)
                for name, raw in raws.items()
            }
            whole = replace(record, values=stored)
            operation = partial(
                SaveCheckpoint,
                agent=target.about.agent,
                media_type=records.MEDIA_TYPE,
                namespace=digest(record.namespace),
                bases=whole.bases(),
                **fields,
            )
            content = _encoder.encode(whole)
            node_id = (
                await state.writer.commit(head.episode_id, operation, content, unsent)
            ).node_id
            saved = {
                name: records.as_saved(node_id, name, raw, stored[name], earlier.get(name, like))
                for name, raw in raws.items()
            }
            return Saved(fields["checkpoint_id"], NodeKey(head.episode_id, node_id), whole, saved)

        before_opening = partial(run.check_not_erased, self._client) if run else None
        return await state.writer.write(target.about, attempt, before_opening)

    @contextmanager
    def _dropping_if_erased(self, key: str) -> Iterator[None]:
        try:
            yield
        except EpisodeErased:
            self._cache.drop(key)
            raise


_encoder = msgspec.msgpack.Encoder(uuid_format="bytes")


def _unchanged(
    serializer: Serializer,
    parent: Saved | None,
    checkpoint: Checkpoint,
    changed: Mapping[str, object],
) -> dict[str, bytes]:
    """Return the parent's values of the channels that are still at its versions."""
    if parent is None:
        return {}
    before, now = serializer.loads(parent.record.checkpoint), checkpoint["channel_versions"]
    return {
        name: value.raw
        for name, value in parent.values.items()
        if name not in changed and name in now and now[name] == before["channel_versions"].get(name)
    }


def _root_messages(state: ThreadState, head: ThreadHead) -> Value | None:
    root = state.newest.get("")
    return root.values.get("messages") if root and root.node.episode_id == head.episode_id else None


def _interrupts(writes: Sequence[tuple[str, Any]], task_id: str) -> Iterator[Item]:
    """Yield the answers that a task has been given, and then what it asks now."""
    for name, value in writes:
        if name == RESUME and task_id != _NO_TASK and isinstance(value, list):
            yield from (of_answer(answer, f"{task_id}/{n}") for n, answer in enumerate(value))
    for name, value in writes:
        if name == INTERRUPT and isinstance(value, list | tuple):
            yield from (of_question(ask.value, ask.id) for ask in value if hasattr(ask, "id"))


def _outgoing(item: Item, agent: str) -> Outgoing:
    ref = uuid4()
    return Outgoing(ref, item.operation(SOURCE, agent, ref), item.content)
