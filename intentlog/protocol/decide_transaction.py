"""Decide a transaction: run its writes' rules in turn, and keep all of their changes or none.

Rules change their batch's state as they go, and nothing can take that back. So when a transaction
fails after one of its writes has passed, the batch is decided again, with that failure known.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol, cast
from uuid import UUID

from intentlog.protocol import transactions
from intentlog.protocol.batch import Failure, Item, Submission, Verdict
from intentlog.protocol.errors import (
    IntentlogError,
    KeyConflict,
    Problem,
    Refused,
    Unavailable,
    WriteFailed,
)
from intentlog.protocol.fields import json_text
from intentlog.protocol.formats import LEVEL_2
from intentlog.protocol.operations.base import Span
from intentlog.protocol.operations.transaction import Transaction, TransactionRow, UsedKey, UsedKeys
from intentlog.protocol.outcomes import result_of
from intentlog.protocol.queries import Query
from intentlog.protocol.rows import EpisodeRow, IntentKey, OutcomeRow
from intentlog.protocol.transactions import Failed, Restart, Setback
from intentlog.protocol.wire import Receipt
from intentlog.protocol.work_limits import Delay, LeftOut, WorkLimit

# After this many, a batch leaves its later transactions to the next, to bound the repeated work.
_RESTARTS_MAX = 4


class Batch(Protocol):
    """The part of `decide`'s state that a transaction uses."""

    setbacks: Mapping[int, Setback]
    failures: Mapping[IntentKey, Failure]
    episodes: dict[UUID, EpisodeRow]
    outcomes: dict[IntentKey, OutcomeRow]
    format_level: int
    verdict: Verdict

    def without_frame(self, outcome: OutcomeRow, frame: Span) -> OutcomeRow: ...

    def decide_new(
        self, submission: Submission, batch_id: int, frame: Span, no_earlier_than: int
    ) -> Query[OutcomeRow]: ...


def decide_transaction(
    batch: Batch,
    leader: Submission,
    batch_id: int,
    frame: Span,
    no_earlier_than: int,
    writes: Sequence[Item] | None,
) -> Query[tuple[OutcomeRow, OutcomeRow]]:
    """Return its outcome: as it is answered, and as it is stored."""
    op, place = cast(Transaction, leader.intent.op), len(batch.verdict.results)
    setback = batch.setbacks.get(place)
    if isinstance(setback, Delay):
        raise LeftOut(setback)
    if isinstance(setback, IntentlogError):
        raise setback
    if writes is None:  # It was replayed from a pack, which leaves out known repeats.
        raise Unavailable("Some writes of this transaction are missing. Send it again.")
    earlier = [one for at, one in sorted(batch.setbacks.items()) if at < place]
    if setback is None and len(earlier) >= _RESTARTS_MAX:
        # A batch waits, or does costly work, only if all that it leaves out has the same reason.
        reasons = (one for one in earlier if isinstance(one, Delay))
        raise LeftOut(next(reasons, Delay.NEXT_BATCH))
    if failure := batch.failures.get(leader.key):
        failure.raise_if_held()
    # It makes no node, and its frame has its key, which no erasure would reach.
    outcome = OutcomeRow(*leader.key, batch_id, None, op.ledger_name, leader.principal, None)
    outcome = batch.without_frame(outcome, frame)
    if setback:
        stored = writes[setback.position].submission.intent.op.stored_refusal(setback.refusal)
        answered = transactions.as_refusal(outcome, setback, setback.refusal)
        return answered, transactions.as_refusal(outcome, setback, stored)
    keys = batch.verdict.batch_contexts.get(UsedKeys)
    used = UsedKey(leader.key.workspace_id, op.key_id() or leader.key.intent_id)
    try:
        if failure:
            raise WriteFailed(
                f"This transaction failed, even by itself ({failure.cause}). It wrote nothing, "
                "did not use its key, and left no dead letter. No other write was affected.",
                rule="§15",
            )
        if not isinstance(keys, UsedKeys) or batch.format_level < LEVEL_2:
            raise Refused(
                "This transaction cannot be run. See `intentlog doctor`. Nothing was written."
            )
        if row := keys.rows.get(used):
            transactions.check_repeat(row, writes, batch.outcomes, batch.episodes)
    except (Refused, KeyConflict) as error:
        outcome = outcome._replace(code=error.code, rule=error.rule, message=error.message)
        return outcome, outcome
    if not row:
        receipts = yield from _run_writes(batch, writes, batch_id, no_earlier_than, keys.work_limit)
        row = TransactionRow(
            used.workspace_id, used.key_id, transactions.shape_of(writes), receipts
        )
        if op.key:
            keys.rows[used] = row
            batch.verdict.rows.append(row)
    outcome = outcome._replace(
        node_id=leader.intent.episode, details=f'{{"receipts":{row.receipts}}}'
    )
    return outcome, outcome


def _run_writes(
    batch: Batch, writes: Sequence[Item], batch_id: int, no_earlier_than: int, work_limit: WorkLimit
) -> Query[str]:
    """Commit the writes and return the JSON of their receipts, or else restart the batch."""
    place, results = len(batch.verdict.results), list[Receipt | Problem]()
    for position, (submission, frame) in enumerate(writes):
        unused = OutcomeRow(*submission.key, batch_id, None, "", "", None)
        try:
            if frame is None or submission.key in batch.outcomes:
                outcome = transactions.refused(unused, "Its id belongs to another write.")
            else:
                outcome = yield from batch.decide_new(submission, batch_id, frame, no_earlier_than)
        except LeftOut as later:
            # With nothing before it, a later batch would only come to the same end.
            gave_up = work_limit.refusal if later.delay is Delay.COSTLY else None
            if place or not (gave_up or later.delay is Delay.NEXT_BATCH):
                raise Restart(place, later.delay) from None
            why = gave_up or "It is too much work for one transaction."
            outcome = transactions.refused(unused, why)
        except Unavailable as later:
            raise Restart(place, later) from None
        result = result_of(outcome)
        if isinstance(result, Receipt) and not submission.intent.op.takes_effect(result.details):
            outcome = transactions.refused(unused, "It needs approval. Send it by itself.")
        if outcome.code:
            raise Restart(place, Failed(position, outcome))
        batch.outcomes[submission.key] = outcome
        batch.verdict.rows.append(outcome)
        results.append(result)
    batch.verdict.results += [transactions.without_its_leader(), *results]
    return json_text(results) or ""
