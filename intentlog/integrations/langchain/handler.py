"""The callback handler. It copies each event into the backlog, and never blocks the agent."""

import json
import re
from collections import OrderedDict, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

import msgspec
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.outputs import LLMResult

from intentlog import InvalidRequest, ModelCall, SyncClient, ToolCall
from intentlog.features.calls.model import CallStatus
from intentlog.features.threads.items import (
    Item,
    Kind,
    encode,
    of_answer,
    of_question,
    of_result,
    of_tools,
)
from intentlog.features.threads.writer import About
from intentlog.integrations import run_metadata
from intentlog.integrations.langchain import items
from intentlog.integrations.langchain.items import is_langgraph, messages_in
from intentlog.integrations.recording.events import Event, Invocation, Prompt
from intentlog.integrations.recording.recorder import Recorder
from intentlog.integrations.recording.thread_writer import ThreadWriter
from intentlog.protocol.limits import MIB

_RUNS_MAX = 65_536  # A stream that is abandoned may never report its end.
_INTERRUPT_ID = re.compile("[0-9a-f]{32}")


@dataclass(slots=True)
class _Root:
    run: Invocation
    recorded: bool = False  # In the thread that is named after it.
    errors: deque[BaseException] = field(default_factory=lambda: deque(maxlen=64))


@dataclass(slots=True)
class _Run:
    root: _Root
    thread: str | None
    about: About
    state: Sequence[BaseMessage] = ()  # The messages of the graph that it runs in.
    name: str = ""
    is_node: bool = False  # Of a graph, so its output is an update of the state.
    query: str | None = None
    prompt: Prompt | None = None  # If it calls a model.
    tool_call: ToolCall | None = None  # If it calls a tool: as far as is known at the start.
    tokens: list[str] = field(default_factory=list)  # For when a reply breaks off.

    @property
    def thread_key(self) -> str:
        return run_metadata.thread_key(self.root.run.id if self.thread is None else self.thread)


class IntentlogHandler(Recorder, BaseCallbackHandler):
    """Pass it in a run's `callbacks`. Runs, sync or async, may share one.

    `agent` is who the model's replies are by. `thread_id` is for runs that name no thread.
    `subject_key` is the field of a run's metadata that says whom it is about. `client` is made from
    the environment unless given. `timeout` is how long `flush` and `finish` wait with no progress.
    Once `backlog_bytes` wait to be written, further events are lost.
    """

    source = items.SOURCE
    run_inline = True  # No callback waits, and an executor would mix up their order.

    def __init__(
        self,
        agent: str = "assistant",
        *,
        thread_id: object = None,
        subject_key: str | None = run_metadata.SUBJECT_KEY,
        client: SyncClient | None = None,
        timeout: float = 30,
        backlog_bytes: int = 64 * MIB,
    ) -> None:
        self._agent = run_metadata.check_agent(agent)
        super().__init__(client, timeout, backlog_bytes)
        self._thread = None if thread_id is None else str(thread_id)
        self._subject_key = subject_key
        self._runs: OrderedDict[UUID, _Run] = OrderedDict()

    def on_chain_start(self, serialized: Any, inputs: Any, **kwargs: Any) -> None:
        run = self._start(serialized, kwargs)
        with self._guarded(run, "CONVERSATION"):
            if node := (kwargs.get("metadata") or {}).get("langgraph_node"):
                run.is_node = node == run.name and node != "__start__"
                run.state = (messages_in(inputs) if node == run.name else ()) or run.state
            elif is_langgraph(inputs, "Command") and inputs.resume is not None:
                self._record(run, list(map(of_answer, _answers_in(inputs.resume))))

    def on_chain_end(self, outputs: Any, *, run_id: UUID, **_: Any) -> None:
        with self._ending(run_id, None) as run:
            if run and run.root.run.id == run_id:
                self._record_state(run, messages_in(outputs))
            elif run and run.is_node:  # No later callback may show what it added.
                self._record_state(run, run.state, added=messages_in(outputs))

    def on_chat_model_start(
        self, serialized: Any, messages: list[list[BaseMessage]], **kwargs: Any
    ) -> None:
        run = self._start(serialized, kwargs)
        with self._guarded(run, "CONVERSATION"):
            given = kwargs.get("invocation_params") or {}
            tools = given.get("tools") or given.get("functions")
            details = items.request_details(given, kwargs.get("metadata") or {})
            for history in messages:
                shown = list(map(items.of_message, history))
                self._record_state(run, run.state, shown)
                schemas = of_tools(tools) if tools else None
                run.prompt = Prompt([None] * len(shown), schemas, details=details)
                self._record(run, shown, _after_last_reply(history), run.prompt)

    def on_llm_start(self, serialized: Any, prompts: list[str], **kwargs: Any) -> None:
        self.on_chat_model_start(serialized, [[HumanMessage(text)] for text in prompts], **kwargs)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, **_: Any) -> None:
        if run := self._runs.get(run_id):
            run.tokens.append(token if isinstance(token, str) else AIMessage(token).text)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        with self._ending(run_id, "CONVERSATION") as run:
            if run:
                replies = list(map(items.of_message, items.replies_in(response)))
                self._end_call(run, replies, "ok", **items.response_details(response))

    def on_tool_start(self, serialized: Any, input_str: str, **kwargs: Any) -> None:
        run, now = self._start(serialized, kwargs), datetime.now(UTC)
        with self._guarded(run, "tool_output"):
            given = kwargs.get("inputs")
            run.tool_call = ToolCall(
                tool=run.name,
                kind="function",
                call_id=kwargs.get("tool_call_id"),
                arguments=input_str if given is None else json.loads(encode(given)),
                status="ok",
                started_at=now,
                ended_at=now,
            )

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        with self._ending(run_id, "tool_output") as run:
            if not run:
                return
            results = output if isinstance(output, list) and output else [output]
            if all(isinstance(r, ToolMessage) or is_langgraph(r, "Command") for r in results):
                # The model is given a command's messages, and never the command.
                given = (messages_in(r) if is_langgraph(r, "Command") else [r] for r in results)
                found = [m for some in given for m in some if isinstance(m, ToolMessage)]
                found = [m for m in found if m in results or _answers_call(m, run.tool_call)]
                failed = any(message.status == "error" for message in found)
                self._end_call(run, list(map(items.of_message, found)), "error" if failed else "ok")
            else:
                self._end_call(run, [of_result(output, run.name, {})], "ok")

    def on_retriever_start(self, serialized: Any, query: str, **kwargs: Any) -> None:
        self._start(serialized, kwargs).query = query

    def on_retriever_end(self, documents: Sequence[Document], *, run_id: UUID, **_: Any) -> None:
        with self._ending(run_id, "retrieval") as run:
            if run:
                self._record(run, [items.of_document(each, run.query) for each in documents])

    def _on_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        with self._ending(run_id, "ANNOTATION") as run:
            if not run:
                return
            # LangGraph raises to pause or to hand over, and a reader may leave a stream early.
            is_pause = is_langgraph(error, "GraphBubbleUp") or isinstance(error, GeneratorExit)
            if error not in run.root.errors:  # It is reported to every run that it passes through.
                run.root.errors.append(error)
                self._record_state(run, run.state)
                if is_langgraph(error, "GraphInterrupt"):
                    self._record(run, [of_question(ask.value, ask.id) for ask in error.args[0]])
                elif not is_pause or run.tokens:
                    self._record(run, [items.of_error(error, run.name, "".join(run.tokens))])
            stopped = is_pause or not isinstance(error, Exception)
            status: CallStatus = "interrupted" if stopped else "error"
            self._end_call(run, [], status, error_type=type(error).__name__)

    on_chain_error = on_llm_error = on_tool_error = on_retriever_error = _on_error

    def _thread_named(self, thread_id: object) -> object:
        if thread_id is None and self._thread is None:
            raise InvalidRequest("Name the thread: its `thread_id`, or else its root `run_id`.")
        return self._thread if thread_id is None else thread_id

    def _start(self, serialized: Any, kwargs: dict[str, Any]) -> _Run:
        metadata, run_id = kwargs.get("metadata") or {}, kwargs["run_id"]
        if parent := self._runs.get(kwargs.get("parent_run_id") or run_id):
            run = _Run(parent.root, parent.thread, parent.about, parent.state)
        else:
            labels = run_metadata.labels_of(kwargs.get("tags") or ())
            run = _Run(_Root(Invocation(run_id)), self._thread, About(self._agent, None, labels))
        run.name = kwargs.get("name") or (serialized or {}).get("name") or "A run"
        if metadata.get("thread_id") is not None:
            run.thread = str(metadata["thread_id"])
        run.about = run.about._replace(
            agent=run_metadata.agent_in(metadata, run.about.agent),
            subject=run_metadata.subject_in(metadata, self._subject_key) or run.about.subject,
        )
        self._runs[run_id] = run
        if len(self._runs) > _RUNS_MAX:
            with suppress(KeyError):
                self._runs.popitem(last=False)
        return run

    @contextmanager
    def _ending(self, run_id: UUID, kind: Kind | None) -> Iterator[_Run | None]:
        if (run := self._runs.pop(run_id, None)) is None:
            if kind:
                self._backlog.lose(self._share, "a run ended whose start is not known")
            yield None
            return
        with self._guarded(run, kind or "CONVERSATION"):
            yield run
        if run.root.run.id == run_id and run.root.recorded:  # Nothing can join this thread now.
            self._backlog.call(self._share, str(run_id), ThreadWriter.finish)

    @contextmanager
    def _guarded(self, run: _Run, kind: Kind) -> Iterator[None]:
        with self._counting_loss(run.thread_key, run.root.run, run.about, kind):
            try:
                yield
            except Exception:
                run.root.recorded |= run.thread is None
                raise

    def _record(
        self,
        run: _Run,
        found: Sequence[Item],
        turn: int | None = None,
        prompt: Prompt | None = None,
        call: ModelCall | ToolCall | None = None,
    ) -> None:
        if found or prompt or call:
            run.root.recorded |= run.thread is None
            event = Event(run.root.run, run.about, found, turn, prompt, call)
            self._backlog.record(self._share, run.thread_key, event)

    def _end_call(self, run: _Run, output: list[Item], status: CallStatus, **more: Any) -> None:
        """Record a run's output and, if it was a model's or a tool's, the call."""
        call: ModelCall | ToolCall | None = None
        more |= {"status": status, "ended_at": datetime.now(UTC)}
        if prompt := run.prompt:
            call = ModelCall(started_at=prompt.started_at, **prompt.details, **more)
        elif run.tool_call:
            call = msgspec.structs.replace(run.tool_call, **more)
        self._record(run, output, None, run.prompt, call)

    def _record_state(
        self,
        run: _Run,
        state: Sequence[BaseMessage],
        shown: Sequence[Item] = (),
        added: Sequence[BaseMessage] = (),
    ) -> None:
        """Record the messages of a graph that no model sees, such as a node's fixed reply."""
        asked = (n for n, each in enumerate(state) if isinstance(each, HumanMessage) and each.id)
        turn = max(asked, default=_after_last_reply(state))
        if state and list(added[: len(state)]) == list(state):  # A subgraph returns them all.
            added = added[len(state) :]
        old_ids = {message.id for message in state if message.id}
        added = [each for each in added if not (each.id in old_ids and each in state)]
        marks = [item.mark for item in shown if item.mark]
        ids, texts = {mark.id for mark in marks if mark.id}, {mark.text for mark in marks}
        every = enumerate([*state, *added])
        rest = ((n, items.of_message(each)) for n, each in every if each.id not in ids)
        unshown = {n: item for n, item in rest if item.mark and item.mark.text not in texts}
        self._record(run, list(unshown.values()), sum(n < turn for n in unshown))


def _after_last_reply(messages: Sequence[BaseMessage]) -> int:
    return max((n + 1 for n, each in enumerate(messages) if isinstance(each, AIMessage)), default=0)


def _answers_call(message: ToolMessage, call: ToolCall | None) -> bool:
    """A command that hands over may carry the whole history."""
    return call is None or call.call_id in (None, message.tool_call_id)


def _answers_in(resume: object) -> list[object]:
    """Several interrupts are answered with a mapping from their ids."""
    by_id = isinstance(resume, dict) and resume and all(map(_is_interrupt_id, resume))
    return list(resume.values()) if by_id and isinstance(resume, dict) else [resume]


def _is_interrupt_id(key: object) -> bool:
    return isinstance(key, str) and bool(_INTERRUPT_ID.fullmatch(key))
