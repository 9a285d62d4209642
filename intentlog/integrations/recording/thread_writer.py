"""Write one thread's events to whichever of its episodes is open."""

import logging
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from math import inf
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

from msgspec.structs import replace
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_exponential

from intentlog import (
    BadSetup,
    EpisodeErased,
    EpisodeFinished,
    Forbidden,
    IntentlogError,
    InvalidRequest,
    KeyConflict,
    KeyErased,
    NotFound,
    SyncClient,
    SyncPending,
    ThreadInfo,
    Unavailable,
)
from intentlog.features.calls import shown
from intentlog.features.calls.model import ModelCall, ModelCallContent, ToolCall
from intentlog.features.calls.rules import RecordModelCall, RecordToolCall
from intentlog.features.threads.client import ATTEMPTS_MAX, keeps_moving
from intentlog.features.threads.items import Item, Kind, call_ids, encode, note
from intentlog.features.threads.writer import About
from intentlog.integrations.recording.catch_up import Follower
from intentlog.integrations.recording.events import Event, Invocation, Prompt
from intentlog.protocol.operations.base import Operation
from intentlog.protocol.rows import NodeKey
from intentlog.protocol.threads import covers

T = TypeVar("T")
Result = NodeKey | IntentlogError

log = logging.getLogger("intentlog")

_RETRY_SECONDS = 3600  # How long one call waits out an outage.
_REMEMBERED_MAX = 1024  # Of tool calls, and of sets of tools.


class _Write(NamedTuple):
    operation: Callable[..., Operation]
    content: bytes
    key: str | None = None


class ThreadWriter:
    """Only one worker uses it at a time. Every call may block."""

    def __init__(self, client: SyncClient, key: str, source: str) -> None:
        """`source` names the runtime, which is also the author of notes."""
        self._client = client
        self._key = key
        self._source = source
        self._follower = Follower(client)
        self._run: Invocation | None = None
        self._episode_id: UUID | None = None  # The newest that is known.
        self._accepted: About | None = None  # What that episode takes, while it is open.
        self._began = 0.0  # When the run that is being written did.
        self._erased_between = (-inf, -inf)  # The thread's last erasure, by this process's clock.
        self._chain: list[shown.Link] = []
        self._nodes: OrderedDict[str, NodeKey] = OrderedDict()  # By tool call's or tools' id.

    def __len__(self) -> int:
        return len(self._follower.history)

    def record(self, event: Event) -> list[IntentlogError]:
        """Write what is new, and return an error for each item that could not be written."""
        try:
            return self._record(event)
        except EpisodeErased as error:  # What was seen before the erasure is erased, not lost.
            return [error] if event.seen > self._erased_between[1] else []

    def _record(self, event: Event) -> list[IntentlogError]:
        self._catch_up(event.run, event.about)
        agent, starts_call = event.about.agent, event.prompt and not event.call
        new, nodes = list(range(len(event.items))), list[NodeKey | None]([None] * len(event.items))
        if event.turn is not None:
            marks = [item.mark for item in event.items if item.mark]
            to = agent if starts_call else None
            new, nodes = self._follower.history.compare(marks, event.turn, event.run.id, to)
        results = self._write_items([event.items[n] for n in new], event.about)
        for n, result in zip(new, results, strict=True):
            item, nodes[n] = event.items[n], result if isinstance(result, NodeKey) else None
            if item.mark and item.is_message:
                self._follower.history.add(item.mark, item.agent(agent), event.run.id, nodes[n])
        if event.prompt and starts_call:
            event.prompt.shown = nodes
            results += self._write_tools(event.prompt, event.about)
        elif event.call:
            results.append(self._write_call(event, event.call, list(filter(None, nodes))))
        if errors := [result for result in results if isinstance(result, IntentlogError)]:
            if not all(isinstance(error, InvalidRequest) for error in errors):
                self._start_again()  # The next history may make up for them.
            self._write_items([self._gap_note(len(errors), errors[0].code)], event.about)
        return errors

    def declare_gap(
        self, run: Invocation, about: About, kinds: set[Kind], count: int, why: str
    ) -> None:
        self._catch_up(run, about)
        self._write_items([self._gap_note(count, why)], about)
        for kind in sorted(kinds):
            if kind == "tool_output" or kind == "retrieval" or kind == "external":
                self._client.episode(self._opened(about)).declare_incomplete(
                    type=kind, agent=about.agent, timeout=_RETRY_SECONDS
                )

    def latest(self) -> UUID:
        """Return the thread's newest episode, without opening one."""
        try:
            return _with_retries(self._client.threads.get, self._key).episode_id
        except (Forbidden, BadSetup):
            if self._episode_id is None:
                raise
            return self._episode_id

    def finish(self) -> UUID:
        episode_id = self.latest()
        self._client.episode(episode_id).finish(timeout=_RETRY_SECONDS)
        self._run = self._accepted = None
        return episode_id

    def _start_again(self) -> None:
        self._run = None
        self._follower.start_again()

    def _catch_up(self, run: Invocation, about: About) -> None:
        """Between invocations, another process may have added to the thread or finished it."""
        self._began = run.began
        self._check_not_erased()
        if run == self._run:
            return
        try:
            if (thread := self._info()) is None:
                self._opened(about)  # A thread that was erased is found only once it is reopened.
                thread = self._info()
            elif thread.erasure_count:
                self._ask_about_erasure()
            if thread and _with_retries(self._follower.catch_up, thread):
                self._chain = _with_retries(self._client.calls._last_chain, thread.episode_id)
                self._nodes.clear()
        except (Forbidden, BadSetup):
            _warn_of_no_reads()
        self._run = run

    def _info(self) -> ThreadInfo | None:
        try:
            info = _with_retries(self._client.threads.get, self._key)
        except NotFound:
            self._accepted = None
            return None
        self._episode_id = info.episode_id
        self._accepted = About("", info.subject, info.labels) if info.is_open else None
        return info

    def _opened(self, about: About) -> UUID:
        agent, subject, labels = about
        has = self._accepted
        if not (
            self._episode_id and has and covers(has.subject, has.labels or {}, subject, labels)
        ):
            self._ask_about_erasure()
            head = self._client.threads.open(
                self._key, agent=agent, subject=subject, labels=labels, timeout=_RETRY_SECONDS
            )
            self._ask_about_erasure()  # Again, since one may have come just before the opening.
            self._episode_id, self._accepted = head.episode_id, about
        return self._episode_id

    def _ask_about_erasure(self) -> None:
        with suppress(Forbidden, BadSetup):
            for _ in range(ATTEMPTS_MAX):  # A slow answer may leave it open which came first.
                self._erased_between = _with_retries(self._last_erasure) or self._erased_between
                if not self._erased_between[0] <= self._began <= self._erased_between[1]:
                    break
        self._check_not_erased()

    def _last_erasure(self) -> tuple[float, float] | None:
        asked = time.monotonic()
        ago = self._client.threads._seconds_since_erasure(self._key)
        return None if ago is None else (asked - ago, time.monotonic() - ago)

    def _check_not_erased(self) -> None:
        """A run that began before its thread was erased would write the old history back."""
        if self._began < self._erased_between[0]:
            raise EpisodeErased("This run's thread was erased while it ran, so it is not recorded.")

    def _write_items(self, items: Sequence[Item], about: About) -> list[Result]:
        writes = []
        for item in items:
            key = None
            if item.mark and item.mark.id:  # So that it is not written again after an erasure.
                given_to = about.agent if item.kind == "tool_output" else None
                # A plain digest of the text would outlive that erasure, in the intent's id.
                key = self._client.token_key(ascii((item.mark, given_to)))
            writes.append(_Write(item.operation(self._source, about.agent), item.content, key))
        results = self._write(writes, about)
        for item, result in zip(items, results, strict=True):
            if isinstance(result, NodeKey):
                for call_id in call_ids(item.content, item.media_type):
                    self._remember(call_id, result)
        return results

    def _write_tools(self, prompt: Prompt, about: About) -> list[Result]:
        if not (prompt.tools and prompt.tools.mark and (name := prompt.tools.mark.id)):
            return []
        results = [] if name in self._nodes else self._write_items([prompt.tools], about)
        if results and isinstance(results[0], NodeKey):
            self._remember(name, results[0])
        prompt.tools_node = self._nodes.get(name)
        return results

    def _write_call(self, event: Event, call: ModelCall | ToolCall, made: list[NodeKey]) -> Result:
        agent, prompt = event.about.agent, event.prompt or Prompt([])
        if isinstance(call, ToolCall):
            request = self._nodes.get(call.call_id or "")
            arguments = None if request else call.arguments
            call = replace(
                call, request=request, arguments=arguments, result=next(iter(made), None)
            )
            write = _Write(lambda: RecordToolCall(agent), encode(call))
            return self._write([write], event.about)[0]
        change, chain = shown.change_after(self._chain, prompt.shown)
        content = ModelCallContent(replace(call, tools=prompt.tools_node, outputs=made), change)
        write = _Write(lambda: RecordModelCall(agent), encode(content))
        if isinstance(result := self._write([write], event.about)[0], NodeKey):
            self._chain = [*chain, shown.Link(result, change.number, prompt.shown)]
        return result

    def _write(self, writes: Sequence[_Write], about: About) -> list[Result]:
        results: dict[int, Result] = {}
        for _ in range(ATTEMPTS_MAX):
            if not (left := [n for n in range(len(writes)) if n not in results]):
                break
            episode_id = self._opened(about)
            for n, sent in [(n, self._send(episode_id, writes[n])) for n in left]:
                try:
                    results[n] = self._result(sent) if isinstance(sent, SyncPending) else sent
                except EpisodeFinished as error:
                    self._accepted = None
                    if isinstance(error, EpisodeErased):
                        self._start_again()
                except IntentlogError as error:
                    results[n] = error
        return [results.get(n) or keeps_moving() for n in range(len(writes))]

    def _send(self, episode_id: UUID, write: _Write) -> SyncPending | IntentlogError:
        try:
            return self._client.episode(episode_id)._submit(
                write.operation, write.content, key=write.key, timeout=_RETRY_SECONDS
            )
        except IntentlogError as error:
            return error

    def _result(self, pending: SyncPending) -> NodeKey:
        try:
            receipt = pending.result(_RETRY_SECONDS)
        except (KeyErased, KeyConflict) as error:  # It was written before, and is erased.
            if node_id := (error.details or {}).get("node_id"):
                return NodeKey(pending.episode_id, UUID(node_id))
            raise
        if receipt.details:  # The thread had it already.
            return NodeKey(UUID(receipt.details["episode_id"]), receipt.node_id)
        is_segment = receipt.sequence_index is not None
        self._follower.count_own(receipt.episode_id, is_segment=is_segment)
        return NodeKey(receipt.episode_id, receipt.node_id)

    def _remember(self, name: str, node: NodeKey) -> None:
        self._nodes[name] = node
        self._nodes.move_to_end(name)
        if len(self._nodes) > _REMEMBERED_MAX:
            self._nodes.popitem(last=False)

    def _gap_note(self, count: int, why: str) -> Item:
        return note(f"A gap in the record. Events lost here: {count:,} ({why}).", self._source)


def _with_retries(call: Callable[..., T], *args: Any, **options: Any) -> T:
    retrying = Retrying(
        retry=retry_if_exception_type(Unavailable),
        wait=wait_exponential(0.05, max=2),
        stop=stop_after_delay(_RETRY_SECONDS),
        reraise=True,
    )
    return retrying(call, *args, **options)


@cache
def _warn_of_no_reads() -> None:
    log.warning(
        "intentlog cannot read the record, which needs INTENTLOG_URL and the scope `read`. After a "
        "restart it may record a message again."
    )
