"""The time of selective queries on calls, with 100,000 stored and with 1,000,000.

Run it with `python -m benchmarks.calls`. The service writes the calls that the queries find.
The others are rows that SQL adds to its tables, since no query reads their content.
"""

import asyncio
import statistics
import time
from collections import defaultdict
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from benchmarks.harness import Deployment, deployment
from intentlog import Client, ToolCall
from intentlog.features.calls.rules import RecordToolCall
from intentlog.local import LocalStack

SIZES = (100_000, 1_000_000)
WANTED, ROUNDS = 50, 41
DAY = datetime(2026, 3, 15, tzinfo=UTC)
QUERIES: dict[str, dict[str, Any]] = {
    "tool, status and day": {
        "tool": "refund",
        "status": "error",
        "since": DAY,
        "until": DAY + timedelta(1),
    },
    "status": {"status": "error"},
    "agent": {"agent": "rare"},
    "subject": {"subject": "ann"},
    "label": {"labels": {"team": "rare"}},
    "a minute": {"since": DAY, "until": DAY + timedelta(minutes=1)},
}
# Over 30 days, 20 to an episode. A tenth are refunds that succeeded.
FILLER = """
    INSERT INTO intentlog.calls
    SELECT md5((n / 20)::text)::uuid, gen_random_uuid(), 1, 'tool_call',
           CASE WHEN n % 10 = 0 THEN 'refund' ELSE 'tool' || n % 50 END, 'ok', 'agent' || n % 20,
           '2026-03-01 00:02Z'::timestamptz + n % 30 * interval '1 day'
               + random() * interval '23 hours',
           1, 0, 0, gen_random_uuid()
    FROM generate_series(1, {count}) n
"""


async def fill(on: Deployment, client: Client, count: int) -> None:
    for number in range(WANTED):
        episode = await client.open_episode(agent="rare", subject="ann", labels={"team": "rare"})
        at = DAY + timedelta(seconds=number)
        call = ToolCall(status="error", started_at=at, ended_at=at, tool="refund", kind="function")
        await episode._write(RecordToolCall, msgspec.json.encode(call))
    await on.value(FILLER.format(count=count - WANTED))
    await on.value("ANALYZE")


async def query_ms(client: Client, only: dict[str, Any]) -> float:
    start = time.perf_counter()
    found = [call async for call in client.calls(**only)]
    if (len(found), (await client.calls.totals(**only)).calls) != (WANTED, WANTED):
        raise RuntimeError(f"{only} found {len(found)} calls.")
    return 1000 * (time.perf_counter() - start)


async def main() -> None:
    async with LocalStack.throwaway() as stack, AsyncExitStack() as running:
        clients, times = {}, defaultdict(list)
        for number, size in enumerate(SIZES, 1):
            on = await running.enter_async_context(deployment(stack, number))
            await running.enter_async_context(on.serving("api,worker"))
            clients[size] = await running.enter_async_context(on.client())
            await fill(on, clients[size], size)
        for name, only in QUERIES.items():
            for size in SIZES * ROUNDS:
                times[name, size].append(await query_ms(clients[size], only))
            small, large = (statistics.median(times[name, size]) for size in SIZES)
            print(f"{name}: {small:.1f} ms, then {large:.1f} ms, ratio {large / small:.2f}")


if __name__ == "__main__":
    asyncio.run(main())
