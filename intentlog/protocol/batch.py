"""The inputs and the result of deciding a batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

import msgspec

from intentlog.protocol.errors import Problem, Unavailable
from intentlog.protocol.formats import NEWEST
from intentlog.protocol.operations.base import BatchContext, Span
from intentlog.protocol.queue import Reply
from intentlog.protocol.rows import (
    EpisodeRow,
    IntentKey,
    OutcomeRow,
    Row,
    WriterKey,
    WriterPosition,
)
from intentlog.protocol.wire import Intent, Receipt
from intentlog.protocol.work_limits import Delay

# The principals of the intents that the service makes by itself. All others are tokens' ids.
SEALER, RECOVERY = SERVICE = ("sealer", "recovery")


class Leader(NamedTuple):
    """The intent of a transaction, whose writes follow it in its batch."""

    episode_id: UUID
    intent_id: UUID


class Submission(msgspec.Struct, frozen=True, omit_defaults=True):
    """An admitted intent, with its sender and its content. This is what a frame holds."""

    intent: Intent
    key: IntentKey
    principal: str
    fingerprint: bytes  # Of the operation and the content: what "the same body" compares.
    reply: Reply | None = None
    content: bytes = b""
    leader: Leader | None = None  # Of the transaction that it is part of.

    def writer_key(self) -> WriterKey | None:
        order = self.intent.order
        return (self.intent.episode, self.key.workspace_id, order.writer) if order else None

    def sent_as(self) -> IntentKey:
        """Return the key of the intent that is answered for it: its transaction's, or its own."""
        if self.leader is None:
            return self.key
        return IntentKey(self.leader.episode_id, self.key.workspace_id, self.leader.intent_id)

    def episodes_named(self) -> frozenset[UUID]:
        episode_id = self.intent.episode
        return frozenset(
            (episode_id, *(k.episode_id for k in self.intent.op.referenced_nodes(episode_id)))
        )


class Item(NamedTuple):
    submission: Submission
    frame: Span | None  # None for a known repeat, which is not stored again.


class Failure(NamedTuple):
    """Why an intent cannot be committed. One that is `held` gets no outcome, and may come again."""

    cause: str
    held: bool = False

    def raise_if_held(self) -> None:
        if self.held:
            raise Unavailable(
                f"The service fails on this write and on others like it ({self.cause}). "
                "Nothing was stored, and the key is still free. Send it again later."
            )


class Known(NamedTuple):
    """What Postgres holds about the episodes, intents and writers of a batch."""

    now: datetime
    episodes: Mapping[UUID, EpisodeRow]
    outcomes: Mapping[IntentKey, OutcomeRow]
    writers: Mapping[WriterKey, WriterPosition]
    named_rows: Sequence[Row] = ()  # The rows about the nodes that the intents refer to.
    format_level: int = NEWEST
    locked: frozenset[UUID] = frozenset()  # Episodes that another transaction holds.


@dataclass
class Verdict:
    results: list[Receipt | Problem] = field(default_factory=list)  # One for each item, in order.
    episodes: dict[UUID, EpisodeRow] = field(default_factory=dict)
    writers: dict[WriterKey, WriterPosition] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    unused_frames: list[int] = field(default_factory=list)  # Offsets that nothing points to.
    batch_contexts: dict[type[BatchContext], BatchContext] = field(default_factory=dict)
    # Items that a later batch must decide, by position. Their results are not to be sent.
    left_out: dict[int, Delay] = field(default_factory=dict)
