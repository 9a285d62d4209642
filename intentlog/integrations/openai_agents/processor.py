"""`IntentlogProcessor`: record the SDK's model calls, tools, handoffs and guardrails."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from agents import tracing
from agents.tracing import Span, Trace, TracingProcessor

from intentlog import ModelCall, SyncClient, ToolCall
from intentlog.features.threads.items import of_body, of_tools
from intentlog.features.threads.writer import About
from intentlog.integrations import run_metadata
from intentlog.integrations.openai_agents import spans
from intentlog.integrations.openai_agents.session_links import links
from intentlog.integrations.recording.events import Event, Invocation, Prompt
from intentlog.integrations.recording.recorder import Recorder
from intentlog.integrations.recording.thread_writer import ThreadWriter
from intentlog.protocol.limits import MIB

_OPEN_MAX = 65_536  # Traces and spans. One that is abandoned may never report its end.
_HELD_MAX = 256

MakeEvents = Callable[[Invocation, About], Iterator[Event]]


@dataclass(slots=True)
class _Trace:
    id: str
    group_id: str | None
    subject: str | None
    run: Invocation = field(default_factory=Invocation)
    recorded: bool = False  # In the thread that is named after it.
    asked: list[spans.Body] = field(default_factory=list)  # Function calls that have not ended.
    # What ended before a session could say which thread this is, such as an input guardrail.
    held: list[tuple["_Scope", MakeEvents]] = field(default_factory=list)


@dataclass(slots=True)
class _Scope:
    """A trace or a span, while it is open."""

    id: str
    trace: _Trace
    parent: "_Scope | None"
    agent: str | None
    session: tuple[str, About] | None = None


class IntentlogProcessor(Recorder, TracingProcessor):
    """Give it to `set_trace_processors`, or to `add_trace_processor` to keep OpenAI's tracing too.

    A run goes to the thread of its `IntentlogSession`, or else of its trace's `group_id`, or else
    of its trace's id. `subject_key` is the field of the trace's metadata that says whom it is
    about. The other arguments are those of `IntentlogHandler`.
    """

    source = "openai-agents"

    def __init__(
        self,
        *,
        subject_key: str | None = run_metadata.SUBJECT_KEY,
        client: SyncClient | None = None,
        timeout: float = 30,
        backlog_bytes: int = 64 * MIB,
    ) -> None:
        super().__init__(client, timeout, backlog_bytes)
        self._subject_key = subject_key
        self._open: OrderedDict[str, _Scope] = OrderedDict()
        self._lock = threading.RLock()

    def on_trace_start(self, trace: Trace) -> None:
        subject = run_metadata.subject_in(getattr(trace, "metadata", None) or {}, self._subject_key)
        started = _Trace(trace.trace_id, getattr(trace, "group_id", None), subject)
        self._add(_Scope(trace.trace_id, started, None, None))

    def on_trace_end(self, trace: Trace) -> None:
        with self._lock:
            if scope := self._close(trace.trace_id):
                self._release(scope.trace)
                if scope.trace.recorded:  # Nothing can join this thread now.
                    self._backlog.call(self._share, trace.trace_id, ThreadWriter.finish)

    def on_span_start(self, span: Span[Any]) -> None:
        with self._lock:
            parent = self._open.get(span.parent_id or "") or self._open.get(span.trace_id)
            if parent is None:  # A run that resumes goes on in its old trace, with no new start.
                self.on_trace_start(tracing.get_current_trace() or span)  # type: ignore[arg-type]
                parent = next(reversed(self._open.values()))
            data = span.span_data
            name = data.name if isinstance(data, tracing.AgentSpanData) else None
            agent = name if run_metadata.is_name(name) else parent.agent
            self._add(_Scope(span.span_id, parent.trace, parent, agent))

    def on_span_end(self, span: Span[Any]) -> None:
        with self._lock:
            if (scope := self._close(span.span_id)) is None:
                return self._backlog.lose(self._share, "a span ended whose start is not known")
            data, trace = span.span_data, scope.trace
            is_model = isinstance(data, tracing.ResponseSpanData | tracing.GenerationSpanData)
            if is_model:
                trace.held.append((scope, partial(_model_events, span, trace)))
            elif isinstance(data, _TOOL_SPANS):
                trace.held.append((scope, partial(_tool_events, span, trace)))
            if is_model or _session_of(scope) or trace.recorded or len(trace.held) > _HELD_MAX:
                self._release(trace)
        return None

    def force_flush(self) -> None:
        self.flush()

    def shutdown(self) -> None:
        """The SDK calls this as Python exits, where the backlog logs whatever is left."""

    def _add(self, scope: _Scope) -> None:
        with self._lock:
            self._open[scope.id] = scope
            if len(self._open) > _OPEN_MAX:
                self._open.popitem(last=False)

    def _close(self, id_: str) -> _Scope | None:
        session = links.pop(id_, None)
        if scope := self._open.pop(id_, None):
            scope.session = session
        return scope

    def _release(self, trace: _Trace) -> None:
        held, trace.held = trace.held, []
        for scope, make_events in held:
            named = trace.group_id and (run_metadata.thread_key(trace.group_id), About("assistant"))
            found = _session_of(scope) or named
            thread, about = found or (trace.id, About("assistant"))
            trace.recorded |= not found
            about = About(scope.agent or about.agent, about.subject or trace.subject, about.labels)
            with self._counting_loss(thread, trace.run, about, "CONVERSATION"):
                for event in make_events(trace.run, about):
                    self._backlog.record(self._share, thread, event)


_TOOL_SPANS = (tracing.FunctionSpanData, tracing.HandoffSpanData, tracing.GuardrailSpanData)


def _session_of(scope: _Scope | None) -> tuple[str, About] | None:
    while scope:
        if found := scope.session or links.get(scope.id):
            return found
        scope = scope.parent
    return None


def _model_events(span: Span[Any], trace: _Trace, run: Invocation, about: About) -> Iterator[Event]:
    shown, output, tools, details = spans.exchange_of(span.span_data)
    items = list(map(of_body, shown))
    replies = (n + 1 for n, item in enumerate(items) if item.mark and item.mark.role == "assistant")
    prompt = Prompt([None] * len(items), of_tools(tools) if tools else None)
    yield Event(run, about, items, max(replies, default=0), prompt)
    trace.asked = [
        *trace.asked[-_HELD_MAX:],
        *(i for i in output if i.get("type") == "function_call"),
    ]
    call = ModelCall(**details, **spans.outcome_of(span))
    yield Event(run, about, list(map(of_body, output)), None, prompt, call)


def _tool_events(span: Span[Any], trace: _Trace, run: Invocation, about: About) -> Iterator[Event]:
    data, outcome, results = span.span_data, spans.outcome_of(span), []
    if isinstance(data, tracing.HandoffSpanData):
        agents = {"from_agent": data.from_agent, "to_agent": data.to_agent}
        call = ToolCall(tool=data.to_agent or "", kind="handoff", arguments=agents, **outcome)
    elif isinstance(data, tracing.GuardrailSpanData):
        outcome |= {"status": "blocked"} if data.triggered else {}
        call = ToolCall(tool=data.name, kind="guardrail", **outcome)
    else:
        # The span has no call id, so it is matched with the model's request.
        same = (
            i for i in trace.asked if (i.get("name"), i.get("arguments")) == (data.name, data.input)
        )
        if request := next(same, None):
            trace.asked.remove(request)
        call_id = request.get("call_id") if request else None
        if data.output is not None:
            result = {
                "call_id": call_id,
                "output": str(data.output),
                "type": "function_call_output",
            }
            results = [of_body(result)]
        call = ToolCall(
            tool=data.name, kind="function", call_id=call_id, arguments=data.input, **outcome
        )
    yield Event(run, about, results, call=call)
