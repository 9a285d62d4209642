"""Puts, deletes and erasures beside writes that are unanswered, or that race with them."""

import asyncio

import pytest

from intentlog import OutcomeUnknown, QueueFull
from intentlog.coordinator.entries import write_entries
from intentlog.features.collections import sql
from intentlog.features.collections.writer import CollectionWriter
from intentlog.protocol.queue import partition_of
from intentlog.stores.postgres import indexing
from tests.support.deployment import intent

pytestmark = pytest.mark.slow

WHY = {"authority": "law", "request_id": "r-1"}


@pytest.mark.parametrize("text", ["old", "newest"])
async def test_a_put_comes_after_the_clients_unanswered_transaction(service, text):
    async with service.client() as log:
        docs, episode = log.collection("c"), await log.open_episode(agent="shop")
        await docs.put("a", "old")
        async with service.stores.database.transaction() as holder:
            lock = "SELECT FROM intentlog.episodes WHERE id = $1 FOR UPDATE"
            await holder.execute(lock, episode.id)
            with pytest.raises(OutcomeUnknown):
                async with log.transaction(timeout=0.1) as tx:
                    tx.append(episode, "placed")
                    tx.collection("c").put("a", "new")
            with pytest.raises(QueueFull):
                await docs.erase("a", **WHY, timeout=0.1)
            put = asyncio.create_task(docs.put("a", text))
            await asyncio.wait([put], timeout=0.3)
        await put
        await log.flush()
        assert [one.text async for one in docs.history("a")] == ["old", "new", text]


async def test_a_put_comes_after_an_unanswered_one_that_was_about_a_subject(service):
    async with service.client() as log:
        docs = log.collection("c")
        held = await docs.put("other", "text", subject="ann")
        await docs.put("a", "old")
        async with service.stores.database.transaction() as holder:
            lock = "SELECT FROM intentlog.episodes WHERE id = $1 FOR UPDATE"
            await holder.execute(lock, held.episode_id)
            with pytest.raises(OutcomeUnknown):
                await docs.put("a", "new", subject="ann", timeout=0.1)
            put = asyncio.create_task(docs.put("a", "old"))
            await asyncio.wait([put], timeout=0.3)
        await put
        await log.flush()
        assert (await docs.get("a")).text == "old"


async def test_an_unchanged_put_never_reports_anothers_later_version(workspace, monkeypatch):
    """Its caller would pass that as `if_version`, and overwrite what it has not seen."""
    async with workspace.client() as log, workspace.client() as other:
        await other.collection("c").put("a", "same")
        current, calls = CollectionWriter.current, []

        async def racing(writer, collection, id):
            calls.append(id)
            if len(calls) == 1:
                return None  # As when the read fails.
            if len(calls) == 2:
                await other.collection("c").put("a", "theirs")
            return await current(writer, collection, id)

        monkeypatch.setattr(CollectionWriter, "current", racing)
        assert (await log.collection("c").put("a", "same")).version == 1


async def test_a_document_from_before_digests_can_be_deleted(service):
    async with service.client() as log:
        docs = log.collection("c")
        await docs.put("a", "text")
        await service.sql("UPDATE intentlog.documents SET content_digest = NULL")
        await docs.delete("a")
        assert await docs.get("a") is None


async def test_erasure_takes_a_version_that_commits_while_it_runs(service, monkeypatch):
    async with service.client() as log, service.client() as other:
        docs, versions_left = log.collection("c"), sql.versions_left
        await docs.put("a", "MARKER")

        async def racing(*arguments):
            monkeypatch.setattr(sql, "versions_left", versions_left)
            listed = await versions_left(*arguments)
            await other.collection("c").put("a", "MARKER, edited", if_version=1)
            return listed

        monkeypatch.setattr(sql, "versions_left", racing)
        assert await docs.erase("a", **WHY) == 2
        assert await docs.get("a") is None
        assert b"MARKER" not in await service.everything_in_s3()


async def test_erasure_takes_the_points_of_own_vectors(deployment):
    async def points():
        row, index = await indexing.find(deployment.stores.database), await deployment.search()
        return len(await index.index.scroll(row.for_vectors(64), after=None, limit=9))

    async with deployment.serving(), deployment.client() as log:
        docs = log.collection("c")
        for id, vector in (("kept", [1, 0]), ("a", [0, 1]), ("a", [1, 1])):
            await docs.put(id, "", vectors=[vector], wait="complete")
        await docs.erase("a", **WHY)
    assert await points() == 1


async def test_erasure_discards_the_documents_dead_letters(deployment):
    async with deployment.serving(), deployment.client() as log:
        episode_id = (await log.collection("c").put("a", "first")).episode_id
    for id in "ab":
        put = intent(episode_id, "document", collection="c", id=id)
        await deployment.enqueue((put, b'{"value": {}, "text": "MARKER %s"}' % id.encode()))
    taken = await deployment.stores.queue.take([partition_of(episode_id)], 2)
    await write_entries(deployment.stores, taken.entries, fail_because="the test says so")
    async with deployment.serving(), deployment.client() as log:
        await log.collection("c").erase("a", authority="law", request_id="r-1")
    await deployment.converge()
    stored = await deployment.everything_in_s3()
    assert (b"MARKER a" in stored, b"MARKER b" in stored) == (False, True)
