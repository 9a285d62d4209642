"""Break every store call of every operation, in each of three ways, and then break recovery too.

The calls come from tracing a clean run, so a new step is covered without being listed. After each
fault the roles run until they have no work, `check` must be clean, and the operation must have
happened exactly once.
"""

from contextlib import suppress
from uuid import uuid4

import pytest

from intentlog import NotFound, Unavailable
from intentlog.coordinator.indexer import Indexer
from intentlog.coordinator.sealer import Sealer
from intentlog.coordinator.search import Search
from intentlog.coordinator.worker import Worker
from intentlog.recovery import intents
from intentlog.recovery.reindex import reindex
from intentlog.recovery.sweep import sweep
from intentlog.stores.postgres import indexing
from tests.support.tracing import FAULTS, Crash, Traced, Tracer
from tests.support.world import intent


class Operation:
    """`arrange` on an empty deployment, `act` under the tracer, and `verify` once it has healed."""

    def __init__(self, world):
        self.world = world

    async def act(self, stores, search):
        await Worker(stores).run_once()

    async def rerun(self):
        """What an operator does whose command died. A role needs nobody."""

    async def ledger(self, operation):
        sql = "SELECT count(*) FROM intentlog.ledger WHERE operation = $1"
        return await self.world.value(sql, operation)


class Open(Operation):
    async def arrange(self):
        await self.world.enqueue(*(intent(uuid4(), "open", key="k", agent="a") for _ in range(2)))

    async def verify(self):
        assert await self.world.value("SELECT count(*) FROM intentlog.episodes") == 1
        assert await self.ledger("EPISODE_CREATE") == 1


class Append(Operation):
    async def arrange(self):
        self.episode, writer = await self.world.new_episode(), uuid4()
        await self.world.write((intent(self.episode, "append", key="old"), b"walrus0"))
        await self.world.enqueue(
            (intent(self.episode, "append", order=(writer, 0, 0)), b"walrus1"),
            (intent(self.episode, "append", key="old", order=(writer, 1, 0)), b"walrus0"),
            (intent(uuid4(), "append"), b"refused"),
            (intent(self.episode, "append", order=(writer, 2, 0)), b"walrus2"),
        )

    async def verify(self):
        assert await self.world.contents(self.episode) == [b"walrus0", b"walrus1", b"walrus2"]
        stored = await self.world.everything_in_s3()
        assert (stored.count(b"walrus"), stored.count(b"refused")) == (3, 0)
        assert await self.world.find("walrus2") == ["walrus2"]

        told = {}
        for answer in await self.world.producer.receive():
            if answer.receipt or answer.problem.code != "resend":
                told.setdefault(answer.tag, set()).add(answer.receipt or answer.problem)
        [first], [repeat], [refusal], [last] = (told[tag] for tag in "0123")
        assert [r.sequence_index for r in (repeat, first, last)] == [0, 1, 2]
        assert refusal.code == "unknown_episode"


class Finish(Operation):
    async def arrange(self):
        self.episode = await self.world.new_episode(b"a", b"b")
        await self.world.enqueue(intent(self.episode, "finish"))

    async def verify(self):
        assert await self.world.value("SELECT leaf_count FROM intentlog.seals") == 2
        for operation in ("intentlog:EPISODE_FINISH", "EPISODE_CLOSE", "EPISODE_SEAL"):
            assert await self.ledger(operation) == 1


class Seal(Finish):
    async def arrange(self):
        await super().arrange()
        await Worker(self.world.stores).run_once()

    async def act(self, stores, search):
        await Sealer(stores).run_once()


class Index(Operation):
    async def arrange(self):
        await self.world.new_episode(b"walrus")

    async def act(self, stores, search):
        await Indexer(stores, search).run_once()

    async def verify(self):
        assert await self.world.find("walrus") == ["walrus"]


class Refill(Index):
    async def arrange(self):
        await super().arrange()
        await self.world.index_all()
        row = await indexing.find(self.world.stores.database)
        await (await self.world.search()).index.drop(row.collection)


class Reindex(Index):
    async def arrange(self):
        await super().arrange()
        await self.world.index_all()
        self.old = await indexing.find(self.world.stores.database)

    async def act(self, stores, search):
        await reindex(stores, search, lambda *_: None)

    async def rerun(self):
        await super().verify()  # Search works wherever the reindex stopped.
        await self.act(self.world.stores, await self.world.search())

    async def verify(self):
        await super().verify()
        assert await (await self.world.search()).index.read_mark(self.old.collection) is None


class Resubmit(Operation):
    async def arrange(self):
        self.episode = await self.world.new_episode()
        self.dead = await self.world.dead_letter(self.episode, b"walrus")

    async def act(self, stores, search):
        for letter in await intents.find_dead_letters(stores, self.dead):
            await intents.resubmit(stores, letter)

    async def rerun(self):
        with suppress(NotFound):
            await self.act(self.world.stores, None)

    async def verify(self):
        assert await self.world.contents(self.episode) == [b"walrus"]
        assert (await self.world.everything_in_s3()).count(b"walrus") == 1


OPERATIONS = [Open, Append, Finish, Seal, Index, Refill, Reindex, Resubmit]


async def under(tracer, world, action):
    stores = tracer.stores(world.stores)
    search = Search(stores, Traced((await world.search()).index, "qdrant", tracer), "keyword")
    with suppress(Crash, Unavailable):
        await action(stores, search)
    assert tracer.at is None or tracer.fired, "the call to break was never made"


async def play(world, kind, in_operation, in_recovery):
    await world.wipe()
    operation = kind(world)
    await operation.arrange()
    await under(in_operation, world, operation.act)
    if in_operation.fired and not in_recovery.fault and kind is not Refill:
        # Store order: even before any recovery, no store shows what an earlier one lacks.
        assert await world.check() == [], in_operation.calls
    await world.expire_leases()
    await under(in_recovery, world, lambda stores, _: sweep(stores))
    try:
        await operation.rerun()
        await world.converge()
        await operation.verify()
    except AssertionError as error:
        for where, tracer in (("operation", in_operation), ("recovery", in_recovery)):
            if tracer.fired:
                error.add_note(
                    f"{where}: {tracer.fault}, call {tracer.at}, {tracer.calls[tracer.at]}"
                )
        raise


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("kind", OPERATIONS, ids=lambda kind: kind.__name__)
async def test_a_fault_at_each_call(world, kind, fault, record_property):
    await play(world, kind, clean := Tracer(), Tracer())
    assert len(clean.calls) >= 7
    for at in range(len(clean.calls)):
        await play(world, kind, Tracer(at, fault), Tracer())
    record_property("cases", len(clean.calls))


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_fault_at_each_call_of_each_way_to_recover(world, fault, record_property):
    """Recovery knows nothing of operations, so one batch with every kind of item covers it."""
    await play(world, Append, clean := Tracer(), Tracer())
    ways = {}
    for at in range(len(clean.calls)):
        await play(world, Append, Tracer(at, "crash after"), recovery := Tracer())
        ways.setdefault(tuple(recovery.calls), at)
    reached = {call for calls in ways for call in calls}
    assert {
        "postgres.abandon",
        "postgres.commit",
        "postgres.tips",
        "s3.put",
        "s3.delete",
    } <= reached

    for calls, at in ways.items():
        for second in range(len(calls)):
            await play(world, Append, Tracer(at, "crash after"), Tracer(second, fault))
    record_property("cases", sum(map(len, ways)))
