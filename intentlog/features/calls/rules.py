"""Record a call of a model or a tool, once it has ended."""

from datetime import UTC, datetime
from typing import TypeVar
from uuid import UUID

import msgspec
from msgspec.structs import replace

from intentlog.features.calls.model import (
    CALL_BYTES_MAX,
    CallRow,
    ModelCall,
    ModelCallContent,
    ModelCallNode,
    ToolCall,
    ToolCallNode,
)
from intentlog.features.calls.shown import SHOWN_MAX, length_of
from intentlog.features.threads.model import MessageKey
from intentlog.features.threads.rules import Messages
from intentlog.protocol.errors import RuleViolation
from intentlog.protocol.limits import NAME_CHARS_MAX
from intentlog.protocol.nodes import Payload
from intentlog.protocol.operations.base import Change, RuleContext
from intentlog.protocol.operations.node_helpers import NodeWrite, add_nodes, hash_with_new_salt
from intentlog.protocol.rows import NodeRow

T = TypeVar("T")

_EARLIEST, _LATEST = datetime(1970, 1, 1, tzinfo=UTC), datetime(9000, 1, 1, tzinfo=UTC)


class RecordCall(NodeWrite, frozen=True):
    ref: UUID | None = None  # With one, the call's thread records it once, in whichever episode.

    @property
    def batch_context(self) -> type[Messages] | None:  # type: ignore[override]
        return Messages if self.ref else None

    @property
    def message(self) -> MessageKey | None:
        return MessageKey(self.ref, "calls") if self.ref else None

    def add(self, ctx: RuleContext, payload: Payload, call: ModelCall | ToolCall) -> Change:
        def write() -> Change:
            content_hash, salt = hash_with_new_salt(ctx)
            node = self.node(ctx, payload, content_hash, hash_salt=salt)
            row = row_of(ctx.workspace_id, node, call)
            return replace(add_nodes(ctx.episode(), node), rows=(node, row))

        return Messages.of(ctx).record(ctx, self.message, write) if self.message else write()


class RecordModelCall(RecordCall, frozen=True, tag="model_call"):
    """The content is the JSON of a `ModelCallContent`."""

    ledger_name = "intentlog:MODEL_CALL"

    def decide(self, ctx: RuleContext) -> Change:
        content = _decode(ctx, ModelCallContent)
        if length_of(content.shown) > SHOWN_MAX:
            raise RuleViolation(
                f"A call shows at most {SHOWN_MAX:,} messages. Nothing was written."
            )
        return self.add(ctx, ModelCallNode(content.shown), content.call)


class RecordToolCall(RecordCall, frozen=True, tag="tool_call"):
    """The content is the JSON of a `ToolCall`."""

    ledger_name = "intentlog:TOOL_CALL"

    def decide(self, ctx: RuleContext) -> Change:
        return self.add(ctx, ToolCallNode(), _decode(ctx, ToolCall))


def call_in(node_type: str, content: bytes) -> ModelCall | ToolCall:
    """Read the content of a stored call."""
    if node_type == ToolCallNode.node_type:
        return msgspec.json.decode(content, type=ToolCall)
    return msgspec.json.decode(content, type=ModelCallContent).call


def row_of(workspace_id: int, node: NodeRow, call: ModelCall | ToolCall) -> CallRow:
    name, tokens = call.tool if isinstance(call, ToolCall) else "", (0, 0)
    if isinstance(call, ModelCall):
        name = call.model or call.response_model or ""
        tokens = call.input_tokens or 0, call.output_tokens or 0
    return CallRow(
        *(node.episode_id, node.node_id, workspace_id, node.type),
        *(name.replace("\0", "")[:NAME_CHARS_MAX], call.status, node.agent),
        *(min(max(call.started_at, _EARLIEST), _LATEST), call.seconds),
        *tokens,
        UUID(call.trace_id) if call.trace_id else None,
    )


def _decode(ctx: RuleContext, kind: type[T]) -> T:
    ctx.open_episode()
    ctx.require_level_2("Model calls and tool calls")
    try:
        if len(ctx.content) <= CALL_BYTES_MAX:
            return msgspec.json.decode(ctx.content, type=kind)
    except (ValueError, RecursionError):
        pass  # A refusal is stored for ever, so it never quotes the content.
    raise RuleViolation(
        f"The content is not the JSON of a call, in at most {CALL_BYTES_MAX:,} bytes. "
        "Nothing was written."
    )
