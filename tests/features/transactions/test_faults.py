"""Transactions that break a rule, cost too much, fill a batch, or wait in the queue."""

import asyncio
from itertools import count
from uuid import uuid4

import pytest

from intentlog import KeyConflict, SubjectErased
from intentlog.coordinator import entries, internal_writes, steps
from intentlog.coordinator.admission import admit
from intentlog.coordinator.committer import PLANS_MAX
from intentlog.coordinator.worker import Worker
from intentlog.features.state.model.limits import BYTES_PER_STEP, QUICK_STEPS
from intentlog.protocol.operations.append import Append
from intentlog.protocol.queue import PARTITIONS, partition_of
from intentlog.protocol.wire import Receipt
from intentlog.protocol.work_limits import Delay, LeftOut
from intentlog.stores.postgres import plans, tokens
from tests.faults.document_operations import transaction
from tests.support.broken_rules import before_each_append
from tests.support.deployment import eventually, intent

pytestmark = pytest.mark.slow

WHY = {"authority": "law", "request_id": "r-1"}
COSTLY = 2 * QUICK_STEPS


def appends(key, *pairs):
    return transaction(key, *((intent(episode, "append"), text) for episode, text in pairs))


async def take(deployment):
    return (await deployment.stores.queue.take(range(PARTITIONS), 1024)).entries


async def admitted(deployment):
    queued = await take(deployment)
    principals = await tokens.authenticate(deployment.stores.database, {queued[0].entry.token})
    return [one for entry in queued for one in admit(entry.entry, principals)]


def break_on_bad(content):
    if content == b"bad":
        raise ZeroDivisionError


@pytest.mark.parametrize("position", [0, 1])
async def test_a_write_that_breaks_its_rule_fails_only_its_transaction(
    deployment, monkeypatch, position
):
    one, other = await deployment.new_episode(), await deployment.new_episode()
    before_each_append(monkeypatch, break_on_bad)
    writes = [(one, b"bad" if n == position else b"good") for n in range(2)]
    async with asyncio.timeout(5):
        failed, spared = await deployment.write(
            appends("k", *writes), (intent(other, "append"), b"spared")
        )
    assert (failed.code, type(spared)) == ("failed", Receipt)
    assert "resubmit" not in failed.message
    assert await deployment.contents(one) == []
    [again] = await deployment.write(appends("k", (one, b"good")))
    assert type(again) is Receipt
    await deployment.converge()


async def test_transactions_that_fail_alike_are_held(deployment, monkeypatch):
    episodes = [await deployment.new_episode() for _ in range(5)]
    before_each_append(monkeypatch, break_on_bad)
    answers = await deployment.write(*(appends(None, (one, b"bad")) for one in episodes))
    assert "unavailable" in {answer.code for answer in answers}


@pytest.mark.parametrize("delay", [Delay.COSTLY, Delay.WORKSPACE_BUSY])
async def test_many_that_wait_for_one_reason_are_all_left_out_for_it(
    deployment, monkeypatch, delay
):
    """A batch with two reasons would never do the costly work, and so would never end."""

    def leave_out(*_):
        raise LeftOut(delay)

    episodes = [await deployment.new_episode() for _ in range(6)]
    await deployment.enqueue(*(appends(None, (one, b"text")) for one in episodes))
    monkeypatch.setattr(Append, "decide", leave_out)
    written = await steps.write_batch(deployment.stores, await admitted(deployment), ())
    assert list(written.verdict.left_out.values()) == [delay] * 12


async def fill(log, episode, *sizes):
    async with log.transaction(timeout=10) as tx:
        for n, size in enumerate(sizes):
            value = "x" * size * BYTES_PER_STEP
            tx.commit(episode, {f"/{episode.hex}/{n}": value}, intent="Fill")


async def in_one_batch(deployment, *sizes):
    """Queue a transaction for each list of commits' steps, and only then start a worker."""
    episodes = []
    while len(episodes) < len(sizes):
        if partition_of(id_ := uuid4()) == 0:
            episodes.append(id_)
    await deployment.write(*(intent(id_, "open", agent="shop") for id_ in episodes))

    async def are_queued():
        return await deployment.queued() >= len(sizes)

    async with deployment.client() as log:
        sent = (fill(log, id_, *its) for id_, its in zip(episodes, sizes, strict=True))
        results = asyncio.gather(*sent, return_exceptions=True)
        await eventually(are_queued)
        async with deployment.serving(["worker"]):
            return await results


async def test_many_costly_ones_all_commit(deployment):
    assert await in_one_batch(deployment, *[[COSTLY]] * 6) == [None] * 6


@pytest.mark.parametrize("sizes", [[[COSTLY], [COSTLY]], [[QUICK_STEPS // 8, COSTLY]]])
async def test_of_those_whose_work_times_out_only_the_first_is_refused(
    deployment, monkeypatch, sizes
):
    make, tries = plans.make, count()

    async def timing_out(*arguments):
        if next(tries) < PLANS_MAX:
            raise TimeoutError
        return await make(*arguments)

    monkeypatch.setattr(plans, "make", timing_out)
    [refused] = filter(None, await in_one_batch(deployment, *sizes))
    assert "could not work this out" in str(refused)


async def test_two_workers_that_race_for_keys_in_opposite_orders_use_each_once(deployment):
    one, other = await deployment.new_episode(), await deployment.new_episode()
    await deployment.enqueue(
        *(appends(key, (one, key.encode())) for key in "abc"),
        *(appends(key, (other, key.encode())) for key in "cba"),
    )
    both = await admitted(deployment)
    halves = ([s for s in both if s.intent.episode == episode] for episode in (one, other))
    await asyncio.gather(*(internal_writes.submit(deployment.stores, half) for half in halves))
    written = await deployment.contents(one) + await deployment.contents(other)
    assert sorted(written) == [b"a", b"b", b"c"]


@pytest.mark.parametrize("in_lanes", [False, True])
async def test_those_that_fill_a_batch_turn_no_write_away(deployment, monkeypatch, in_lanes):
    monkeypatch.setattr(entries, "_SUBMISSIONS_MAX", 4)
    one, rival = await deployment.new_episode(), await deployment.token("other")
    theirs = next(id_ for id_ in iter(uuid4, None) if partition_of(id_) == partition_of(one))
    texts = [b"%d" % n for n in range(6)]
    await deployment.enqueue(
        *(appends(None, (one, text), (one, b"-")) for text in texts),
        (intent(one, "append"), b"last"),
    )
    await deployment.enqueue(
        intent(theirs, "open", agent="a"), (intent(theirs, "append"), b"theirs"), token=rival
    )

    async def is_empty():
        return not await deployment.queued()

    if in_lanes:
        async with deployment.serving(["worker"]):
            await eventually(is_empty)
    else:
        await Worker(deployment.stores).run_once()
    assert await deployment.contents(theirs) == [b"theirs"]
    assert (await deployment.contents(one))[::2] == [*texts, b"last"]


async def test_recovery_does_not_cut_one_in_two(deployment, monkeypatch):
    monkeypatch.setattr(internal_writes, "BATCH_INTENTS_MAX", 2)
    one = await deployment.new_episode()
    await deployment.enqueue(appends("k", (one, b"a"), (one, b"b")))
    await internal_writes.submit(deployment.stores, await admitted(deployment))
    assert await deployment.contents(one) == [b"a", b"b"]


async def test_erasure_waits_for_a_queued_copy_in_another_partition(deployment):
    first = await deployment.new_episode()
    while partition_of(erased := await deployment.new_episode()) == partition_of(first):
        pass
    sent = appends("k", (first, b"harmless"), (erased, b"MARKER"))
    await deployment.write(sent)

    async def open_after_erasing(episode):
        await asyncio.sleep(0.3)  # Ages are compared across two stores.
        await deployment.enqueue(intent(episode, "erase", **WHY))
        taken = await deployment.stores.queue.take([partition_of(episode)], 1)
        await entries.write_entries(deployment.stores, taken.entries)
        for _ in range(3):
            await deployment.sweep()
        sql = "SELECT episode_id FROM intentlog.erasures WHERE completed_at IS NULL"
        return [row[0] for row in await deployment.sql(sql)]

    while partition_of(unrelated := await deployment.new_episode(b"x")) == partition_of(first):
        pass
    await deployment.enqueue(sent)
    assert await open_after_erasing(unrelated) == []
    assert await open_after_erasing(erased) == [erased]
    await deployment.converge()
    assert b"MARKER" not in await deployment.everything_in_s3()


async def test_a_repeat_confirms_no_guess_at_an_episode_that_was_just_erased(deployment):
    one = await deployment.new_episode()
    await deployment.write(appends("k", (one, b"secret")))
    await deployment.write(intent(one, "erase", **WHY))
    right, wrong = await deployment.write(
        appends("k", (one, b"secret")), appends("k", (one, b"guess"))
    )
    assert right.details == wrong.details


@pytest.mark.parametrize("ending", ["finished", "erased", "subject erased"])
async def test_a_repeat_after_its_documents_chain_ended_gets_the_first_receipts(workspace, ending):
    async def order(key, text="placed"):
        async with workspace.client() as own, own.transaction(key=key) as tx:
            tx.collection("orders").put("17", "pears", subject="ann")
            tx.append(one.id, text)
        return tx.receipts

    async with workspace.client() as log:
        one = await log.open_episode(agent="shop")
        first = await order("k")
        chain = log.episode(first[0].episode_id)
        if ending == "finished":
            await chain.finish()
        elif ending == "erased":
            await chain.erase("all", **WHY)
        else:
            await log.subjects.erase("ann", **WHY)
            with pytest.raises(SubjectErased):
                await order("new")
        assert await order("k") == first
        with pytest.raises(KeyConflict):
            await order("k", "something else")
        assert [segment.text async for segment in one.segments()] == ["placed"]
        versions = [version async for version in log.collection("orders").history("17")]
        assert len(versions) == (ending == "finished")
