"""Recovery of a batch that was interrupted after each of its steps."""

import asyncio
import itertools
from uuid import uuid4

import pytest

from intentlog.coordinator import steps
from intentlog.coordinator.admission import admit
from intentlog.coordinator.worker import Worker
from intentlog.protocol.lifecycle import Phase
from intentlog.protocol.queue import PARTITIONS, redis_key
from intentlog.recovery.decision import REPLAYS_MAX, Action, Lease, Pack, action_for
from intentlog.recovery.sweep import sweep
from intentlog.stores.postgres import tokens
from tests.support.deployment import eventually, intent


async def interrupted(deployment, after):
    """Queue a write, and take it as far as a worker that died after this step would have."""
    episode_id = await deployment.new_episode()
    await deployment.enqueue((intent(episode_id, "append"), b"precious"))
    [queued], _ = await deployment.stores.queue.take(range(PARTITIONS), 10)
    principals = await tokens.authenticate(deployment.stores.database, [queued.entry.token])
    batch = await steps.declare(deployment.stores, admit(queued.entry, principals))
    if after != "declare":
        await deployment.stores.bucket.put(batch.key, batch.pack)
    if after == "commit":
        await steps.commit(deployment.stores, batch.id, batch.items)
    await deployment.expire_leases()
    return episode_id, batch


@pytest.mark.parametrize(("phase", "lease", "pack"), [*itertools.product(Phase, Lease, Pack)])
def test_the_decision_table(phase, lease, pack):
    if phase not in ("declared", "committed"):
        expected = Action.NOTHING
    elif lease == "held":
        expected = Action.WAIT
    elif phase == "committed":
        expected = Action.COORDINATE
    else:
        expected = {"unread": Action.READ_PACK, "intact": Action.COMMIT}.get(pack, Action.ABANDON)
    assert action_for(phase, lease, pack) is expected


@pytest.mark.parametrize(
    ("after", "action"),
    [("declare", "abandoned"), ("store", "committed"), ("commit", "coordinated")],
)
async def test_racing_sweeps_act_once_and_the_write_lands_once(deployment, after, action):
    episode_id, _ = await interrupted(deployment, after)
    before = await deployment.phases()
    assert (await sweep(deployment.stores, dry_run=True)).counts == {action: 1}
    assert await deployment.phases() == before

    reports = await asyncio.gather(*(sweep(deployment.stores) for _ in range(4)))
    assert sum(report.counts[action] for report in reports) == 1
    assert all(report.finished for report in reports)
    assert await deployment.contents(episode_id) == ([] if after == "declare" else [b"precious"])
    assert await deployment.queued() == 1

    await Worker(deployment.stores).run_once()
    assert await deployment.contents(episode_id) == [b"precious"]
    assert await deployment.queued() == 0
    assert (await deployment.everything_in_s3()).count(b"precious") == 1


async def test_a_stored_write_is_recovered_without_anything_from_redis(deployment):
    episode_id, _ = await interrupted(deployment, "store")
    await deployment.redis.flushdb()
    async with deployment.serving(["recovery"]):
        await eventually(lambda: deployment.redis.get(redis_key("tip", episode_id)))
    assert await deployment.contents(episode_id) == [b"precious"]
    [answer] = await deployment.producer.receive()
    assert answer.receipt.sequence_index == 0


async def test_a_batch_whose_lease_is_held_is_left_to_its_owner(deployment):
    await interrupted(deployment, "store")
    await deployment.sql(
        "UPDATE intentlog.batches SET lease_expires_at = now() + interval '1 hour'"
    )
    assert (await sweep(deployment.stores)).counts == {"left": 1}


async def test_a_put_after_its_batch_was_abandoned_commits_nothing_and_is_deleted(deployment):
    episode_id, batch = await interrupted(deployment, "declare")
    await sweep(deployment.stores)
    await deployment.stores.bucket.put(batch.key, batch.pack)
    assert await steps.commit(deployment.stores, batch.id, batch.items) is None

    async def deleted():
        return (await sweep(deployment.stores)).counts["deleted"]

    await eventually(deleted)
    assert await deployment.contents(episode_id) == []
    assert batch.key not in await deployment.keys()


@pytest.mark.parametrize("why", ["corrupt", "replaying"])
async def test_a_pack_that_cannot_be_replayed_is_abandoned_with_the_reason(deployment, why):
    episode_id, batch = await interrupted(deployment, "store")
    if why == "corrupt":
        await deployment.stores.bucket.put(batch.key, batch.pack.replace(b"precious", b"worthles"))
    else:
        await deployment.sql("UPDATE intentlog.batches SET replays = $1", REPLAYS_MAX)
    await sweep(deployment.stores)
    assert why in await deployment.value(
        "SELECT reason FROM intentlog.batches WHERE id = $1", batch.id
    )
    await Worker(deployment.stores).run_once()
    assert await deployment.contents(episode_id) == [b"precious"]


async def test_refused_content_leaves_s3_and_its_neighbours_still_read(deployment):
    episode_id = await deployment.new_episode()
    await deployment.write(
        (intent(episode_id, "append"), b"kept"), (intent(uuid4(), "append"), b"GONE")
    )
    await deployment.write((intent(uuid4(), "append"), b"GONE"))
    await asyncio.gather(*(sweep(deployment.stores) for _ in range(3)))
    await sweep(deployment.stores)
    assert b"GONE" not in await deployment.everything_in_s3()
    assert len(await deployment.keys()) == 2
    assert await deployment.contents(episode_id) == [b"kept"]


async def test_a_sweep_stops_at_a_bucket_of_another_database(deployment):
    await interrupted(deployment, "store")
    await deployment.sql("UPDATE intentlog.deployment SET database_id = gen_random_uuid()")
    report = await sweep(deployment.stores)
    assert (report.finished, report.counts) == (False, {"failed": 1})
    assert (await deployment.phases())[-1] == "declared"


async def test_sweeps_share_out_the_objects_that_are_due(deployment, monkeypatch):
    await deployment.new_episode(b"kept")
    await deployment.sql(
        """
        WITH batch AS (SELECT min(id) AS id FROM intentlog.batches)
        INSERT INTO intentlog.objects (key, batch_id, state, retired_at, delete_at)
        SELECT id || '/' || n, id, 'retired', now() - interval '1 minute', now()
        FROM batch, generate_series(1, 150) n
        """
    )
    asked, versions = [], deployment.stores.bucket.versions

    async def counted(key):
        asked.append(key)
        return await versions(key)

    monkeypatch.setattr(deployment.stores.bucket, "versions", counted)
    await asyncio.gather(*(sweep(deployment.stores) for _ in range(3)))
    assert len(set(asked)) == 150
    assert len(asked) < 225  # It would be 450 if each sweep visited every key.
