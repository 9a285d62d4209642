"""The shapes of model calls and tool calls. Stored fields have OpenTelemetry's GenAI names."""

from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID

import msgspec
from msgspec import field

from intentlog.features.calls.shown import Link, ShownChange
from intentlog.features.threads.model import Message
from intentlog.protocol.fields import Count, Instant
from intentlog.protocol.nodes import Payload
from intentlog.protocol.patterns import hex_digits
from intentlog.protocol.rows import NodeKey

CALL_BYTES_MAX = 8 << 20

CallStatus = Literal["ok", "error", "interrupted", "blocked"]
CallType = Literal["model_call", "tool_call"]
TraceId = Annotated[str, msgspec.Meta(pattern=hex_digits(32))]


class _Call(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    status: CallStatus
    started_at: Instant
    ended_at: Instant
    error_type: str | None = field(default=None, name="error.type")
    trace_id: TraceId | None = None

    @property
    def seconds(self) -> float:
        return (self.ended_at - self.started_at).total_seconds()


class ModelCall(_Call, frozen=True, kw_only=True):
    provider: str | None = field(default=None, name="gen_ai.provider.name")
    model: str | None = field(default=None, name="gen_ai.request.model")
    parameters: dict[str, Any] = field(default_factory=dict, name="gen_ai.request")
    response_model: str | None = field(default=None, name="gen_ai.response.model")
    input_tokens: Count | None = field(default=None, name="gen_ai.usage.input_tokens")
    output_tokens: Count | None = field(default=None, name="gen_ai.usage.output_tokens")
    tools: NodeKey | None = field(default=None, name="gen_ai.tool.definitions")  # Their schemas.
    outputs: list[NodeKey] = field(default_factory=list, name="gen_ai.output.messages")


class ToolCall(_Call, frozen=True, kw_only=True):
    """A handoff and a guardrail are tool calls of their own kinds."""

    tool: str = field(name="gen_ai.tool.name")
    kind: Literal["function", "handoff", "guardrail"] = field(name="gen_ai.tool.type")
    call_id: str | None = field(default=None, name="gen_ai.tool.call.id")
    request: NodeKey | None = None  # The message that asked for it, and holds its arguments.
    arguments: Any = field(default=None, name="gen_ai.tool.call.arguments")  # If there is none.
    result: NodeKey | None = field(default=None, name="gen_ai.tool.call.result")


class ModelCallContent(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    call: ModelCall
    shown: ShownChange = field(name="gen_ai.input.messages")


class ModelCallNode(Payload, frozen=True):
    """What was shown is only ids, and later calls build on it, so no erasure takes it."""

    node_type = "model_call"

    shown: ShownChange


class ToolCallNode(Payload, frozen=True):
    node_type = "tool_call"


class CallRow(NamedTuple):
    episode_id: UUID
    node_id: UUID
    workspace_id: int
    type: str
    name: str
    status: str
    agent: str
    started_at: datetime
    seconds: float
    input_tokens: int
    output_tokens: int
    trace_id: UUID | None


class CallSum(msgspec.Struct, frozen=True):
    calls: int
    failed: int  # With the status `error`.
    input_tokens: int
    output_tokens: int
    seconds: float


class CallTotals(CallSum, frozen=True):
    # By name. Only the thousand with the most calls are listed.
    models: dict[str, CallSum]
    tools: dict[str, CallSum]


class CallInfo(msgspec.Struct, frozen=True):
    """A recorded call. It has `model_call` or `tool_call`, or neither once it is erased."""

    episode_id: UUID
    node_id: UUID
    type: str
    agent: str
    created_at: datetime
    model_call: ModelCall | None = None
    tool_call: ToolCall | None = None


class Chain(msgspec.Struct, frozen=True):
    """A model call, last, after those that it builds on."""

    links: list[Link]


class ModelInput(msgspec.Struct, frozen=True):
    messages: list[Message | None]  # In order. None for one that could not be recorded.
    tools: list[Any] | None  # Their schemas. None if there were none, or they are erased.
