"""What time does: gates expire, idle episodes are finished, and old ones erased."""

from collections.abc import Sequence

from intentlog.coordinator import direct
from intentlog.protocol.decide import RECOVERY
from intentlog.protocol.errors import Problem
from intentlog.protocol.limits import BATCH_INTENTS_MAX
from intentlog.protocol.operations import AnyOperation, Erase, ExpireGate, FinishIdle
from intentlog.protocol.queue import partition_of
from intentlog.protocol.rows import EpisodeRow
from intentlog.protocol.wire import Receipt
from intentlog.recovery.report import Report
from intentlog.stores.bundle import Stores
from intentlog.stores.postgres import ageing, gates

_BEHIND_SECONDS = 1


async def expire_gates(stores: Stores, report: Report) -> None:
    overdue = await gates.overdue(stores.database, BATCH_INTENTS_MAX)
    writes = [direct.own(RECOVERY, *gate[:2], ExpireGate(gate.node_id)) for gate in overdue]
    results = (
        [None] * len(writes) if report.dry_run else await direct.submit_in_time(stores, writes)
    )
    for gate, result in zip(overdue, results, strict=True):
        if not isinstance(result, Problem):
            report.note("expired", f"gate {gate.node_id}", "nobody decided it in time")


async def finish_idle(stores: Stores, report: Report, *, seconds: float) -> None:
    idle = await ageing.idle(stores.database, seconds, BATCH_INTENTS_MAX)
    # A write may be waiting in the queue, if the workers are down or behind.
    behind = {
        partition
        for partition in {partition_of(episode.id) for episode in idle}
        if ((await stores.queue.backlog([partition])).oldest_seconds or 0) > _BEHIND_SECONDS
    }
    writes = [(e, FinishIdle(e.updated_at)) for e in idle if partition_of(e.id) not in behind]
    await _write(stores, report, writes, "finished", f"idle for {seconds:g} s")


async def erase_expired(stores: Stores, report: Report, *, days: float) -> None:
    expired = await ageing.expired(stores.database, days * 86_400, BATCH_INTENTS_MAX)
    erase = Erase("retention", f"older than {days:g} days")
    await _write(stores, report, [(e, erase) for e in expired], "erased", erase.request_id)


async def _write(
    stores: Stores,
    report: Report,
    writes: Sequence[tuple[EpisodeRow, AnyOperation]],
    action: str,
    why: str,
) -> None:
    ours = [direct.own(RECOVERY, e.workspace_id, e.id, op) for e, op in writes]
    results = [] if report.dry_run else await direct.submit_in_time(stores, ours)
    done = {result.episode_id for result in results if isinstance(result, Receipt)}
    for episode, _ in writes:
        if report.dry_run or episode.id in done:
            report.note(action, f"episode {episode.id}", why)
