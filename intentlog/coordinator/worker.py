"""The worker: take whatever waits in its share of the partitions, and write it as one batch.

There is no linger timer. A lone write goes at once, and batches grow by themselves under load.
"""

import asyncio
import os
import secrets
import socket
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import structlog

from intentlog.coordinator import steps
from intentlog.coordinator.admission import admit
from intentlog.coordinator.patience import keep_at, patiently, pause
from intentlog.protocol.errors import IntentlogError, Unavailable
from intentlog.protocol.limits import BATCH_INTENTS_MAX
from intentlog.protocol.queue import PARTITIONS, parse_reply
from intentlog.stores.bundle import Stores
from intentlog.stores.postgres import tokens
from intentlog.stores.redis import Queued

log = structlog.get_logger()

# Lanes work on disjoint partitions, so one can compute while another waits for a store.
LANES = 2

_HEARTBEAT_SECONDS_MAX = 1.0


def share(worker: str, living: Sequence[str]) -> list[int]:
    """Deal the partitions out among the living workers, and return one worker's hand.

    For a heartbeat after one comes or goes, two may hold the same partition. That is safe.
    """
    return list(range(PARTITIONS))[living.index(worker) :: len(living)] if worker in living else []


class Worker:
    def __init__(self, stores: Stores) -> None:
        self.name = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(2)}"
        self._stores = stores
        self._partitions: list[int] = []
        self._last_served = [0] * LANES
        self._heartbeat_seconds = min(stores.lease_seconds / 3, _HEARTBEAT_SECONDS_MAX)

    async def run(self, stop: asyncio.Event) -> None:
        drained = asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(keep_at(partial(self._heartbeat, drained), drained))
            async with asyncio.TaskGroup() as lanes:
                for lane in range(LANES):
                    lanes.create_task(keep_at(partial(self._serve, lane), stop, 0.1))
            drained.set()
        with suppress(Unavailable):  # The lease then runs out by itself.
            await self._stores.queue.renew_lease(self.name, 0)

    async def run_once(self) -> int:
        """Write one batch from all partitions, and return how many entries it took."""
        taken = await patiently(self._stores.queue.take, range(PARTITIONS), BATCH_INTENTS_MAX)
        if taken:
            await self._write(taken)
        return len(taken)

    async def _heartbeat(self, drained: asyncio.Event) -> bool:
        living = await self._stores.queue.renew_lease(self.name, self._stores.lease_seconds)
        if (partitions := share(self.name, living)) != self._partitions:
            log.info("partitions shared out", partitions=len(partitions), workers=len(living))
            self._partitions = partitions
        await pause(drained, self._heartbeat_seconds)
        return True

    async def _serve(self, lane: int) -> bool:
        # Start after the partition served last, so that a busy one cannot starve the others.
        last = self._last_served[lane]
        partitions = sorted(self._partitions[lane::LANES], key=lambda p: (p <= last, p))
        if not partitions:
            return False
        if taken := await self._stores.queue.take(partitions, BATCH_INTENTS_MAX):
            self._last_served[lane] = taken[-1].partition
            await self._write(taken)
        else:
            await self._stores.queue.wait(partitions, self._heartbeat_seconds / 2)
        return True

    async def _write(self, taken: Sequence[Queued]) -> None:
        presented = {queued.entry.token for queued in taken}
        principals = await patiently(tokens.authenticate, self._stores.database, presented)
        admitted, turned_away = [], []
        for queued in taken:
            try:
                admitted.append(admit(queued.entry, principals))
            except IntentlogError as error:
                turned_away.append((parse_reply(queued.entry.reply), error.problem()))
        if turned_away:
            log.warning("entries turned away", **Counter(why.code for _, why in turned_away))
        if admitted:
            await steps.write(self._stores, admitted, turned_away=turned_away, entries=taken)
        else:
            await patiently(steps.coordinate, self._stores, None, [], turned_away, taken)
