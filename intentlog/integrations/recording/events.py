"""What a runtime's callbacks hand to the backlog."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any
from uuid import UUID, uuid4

from intentlog.features.calls.model import ModelCall, ToolCall
from intentlog.features.threads.items import Item
from intentlog.features.threads.writer import About
from intentlog.protocol.rows import NodeKey


@dataclass(frozen=True, slots=True)
class Invocation:
    """A root run, with all that runs inside it."""

    id: UUID = field(default_factory=uuid4)
    began: float = field(default_factory=time.monotonic)


@dataclass(slots=True)
class Prompt:
    """What a model call was given. The writer fills in the nodes, for when the call ends."""

    shown: list[NodeKey | None]
    tools: Item | None = None
    tools_node: NodeKey | None = None
    details: Mapping[str, Any] = field(default_factory=dict)  # Fields of its `ModelCall`.
    started_at: datetime = field(default_factory=lambda: datetime.now(UTC))


@dataclass(frozen=True, slots=True)
class Event:
    run: Invocation
    about: About
    items: Sequence[Item]
    # For a history, most of which is recorded already: where its present turn starts.
    turn: int | None = None
    # With a `call`, what that was given. Without, `items` are what a model is now being shown.
    prompt: Prompt | None = None
    call: ModelCall | ToolCall | None = None  # One that has ended. `items` are its output.
    seen: float = field(default_factory=time.monotonic)
