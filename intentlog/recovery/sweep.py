"""One pass of recovery, and the daemon that makes such passes for ever.

Any number may run at once. Each change is won in Postgres, and the loser changes nothing.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import structlog

from intentlog.coordinator.patience import keep_at, pause
from intentlog.recovery.replay import recover_batches
from intentlog.recovery.report import Report
from intentlog.recovery.tidy import delete_retired, scrub_packs
from intentlog.stores.bundle import Stores, check_pairing

log = structlog.get_logger()

Chore = Callable[[Stores, Report], Awaitable[None]]

REPLAYING: Sequence[Chore] = (recover_batches,)
TIDYING: Sequence[Chore] = (scrub_packs, delete_retired)


async def sweep(
    stores: Stores, *, dry_run: bool = False, chores: Sequence[Chore] = (*REPLAYING, *TIDYING)
) -> Report:
    report = Report(dry_run)
    with report.attempt("the sweep"):
        await check_pairing(stores)
        for chore in chores:
            await chore(stores, report)
    return report


class Recovery:
    def __init__(self, stores: Stores) -> None:
        self._stores = stores

    async def run(self, stop: asyncio.Event) -> None:
        # Apart, so that an interrupted write never waits behind a long clean-up.
        async with asyncio.TaskGroup() as tasks:
            for chores in (REPLAYING, TIDYING):
                tasks.create_task(keep_at(partial(self._pass, chores, stop), stop))

    async def _pass(self, chores: Sequence[Chore], stop: asyncio.Event) -> bool:
        report = await sweep(self._stores, chores=chores)
        for line in report.lines:
            if line.action == "failed":
                log.warning("recovery failed", subject=line.subject, error=line.detail)
            elif line.action != "left":
                log.info(f"recovery {line.action}", subject=line.subject, detail=line.detail)
        await pause(stop, self._stores.lease_seconds / 3)
        return True
