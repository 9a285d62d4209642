"""Appends, documents and state that commit all or not at all."""

import asyncio
from uuid import uuid4

import pytest

from intentlog import (
    EpisodeFinished,
    InvalidRequest,
    KeyConflict,
    NotFound,
    SyncClient,
    TooLarge,
    VersionConflict,
)
from intentlog.state import UnknownPath


async def texts(episode):
    return [segment.text async for segment in episode.segments()]


async def order(log, one, other, key="order-17", text="placed", **options):
    async with log.transaction(key=key) as tx:
        tx.append(one, text)
        tx.commit(one, {"/orders/17": "open"}, intent="Take an order")
        tx.collection("orders").put("17", "two pears", **options)
        tx.append(other, "noted")
    return tx.receipts


async def two_episodes(log):
    return [await log.open_episode(agent="shop") for _ in range(2)]


async def test_its_writes_commit_in_one_batch_and_once_for_a_key(log, workspace):
    one, other = await two_episodes(log)
    receipts = await order(log, one, other)
    assert len({receipt.batch_id for receipt in receipts}) == 1
    assert (receipts[0].sequence_index, receipts[2].version) == (0, 1)
    async with workspace.client() as again:
        assert await order(again, one, other) == receipts
    with pytest.raises(KeyConflict):
        await order(log, one, other, text="something else")
    with pytest.raises(KeyConflict):
        await order(log, other, one)
    assert await texts(other) == ["noted"]
    assert await log.state.get("/orders/17") == "open"
    assert (await log.collection("orders").get("17")).version == 1


async def test_a_refused_write_undoes_those_before_it_and_frees_the_key(deployment):
    async with deployment.serving(), deployment.client() as log:
        one, other = await two_episodes(log)
        with pytest.raises(VersionConflict) as refused:
            await order(log, one, other, text="MARKER", if_version=3)
        assert refused.value.details == {"version": 0, "position": 2}
        await other.finish()
        with pytest.raises(EpisodeFinished):
            await order(log, one, other, text="MARKER")
        with pytest.raises(NotFound):
            await order(log, one, uuid4(), text="MARKER")
        assert await texts(one) == []
        assert await log.collection("orders").get("17") is None
        with pytest.raises(UnknownPath):
            await log.state.get("/orders/17")
        assert (await order(log, one, one))[0].sequence_index == 0
    await deployment.converge()
    assert b"MARKER" not in await deployment.everything_in_s3()


async def test_a_refusal_spares_the_other_writes_of_its_batch(log):
    one, other = await two_episodes(log)
    await log.collection("c").put("a", "text")

    async def transact(n):
        async with log.transaction() as tx:
            tx.append(one, f"in {n}")
            tx.append(other, f"in {n}")
            tx.collection("c").put(str(n), "text", if_version=n % 3)
        return len(tx.receipts)

    async def both(n):
        return await asyncio.gather(transact(n), one.append(f"by {n}"), return_exceptions=True)

    results = await asyncio.gather(*map(both, range(30)))
    assert [n for n, (count, _) in enumerate(results) if count == 3] == list(range(0, 30, 3))
    assert sorted(await texts(other)) == sorted(f"in {n}" for n in range(0, 30, 3))
    assert sorted(await texts(one)) == sorted(await texts(other) + [f"by {n}" for n in range(30)])


async def test_it_comes_after_the_clients_earlier_writes_to_each_episode(log):
    one, other = await two_episodes(log)
    for n in range(50):
        await other.submit(str(n))
    await order(log, one, other)
    assert await texts(other) == [*map(str, range(50)), "noted"]


async def test_racing_repeats_commit_once(workspace):
    async with workspace.client() as log:
        one, other = await two_episodes(log)

        async def repeat():
            async with workspace.client() as own:
                return await order(own, one.id, other.id)

        first, *rest = await asyncio.gather(*(repeat() for _ in range(5)))
        assert rest == [first] * 4
        assert await texts(other) == ["noted"]


async def test_nothing_is_sent_if_the_block_raises_or_is_past_a_limit(log):
    one, _ = await two_episodes(log)
    with pytest.raises(ZeroDivisionError):
        async with log.transaction() as tx:
            tx.append(one, "never")
            tx.append(one, str(1 / 0))
    with pytest.raises(InvalidRequest, match="has ended"):
        tx.append(one, "late")
    for count, size in ((101, 1), (20, 2**20)):
        with pytest.raises(TooLarge):
            async with log.transaction() as tx:
                for _ in range(count):
                    tx.append(one, b"x" * size)
    assert await texts(one) == []


async def test_it_cannot_reach_another_workspace(workspace):
    async with workspace.client() as log, workspace.client(await workspace.token("other")) as rival:
        [one, _], [theirs, _] = await two_episodes(log), await two_episodes(rival)
        with pytest.raises(NotFound):
            await order(log, one, theirs.id)
        await order(rival, theirs, theirs)  # Nor does it share its keys.
        await order(log, one, one)
        assert (await texts(theirs)).count("noted") == (await texts(one)).count("noted") == 1


@pytest.mark.slow
async def test_a_repeat_after_an_erasure_brings_nothing_back(deployment):
    async with deployment.serving(), deployment.client() as log:
        one, other = await two_episodes(log)
        first = await order(log, one, other, "MARKER key", "MARKER")
        await one.erase("all", authority="law", request_id="r-1")
        again = await order(log, one, other, "MARKER key", "MARKER")
        assert [receipt.node_id for receipt in again] == [receipt.node_id for receipt in first]
    await deployment.converge()
    assert b"MARKER" not in await deployment.everything_in_s3()


async def test_the_blocking_client_has_transactions(workspace):
    def use():
        with SyncClient.from_env(workspace.env) as log:
            episode = log.open_episode(agent="shop")
            with log.transaction(key="k") as tx:
                tx.append(episode, "placed")
                tx.collection("orders").put("17", "pears")
            return tx.receipts[1].version, [segment.text for segment in episode.segments()]

    assert await asyncio.to_thread(use) == (1, ["placed"])
