"""Searching a collection: current versions only, with filters, chunks and vectors."""

import pytest

from intentlog import InvalidRequest, WrongDimensions
from intentlog.recovery.reindex import reindex


async def found(docs, *query, **options):
    return [hit.id for hit in await docs.search(*query, **options)]


async def test_a_hit_has_the_document_and_its_passage(log):
    docs = log.collection("handbook")
    text = "Ünrelated 🙂 words. " * 300 + "Parental leave is twenty weeks."
    await log.collection("other").put("b", "Parental leave elsewhere.")
    await docs.put("a", text, metadata={"team": "hr"}, wait="complete")
    [hit] = await docs.search("parental leave")
    assert (hit.id, hit.version, hit.metadata) == ("a", 1, {"team": "hr"})
    assert hit.start > 0 and text[hit.start : hit.end] == hit.text
    assert "Parental leave" in hit.text


async def test_a_replaced_or_deleted_version_is_not_found_while_the_index_is_behind(deployment):
    async with deployment.serving(), deployment.client() as log:
        for id in "abc":
            await log.collection("c").put(id, "red apple", wait="complete")
    async with deployment.serving(("api", "worker")), deployment.client() as log:
        docs = log.collection("c")
        await docs.put("a", "green pear")
        await docs.delete("b")
        hits = await docs.search("apple")
        assert ([hit.id for hit in hits], hits.behind) == (["c"], True)


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ({"team": "hr"}, "ab"),
        ({"team": {"$in": ["it", "ops"]}}, "c"),
        ({"year": {"$gt": 2024, "$lte": 2026}}, "bc"),
        ({"$and": [{"team": "hr"}, {"year": 2025}]}, "b"),
        ({"$or": [{"team": "it"}, {"year": 2024}]}, "ac"),
        ({"$not": {"team": "hr"}}, "cd"),
        ({"team": "none"}, ""),
    ],
)
async def test_a_filter_selects_by_metadata(workspace, where, expected):
    teams = {"a": ("hr", 2024), "b": ("hr", 2025), "c": ("it", 2026)}
    async with workspace.client() as log:
        docs = log.collection("c")
        for id, (team, year) in teams.items():
            await docs.put(id, "policy", metadata={"team": team, "year": year})
        await docs.put("d", "policy", wait="complete")
        assert sorted(await found(docs, "policy", where=where)) == list(expected)
        assert [one.id async for one in docs.list(where=where)] == list(expected)


async def test_a_mistaken_filter_is_refused(log):
    for where in ({"a": {"$like": "x"}}, {"$or": {"a": 1}}, {"a": {1, 2}}):
        with pytest.raises(InvalidRequest):
            await log.collection("c").search("x", where=where)


@pytest.mark.slow
async def test_a_filter_finds_the_one_document_in_ten_thousand(workspace):
    async with workspace.client() as log:
        docs = log.collection("c", dimensions=2)
        many = (
            {
                "id": str(n),
                "text": "policy",
                "metadata": {"n": n, "odd": n % 2},
                "vectors": [[1, n / 1e3]],
            }
            for n in range(10_000)
        )
        await docs.put_many(many, wait="complete", timeout=120)
        for where in ({"n": 9999}, {"$not": {"n": {"$lt": 9999}}}):
            assert await found(docs, vector=[1, 0], where=where) == ["9999"]
            assert await found(docs, "policy", where=where) == ["9999"]
        assert len(await found(docs, vector=[1, 0], where={"n": {"$gte": 9000}})) == 10


async def test_chunks_are_kept_as_given(log):
    docs, chunks = (
        log.collection("c"),
        ["one two", " two  three ", "A summary: " + "long " * 900 + "zebra"],
    )
    await docs.put("a", "one two  three four", chunks=chunks, wait="complete")
    assert (await docs.get("a")).chunks == chunks
    [hit] = await docs.search("three")
    assert (hit.text, hit.chunk, hit.start, hit.end) == (" two  three ", 1, 3, 15)
    [hit] = await docs.search("zebra")
    assert (hit.text, hit.start) == (chunks[2], None)
    assert await found(docs, "four") == []


@pytest.mark.slow
async def test_own_vectors_are_searched_and_reindexed_with_no_model(deployment):
    async def expect(log):
        docs = log.collection("c", dimensions=3)
        hits = await docs.search(vector=[0, 0.1, 1])
        assert [(hit.id, hit.text) for hit in hits] == [("a", "up"), ("b", "north")]
        assert await found(docs, "north") == ["b"]
        assert await found(log.collection("wide"), vector=[1] * 300) == ["w"]

    async with deployment.serving(), deployment.client() as log:
        docs = log.collection("c")
        await docs.put("a", "east up", chunks=["east", "up"], vectors=[[1, 0, 0], [0, 0, 1]])
        await docs.put("b", "north", vectors=[[0, 1, 0]])
        await log.collection("wide").put("w", "wide", vectors=[[1] * 300], wait="complete")
        await expect(log)
        with pytest.raises(WrongDimensions):
            await docs.search(vector=[1, 0])
        with pytest.raises(InvalidRequest, match="NaN"):
            await docs.search(vector=[1, 0, float("nan")])
    assert await deployment.check() == []
    await reindex(deployment.stores, await deployment.search(), lambda *_: None)
    await deployment.converge()
    await deployment.close_search()
    async with deployment.serving(), deployment.client() as log:
        await expect(log)
