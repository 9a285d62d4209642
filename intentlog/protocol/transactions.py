"""A transaction's place in a batch, its repeats and its refusals."""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import NamedTuple
from uuid import UUID

import msgspec

from intentlog.protocol.batch import Item, Leader, Submission
from intentlog.protocol.errors import IntentlogError, KeyConflict, Problem, Refused
from intentlog.protocol.operations.transaction import Transaction, TransactionRow
from intentlog.protocol.outcomes import episode_of
from intentlog.protocol.rows import EpisodeRow, IntentKey, OutcomeRow
from intentlog.protocol.work_limits import Delay, WorkLimit


class Failed(NamedTuple):
    """A write that was refused, which refuses its transaction."""

    position: int
    refusal: OutcomeRow


Setback = Failed | Delay | IntentlogError  # The last is an outage, which leaves no outcome.


class Restart(Exception):
    def __init__(self, place: int, setback: Setback) -> None:
        self.place = place  # Of the transaction, in its batch.
        self.setback = setback


def leader_of(submission: Submission) -> Leader:
    """Return the same for a transaction and for each of its writes."""
    return submission.leader or Leader(submission.intent.episode, submission.key.intent_id)


def writes_of(items: Sequence[Item], place: int) -> Sequence[Item] | None:
    """Return the writes of the transaction at `place`, or None if the batch lacks some."""
    submission, op = items[place].submission, items[place].submission.intent.op
    count = op.count if isinstance(op, Transaction) else 0
    writes = items[place + 1 : place + 1 + count]
    leader = leader_of(submission)
    is_whole = 0 < count == len(writes) and all(w.submission.leader == leader for w in writes)
    return writes if is_whole else None


def shape_of(writes: Sequence[Item]) -> UUID:
    """It is kept for ever, so it depends on nothing that can be erased."""
    intents = (write.submission.intent for write in writes)
    shape = [
        (type(i.op).__struct_config__.tag, i.op.stays_in_episode() and i.episode) for i in intents
    ]
    return UUID(bytes=sha256(msgspec.json.encode(shape)).digest()[:16])


def check_repeat(
    first: TransactionRow,
    writes: Sequence[Item],
    outcomes: Mapping[IntentKey, OutcomeRow],
    episodes: Mapping[UUID, EpisodeRow],
) -> None:
    """A write's own outcome has its fingerprint, for as long as its content is not erased."""

    def differs(write: Submission) -> bool:
        if (outcome := outcomes.get(write.key)) is None:
            return False
        if (episode := episode_of(outcome, episodes)) and episode.erased_at:
            return False  # Its fingerprints last until their release, and would confirm a guess.
        return outcome.fingerprint not in (None, write.fingerprint)

    if any(differs(write.submission) for write in writes) or first.shape != shape_of(writes):
        raise KeyConflict(
            "This key was used before, for a different transaction. The first one stands, and "
            "nothing of this one was stored. Use another key.",
            rule="§15",
        )


def took_the_refusal(setback: Setback, work_limit: WorkLimit) -> bool:
    """Is this the one costly write that the limit has a refusal for?"""
    message = setback.refusal.message if isinstance(setback, Failed) else None
    return bool(message and work_limit.refusal and message.startswith(work_limit.refusal))


def as_refusal(outcome: OutcomeRow, failed: Failed, refusal: OutcomeRow) -> OutcomeRow:
    """Give a transaction the refusal of one of its writes, and say which that is."""
    details = msgspec.json.decode(refusal.details or "{}") | {"position": failed.position}
    return outcome._replace(
        code=refusal.code,
        rule=refusal.rule,
        message=f"Write {failed.position} of this transaction is refused, and so are all its "
        f"others. {refusal.message}",
        details=msgspec.json.encode(details).decode(),
    )


def refused(outcome: OutcomeRow, message: str) -> OutcomeRow:
    return outcome._replace(code=Refused.code, message=message, details=None)


def without_its_leader() -> Problem:
    """No caller gets this, since a transaction's writes have no reply address."""
    return Problem(Refused.code, "This write is answered with its transaction.")
