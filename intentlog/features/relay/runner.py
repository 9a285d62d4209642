"""The relay's loop: take each target's first row, write many at once, and record the outcomes."""

import asyncio
import math
from collections.abc import Callable
from contextlib import suppress

from intentlog.features.relay.model import ROW_BYTES_MAX, Head, Outcome, Result, Row
from intentlog.features.relay.table import Table
from intentlog.features.relay.writer import RowWriter
from intentlog.protocol.errors import (
    BadSetup,
    IntentlogError,
    Problem,
    Unauthorized,
    UnsupportedVersion,
)
from intentlog.protocol.limits import MIB

ROWS_AT_ONCE = 256
BYTES_AT_ONCE = 32 * MIB

_POLL_SECONDS = 0.2
_BACKOFF_SECONDS = (0.25, 10.0)  # At first, and at most.
_STOP_SECONDS = 5
_FIRST_TARGET = -(1 << 63)
_NEEDS_AN_OPERATOR = (Unauthorized, BadSetup, UnsupportedVersion)


class Relay:
    def __init__(
        self, table: Table, writer: RowWriter, lease_seconds: float, report: Callable[[str], None]
    ) -> None:
        self.written = self.refused = 0
        self._table = table
        self._writer = writer
        self._lease_seconds = lease_seconds
        self._report = report
        self._writes: dict[asyncio.Task[Outcome], Row] = {}
        # Targets are taken in turn, so that a busy one holds up no other.
        self._next_target = _FIRST_TARGET
        self._pass_took_rows = False

    async def run_once(self) -> None:
        """Settle the rows that wait now, other relays' too. An outage is raised."""
        last_id = await self._table.last_id()
        while self._writes or await self._table.has_waiting(last_id):
            await self._step(last_id)

    async def run(self) -> None:
        """Go on through outages. Only an error that needs an operator is raised."""
        backoff, settled = 0.0, 0
        while True:
            try:
                await self._step(math.inf)
            except _NEEDS_AN_OPERATOR:
                raise
            except IntentlogError as error:
                if settled != (settled := self.written + self.refused):
                    backoff = 0
                backoff = min(backoff * 2 or _BACKOFF_SECONDS[0], _BACKOFF_SECONDS[1])
                self._report(f"No row is lost, and the relay will try again. {error.message}")
                await asyncio.sleep(backoff)

    async def stop(self) -> None:
        """Give the writes under way a moment to finish. Any relay will repeat those that do not."""
        try:
            with suppress(IntentlogError, TimeoutError):
                async with asyncio.timeout(_STOP_SECONDS):
                    while self._writes:
                        await asyncio.wait(self._writes, return_when=asyncio.FIRST_COMPLETED)
                        await self._settle()
        finally:
            for task in self._writes:
                task.cancel()
            await asyncio.gather(*self._writes, return_exceptions=True)

    async def _step(self, last_id: float) -> None:
        if not await self._take_rows(last_id):
            if self._writes:
                await asyncio.wait(
                    self._writes, timeout=_POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
            else:
                await asyncio.sleep(_POLL_SECONDS)
        await self._settle()

    async def _take_rows(self, last_id: float) -> bool:
        """Start the writes of one page of targets. Return whether to look for more at once."""
        heads = await self._table.heads(self._next_target, ROWS_AT_ONCE + 1)
        chosen, left_out = self._choose(heads[:ROWS_AT_ONCE], last_id)
        for row in await self._table.lease(chosen, self._lease_seconds) if chosen else ():
            self._writes[asyncio.create_task(self._writer.write(row))] = row
            self._pass_took_rows = True
        if left_out or len(heads) > ROWS_AT_ONCE:
            self._next_target = (left_out or heads[-1]).target
            return left_out is None
        took_rows, self._pass_took_rows = self._pass_took_rows, False
        self._next_target = _FIRST_TARGET
        return took_rows

    def _choose(self, heads: list[Head], last_id: float) -> tuple[list[Head], Head | None]:
        """Return the free rows that there is room for, and the first that must wait for room."""
        ours = {row.key for row in self._writes.values()}
        room = BYTES_AT_ONCE - sum(min(row.bytes, ROW_BYTES_MAX) for row in self._writes.values())
        chosen: list[Head] = []
        for head in heads:
            if not (head.is_leased or head.key in ours or head.id > last_id):
                room -= min(head.bytes, ROW_BYTES_MAX)
                if room < 0 or len(self._writes) + len(chosen) == ROWS_AT_ONCE:
                    return chosen, head
                chosen.append(head)
        return chosen, None

    async def _settle(self) -> None:
        """Record the outcomes that have come, and then raise the error of a write that had none.

        That row is sent again when its lease ends.
        """
        done = {task: row for task, row in self._writes.items() if task.done()}
        errors = [error for task in done if (error := task.exception())]
        outcomes = [(row, task.result()) for task, row in done.items() if not task.exception()]
        if written := [row for row, outcome in outcomes if outcome is Result.WRITTEN]:
            self.written += await self._table.remove(written)
        for row, outcome in outcomes:
            if outcome is Result.NEEDS_NEW_KEY:
                await self._table.renew_key(row)
            elif isinstance(outcome, Problem) and await self._table.set_aside(row, outcome):
                self.refused += 1
                # Not the reason, which can quote the row.
                self._report(f"Row {row.id} is refused ({outcome.code}), and set aside.")
        for task in done:
            del self._writes[task]
        if errors:
            raise max(errors, key=lambda error: isinstance(error, _NEEDS_AN_OPERATOR))
