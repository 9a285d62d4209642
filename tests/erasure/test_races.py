"""Races that could restore erased content, or mark an erasure complete too early."""

import asyncio
from dataclasses import replace
from uuid import uuid4

import pytest

from intentlog import KeyErased, NotComplete
from intentlog.coordinator import steps
from intentlog.coordinator.admission import admit
from intentlog.coordinator.entries import write_entries
from intentlog.coordinator.search.indexer import Indexer
from intentlog.coordinator.search.service import Search
from intentlog.coordinator.worker import Worker
from intentlog.protocol.queue import partition_of
from intentlog.recovery.reindex import reindex
from intentlog.recovery.sweep import sweep
from intentlog.stores.content import read_content
from intentlog.stores.postgres import indexing, segments, tokens
from tests.erasure.scan import every_object_version
from tests.support.deployment import intent
from tests.support.records import WHY

pytestmark = pytest.mark.slow


class PausedStore:
    """Wraps a store, and pauses the first call of one method until `go` is set."""

    def __init__(self, store, method, which=lambda *_: True):
        self._store, self._method, self._which = store, method, which
        self.reached, self.go = asyncio.Event(), asyncio.Event()

    def __getattr__(self, name):
        real = getattr(self._store, name)

        async def held(*args, **options):
            if self._which(*args) and not self.reached.is_set():
                self.reached.set()
                await self.go.wait()
            return await real(*args, **options)

        return held if name == self._method else real


async def erase(deployment, episode_id, index):
    sql = "SELECT node_id FROM intentlog.segments WHERE episode_id = $1 AND sequence_index = $2"
    node_id = await deployment.value(sql, episode_id, index)
    await deployment.write(intent(episode_id, "erase", node_id=node_id, **WHY))


async def open_erasure_count(deployment):
    return await deployment.value(
        "SELECT count(*) FROM intentlog.erasures WHERE completed_at IS NULL"
    )


async def points(deployment):
    row = await indexing.find(deployment.stores.database)
    found = await (await deployment.search()).index.scroll(row.collection, after=None, limit=99)
    return sorted(place.sequence_index for _, place in found)


async def test_two_racing_erasures_in_one_pack_both_take_effect(deployment):
    episode_id = await deployment.new_episode(b"FIRST", b"SECOND", b"kept")
    await erase(deployment, episode_id, 0)
    bucket = PausedStore(deployment.stores.bucket, "put", lambda _, data: b"SECOND" in data)
    slow = asyncio.create_task(sweep(replace(deployment.stores, bucket=bucket)))
    await bucket.reached.wait()

    await erase(deployment, episode_id, 1)
    await deployment.sweep()
    assert await open_erasure_count(deployment) == 2  # A copy is declared, and may yet land.
    bucket.go.set()
    await slow
    await deployment.converge()
    stored = await every_object_version(deployment)
    assert [word in stored for word in (b"FIRST", b"SECOND", b"kept")] == [False, False, True]
    assert await deployment.contents(episode_id) == [None, None, b"kept"]


@pytest.mark.parametrize("then", ["goes on", "dies"])
async def test_a_paused_indexer_cannot_restore_erased_content(deployment, then):
    episode_id = await deployment.new_episode(b"secret", b"kept")
    index = PausedStore((await deployment.search()).index, "upsert")

    async def die(*_):
        raise asyncio.CancelledError

    if then == "dies":
        index.delete = die
    indexing_ = asyncio.create_task(
        Indexer(deployment.stores, Search(deployment.stores, index, "keyword")).run_once()
    )
    await index.reached.wait()
    await erase(deployment, episode_id, 0)
    await deployment.sweep()
    assert await open_erasure_count(deployment) == 0  # It does not wait behind the index's backlog.

    index.go.set()
    await asyncio.wait([indexing_])
    assert await deployment.find("secret") == []
    assert await points(deployment) == ([1] if then == "goes on" else [0, 1])
    await deployment.sweep()
    assert await points(deployment) == [1]


async def test_a_paused_duplicate_writer_cannot_restore_erased_content(deployment):
    episode_id = await deployment.new_episode()
    await deployment.enqueue((intent(episode_id, "append"), b"SECRET"))
    bucket = PausedStore(deployment.stores.bucket, "put")
    slow = asyncio.create_task(Worker(replace(deployment.stores, bucket=bucket)).run_once())
    await bucket.reached.wait()
    await Worker(deployment.stores).run_once()
    await erase(deployment, episode_id, 0)
    await deployment.sql(
        "UPDATE intentlog.batches SET lease_expires_at = now() + interval '1 hour'"
    )
    await deployment.sweep()
    assert await open_erasure_count(deployment) == 1  # While its lease lasts, its PUT is expected.
    await deployment.converge()

    bucket.go.set()
    await slow
    assert b"SECRET" in await every_object_version(deployment)
    await deployment.sweep()
    assert b"SECRET" not in await every_object_version(deployment)
    assert await deployment.contents(episode_id) == [None]


async def test_a_stored_duplicate_is_replayed_after_the_erasure(deployment):
    episode_id = await deployment.new_episode()
    await deployment.enqueue((intent(episode_id, "append"), b"SECRET"))
    [queued] = (await deployment.stores.queue.take([partition_of(episode_id)], 1)).entries
    principals = await tokens.authenticate(deployment.stores.database, [queued.entry.token])
    batch = await steps.declare(deployment.stores, admit(queued.entry, principals))
    await deployment.stores.bucket.put(batch.key, batch.pack)
    await Worker(deployment.stores).run_once()
    await erase(deployment, episode_id, 0)
    await deployment.converge()
    assert b"SECRET" not in await every_object_version(deployment)
    assert await deployment.contents(episode_id) == [None]


async def test_a_write_under_an_erased_key_is_refused_and_stores_nothing(log, service):
    episode = await log.open_episode(agent="a")

    def write(content):
        return asyncio.gather(
            episode.append(content, key="segment", wait="complete"),
            episode.add_context(content, type="external", key="entry"),
            episode.attach(content, key="file"),
            return_exceptions=True,
        )

    receipts = await write(b"SECRET")
    await asyncio.gather(*(episode.erase(receipt, **WHY) for receipt in receipts))
    retries, guesses = await write(b"SECRET"), await write(b"a guess")
    assert [type(error) for error in retries] == [KeyErased] * 3
    assert [error.details["node_id"] for error in retries] == [str(r.node_id) for r in receipts]
    # A wrong guess fares no differently, or a retry would tell what the content was.
    assert [error.problem() for error in retries] == [error.problem() for error in guesses]
    stored = await every_object_version(service)
    assert (b"SECRET" in stored, b"a guess" in stored) == (False, False)
    assert await log.search("SECRET") == []


async def test_an_erased_episodes_key_is_refused_from_the_erasures_commit(deployment):
    def opening(title):
        return intent(uuid4(), "open", key="ticket", agent="a", title=title)

    [opened] = await deployment.write(opening("Jane"))
    await deployment.write(intent(opened.episode_id, "erase", **WHY))
    retry, guess = await deployment.write(opening("Jane"), opening("John"))  # No recovery has run.
    assert (retry.code, retry.episode_id) == ("key_erased", opened.episode_id)
    await deployment.converge()
    assert [retry] == [guess] == await deployment.write(opening("Jane"))


async def test_a_copy_that_waits_in_the_queue_holds_the_erasure_open(deployment):
    episode_id = await deployment.new_episode()
    first = (intent(episode_id, "append", key="k"), b"SECRET")
    [receipt] = await deployment.write(first)
    await deployment.enqueue(intent(episode_id, "erase", node_id=receipt.node_id, **WHY), first)
    await asyncio.sleep(0.05)
    await write_entries(
        deployment.stores,
        (await deployment.stores.queue.take([partition_of(episode_id)], 1)).entries,
    )
    await deployment.sweep()
    assert "queue" in await deployment.value("SELECT waiting_for FROM intentlog.erasures")
    await deployment.converge()


async def test_a_read_that_races_an_erasure_gets_no_content_and_no_error(deployment):
    episode_id = await deployment.new_episode(b"SECRET", b"kept")
    rows = await anext(segments.every(deployment.stores.database, episode_id))
    bucket = PausedStore(deployment.stores.bucket, "get")
    reading = asyncio.create_task(read_content(replace(deployment.stores, bucket=bucket), rows))
    await bucket.reached.wait()
    await erase(deployment, episode_id, 0)
    await deployment.converge()
    bucket.go.set()
    assert await reading == [None, b"kept"]


async def test_a_rebuilt_index_omits_erased_content(deployment):
    episode_id = await deployment.new_episode(b"secret " * 500, b"kept")
    await deployment.index_all()
    await erase(deployment, episode_id, 0)
    await reindex(deployment.stores, await deployment.search(), lambda *_: None)
    assert await points(deployment) == [1]


async def test_a_delete_that_s3_refuses_is_never_reported_as_done(deployment):
    bucket = deployment.stores.bucket
    name = f"{bucket._name}-locked"
    await bucket._client.create_bucket(Bucket=name, ObjectLockEnabledForBucket=True)
    async with deployment.serving(INTENTLOG_S3_URL=f"s3://{name}"), deployment.client() as log:
        episode = await log.open_episode(agent="a")
        receipt = await episode.append("SECRET")
        sql = "SELECT key FROM intentlog.objects WHERE batch_id = $1"
        held = {"Bucket": name, "Key": await deployment.value(sql, receipt.batch_id)}
        await bucket._client.put_object_legal_hold(**held, LegalHold={"Status": "ON"})

        with pytest.raises(NotComplete, match=r"S3 failed a call \(DELETE\)"):
            await episode.erase(receipt, timeout=3, **WHY)
        assert (await episode.segment(receipt)).erased
        await bucket._client.put_object_legal_hold(**held, LegalHold={"Status": "OFF"})
        assert (await episode.erase(receipt, **WHY)).open_erasures == 0
        left = await bucket._client.list_object_versions(Bucket=name, Prefix=held["Key"])
        assert "Versions" not in left


async def test_neither_a_damaged_neighbour_nor_a_lost_pack_keeps_an_erasure_open(deployment):
    damaged, lost = (
        await deployment.new_episode(b"SECRET", b"neighbour"),
        await deployment.new_episode(b"x"),
    )
    bucket, (first, second) = deployment.stores.bucket, await deployment.keys()
    await bucket.put(first, (await bucket.get(first)).replace(b"neighbour", b"neighbovr"))
    await bucket.delete(second)
    await erase(deployment, damaged, 0)
    await deployment.write(intent(lost, "erase", **WHY))
    await deployment.sweep()
    assert await open_erasure_count(deployment) == 0
    stored = await every_object_version(deployment)
    assert (b"SECRET" in stored, b"neighbovr" in stored) == (False, True)
    assert await deployment.check() == ["corrupt_object"]


async def test_a_workspaces_erasure_waits_for_a_dead_letter_that_has_no_episode(deployment):
    await deployment.dead_letter(uuid4(), b"SECRET")
    async with deployment.serving(["api"]), deployment.client() as log:
        assert (await log.erase_workspace(wait="committed", **WHY)).open_erasures == 1
    await deployment.converge()
    assert b"SECRET" not in await every_object_version(deployment)
    assert await deployment.value("SELECT count(fingerprint) FROM intentlog.outcomes") == 0
