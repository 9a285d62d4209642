"""See committed erasures through: release their frames, and complete them once all is gone.

In between, the ordinary clean-up blanks the frames and deletes the old objects, and the index's
owner deletes the points.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from uuid import UUID

from intentlog.coordinator import direct
from intentlog.protocol.decide import RECOVERY
from intentlog.protocol.errors import IntentlogError, Problem, WriteFailed
from intentlog.protocol.queue import partition_of
from intentlog.protocol.rows import NodeKey
from intentlog.recovery.catalogue import AWAITED, FORGETTERS, PURGERS
from intentlog.recovery.report import Report
from intentlog.stores.bundle import Stores
from intentlog.stores.postgres import erasing, erasures, nodes, segments
from intentlog.stores.postgres.database import Database
from intentlog.stores.postgres.erasures import ERASABLE, Work


async def release_erased(stores: Stores, report: Report) -> None:
    await _each(stores, report, _release)


async def complete_erasures(stores: Stores, report: Report) -> None:
    await _each(stores, report, _complete)


async def _each(
    stores: Stores, report: Report, step: Callable[[Stores, Work, Report], Awaitable[None]]
) -> None:
    for work in await erasures.open_work(stores.database):
        with report.attempt(subject_of(work)):
            try:
                await step(stores, work, report)
            except IntentlogError as error:
                if not report.dry_run:
                    await erasures.mark_waiting(stores.database, work, f"a remedy: {error}")
                raise


def subject_of(work: Work) -> str:
    count = len(work.subject_ids)
    nodes_of = "" if work.whole else f"{count:,} node{'s' * (count != 1)} of "
    return f"the erasure of {nodes_of}episode {work.episode_id}"


async def _release(stores: Stores, work: Work, report: Report) -> None:
    if work.horizon is not None:
        return
    if not report.dry_run:
        database, had_points = stores.database, False
        async for node_ids, searchable in _covered(database, work):
            had_points |= searchable
            await erasing.release_nodes(database, work.episode_id, work.workspace_id, node_ids)
            for forget in FORGETTERS:
                await forget(stores, work, node_ids)
            owed = await direct.tombstones(
                stores, RECOVERY, work.workspace_id, work.episode_id, node_ids
            )
            for result in await direct.submit_in_time(stores, owed):
                if isinstance(result, Problem) and result.code == WriteFailed.code:
                    raise IntentlogError.from_problem(result)
        if work.whole:
            await erasing.release_rest(database, work.episode_id, work.workspace_id)
        await erasures.mark_released(database, work, had_points=had_points)
    report.note("released", subject_of(work), "its frames are to be blanked")


async def _covered(database: Database, work: Work) -> AsyncIterator[tuple[list[UUID], bool]]:
    """Yield the erased nodes a page at a time, with whether any of them can be in the index."""
    if not work.whole:
        keys = [NodeKey(work.episode_id, node_id) for node_id in work.subject_ids]
        yield work.subject_ids, any(s.searchable for s in await nodes.segments(database, keys))
        return
    async for page in segments.every(database, work.episode_id):
        yield [segment.node_id for segment in page], any(s.searchable for s in page)
    async for others in nodes.every(database, work.episode_id):
        if node_ids := [node.node_id for node in others if node.type in ERASABLE]:
            yield node_ids, False


async def _complete(stores: Stores, work: Work, report: Report) -> None:
    if work.horizon is None:
        return
    if reason := await _still_held(stores, work, report):
        report.note("left", subject_of(work), f"it waits for {reason}")
        if not report.dry_run:
            await erasures.mark_waiting(stores.database, work, reason)
    else:
        if not report.dry_run:
            for purge in PURGERS:
                await purge(stores, work)
            await erasures.mark_complete(stores.database, work)
        report.note("completed", subject_of(work), "no store holds its bytes")


async def _still_held(stores: Stores, work: Work, report: Report) -> str | None:
    if batch_id := await erasures.unclean_batch(stores.database, work):
        ours = (f"batch {batch_id} ", f"object {batch_id}/")
        failures = (
            f" ({line.detail})"
            for line in report.lines
            if line.action == "failed" and f"{line.subject} ".startswith(ours)
        )
        return f"S3, which may still hold it in batch {batch_id}{next(failures, '')}"
    # Ages, not times, since the two stores' clocks need not agree.
    queued = await stores.queue.backlog([partition_of(work.episode_id)])
    if (queued.oldest_seconds or 0) > work.age_seconds:
        return "a worker, to answer older entries in the queue, which may be copies of it"
    if not work.points_gone:
        return "the index. The indexer role deletes its points, and so does `intentlog sweep`"
    for awaited in AWAITED:
        if reason := await awaited(stores, work):
            return reason
    return None
