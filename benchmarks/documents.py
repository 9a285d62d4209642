"""A collection beside the same job written by hand: its rate, and what kills leave behind.

Run it with `python -m benchmarks.documents`. Both use the same stores, and bring their vectors.
"""

import asyncio
import os
import random
import sys
import time
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple
from uuid import UUID, uuid5

from benchmarks.harness import Deployment, deployment, run_module, wait_for_line
from intentlog import Client
from intentlog.local import LocalStack
from intentlog.settings import Settings
from intentlog.stores.connections import Stores, open_stores
from intentlog.stores.index.contract import Index, Place, Point
from intentlog.stores.index.embedded import EmbeddedIndex

DOCUMENTS, DIMENSIONS = 10_000, 384
BY_HAND_SECONDS = 20  # It gets no faster as its stores fill, so stopping it early favours it.
KILLS, REPLACED = 5, 100
ROLES = "api,worker,indexer,recovery"

_random = random.Random(1)
_NUMBERS = [_random.gauss(0, 1) for _ in range(200_003 + DIMENSIONS)]
_WORDS = [f"word{n}" for n in range(5000)]

Chunk = tuple[int, int, int]  # Its document's number, that one's revision, and its own number.


class Document(NamedTuple):
    number: int
    revision: int

    def chunks(self) -> list[Chunk]:
        return [(*self, n) for n in range(3 + (self.number + self.revision) % 3)]

    def arguments(self) -> dict[str, Any]:
        words = random.Random(str(self))
        texts = [" ".join(words.choices(_WORDS, k=56)) for _ in self.chunks()]
        return {
            "id": str(self.number),
            "text": "\n".join(texts),
            "metadata": {"revision": self.revision},
            "chunks": texts,
            "vectors": list(map(vector_of, self.chunks())),
        }


def vector_of(chunk: Chunk) -> list[float]:
    start = (chunk[0] * 5 + chunk[2] + chunk[1] * 503) % 200_003
    return _NUMBERS[start : start + DIMENSIONS]


class ByHand(NamedTuple):
    """The text goes to S3, the row to Postgres, and then the points replace the old ones."""

    stores: Stores
    index: Index

    async def put(self, documents: Sequence[Document]) -> None:
        given = [one.arguments() for one in documents]
        await asyncio.gather(
            *(self.stores.bucket.put(f"h/{d['id']}", d["text"].encode()) for d in given)
        )
        old = await self.stores.database.fetch(
            """
            WITH saved AS (
                INSERT INTO by_hand SELECT * FROM unnest($1::int[], $2::int[])
                ON CONFLICT (number) DO UPDATE SET revision = excluded.revision
            ) SELECT * FROM by_hand WHERE number = ANY($1)
            """,
            *zip(*documents, strict=True),
        )
        points = [
            Point(point_id(c), vector_of(c), Place(c[0], UUID(int=1), c[1], c[2], "", "", 0))
            for one in documents
            for c in one.chunks()
        ]
        await self.index.upsert("by_hand", points)
        if replaced := [point_id(c) for row in old for c in Document(*row).chunks()]:
            await self.index.delete("by_hand", replaced)

    async def put_all(self, documents: Iterable[Document], batch: int, at_once: int) -> None:
        waiting = iter(documents)

        async def put_some() -> None:
            while some := list(islice(waiting, batch)):
                await self.put(some)

        await asyncio.gather(*(put_some() for _ in range(at_once)))


def point_id(chunk: Chunk) -> UUID:
    return uuid5(UUID(int=0), str(chunk))


@asynccontextmanager
async def by_hand(env: dict[str, str]) -> AsyncIterator[ByHand]:
    async with open_stores(Settings.from_env(env)) as stores:
        index = await EmbeddedIndex.open(Path(env["INTENTLOG_QDRANT_PATH"]))
        try:
            await index.create("by_hand", DIMENSIONS)
            await stores.database.fetch(
                "CREATE TABLE IF NOT EXISTS by_hand (number int PRIMARY KEY, revision int)"
            )
            yield ByHand(stores, index)
        finally:
            await index.close()


async def rate_by_hand(on: Deployment, batch: int, at_once: int) -> float:
    async with by_hand(on.env) as hand:
        start = time.perf_counter()
        in_time = (n for n in range(DOCUMENTS) if time.perf_counter() < start + BY_HAND_SECONDS)
        await hand.put_all((Document(n, 0) for n in in_time), batch, at_once)
        return float(await on.value("SELECT count(*) FROM by_hand")) / (time.perf_counter() - start)


async def our_rates(on: Deployment) -> tuple[float, float]:
    """Return the rates until all are committed, and until all can be found."""
    async with on.serving(ROLES), on.client() as log:
        start, documents = (
            time.perf_counter(),
            (Document(n, 0).arguments() for n in range(DOCUMENTS)),
        )
        receipts = await log.collection("c").put_many(documents, timeout=300)
        committed = time.perf_counter() - start
        for receipt in {one.batch_id: one for one in receipts}.values():
            await log.wait_complete(receipt, timeout=300)
        return DOCUMENTS / committed, DOCUMENTS / (time.perf_counter() - start)


async def replace_for_ever(kind: str, first_revision: int) -> None:
    rounds = ([Document(n, r) for n in range(REPLACED)] for r in count(first_revision))
    if kind == "by-hand":
        async with by_hand(dict(os.environ)) as hand:
            for documents in rounds:
                await hand.put_all(documents, 1, 16)
                print("replacing")
    async with Client.from_env() as log:
        for documents in rounds:
            await log.collection("c").put_many(one.arguments() for one in documents)
            print("replacing")


async def replace_and_kill(on: Deployment, kind: str, number: int) -> None:
    async with run_module("benchmarks.documents", kind, 100 * number, env=on.env) as writer:
        await wait_for_line(writer, "replacing")
        await asyncio.sleep(_random.uniform(0, 0.5))


def damage(current: Iterable[Document], found: set[Chunk]) -> str:
    revisions = dict(current)
    wanted = {chunk for one in revisions.items() for chunk in Document(*one).chunks()}
    chunks_now = {(number, n) for number, _, n in wanted}
    stale = sum((number, n) in chunks_now for number, _, n in found - wanted)
    return f"{stale} stale, {len(wanted - found)} missing, {len(found - wanted) - stale} orphaned"


async def damage_by_hand(on: Deployment) -> str:
    for number in range(KILLS):
        await replace_and_kill(on, "by-hand", number)
    async with by_hand(on.env) as hand:
        rows = await hand.stores.database.fetch("SELECT * FROM by_hand")
        points = await hand.index.scroll("by_hand", after=None, limit=100_000)
    found = {(p.workspace_id, p.sequence_index, p.passage) for _, p in points}
    return damage((Document(*row) for row in rows), found)


async def our_damage(on: Deployment) -> str:
    """The service is killed with the writer. Then ask for each chunk, and for the one before it."""
    for number in range(KILLS):
        async with on.serving(ROLES, INTENTLOG_LEASE_SECONDS="2"):
            await replace_and_kill(on, "ours", number)
    async with on.serving(ROLES), on.client() as log:
        docs, found = log.collection("c"), set[Chunk]()
        while (await on.stores.queue.backlog()).count or await on.value(
            "SELECT count(*) FROM intentlog.batches WHERE phase NOT IN ('complete', 'abandoned')"
        ):
            await asyncio.sleep(0.2)
        current = [Document(int(one.id), one.metadata["revision"]) async for one in docs.list()]
        for one in current:
            for chunk in one.chunks() + Document(one.number, one.revision - 1).chunks():
                hits = await docs.search(vector=vector_of(chunk), limit=1)
                found |= {(int(hit.id), hit.metadata["revision"], hit.chunk) for hit in hits}
    return damage(current, found)


async def main() -> None:
    async with LocalStack.throwaway() as stack:
        async with deployment(stack) as on:
            committed, findable = await our_rates(on)
        print(f"intentlog: {committed:.0f}/s committed, {findable:.0f}/s findable")
        for batch, at_once in ((1, 1), (1, 16), (64, 4)):
            async with deployment(stack) as on:
                rate = await rate_by_hand(on, batch, at_once)
            print(f"by hand, {at_once} calls of {batch}: {rate:.0f}/s, ratio {findable / rate:.1f}")
        for name, measure in (("by hand", damage_by_hand), ("intentlog", our_damage)):
            async with deployment(stack) as on:
                print(f"{name}, after {KILLS} kills: {await measure(on)}")


if __name__ == "__main__":
    asyncio.run(replace_for_ever(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else main())
