"""Decide a batch: check each intent's order, spot repeats, and run the rules.

This is the whole of "once, and in order". The caller reads `Known` under the episodes' locks and
writes the `Verdict` in the same transaction, so a worker and recovery reach the same result.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import NamedTuple
from uuid import UUID

import msgspec
from msgspec.structs import replace

from intentlog.protocol.errors import (
    IntentlogError,
    KeyConflict,
    Overtaken,
    Problem,
    Refused,
    Resend,
    WriteFailed,
)
from intentlog.protocol.generic.audit import AuditRecord
from intentlog.protocol.generic.canonical_json import canonical_json
from intentlog.protocol.operations.base import Change, Situation, Span
from intentlog.protocol.queue import Reply
from intentlog.protocol.rows import (
    NO_EPISODE,
    DeadLetterRow,
    EpisodeRow,
    IntentKey,
    OutcomeRow,
    Row,
    Turn,
    WriterKey,
)
from intentlog.protocol.wire import Intent, Receipt


class Submission(msgspec.Struct, frozen=True, omit_defaults=True):
    """An intent that was let in: whose it is, and what it carries. This is what a frame holds."""

    intent: Intent
    key: IntentKey
    principal: str  # A token's id, or the role of the service that made the intent.
    fingerprint: bytes  # Of the operation and the content: what "the same body" compares.
    reply: Reply | None = None
    content: bytes = b""

    def writer_key(self) -> WriterKey | None:
        order = self.intent.order
        return (
            WriterKey(self.intent.episode, self.key.workspace_id, order.writer) if order else None
        )


class Item(NamedTuple):
    submission: Submission
    frame: Span | None  # None for a known repeat, which is not stored again.


class Known(NamedTuple):
    """What Postgres holds about the episodes, intents and writers of a batch."""

    now: datetime
    episodes: Mapping[UUID, EpisodeRow]
    outcomes: Mapping[IntentKey, OutcomeRow]
    turns: Mapping[WriterKey, Turn]


@dataclass
class Verdict:
    results: list[Receipt | Problem] = field(default_factory=list)  # One for each item, in order.
    episodes: dict[UUID, EpisodeRow] = field(default_factory=dict)
    turns: dict[WriterKey, Turn] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    unused_frames: list[int] = field(default_factory=list)  # Offsets that nothing points to.


def decide(
    batch_id: int | None,
    items: Iterable[Item],
    known: Known,
    new_id: Callable[[], UUID],
    failures: Mapping[IntentKey, str],
) -> Verdict:
    """Decide `items` in turn. Those in `failures` are refused, for the reason given there.

    Known repeats alone need no batch, and then `batch_id` is None.
    """
    judge = _Judge(batch_id, known, new_id, failures)
    for item in items:
        judge.verdict.results.append(judge.answer(item))
    return judge.verdict


def result_of(outcome: OutcomeRow) -> Receipt | Problem:
    episode_id = outcome.node_id if outcome.scope_id == NO_EPISODE else outcome.scope_id
    if outcome.code or episode_id is None or outcome.node_id is None:
        code = outcome.code or Refused.code
        return Problem(code, outcome.message or "", outcome.rule, outcome.intent_id, episode_id)
    content_hash = outcome.content_hash.hex() if outcome.content_hash else None
    return Receipt(
        outcome.intent_id,
        episode_id,
        outcome.node_id,
        outcome.batch_id,
        outcome.sequence_index,
        content_hash,
    )


class _Judge:
    def __init__(
        self,
        batch_id: int | None,
        known: Known,
        new_id: Callable[[], UUID],
        failures: Mapping[IntentKey, str],
    ) -> None:
        self.batch_id = batch_id
        self.now = known.now
        self.episodes = dict(known.episodes)
        self.outcomes = dict(known.outcomes)
        self.turns = dict(known.turns)
        self.new_id = new_id
        self.failures = failures
        self.verdict = Verdict()

    def answer(self, item: Item) -> Receipt | Problem:
        submission, frame = item
        first = self.outcomes.get(submission.key)
        decided_in = first.batch_id if first else self.batch_id or 0
        ahead, no_earlier_than = self._take_turn(submission, decided_in)
        if ahead == 0 and first is None and frame is not None and self.batch_id is not None:
            outcome = self._decide_new(submission, self.batch_id, frame, no_earlier_than)
            self.outcomes[submission.key] = outcome
            self.verdict.rows.append(outcome)
            return result_of(outcome)

        if frame is not None:
            self.verdict.unused_frames.append(frame.offset)
        error: IntentlogError
        if ahead <= 0 and first is not None:
            result = result_of(first)
            if first.fingerprint == submission.fingerprint:
                return result
            error = KeyConflict(
                "This key was used before, for a different write. The first write stands, and "
                "this one was not stored. Use another key.",
                episode_id=result.episode_id,
            )
        elif ahead < 0:
            error = Overtaken(
                "A later write of this writer was decided first, so this one was not stored. "
                "Submit it again if it is still wanted."
            )
        else:
            error = Resend("An earlier write is missing. Send all unanswered writes again.")
        return error.about(submission.key.intent_id, submission.intent.episode).problem()

    def _take_turn(self, submission: Submission, batch_id: int) -> tuple[int, int]:
        """Move an intent's writer on, if it is that intent's turn.

        Return how far ahead of its turn it is, and the newest batch of the writer's so far.
        """
        order, writer = submission.intent.order, submission.writer_key()
        if order is None or writer is None:
            return 0, batch_id
        turn = self.turns.get(writer) or Turn()
        ahead, newest = order.n - max(turn.next_n, order.lowest), max(turn.batch_id, batch_id)
        if ahead == 0:
            self.turns[writer] = self.verdict.turns[writer] = Turn(order.n + 1, newest)
        return ahead, newest

    def _decide_new(
        self, submission: Submission, batch_id: int, frame: Span, no_earlier_than: int
    ) -> OutcomeRow:
        intent, key = submission.intent, submission.key
        outcome = partial(
            OutcomeRow,
            *key,
            batch_id,
            frame.offset,
            intent.op.ledger_name,
            submission.principal,
            submission.fingerprint,
        )
        if key in self.failures:
            self.verdict.rows.append(DeadLetterRow(*key, batch_id, *frame, self.now))
            message = (
                f"This write failed, even by itself ({self.failures[key]}). No other write was "
                "affected. An operator can submit it anew with `intentlog intents resubmit`."
            )
            return outcome(code=WriteFailed.code, message=message)

        found = self.episodes.get(intent.episode)
        at = Situation(
            found=found,
            episode_id=intent.episode,
            workspace_id=key.workspace_id,
            intent_id=key.intent_id,
            key=intent.key,
            claimed_at_ms=intent.time_ms,
            content=submission.content,
            batch_id=batch_id,
            no_earlier_than=no_earlier_than,
            frame=frame,
            now=max(self.now, found.updated_at) if found else self.now,  # Clocks can step back.
            new_id=self.new_id,
        )
        try:
            change = intent.op.decide(at)
        except Refused as refusal:
            self.verdict.unused_frames.append(frame.offset)
            return outcome(code=refusal.code, rule=refusal.rule, message=refusal.message)
        if change.delta is not None:
            record = _audit_record(submission, change, at)
            self.verdict.rows += (*change.rows, record)
            self.episodes[intent.episode] = self.verdict.episodes[intent.episode] = replace(
                change.episode,
                audit_count=record.delta_sequence,
                audit_head=record.record_hash,
                updated_at=at.now,
            )
        return outcome(change.node_id, change.sequence_index, change.content_hash)


def _audit_record(submission: Submission, change: Change, at: Situation) -> AuditRecord:
    position = change.episode.audit_count + 1
    operation = submission.intent.op
    return AuditRecord(
        audit_id=at.new_id(),
        chain_key=str(change.episode.id),
        delta_sequence=position,
        delta_type=operation.ledger_name,
        agent_id=change.agent,
        session_id=submission.principal,
        human_actor=None,
        wall_clock_time=at.now,
        episode_time=position,
        forward_delta=canonical_json(change.delta),
        reverse_delta="{}",  # Nothing in the record is ever undone.
        affected_nodes=(str(change.node_id),),
        trigger_context="agent_detected" if operation.scope else "system_automatic",
        explicit_reason=None,
        caught_by="AGENT" if operation.scope else "SYSTEM",
        detection_window_open=False,
        prior_audit_hash=change.episode.audit_head,
    ).hashed()
