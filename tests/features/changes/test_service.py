"""The feed through the clients, the routes and the command."""

import asyncio
import json
from contextlib import aclosing

import msgspec
import pytest

from intentlog import ChangedDocument, InvalidRequest, SyncClient, UnknownCursor
from intentlog.protocol.limits import MIB, PAGE_BYTES_MAX
from tests.support.api import http_to
from tests.support.deployment import eventually

WHY = {"authority": "GDPR-Art17", "request_id": "r-1", "wait": "committed"}


async def read(log, since=None):
    return [change async for change in log.changes(since=since)]


def kinds(changes):
    return [change.kind for change in changes]


async def test_every_cursor_resumes_with_the_next_change(log):
    assert await read(log) == []
    first, second = [await log.open_episode(agent="a", title=title) for title in ("one", "two")]
    await first.append("hello")
    await second.append("other")
    await first.add_signal("a webhook", source="shop")
    await first.append("goodbye")

    changes = await read(log)
    assert [(change.kind, change.episode_id) for change in changes] == [
        ("opened", first.id),
        ("opened", second.id),
        ("segment", first.id),
        ("segment", second.id),
        ("node", first.id),
        ("segment", first.id),
    ]
    assert (changes[1].episode.title, changes[4].node.text) == ("two", "a webhook")
    assert [changes[2].segment, changes[5].segment] == [one async for one in first.segments()]
    for at, change in enumerate(changes):
        assert await read(log, change.cursor) == changes[at + 1 :]


async def test_a_workspace_gets_only_its_own_changes_and_cursors(workspace, log):
    await log.open_episode(agent="a")
    [ours] = await read(log)
    async with workspace.client(await workspace.token("other")) as other:
        episode = await other.open_episode(agent="a")
        assert [change.episode_id for change in await read(other)] == [episode.id]
        for follow in (False, True):
            with pytest.raises(UnknownCursor):
                await anext(other.changes(since=ours.cursor, follow=follow))
    with pytest.raises(InvalidRequest, match="cursor"):
        await read(log, "yesterday")


@pytest.mark.slow
async def test_a_follower_gets_an_episodes_whole_life_as_it_happens(log):
    episode = await log.open_episode(agent="a")
    async with aclosing(log.changes(follow=True)) as feed:

        async def until(kind):
            got = [await anext(feed)]
            while got[-1].kind != kind:
                got.append(await anext(feed))
            return got

        assert kinds(await until("opened")) == ["opened"]
        waiting = asyncio.create_task(until("segment"))
        receipt = await episode.append("a secret")
        assert [change.segment.text for change in await waiting] == ["a secret"]
        await episode.finish()
        life = await until("sealed")
        assert [kind for kind in kinds(life) if kind != "node"] == ["finished", "sealed"]
        assert life[-1].episode.seal == await episode.wait_sealed()
        await episode.erase(receipt, **WHY)
        assert (await until("node_erased"))[-1].node.subject_id == receipt.node_id
        await episode.archive()
        await until("archived")
        await episode.erase("all", **WHY)
        assert (await until("episode_erased"))[-1].episode.erased_at

        empty = await log.open_episode(agent="a")
        await empty.finish()
        life = [change for change in await until("closed") if change.episode_id == empty.id]
        assert kinds(life) == ["opened", "finished", "closed"]


@pytest.mark.slow
async def test_documents_are_put_deleted_and_erased(log):
    documents = log.collection("handbook")
    await documents.put("leave", "Ten days.", metadata={"year": 2026})
    await documents.delete("leave")
    put, deleted = [change for change in await read(log) if change.document]
    assert kinds([put, deleted]) == ["document_put", "document_deleted"]
    names = (put.document.document_id, "handbook", (), "leave")
    fields = [msgspec.structs.astuple(change.document) for change in (put, deleted)]
    assert fields == [
        (names[0], 1, *names[1:], {"year": 2026}, "Ten days."),
        (names[0], 2, *names[1:], None, None),
    ]

    # A consumer that never saw the erased version must still drop the one before it.
    await documents.put("leave", "Twenty days.")
    last = await documents.put("leave", "A secret.")
    for wait in ("committed", "complete"):
        await log.episode(last.episode_id).erase(last.node_id, **WHY | {"wait": wait})
        changes = await read(log, deleted.cursor)
        assert kinds(changes)[:3] == ["document_put", "document_deleted", "node_erased"]
        assert changes[1].document == ChangedDocument(names[0], 4)


@pytest.mark.slow
async def test_a_page_is_bounded_in_bytes_and_leaves_retrieval_records(workspace, log):
    episode = await log.open_episode(agent="a")
    count = PAGE_BYTES_MAX // MIB + 1
    for number in range(count):
        await episode.append(bytes([128 + number]) * MIB, index=False)
    async with http_to(workspace.env) as http:
        page = (await http.get("/v1/changes")).json()
        assert 1 < len(page["items"]) < count and page["next"] == page["items"][-1]["cursor"]

        async def recorded():
            return (await http.get(f"/v1/episodes/{episode.id}/retrievals")).json()["items"]

        [record] = await eventually(recorded)
        served = [item["segment"]["node_id"] for item in page["items"][1:]]
        assert (record["tool_name"], record["segment_ids"]) == ("get_changes", served)
    assert kinds(await read(log)) == ["opened", *["segment"] * count]


async def test_the_stream_resumes_from_its_last_event_id(workspace, log):
    await (await log.open_episode(agent="a")).append("hello")
    opened, appended = await read(log)
    async with http_to(workspace.env) as http:
        response = await http.get("/v1/changes/follow", headers={"last-event-id": opened.cursor})
    named = [line for line in response.text.splitlines() if line.startswith(("event:", "id:"))]
    assert named == ["event: change", f"id: {appended.cursor}", "event: end"]


async def test_the_blocking_client_reads_and_follows(workspace):
    def work():
        with SyncClient.from_env(workspace.env) as log:
            episode = log.open_episode(agent="a")
            [opened] = log.changes()
            episode.append("hello")
            return next(log.changes(since=opened.cursor, follow=True))

    assert (await asyncio.to_thread(work)).segment.text == "hello"


@pytest.mark.slow
async def test_the_command_lists_resumes_and_follows(workspace, log, processes):
    episode = await log.open_episode(agent="a", title="Refund")
    await episode.append("red \x1b[31m\nline")
    opened, appended = (await processes.run("changes", env=workspace.env)).out.splitlines()
    assert opened.split()[1:] == [episode.id.hex[:8], "opened", "Refund"]
    assert appended.endswith(r"#0 a: red \x1b[31m line")

    arguments = ("changes", "--follow", "--json", "--since", opened.split()[0])
    follower = processes.start(*arguments, env=workspace.env)
    await eventually(lambda: follower.log.read_text().count("\n") == 1)
    await episode.append("later")
    await eventually(lambda: follower.log.read_text().count("\n") == 2)
    lines = map(json.loads, follower.log.read_text().splitlines())
    assert [line["segment"]["sequence_index"] for line in lines] == [0, 1]
