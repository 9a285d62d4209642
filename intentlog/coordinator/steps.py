"""The steps of one batch, in store order: declare, store, commit, coordinate.

The worker, the sealer and recovery all run these. Each is safe to repeat, and safe to race.
"""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial, reduce
from operator import xor
from secrets import token_bytes
from typing import NamedTuple

import asyncpg
import structlog

from intentlog.coordinator.committer import Committer, DeferredGroup
from intentlog.coordinator.failures import Failures
from intentlog.coordinator.retry import renewing, retry_outages
from intentlog.coordinator.telemetry import BatchTelemetry
from intentlog.protocol.batch import Failure, Item, Known, Submission, Verdict
from intentlog.protocol.decide import decide
from intentlog.protocol.entry_groups import is_group
from intentlog.protocol.errors import BadSetup, Problem, Unavailable
from intentlog.protocol.ids import buffered, random_ids
from intentlog.protocol.operations.base import Randomness
from intentlog.protocol.queries import Query
from intentlog.protocol.queue import Reply
from intentlog.protocol.rows import IntentKey
from intentlog.protocol.wire import Answer, Receipt
from intentlog.protocol.work_limits import Delay, WorkLimit
from intentlog.stores.connections import Stores
from intentlog.stores.pack import write_pack
from intentlog.stores.postgres import batches, objects, optimistic
from intentlog.stores.redis import Queued, Tip, earliest_ns

log = structlog.get_logger()

# After this many, a batch's owner stops renewing, and others may try. It goes on trying too.
LEASES_PER_BATCH = 3

_RACES_MAX = 8

Result = tuple[Reply | None, Receipt | Problem]


class Batch(NamedTuple):
    id: int | None  # None if every item is a repeat, which leaves nothing to declare or store.
    key: str
    items: list[Item]
    pack: bytes


class Written(NamedTuple):
    verdict: Verdict
    left_out: dict[int, DeferredGroup]  # By index among the submissions.


async def write(
    stores: Stores,
    submissions: Sequence[Submission],
    *,
    rejected: Iterable[Result] = (),
    entries: Sequence[Queued] = (),
    failures: Mapping[IntentKey, str] | None = None,
) -> list[Receipt | Problem] | None:
    """Write a batch, then more for what it leaves out. Return each submission's result."""
    written = await write_batch(
        stores, submissions, tuple(Delay), rejected, entries, failures=failures
    )
    if written is None:
        return None
    results = dict(zip(pack_order(submissions), written.verdict.results, strict=True))
    groups: defaultdict[DeferredGroup, list[int]] = defaultdict(list)
    for number, group in written.left_out.items():
        groups[group].append(number)

    async def write_group(numbers: list[int]) -> bool:
        rest = [submissions[number] for number in numbers]
        queued = [entries[number] for number in numbers] if entries else []
        later = await write(stores, rest, entries=queued, failures=failures)
        results.update(zip(numbers, later or (), strict=False))
        return later is not None

    if not all(await asyncio.gather(*map(write_group, groups.values()))):
        return None
    return [results[number] for number in range(len(submissions))]


async def write_batch(
    stores: Stores,
    submissions: Sequence[Submission],
    waits_for: Collection[Delay],
    rejected: Iterable[Result] = (),
    entries: Sequence[Queued] = (),
    *,
    failures: Mapping[IntentKey, str] | None = None,
    check_tokens: bool = False,
) -> Written | None:
    """Take submissions through every step, waiting out outages, then delete their `entries`.

    Those are the submissions' own, in the same order, and then any that were rejected. The
    entry of a submission that is left out stays queued, unless it is a group.

    Return None if someone else closed the batch first. All entries then stay queued, and their
    next reading finds in Postgres which of them were decided.
    """
    telemetry = BatchTelemetry(earliest_ns(entries))
    with telemetry.step("declare"):
        batch = await retry_outages(declare, stores, submissions, check_tokens)
    telemetry.set_batch(batch.id, batch.items)
    renew = partial(batches.renew, stores.database, batch.id, stores.lease_seconds)
    async with renewing(renew, stores.lease_seconds, LEASES_PER_BATCH):
        prepared = None
        if batch.id:
            with telemetry.step("store"):
                prepared = await store(stores, batch, may_prepare=not failures)
        with telemetry.step("commit"):
            if prepared and await optimistic.commit(stores.database, prepared):
                verdict: Verdict | None = prepared.verdict
            else:
                verdict = await retry_outages(
                    commit, stores, batch.id, batch.items, failures, waits_for
                )
        if verdict is None:
            if batch.id:
                log.info("batch was closed elsewhere", batch_id=batch.id)
                await retry_outages(objects.delete_again, stores.database, batch.key)
                await retry_outages(coordinate_again, stores, batch.id)
            return None
        results = [*results_of(batch.items, verdict), *rejected]
        left_out: dict[int, DeferredGroup] = {}
        if verdict.left_out:
            left_out, resends = _defer_or_resend(submissions, entries, batch.items, verdict)
            results += resends
            entries = [queued for number, queued in enumerate(entries) if number not in left_out]
        with telemetry.step("coordinate"):
            await retry_outages(coordinate, stores, batch.id, tips_of(verdict), results, entries)
        telemetry.end(verdict)
    return Written(verdict, left_out)


def _defer_or_resend(
    submissions: Sequence[Submission],
    entries: Sequence[Queued],
    items: Sequence[Item],
    verdict: Verdict,
) -> tuple[dict[int, DeferredGroup], list[Result]]:
    """Sort what a batch left out. Part of a queue entry cannot stay, so that must be sent again."""
    numbers, deferred, resends = pack_order(submissions), {}, []
    for place, delay in verdict.left_out.items():
        item, number = items[place], numbers[place]
        if entries and is_group(entries[number].entry.intent):
            resends.append((item.submission.reply, verdict.results[place]))
        else:
            deferred[number] = DeferredGroup.of(item, delay)
    return deferred, resends


def pack_order(submissions: Sequence[Submission]) -> list[int]:
    """Return the submissions' indexes, sorted by episode.

    The sort is stable, so each episode keeps its order, and reads back in one range. A feature at
    its work limit leaves out the end of a batch, so the order of the episodes must vary. A
    transaction's writes stay behind it.
    """
    shuffle = reduce(
        xor, (s.key.intent_id.int for s in submissions if s.intent.op.batch_context), 0
    )
    keys = [(s.leader[0] if s.leader else s.intent.episode).int ^ shuffle for s in submissions]
    return sorted(range(len(keys)), key=keys.__getitem__)


async def declare(
    stores: Stores, submissions: Sequence[Submission], check_tokens: bool = False
) -> Batch:
    ordered = list(map(submissions.__getitem__, pack_order(submissions)))
    token_ids = {submission.principal for submission in ordered} if check_tokens else ()
    repeats, batch_id, key = await batches.declare(
        stores.database, ordered, stores.lease_seconds, token_ids
    )
    known = [bool(repeats) and submission.key in repeats for submission in ordered]
    new = [submission for submission, repeat in zip(ordered, known, strict=True) if not repeat]
    pack, spans = write_pack(batch_id, new) if batch_id else (b"", [])
    frames = iter(spans)
    items = list(map(Item, ordered, (None if repeat else next(frames) for repeat in known)))
    return Batch(batch_id, key, items, pack)


async def store(stores: Stores, batch: Batch, *, may_prepare: bool) -> optimistic.Prepared | None:
    """PUT the pack. Meanwhile, decide the batch if it is one that can commit optimistically."""
    preparing = None
    if batch.id and may_prepare and optimistic.applies_to(batch.items):
        decide_batch = partial(_decide, batch.id, {}, batch.items, WorkLimit(quick=True))
        preparing = asyncio.create_task(
            optimistic.prepare(stores.database, batch.id, batch.items, decide_batch)
        )
    try:
        await retry_outages(stores.bucket.put, batch.key, batch.pack)
        return await preparing if preparing else None
    finally:
        if preparing:
            preparing.cancel()


async def commit(
    stores: Stores,
    batch_id: int | None,
    items: Sequence[Item],
    failures: Mapping[IntentKey, str] | None = None,
    waits_for: Collection[Delay] = tuple(Delay),
) -> Verdict | None:
    """Commit a stored batch. An intent that makes the commit fail is found, and fails alone."""
    failed = Failures(stores.database, batch_id, items, failures or {})
    committer = Committer(stores, batch_id, partial(_decide, batch_id, failed.by_key), waits_for)

    async def attempt(count: int, *, rehearse: bool) -> Verdict | Exception | None:
        for _ in range(_RACES_MAX):
            try:
                return await committer.commit(items[:count], rehearse=rehearse)
            except (Unavailable, BadSetup):
                raise
            except asyncpg.UniqueViolationError as error:
                lost_race = error  # Over an episode with no row to lock. The rerun sees who won.
            except Exception as error:
                return error
        return lost_race

    while isinstance(error := await attempt(len(items), rehearse=False), Exception):
        await failed.isolate(error, partial(attempt, rehearse=True))
    return error


def _decide(
    batch_id: int | None,
    failures: Mapping[IntentKey, Failure],
    items: Sequence[Item],
    work_limit: WorkLimit,
    known: Known,
) -> Query[Verdict]:
    new_id = random_ids(token_bytes).__next__
    randomness = Randomness(new_id, buffered(token_bytes))
    return decide(batch_id, items, known, randomness, failures, work_limit)


async def coordinate(
    stores: Stores,
    batch_id: int | None,
    tips: Sequence[Tip],
    results: Iterable[Result] = (),
    entries: Sequence[Queued] = (),
) -> bool:
    """Set the tips and send the answers. Return whether this call advanced the batch's phase."""
    answers = defaultdict(list)
    for reply, result in results:
        if reply is not None:
            answers[reply.inbox].append(Answer.of(reply.tag, result))
    await stores.queue.settle(tips, answers, entries)
    return batch_id is not None and await batches.mark_coordinated(stores.database, batch_id)


async def coordinate_again(stores: Stores, batch_id: int) -> bool:
    """Do the Redis step from Postgres alone. Answers follow when the entries are read again."""
    return await coordinate(stores, batch_id, await batches.tips(stores.database, batch_id))


def results_of(items: Sequence[Item], verdict: Verdict) -> list[Result]:
    results = [(i.submission.reply, r) for i, r in zip(items, verdict.results, strict=True)]
    if verdict.left_out:
        return [result for place, result in enumerate(results) if place not in verdict.left_out]
    return results


def tips_of(verdict: Verdict) -> list[Tip]:
    episodes = verdict.episodes.values()
    return [Tip(e.id, e.segment_count, e.spine_root) for e in episodes if e.spine_root]
