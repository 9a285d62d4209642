"""Following an episode by server-sent events."""

import asyncio
import json

import pytest
from httpx_sse import aconnect_sse

from intentlog import Client, InvalidRequest, Unauthorized
from intentlog.stores.postgres import reads, tokens
from tests.support.api import http_to, problem_of
from tests.support.deployment import eventually
from tests.support.records import WHY, listed, sealed


async def events(http, episode, last_id=None, **params):
    headers = {"last-event-id": last_id} if last_id else {}
    path = f"/v1/episodes/{episode.id}/follow"
    async with aconnect_sse(http, "GET", path, params=params, headers=headers) as source:
        return [(e.event, e.id, e.data) async for e in source.aiter_sse() if e.event != "heartbeat"]


async def test_a_stream_resumes_after_any_event_with_no_gap_and_no_repeat(workspace, log):
    episode = await log.open_episode(agent="a")
    odd = {"breaks": "a\u2028b\x85c\n\ndata: {}"}
    written = [await episode.append(f"{n}", metadata=odd, index=False) for n in range(6)]
    for n in (2, 0):
        await episode.erase(written[n], **WHY, wait="committed")
    await sealed(episode)
    assert [s.metadata for s in await listed(episode.follow(5, erasures=False))] == [odd]
    async with http_to(workspace.env) as http:
        for indexes in ([2, 0, 3, 4, 5], [2, 0, 0, 1, 2, 3, 4, 5]):
            *whole, end = await events(http, episode, start=3)
            assert [json.loads(data)["sequence_index"] for _, _, data in whole] == indexes
            assert end[0] == "end"
            for n, (_, id_, _) in enumerate(whole, 1):
                *rest, _ = await events(http, episode, id_, start=3)
                assert [data for *_, data in rest] == [data for *_, data in whole[n:]]
            await episode.erase("all", **WHY, wait="committed")
        path = f"/v1/episodes/{episode.id}/follow"
        bad = await http.get(path, headers={"last-event-id": "7"})
        assert problem_of(bad) == (400, "invalid_request")


async def test_closing_the_client_ends_its_followers(workspace):
    async with workspace.client() as log:
        episode = await log.open_episode(agent="a")
        await episode.append("one", index=False)
        segments = episode.follow()
        assert (await anext(segments)).text == "one"
        waiting = asyncio.ensure_future(anext(segments))
        await asyncio.sleep(0)
    with pytest.raises(InvalidRequest, match="closed"):
        await waiting


async def test_a_revoked_token_is_sent_nothing_more(service):
    token = await service.token()
    async with service.client() as log, Client(service.env["INTENTLOG_URL"], token) as reader:
        episode = await log.open_episode(agent="a")
        await episode.append("one", index=False)
        segments = reader.episode(episode.id).follow()
        assert (await anext(segments)).text == "one"
        await tokens.revoke(service.stores.database, tokens.id_of(token))
        await episode.append("two", index=False)
        with pytest.raises(Unauthorized):
            await anext(segments)


@pytest.mark.slow
async def test_idle_followers_send_no_requests_and_share_one_query(deployment, monkeypatch):
    polls, changed = [], reads.changed_episodes

    async def noting(database, seen):
        polls.append(len(seen))
        return await changed(database, seen)

    monkeypatch.setattr(reads, "changed_episodes", noting)
    async with Client.from_env(deployment.http_env) as log:
        async with deployment.serving():
            episodes = await asyncio.gather(*(log.open_episode(agent="a") for _ in range(300)))
            followers = [asyncio.create_task(listed(each.follow())) for each in episodes]
            await eventually(lambda: polls[-3:] == [300] * 3, 60)
            streams = set(log._session.api._pool.streams)
            for n in range(3):
                if n:
                    await episodes[n].append(f"news {n}", index=False)
                await episodes[n].finish()
            news = [[each.text for each in got] for got in await asyncio.gather(*followers[:3])]
            assert news == [[], ["news 1"], ["news 2"]]
            assert len(streams & log._session.api._pool.streams) == 297
            for follower in followers[4:]:
                follower.cancel()
            await eventually(lambda: polls[-1] == 1)
        async with deployment.serving():  # The first one stopped, though it had a follower.
            await episodes[3].append("after the restart", index=False)
            await episodes[3].finish()
            assert [each.text for each in await followers[3]] == ["after the restart"]
