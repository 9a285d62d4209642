"""Putting, getting, listing, deleting and erasing a collection's documents."""

import asyncio
import math

import pytest

from intentlog import (
    Forbidden,
    InvalidRequest,
    SyncClient,
    TooLarge,
    VersionConflict,
    WrongDimensions,
)

WHY = {"authority": "GDPR Art. 17", "request_id": "r-1"}


async def ids(docs, **among):
    return [one.id async for one in docs.list(**among)]


async def test_a_put_replaces_the_whole_document_and_keeps_the_old_version(log):
    docs = log.collection("handbook")
    first = await docs.put("hr/leave.md", "Ten days.", metadata={"team": "hr", "year": 2025})
    second = await docs.put("hr/leave.md", "Twenty days.", metadata={"year": 2026})
    assert (first.version, second.version) == (1, 2)
    found = await docs.get("hr/leave.md")
    assert (found.text, found.metadata, found.version) == ("Twenty days.", {"year": 2026}, 2)
    assert [one.text async for one in docs.history("hr/leave.md")] == ["Ten days.", "Twenty days."]
    assert await docs.get("other") is None
    assert await log.collection("other").get("hr/leave.md") is None
    assert [name async for name in log.collection.names()] == ["handbook"]


async def test_an_unchanged_document_costs_no_write(service):
    async with service.client() as log:
        docs = log.collection("handbook")
        first = await docs.put("a", "text", metadata={"x": 1, "y": 2})
        batches = await service.phases()
        again = await docs.put("a", "text", metadata={"y": 2, "x": 1})
        assert (again.version, again.changed, again.node_id) == (1, False, first.node_id)
        assert len(await service.phases()) == len(batches)
        assert (await docs.put("a", "text", metadata={"x": 1, "y": 3})).changed


async def test_a_writer_that_cannot_read_adds_no_version_that_is_unchanged(workspace):
    async with workspace.client(await workspace.token(scopes=["write"])) as log:
        docs = log.collection("handbook")
        receipts = [await docs.put("a", "text") for _ in range(2)]
        assert [(one.version, one.changed) for one in receipts] == [(1, True), (1, False)]
        assert (await docs.delete("a")).changed
        with pytest.raises(Forbidden):
            await docs.erase("a", **WHY)


async def test_of_racing_conditional_puts_one_wins(workspace):
    async def put(number):
        async with workspace.client() as log:
            return await log.collection("c").put("a", f"by {number}", if_version=0)

    results = await asyncio.gather(*map(put, range(6)), return_exceptions=True)
    assert sorted(type(one).__name__ for one in results) == ["DocumentReceipt"] + 5 * [
        "VersionConflict"
    ]
    async with workspace.client() as log:
        docs = log.collection("c")
        with pytest.raises(VersionConflict) as refused:
            await docs.delete("a", if_version=2)
        assert refused.value.details == {"version": 1}
        with pytest.raises(VersionConflict):  # Though it is unchanged.
            await docs.put("a", (await docs.get("a")).text, if_version=0)
        assert (await docs.put("a", "new", if_version=1)).version == 2


async def test_one_clients_puts_of_a_document_keep_their_order(log):
    docs = log.collection("c")
    await docs.put("a", "first")
    await asyncio.gather(*(docs.put("a", text) for text in ("second", "first", "third", "first")))
    texts = [one.text async for one in docs.history("a")]
    assert texts == ["first", "second", "first", "third", "first"]


async def test_a_deleted_id_can_be_used_again(log):
    docs = log.collection("c")
    await docs.put("a", "old")
    await docs.delete("a")
    assert (await docs.get("a"), await ids(docs)) == (None, [])
    assert not (await docs.delete("a")).changed
    assert (await docs.put("a", "old", if_version=0)).version == 3
    assert (await docs.get("a")).text == "old"


async def test_a_list_is_in_order_and_takes_a_prefix_and_a_filter(workspace):
    names = [f"{team}/{n:03}" for team in ("hr", "hr_", "it") for n in range(70)]
    odd = ["%", "_", "é", "'; --", "x" * 600 + "a", "x" * 600 + "b"]
    async with workspace.client() as log:
        docs = log.collection("c")
        await docs.put_many(
            {"id": id, "text": "", "metadata": {"n": n}} for n, id in enumerate(names + odd)
        )
        assert sorted(listed := await ids(docs)) == sorted(names + odd)
        assert [id for id in listed if id in names] == sorted(names)
        assert await ids(docs, prefix="hr/") == names[:70]
        assert await ids(docs, prefix="%") == ["%"]
        assert await ids(docs, prefix=odd[-1]) == odd[-1:]
        assert await ids(docs, where={"n": {"$gte": 68, "$lt": 71}}) == names[68:71]


@pytest.mark.parametrize(
    ("error", "options"),
    [
        (InvalidRequest, {"vectors": [[1, math.nan]]}),
        (InvalidRequest, {"vectors": [[1, math.inf]]}),
        (InvalidRequest, {"vectors": [[1, 1e60]]}),
        (InvalidRequest, {"vectors": [1, 0]}),
        (InvalidRequest, {"vectors": [[1, 0]], "chunks": ["a", "b"]}),
        (InvalidRequest, {"vectors": [[1, 0], [1]], "chunks": ["a", "b"]}),
        (InvalidRequest, {"chunks": "ab"}),
        (InvalidRequest, {"metadata": {"a": math.nan}}),
        (InvalidRequest, {"metdata": {}}),
        (TooLarge, {"metadata": {"a": "x" * 2**20}}),
        (WrongDimensions, {"vectors": [[1, 0, 0]]}),
        (WrongDimensions, {}),
    ],
)
async def test_a_bad_put_is_refused_and_leaves_the_document(workspace, error, options):
    async with workspace.client() as log:
        docs = log.collection("c")
        await docs.put("a", "kept", vectors=[[1, 0]])
        with pytest.raises(error):
            await docs.put("a", "bad", **options)
        found = await docs.get("a", vectors=True)
        assert (found.text, found.vectors) == ("kept", [[1, 0]])


async def test_erasure_removes_every_version_with_the_id_and_the_metadata(service):
    async with service.client() as log:
        docs = log.collection("people")
        await docs.put("kept", "harmless", wait="complete")
        for n in range(3):
            await docs.put("MARKER@example.com", f"MARKER {n}", metadata={"MARKER": "MARKER"})
        await docs.delete("MARKER@example.com")
        assert await docs.erase("MARKER@example.com", **WHY) == 4
        assert await ids(docs) == ["kept"]
        assert [one async for one in docs.history("MARKER@example.com")] == []
        assert b"MARKER" not in await service.everything_in_s3()
        tables = await service.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'intentlog'")
        for (table,) in tables:
            found = f"SELECT count(*) FROM intentlog.{table} t WHERE t::text LIKE '%MARKER%'"
            assert await service.value(found) == 0, table
        await docs.put("MARKER@example.com", "signed up again", if_version=0)


async def test_a_document_keeps_its_subject_and_is_erased_with_it(workspace):
    async with workspace.client() as log, workspace.client() as other:
        docs = log.collection("c")
        await docs.put("a", "about Ann", subject="ann")
        await other.collection("c").put("a", "still about Ann")
        await docs.put("b", "about nobody")
        await log.subjects.erase("ann", **WHY)
        assert await ids(docs) == ["b"]
        assert [one async for one in docs.history("a")] == []


async def test_the_blocking_client_has_collections(workspace):
    def use():
        with SyncClient.from_env(workspace.env) as log:
            docs = log.collection("c")
            docs.put_many([{"id": "a", "text": "red apple"}], wait="complete")
            return (
                docs.get("a").text,
                [hit.id for hit in docs.search("apple")],
                len(list(docs.list())),
            )

    assert await asyncio.to_thread(use) == ("red apple", ["a"], 1)
