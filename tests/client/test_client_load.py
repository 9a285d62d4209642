"""The connections and requests that a client with many episodes uses."""

import asyncio
from collections import Counter
from uuid import UUID

import pytest

from intentlog import Client
from intentlog.api import fair_semaphore
from intentlog.api.fair_semaphore import FairSemaphore
from intentlog.client import outbox_core
from intentlog.protocol.queue import PARTITIONS
from tests.support.deployment import intent

pytestmark = pytest.mark.slow


def record_requests(log):
    paths = Counter()

    async def note(request):
        paths[request.url.path] += 1

    log._session.api._http.event_hooks["request"] = [note]
    return paths


async def test_writes_to_all_partitions_share_a_few_connections(deployment, monkeypatch):
    monkeypatch.setattr(outbox_core, "_SLOW_SEND_SECONDS", 600)
    ids = [UUID(int=PARTITIONS + n) for n in range(2 * PARTITIONS)]
    await deployment.write(*(intent(id_, "open", agent="a") for id_ in ids))
    async with deployment.serving(["api", "worker"]), Client.from_env(deployment.http_env) as log:
        under_way, most, send = 0, 0, log._session.api.send

        async def counting(*args):
            nonlocal under_way, most
            under_way += 1
            most = max(most, under_way)
            try:
                return await send(*args)
            finally:
                under_way -= 1

        monkeypatch.setattr(log._session.api, "send", counting)

        async def agent(n):
            for _ in range(n):  # So that they do not all start in one step of the loop.
                await asyncio.sleep(0)
            for step in range(3):
                await log.episode(ids[n]).append(f"{step}", index=False)

        await asyncio.gather(*map(agent, range(len(ids))))
    assert 1 < most <= 4
    for id_ in ids[::9]:
        assert await deployment.contents(id_) == [b"0", b"1", b"2"]


async def test_a_client_retries_reads_and_writes_refused_under_overload(deployment, monkeypatch):
    episode_id, has_room, shed = await deployment.new_episode(), FairSemaphore._has_room, set()
    monkeypatch.setattr(fair_semaphore, "WAIT_SECONDS", 0)

    def full_once(limit, workspace_id):
        full = limit._name.endswith("memory") and limit._name not in shed
        shed.add(limit._name)
        return not full and has_room(limit, workspace_id)

    monkeypatch.setattr(FairSemaphore, "_has_room", full_once)
    async with deployment.serving(["api", "worker"]), Client.from_env(deployment.http_env) as log:
        episode, paths = log.episode(episode_id), record_requests(log)
        await asyncio.gather(episode.append("once", index=False), episode.info())
    assert paths["/v1/intents"] >= 2 and paths[f"/v1/episodes/{episode_id}"] >= 2
    assert await deployment.contents(episode_id) == [b"once"]
