"""One pass of recovery, and the daemon that makes such passes for ever.

Any number may run at once. Each change is won in Postgres, and the loser changes nothing.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import structlog

from intentlog.coordinator.patience import pause
from intentlog.recovery.replay import recover_batches
from intentlog.recovery.report import Report
from intentlog.recovery.tidy import delete_retired, delete_strays, expire_dead_letters, scrub_packs
from intentlog.stores.bundle import Stores, check_pairing

log = structlog.get_logger()

Chore = Callable[[Stores, Report], Awaitable[None]]

TIDYING: Sequence[Chore] = (expire_dead_letters, scrub_packs, delete_retired)


async def sweep(stores: Stores, *, dry_run: bool = False, full: bool = False) -> Report:
    """Make one pass. A full one also lists the bucket, for objects that landed very late."""
    chores = [recover_batches, *TIDYING, *([delete_strays] if full else [])]
    return await _do(stores, chores, dry_run)


async def _do(stores: Stores, chores: Sequence[Chore], dry_run: bool = False) -> Report:
    report = Report(dry_run)
    with report.attempt("the sweep"):
        await check_pairing(stores)
        for chore in chores:
            await chore(stores, report)
    return report


class Recovery:
    def __init__(self, stores: Stores, alone: asyncio.Lock) -> None:
        self._stores = stores
        self._alone = alone

    async def run(self, stop: asyncio.Event) -> None:
        # Apart, so that an interrupted write never waits behind a long clean-up.
        async with asyncio.TaskGroup() as tasks:
            for chores in ([partial(recover_batches, alone=self._alone)], TIDYING):
                tasks.create_task(self._repeat(chores, stop))

    async def _repeat(self, chores: Sequence[Chore], stop: asyncio.Event) -> None:
        while not stop.is_set():
            report = await _do(self._stores, chores)
            for line in report.lines:
                if line.action not in ("left", "failed"):
                    log.info(f"recovery {line.action}", subject=line.subject, detail=line.detail)
            # One outage fails many things at once, so the first stands for them all.
            if first := next((line for line in report.lines if line.action == "failed"), None):
                failures = report.counts["failed"]
                log.warning(
                    "recovery failed", failures=failures, first=first.subject, error=first.detail
                )
            await pause(stop, self._stores.lease_seconds / 3)
