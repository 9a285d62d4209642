"""Writing queue entries: admit or reject each, and pass the admitted ones to `steps`."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple
from uuid import UUID

import structlog

from intentlog import metrics
from intentlog.coordinator import steps
from intentlog.coordinator.admission import admit
from intentlog.coordinator.committer import DeferredGroup
from intentlog.coordinator.retry import retry_outages
from intentlog.protocol.batch import Submission
from intentlog.protocol.entry_groups import is_group, split
from intentlog.protocol.errors import IntentlogError, InvalidRequest, Problem, Resend
from intentlog.protocol.limits import BATCH_INTENTS_MAX
from intentlog.protocol.operations.transaction import Transaction
from intentlog.protocol.queue import Entry, Reply, parse_reply
from intentlog.protocol.work_limits import Delay
from intentlog.stores.connections import Stores
from intentlog.stores.postgres import tokens
from intentlog.stores.postgres.batches import TokenRevoked
from intentlog.stores.postgres.tokens import Principal
from intentlog.stores.redis import Queued

log = structlog.get_logger()

_TOKENS_KEPT = 10_000
_SUBMISSIONS_MAX = 4 * BATCH_INTENTS_MAX  # The queue counts a transaction as one write.


class Delayed(NamedTuple):
    """An entry that is still queued, and that no later one of its episode may overtake."""

    queued: Queued
    episode_id: UUID
    group: DeferredGroup
    needs: frozenset[UUID]  # The episodes that it must lock.


class RecentTokens:
    """The principals of tokens that have written lately, which save a batch one round trip.

    Revoking still works at once, since the batch's declaration checks that none is revoked.
    """

    def __init__(self) -> None:
        self.principals: dict[bytes, Principal] = {}

    def add(self, principals: Mapping[bytes, Principal]) -> None:
        if len(self.principals) > _TOKENS_KEPT:
            self.principals.clear()
        self.principals |= principals


class _Admitted(NamedTuple):
    submissions: list[Submission]
    rejected: list[tuple[Reply | None, Problem]]
    entries: list[Queued]  # That of each submission, and then that of each rejection.
    later: list[Delayed]  # Transactions that found the batch full, and the writes behind them.


async def write_entries(
    stores: Stores, entries: Sequence[Queued], *, fail_because: str | None = None
) -> bool:
    """Return False if entries are still queued, because their batch was closed elsewhere."""
    while entries:
        admitted, rejected, entries, later = await _authenticate_and_admit(stores, entries, None)
        if not admitted:
            break
        failures = {submission.key: fail_because for submission in admitted} if fail_because else {}
        results = await steps.write(
            stores, admitted, rejected=rejected, entries=entries, failures=failures
        )
        if results is None:
            return False
        entries = [one.queued for one in later]
    return True


async def write_some(
    stores: Stores,
    entries: Sequence[Queued],
    waits_for: Collection[Delay] = (),
    recent: RecentTokens | None = None,
) -> list[Delayed] | None:
    """Write one batch. Return what it left out, or None if it was closed elsewhere."""
    if recent and all(queued.entry.token in recent.principals for queued in entries):
        admitted = _admit(entries, recent.principals)
        if admitted.submissions and not admitted.rejected:
            try:
                return await _write_batch(stores, admitted, waits_for, check_tokens=True)
            except TokenRevoked:
                recent.principals.clear()
    admitted = await _authenticate_and_admit(stores, entries, recent)
    return await _write_batch(stores, admitted, waits_for) if admitted.submissions else []


async def send_back(stores: Stores, groups: Sequence[Queued]) -> None:
    """Delete well-formed groups, and ask for each of their writes again."""
    problem = Resend("A write in this group must wait. Send each again by itself.").problem()
    writes = [write for queued in groups for write in split(queued.entry)]
    answers = [(parse_reply(write.reply), problem) for write in writes]
    await retry_outages(steps.coordinate, stores, None, [], answers, groups)


async def _write_batch(
    stores: Stores, admitted: _Admitted, waits_for: Collection[Delay], *, check_tokens: bool = False
) -> list[Delayed] | None:
    submissions, rejected, entries, later = admitted
    written = await steps.write_batch(
        stores, submissions, waits_for, rejected, entries, check_tokens=check_tokens
    )
    if written is None:
        return None
    delayed: list[Delayed] = []
    for number, group in sorted(written.left_out.items()):
        one = submissions[number]
        if one.leader and delayed:  # It shares its transaction's entry.
            delayed[-1] = delayed[-1]._replace(needs=delayed[-1].needs | one.episodes_named())
        elif not one.leader:
            delayed.append(
                Delayed(entries[number], one.intent.episode, group, one.episodes_named())
            )
    return delayed + later


async def _authenticate_and_admit(
    stores: Stores, entries: Sequence[Queued], recent: RecentTokens | None
) -> _Admitted:
    """If all are rejected, no batch will carry their answers, so this sends them."""
    entry_tokens = {queued.entry.token for queued in entries}
    principals = await retry_outages(tokens.authenticate, stores.database, entry_tokens)
    if recent:
        recent.add(principals)
    admitted = _admit(entries, principals)
    if codes := Counter(problem.code for _, problem in admitted.rejected):
        log.warning("entries turned away", **codes)
        for code, count in codes.items():
            metrics.refusals.labels(code).inc(count)
    if not admitted.submissions:
        await retry_outages(steps.coordinate, stores, None, [], admitted.rejected, entries)
    return admitted


def _admit(entries: Sequence[Queued], principals: Mapping[bytes, Principal]) -> _Admitted:
    admitted, rejected_entries = _Admitted([], [], [], []), []
    put_off: set[tuple[int, UUID]] = set()  # By workspace and episode.

    def reject(queued: Queued, entry: Entry, error: IntentlogError) -> None:
        admitted.rejected.append((parse_reply(entry.reply), error.problem()))
        rejected_entries.append(queued)

    for queued in entries:
        try:
            _check_fields(queued)
            members = split(queued.entry)
        except IntentlogError as error:
            reject(queued, queued.entry, error)
            continue
        for member in members:
            try:
                is_full = len(admitted.submissions) > _SUBMISSIONS_MAX
                found = admit(member, principals, expand=not is_full)
                intent, workspace_id = found[0].intent, found[0].key.workspace_id
                if is_full and (
                    isinstance(intent.op, Transaction) or (workspace_id, intent.episode) in put_off
                ):
                    put_off.add((workspace_id, intent.episode))
                    if is_group(queued.entry.intent):  # Part of an entry cannot stay queued.
                        raise Resend("Transactions have filled its batch. Send it again.")
                    group = DeferredGroup(workspace_id, for_episodes=False)
                    admitted.later.append(Delayed(queued, intent.episode, group, frozenset()))
                    continue
                admitted.submissions.extend(found)
                admitted.entries.extend([queued] * len(found))
            except IntentlogError as error:
                reject(queued, member, error)
    admitted.entries.extend(rejected_entries)
    return admitted


def _check_fields(queued: Queued) -> None:
    if (name := queued.unexpected_field) is not None:
        raise InvalidRequest(
            f"The entry has an unknown or repeated field {name[:64].decode(errors='replace')!r}. "
            "Nothing was written. Its fields are token, intent, content and reply."
        )
