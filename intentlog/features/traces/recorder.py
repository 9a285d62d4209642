"""Record one thread's steps: first the messages that it lacks, and then the calls."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby, islice
from typing import NamedTuple
from uuid import UUID, uuid4

from more_itertools import chunked
from msgspec.structs import replace

from intentlog.api.caller import Caller
from intentlog.features.calls import shown
from intentlog.features.calls.api import call_info, last_chain
from intentlog.features.calls.model import ModelCall, ModelCallContent, ToolCall
from intentlog.features.calls.rules import RecordModelCall, RecordToolCall
from intentlog.features.threads import sql as threads
from intentlog.features.threads.api import messages_at
from intentlog.features.threads.client import ATTEMPTS_MAX, keeps_moving
from intentlog.features.threads.items import call_ids, encode
from intentlog.features.threads.model import ThreadInfo
from intentlog.features.traces.episode_writes import Write, write
from intentlog.features.traces.matching import Named, Refs
from intentlog.features.traces.messages import SOURCE
from intentlog.features.traces.model import Step
from intentlog.protocol.errors import EpisodeFinished, IntentlogError, InvalidRequest, Refused
from intentlog.protocol.limits import NAME_CHARS_MAX
from intentlog.protocol.operations.base import Operation
from intentlog.protocol.operations.finish import Finish
from intentlog.protocol.operations.open import Open
from intentlog.protocol.rows import NodeKey
from intentlog.protocol.threads import covers
from intentlog.protocol.wire import Receipt
from intentlog.stores.thread_pool import in_thread

_HISTORY_SOURCE = f"{SOURCE}-history"
_ROUNDS_MAX = 16  # A model call builds on one that has committed, so each round is a commit.


class _Work(NamedTuple):
    """What a thread still lacks of some steps."""

    refs: Refs
    messages: dict[UUID, Write]  # By ref.
    calls: list[tuple[Step, list[Named]]]
    by_step: list[list[UUID]]  # All the refs of each step.


class ThreadRecorder:
    def __init__(self, caller: Caller, key: str, secret: bytes) -> None:
        self._caller = caller
        self._database = caller.stores.database
        self._key = key
        self._secret = secret
        self._nodes: dict[UUID, NodeKey] = {}  # By ref.
        self._made: set[UUID] = set()  # The refs that made a node of their own, just now.
        self._refusals: dict[UUID, IntentlogError] = {}  # By ref.

    async def record(self, steps: Sequence[Step]) -> list[IntentlogError]:
        """Return an error for each step that can never be recorded whole."""
        errors: list[IntentlogError] = []
        for _, alike in groupby(steps, lambda step: (step.subject, step.labels)):
            errors += await self._record_alike(list(alike))
        return errors

    async def _record_alike(self, steps: list[Step]) -> list[IntentlogError]:
        first = steps[0]
        for _ in range(2 * ATTEMPTS_MAX):
            thread = await threads.thread(self._database, self._caller.workspace_id, self._key)
            fits = thread and covers(thread.subject, thread.labels, first.subject, first.labels)
            work = await self._plan(thread, steps) if thread else None
            if work and not (work.messages or work.calls) and (fits or first.call):
                return []  # They have come before, and need no episode.
            try:
                if not (thread and work and thread.is_open):
                    about = (first.subject, first.labels or None, self._key)
                    await self._write_one(
                        uuid4(), Open(_agent(first), self._key, None, None, *about)
                    )
                elif not fits:
                    await self._write_one(thread.episode_id, Finish())
                else:
                    await self._write(thread.episode_id, work.messages)
                    await self._write_calls(thread.episode_id, work.refs, work.calls)
                    errors = (filter(None, map(self._refusals.get, refs)) for refs in work.by_step)
                    return [error for some in errors for error in islice(some, 1)]
            except EpisodeFinished:
                continue  # What was written has its ref, and the next episode takes the rest.
            except (Refused, InvalidRequest) as refusal:
                return [refusal] * len(steps)
        raise keeps_moving()

    async def _write_one(self, episode_id: UUID, operation: Operation) -> None:
        [result] = await write(self._caller, episode_id, [(operation, b"")])
        if isinstance(result, IntentlogError):
            raise result

    async def _plan(self, thread: ThreadInfo, steps: list[Step]) -> _Work:
        refs = Refs(self._secret, thread.thread_id, thread.erasure_count)
        named = await in_thread(lambda: [refs.of_items(step) for step in steps])
        its_refs = [
            [
                refs.of_call(step),
                *(ref for one in items for ref in (one.origin, one.history) if ref),
            ]
            for step, items in zip(steps, named, strict=True)
        ]
        wanted = list({ref for some in its_refs for ref in some})
        self._nodes = await threads.nodes_of_refs(self._database, thread.thread_id, wanted)
        new = [
            pair
            for pair in zip(steps, named, strict=True)
            if refs.of_call(pair[0]) not in self._nodes
        ]
        messages: dict[UUID, Write] = {}
        for step, items in new:
            for ref, one in self._messages(step, items, messages):
                messages[ref] = one
        return _Work(refs, messages, [pair for pair in new if pair[0].call], its_refs)

    def _messages(
        self, step: Step, items: list[Named], planned: dict[UUID, Write]
    ) -> Iterator[tuple[UUID, Write]]:
        for item, origin, history in items:
            for source, ref in ((SOURCE, origin), (_HISTORY_SOURCE, history)):
                if ref and ref not in self._nodes and ref not in planned:
                    # Histories drop reasoning, so one that came first must not stand for this.
                    exact = ref == origin and b'"reasoning_content"' in item.content
                    yield (
                        ref,
                        (
                            item.operation(source, _agent(step), ref, needs_exact=exact)(),
                            item.content,
                        ),
                    )

    async def _write(self, episode_id: UUID, writes: dict[UUID, Write]) -> None:
        results = await write(self._caller, episode_id, list(writes.values()))
        for ref, result in zip(writes, results, strict=True):
            if not isinstance(result, Receipt):
                self._refusals[ref] = result
            elif result.details:  # The thread had it already.
                self._nodes[ref] = NodeKey(UUID(result.details["episode_id"]), result.node_id)
            else:
                self._nodes[ref] = NodeKey(episode_id, result.node_id)
                self._made.add(ref)

    def _node(self, named: Named) -> NodeKey | None:
        ref = named.origin if named.origin in self._made else named.history or named.origin
        return self._nodes.get(ref) if ref else None

    async def _write_calls(
        self, episode_id: UUID, refs: Refs, steps: list[tuple[Step, list[Named]]]
    ) -> None:
        if not steps:
            return
        chain = (await last_chain(self._caller, episode_id)).links
        first = steps[0][0].call
        requests = (
            await self._requests(chain) if isinstance(first, ToolCall) and first.call_id else {}
        )
        for some in chunked(steps, math.ceil(len(steps) / _ROUNDS_MAX)):
            writes, last = dict[UUID, Write](), None
            for step, items in some:
                ref, nodes = refs.of_call(step), list(map(self._node, items))
                given, count = nodes[: len(step.shown)], len(step.shown)
                made = [
                    (item, node)
                    for item, node in zip(step.output, nodes[count:], strict=False)
                    if node and item.mark
                ]
                if isinstance(call := step.call, ModelCall):
                    change, kept = shown.change_after(chain, given)
                    tools, last = nodes[-1] if step.tools else None, (ref, change, kept, given)
                    call = replace(call, tools=tools, outputs=[node for _, node in made])
                    writes[ref] = (
                        RecordModelCall(_agent(step), ref=ref),
                        encode(ModelCallContent(call, change)),
                    )
                    requests |= {
                        id_: n for i, n in made for id_ in call_ids(i.content, i.media_type)
                    }
                elif call:
                    request = requests.get(call.call_id or "")
                    arguments, result = (
                        None if request else call.arguments,
                        made[0][1] if made else None,
                    )
                    call = replace(call, request=request, arguments=arguments, result=result)
                    writes[ref] = RecordToolCall(_agent(step), ref=ref), encode(call)
            await self._write(episode_id, writes)
            if last and last[0] in self._made:
                chain = [*last[2], shown.Link(self._nodes[last[0]], last[1].number, last[3])]

    async def _requests(self, chain: Sequence[shown.Link]) -> dict[str, NodeKey]:
        """Return the messages in which the thread's last model call asked for tools, by call id."""
        last = (await call_info(self._caller, chain[-1].call)).model_call if chain else None
        outputs = (
            (await messages_at(self._caller, last.outputs)).items if last and last.outputs else []
        )
        return {
            id_: NodeKey(message.episode_id, message.node_id)
            for message in outputs
            for id_ in call_ids(message.content, message.media_type)
        }


def _agent(step: Step) -> str:
    service = str(step.span.resource.get("service.name") or "")
    return step.agent or service.replace("\0", "").strip()[:NAME_CHARS_MAX] or "agent"
