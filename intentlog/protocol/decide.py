"""Decide a batch: check each intent's order, detect repeats, and run the rules.

This is the whole of "once, and in order". The caller reads `Known` under the episodes' locks and
writes the `Verdict` in the same transaction, so a worker and recovery reach the same result. In
between, it loads whatever the rules look up.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from uuid import UUID

from msgspec.structs import replace

from intentlog.protocol import metadata_hashes, transactions
from intentlog.protocol.append_run import accepts_appends, decide_run, run_at
from intentlog.protocol.audit_records import audit_record
from intentlog.protocol.audit_runs import AuditRuns
from intentlog.protocol.batch import SERVICE, Failure, Item, Known, Submission, Verdict
from intentlog.protocol.decide_transaction import decide_transaction
from intentlog.protocol.errors import (
    IntentlogError,
    Overtaken,
    Problem,
    Refused,
    Resend,
    Unavailable,
    WriteFailed,
    WrongStatus,
)
from intentlog.protocol.fields import json_text
from intentlog.protocol.formats import LEVEL_2
from intentlog.protocol.named_nodes import NamedNodes
from intentlog.protocol.operations.append import Append
from intentlog.protocol.operations.base import (
    BatchContext,
    Change,
    Randomness,
    RuleContext,
    Span,
    Write,
)
from intentlog.protocol.operations.node_helpers import NodeWrite
from intentlog.protocol.operations.transaction import Transaction
from intentlog.protocol.outcomes import answer_repeat, episode_of, result_of
from intentlog.protocol.queries import Query
from intentlog.protocol.rows import (
    DeadLetterRow,
    ErasureRow,
    IntentKey,
    OutcomeRow,
    SegmentRow,
    WriterKey,
    WriterPosition,
)
from intentlog.protocol.transactions import Restart, Setback
from intentlog.protocol.wire import Receipt
from intentlog.protocol.work_limits import Delay, LeftOut, WorkLimit


def decide(
    batch_id: int | None,
    items: Sequence[Item],
    known: Known,
    randomness: Randomness,
    failures: Mapping[IntentKey, Failure],
    work_limit: WorkLimit | None = None,
) -> Query[Verdict]:
    """Decide `items` in turn. Those in `failures` are refused or held, as it says there.

    Known repeats alone need no batch, and then `batch_id` is None. Once an item is left out, so
    are its workspace's later ones for that episode, which keeps their order.
    """
    setbacks: dict[int, Setback] = {}  # By the transaction's place.
    work_limit = work_limit or WorkLimit()
    while True:
        decider = _Decider(batch_id, known, randomness, failures, items, setbacks)
        yield from decider.prepare(items, work_limit)
        try:
            return (yield from decider.answer_all())
        except Restart as restart:
            setbacks[restart.place] = restart.setback
            if transactions.took_the_refusal(restart.setback, work_limit):
                work_limit = WorkLimit(quick=True)  # Later costly writes get their own try.


class _Decider:
    def __init__(
        self,
        batch_id: int | None,
        known: Known,
        randomness: Randomness,
        failures: Mapping[IntentKey, Failure],
        items: Sequence[Item],
        setbacks: Mapping[int, Setback],
    ) -> None:
        self.items = items
        self.setbacks = setbacks
        self.batch_id = batch_id
        self.now = known.now
        self.format_level = known.format_level
        self.episodes = dict(known.episodes)
        self.outcomes = dict(known.outcomes)
        self.writers = known.writers
        self.named = NamedNodes(known.named_rows)
        self.randomness = randomness
        self.failures = failures
        self.erased_in: set[int] = set()  # Workspaces.
        self.locked = known.locked
        self.delayed: dict[tuple[int, UUID], Delay] = {}  # By workspace and episode.
        self.audit_runs = AuditRuns()
        self.verdict = Verdict()

    def prepare(self, items: Sequence[Item], work_limit: WorkLimit) -> Query[None]:
        writes: dict[type[BatchContext], list[Write]] = {}
        for submission, frame in items:
            op, key = submission.intent.op, submission.key
            if op.batch_context and frame and submission.sent_as() not in self.failures:
                episode = self.episodes.get(submission.intent.episode)
                write = Write(key.workspace_id, op, submission.content, episode)
                writes.setdefault(op.batch_context, []).append(write)
        for kind in sorted(writes, key=lambda kind: kind.lock_order):
            batch_context = self.verdict.batch_contexts[kind] = kind(work_limit)
            yield from batch_context.prepare(writes[kind])

    def answer_all(self) -> Query[Verdict]:
        items, results = self.items, self.verdict.results
        while (place := len(results)) < len(items):
            if self.answer_run(items, place):
                continue
            item = items[place]
            try:
                result = (
                    self.skip(item) if item.submission.leader else (yield from self.answer(item))
                )
            except LeftOut as later:
                result = self.leave_out(item, later.delay)
            if len(results) > place:  # It is a transaction, whose writes have their results.
                results[place] = result
            else:
                results.append(result)
        self.verdict.rows += self.audit_runs.rows()
        return self.verdict

    def skip(self, item: Item) -> Problem:
        """Pass over a write whose transaction was repeated, refused or left out."""
        before = len(self.verdict.results) - 1
        delay = self.verdict.left_out.get(before)
        if (
            delay
            and transactions.leader_of(self.items[before].submission) == item.submission.leader
        ):
            return self.leave_out(item, delay)
        if item.frame:
            self.verdict.unused_frames.append(item.frame.offset)
        return transactions.without_its_leader()

    def answer_run(self, items: Sequence[Item], start: int) -> bool:
        """Commit the run of plain appends that begins at `start`, if there is one."""
        first, batch_id = items[start].submission, self.batch_id
        if (
            type(first.intent.op) is not Append
            or first.leader
            or first.principal in SERVICE
            or batch_id is None
        ):
            return False
        if self.failures or self.locked or self.format_level < LEVEL_2:
            return False
        episode, workspace_id = self.episodes.get(first.intent.episode), first.key.workspace_id
        if episode is None or not accepts_appends(episode, workspace_id):
            return False
        if self.delayed and (workspace_id, episode.id) in self.delayed:
            return False
        writer = first.writer_key()
        ahead, position = self._position(first, writer, batch_id)
        if ahead or not (run := run_at(items, start, self.outcomes)):
            return False

        decided = decide_run(episode, run, batch_id, self.now, self.randomness)
        self.episodes[episode.id] = self.verdict.episodes[episode.id] = decided.episode
        self.outcomes.update(zip([one[0].key for one in run], decided.outcomes, strict=True))
        self.verdict.rows += (*decided.segments, decided.audit, *decided.outcomes)
        self.verdict.results += decided.receipts
        if writer:
            self.verdict.writers[writer] = position._replace(next_n=position.next_n + len(run) - 1)
        return True

    def answer(self, item: Item) -> Query[Receipt | Problem]:
        submission, frame = item
        is_transaction = type(submission.intent.op) is Transaction
        writes = (
            transactions.writes_of(self.items, len(self.verdict.results)) if is_transaction else ()
        )
        for one, _ in (item, *(writes or ())) if self.delayed or self.locked else ():
            if delay := self.delayed.get((one.key.workspace_id, one.intent.episode)):
                raise LeftOut(delay)
            if self.locked & one.episodes_named():
                raise LeftOut(Delay.EPISODE_LOCKED)
        first, writer = self.outcomes.get(submission.key), submission.writer_key()
        decided_in = first.batch_id if first else self.batch_id or 0
        ahead, position = self._position(submission, writer, decided_in)
        if ahead == 0 and first is None and frame is not None and self.batch_id is not None:
            try:
                if is_transaction:
                    new, kept = yield from decide_transaction(
                        self, submission, self.batch_id, frame, position.batch_id, writes
                    )
                else:
                    new = yield from self.decide_new(
                        submission, self.batch_id, frame, position.batch_id
                    )
                    kept = submission.intent.op.stored_refusal(new) if new.code else new
            except Unavailable as later:
                self.verdict.unused_frames.append(frame.offset)
                return later.about(submission.key.intent_id, submission.intent.episode).problem()
            self.outcomes[submission.key] = kept
            self.verdict.rows.append(kept)
            if writer:
                self.verdict.writers[writer] = position
            return result_of(new)

        if ahead == 0 and writer:
            self.verdict.writers[writer] = position
        if frame is not None:
            self.verdict.unused_frames.append(frame.offset)
        if ahead <= 0 and first is not None:
            return answer_repeat(first, submission, self.episodes, self.named)
        error: IntentlogError
        if ahead < 0:
            error = Overtaken(
                "A later write of this writer was decided first, so this one was not stored. "
                "Submit it again if it is still wanted."
            )
        else:
            error = Resend("An earlier write is missing. Send all unanswered writes again.")
        return error.about(submission.key.intent_id, submission.intent.episode).problem()

    def leave_out(self, item: Item, delay: Delay) -> Problem:
        submission, frame = item
        self.delayed[submission.key.workspace_id, submission.intent.episode] = delay
        self.verdict.left_out[len(self.verdict.results)] = delay
        if frame is not None:
            self.verdict.unused_frames.append(frame.offset)
        later = Resend(f"This write is left for a later batch, because {delay}.")
        return later.about(submission.key.intent_id, submission.intent.episode).problem()

    def _position(
        self, submission: Submission, writer: WriterKey | None, batch_id: int
    ) -> tuple[int, WriterPosition]:
        """Return how far ahead of its turn an intent is, and its writer's position after it."""
        order = submission.intent.order
        if order is None or writer is None:
            return 0, WriterPosition(0, batch_id)
        before = self.verdict.writers.get(writer) or self.writers.get(writer, WriterPosition())
        next_n, last_batch_id = before
        after = WriterPosition(order.n + 1, max(last_batch_id, batch_id))
        return order.n - max(next_n, order.lowest), after

    def decide_new(
        self, submission: Submission, batch_id: int, frame: Span, no_earlier_than: int
    ) -> Query[OutcomeRow]:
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
        if self.failures and (failure := self.failures.get(key)):
            failure.raise_if_held()
            message = (
                f"This write failed, even by itself ({failure.cause}). No other write was "
                "affected. An operator can submit it anew with `intentlog intents resubmit`."
            )
            failed = outcome(code=WriteFailed.code, rule="§15", message=message)
            if (episode := episode_of(failed, self.episodes)) and episode.erased_at:
                failed = self.without_frame(failed, frame)
            else:
                self.verdict.rows.append(DeadLetterRow(*key, batch_id, *frame, self.now))
            return self._refusal(submission, failed)

        if intent.op.batch_context and key.workspace_id in self.erased_in:
            # Its lookups go to Postgres, which does not have this batch's erasures yet.
            raise LeftOut(Delay.NEXT_BATCH)
        found = self.episodes.get(intent.episode)
        ctx = RuleContext(
            episodes=self.episodes,
            named=self.named,
            episode_id=intent.episode,
            workspace_id=key.workspace_id,
            principal=submission.principal,
            intent_id=key.intent_id,
            key=intent.key,
            claimed_at_ms=intent.time_ms,
            content=submission.content,
            batch_id=batch_id,
            no_earlier_than=no_earlier_than,
            frame=frame,
            now=max(self.now, found.updated_at) if found else self.now,  # Clocks can step back.
            randomness=self.randomness,
            batch_context=self.verdict.batch_contexts[intent.op.batch_context]
            if intent.op.batch_context
            else None,
            format_level=self.format_level,
        )
        try:
            if found and found.reserved:
                _check_reserved(ctx, submission)
            decided = intent.op.decide(ctx)
            change = decided if isinstance(decided, Change) else (yield from decided)
            if intent.op.opens_episode and submission.principal in SERVICE:
                change = replace(change, episode=replace(change.episode, reserved=True))
        except Refused as refusal:
            refused = outcome(code=refusal.code, rule=refusal.rule, message=refusal.message)
            refused = refused._replace(details=json_text(refusal.details))
            return self._refusal(submission, self.without_frame(refused, frame))
        # An audit record has the id of its intent, and that is how the ledger is put in order.
        self._apply(submission, change, key.intent_id, ctx.now)
        if change.elsewhere:
            self._apply(submission, change.elsewhere, self.randomness.new_id(), ctx.now)
        committed = outcome(change.node_id, change.sequence_index, change.content_hash)
        if change.details:
            committed = committed._replace(details=json_text(change.details))
        if not change.keeps_fingerprint:
            committed = committed._replace(fingerprint=None)
        return committed if change.keeps_frame else self.without_frame(committed, frame)

    def without_frame(self, outcome: OutcomeRow, frame: Span) -> OutcomeRow:
        self.verdict.unused_frames.append(frame.offset)
        return outcome._replace(frame_offset=None)

    def _refusal(self, submission: Submission, outcome: OutcomeRow) -> OutcomeRow:
        """Keep no digest of salted content, nor one that no later erasure would reach."""
        episode = episode_of(outcome, self.episodes)
        op = submission.intent.op
        # What was refused is often written again, perhaps elsewhere, and then erased only there.
        salted = op.hides_content() or (
            self.format_level >= LEVEL_2 and (op.takes_content or isinstance(op, NodeWrite))
        )
        if salted or episode is None or episode.erased_at:
            return outcome._replace(fingerprint=None)
        return outcome

    def _apply(self, submission: Submission, change: Change, audit_id: UUID, now: datetime) -> None:
        self.verdict.rows += change.rows
        if change.sequence_index is None:  # A new segment's id is not known to any other intent.
            for row in change.rows:
                self.named.add(row)
                if isinstance(row, ErasureRow):
                    self.erased_in.add(row.workspace_id)
        elif isinstance(segment := change.rows[0], SegmentRow) and segment.reference_list:
            self.named.add(segment)  # But what it supersedes may be.
        if change.delta is not None:
            episode = change.episode
            if self.format_level >= LEVEL_2:
                metadata_hashes.record(change.delta, change.rows)
            record = audit_record(submission, change, audit_id, max(now, episode.updated_at))
            if not self.audit_runs.add(record, change):
                self.verdict.rows.append(record)
            self.episodes[episode.id] = self.verdict.episodes[episode.id] = replace(
                episode,
                audit_count=record.delta_sequence,
                audit_head=record.record_hash,
                updated_at=record.wall_clock_time,
            )


def _check_reserved(ctx: RuleContext, submission: Submission) -> None:
    """Refuse a caller's write that could keep a person's approval from taking effect."""
    op = submission.intent.op
    if submission.principal in SERVICE or op.opens_episode or op.allowed_while_reserved():
        return
    if ctx.episode().finish_batch_id is None:
        raise WrongStatus(
            f"Episode {ctx.episode_id} is reserved for a gate that the service raised, and ends by "
            "itself once that is decided. Nothing was changed. Approve or reject the gate.",
            rule="§4.6",
        )
