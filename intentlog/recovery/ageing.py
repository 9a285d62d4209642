"""What time does: gates expire, idle episodes are finished, and old ones erased."""

from collections.abc import Iterable, Mapping

from intentlog.coordinator import direct
from intentlog.protocol.catalogue import AnyOperation
from intentlog.protocol.decide import RECOVERY, Submission
from intentlog.protocol.limits import BATCH_INTENTS_MAX
from intentlog.protocol.operations import Erase, FinishIdle
from intentlog.protocol.queue import partition_of
from intentlog.protocol.rows import EpisodeRow
from intentlog.protocol.wire import Receipt
from intentlog.recovery.catalogue import IN_USE
from intentlog.recovery.report import Report
from intentlog.stores.bundle import Stores
from intentlog.stores.postgres import ageing, gates

_BEHIND_SECONDS = 1


async def expire_gates(stores: Stores, report: Report) -> None:
    overdue = await gates.overdue(stores.database, BATCH_INTENTS_MAX)
    writes = {f"gate {gate.node_id}": direct.expiry(RECOVERY, gate) for gate in overdue}
    await _write(stores, report, writes, "expired", "nobody decided it in time")


async def finish_idle(stores: Stores, report: Report, *, seconds: float) -> None:
    idle = await ageing.idle(stores.database, seconds, BATCH_INTENTS_MAX)
    for in_use in IN_USE if idle else ():
        spared = await in_use(stores.database, [episode.id for episode in idle])
        idle = [episode for episode in idle if episode.id not in spared]
    # A write may be waiting in the queue, if the workers are down or behind.
    behind = {
        partition
        for partition in {partition_of(episode.id) for episode in idle}
        if ((await stores.queue.backlog([partition])).oldest_seconds or 0) > _BEHIND_SECONDS
    }
    writes = [(e, FinishIdle(e.updated_at)) for e in idle if partition_of(e.id) not in behind]
    await _write(stores, report, _to_episodes(writes), "finished", f"idle for {seconds:g} s")


async def erase_expired(stores: Stores, report: Report, *, days: float) -> None:
    expired = await ageing.expired(stores.database, days * 86_400, BATCH_INTENTS_MAX)
    erase = Erase("retention", f"older than {days:g} days")
    writes = _to_episodes((e, erase) for e in expired)
    await _write(stores, report, writes, "erased", erase.request_id)


def _to_episodes(ops: Iterable[tuple[EpisodeRow, AnyOperation]]) -> dict[str, Submission]:
    return {f"episode {e.id}": direct.own(RECOVERY, e.workspace_id, e.id, op) for e, op in ops}


async def _write(
    stores: Stores, report: Report, writes: Mapping[str, Submission], action: str, why: str
) -> None:
    """Report each write that commits, under its subject."""
    done = list(writes)
    if not report.dry_run:
        results = await direct.submit_in_time(stores, list(writes.values()))
        done = [name for name, r in zip(writes, results, strict=True) if isinstance(r, Receipt)]
    for subject in done:
        report.note(action, subject, why)
