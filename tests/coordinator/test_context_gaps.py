"""A failed context write always appears in the seal as a declared gap (G-41)."""

import pytest

from intentlog import KeyConflict, QueueFull, TooLarge
from intentlog.client import outbox_core
from intentlog.coordinator import steps
from intentlog.coordinator.admission import admit
from intentlog.coordinator.entries import write_entries
from intentlog.protocol.limits import CONTENT_BYTES_MAX
from intentlog.protocol.queue import partition_of
from intentlog.recovery import resubmission
from intentlog.stores.postgres import tokens
from tests.support.deployment import intent
from tests.support.records import assert_provable, listed, sealed


async def take_entries(deployment, episode_id):
    return (await deployment.stores.queue.take([partition_of(episode_id)], 9)).entries


async def refuse(deployment, episode_id, body):
    body["op"] |= {"personal": True, "salted": False}
    await deployment.write((body, b"given"))


async def fail(deployment, episode_id, body):
    await deployment.enqueue((body, b"given"))
    await write_entries(
        deployment.stores, await take_entries(deployment, episode_id), fail_because="a test"
    )


async def lose(deployment, episode_id, body):
    """The worker dies before its PUT, Redis loses the entry, and the client is gone."""
    await deployment.enqueue((body, b"given"))
    [queued] = await take_entries(deployment, episode_id)
    principals = await tokens.authenticate(deployment.stores.database, [queued.entry.token])
    await steps.declare(deployment.stores, admit(queued.entry, principals))
    await deployment.redis.flushdb()


async def lose_and_resend(deployment, episode_id, body):
    await lose(deployment, episode_id, body)
    await deployment.write((body, b"given"))


async def fail_and_resubmit(deployment, episode_id, body):
    await fail(deployment, episode_id, body)
    [letter] = await resubmission.find_dead_letters(deployment.stores, body["id"])
    await resubmission.resubmit(deployment.stores, letter)


@pytest.mark.parametrize(
    ("mishap", "state"),
    [
        (refuse, "declared_incomplete"),
        (fail, "declared_incomplete"),
        (lose, "declared_incomplete"),
        (lose_and_resend, "captured"),
        (fail_and_resubmit, "captured"),
    ],
)
async def test_a_declared_write_leaves_exactly_one_entry(deployment, mishap, state):
    episode_id = await deployment.new_episode(b"before")
    await mishap(deployment, episode_id, intent(episode_id, "context", type="retrieval", agent="b"))
    await deployment.write((intent(episode_id, "append", agent="b"), b"after"))
    await deployment.write(intent(episode_id, "finish"))
    await deployment.converge()
    assert await deployment.value("SELECT count(*) FROM intentlog.context_writes") == 0
    await deployment.close_search()
    async with deployment.serving(["api"]), deployment.client() as log:
        [entry] = (await assert_provable(log.episode(episode_id)))["stored"]["context_entries"]
    claims = ("capture_state", "entry_type", "provided_to", "provided_before_sequence_index")
    assert [entry[name] for name in claims] == [state, "retrieval", "b", 1]


async def test_the_client_records_a_gap_for_a_context_write_that_fails_early(
    deployment, monkeypatch
):
    monkeypatch.setattr(outbox_core, "UNANSWERED_WRITES_MAX", 1)
    async with deployment.client() as log:
        episode = log.episode(await deployment.new_episode())
        await episode.submit("fills the outbox")
        with pytest.raises(QueueFull):
            await episode.add_context("x", type="external", timeout=0.1)
        async with deployment.serving():
            with pytest.raises(TooLarge):
                await episode.add_context(bytes(CONTENT_BYTES_MAX + 1), type="tool_output")
            await episode.append("x", key="k")
            with pytest.raises(KeyConflict):
                await episode.add_context("y", type="retrieval", key="k")
            await sealed(episode)
            entries = [node.payload for node in await listed(episode.nodes("context"))]
    assert [(entry["entry_type"], entry["capture_state"]) for entry in entries] == [
        (kind, "declared_incomplete") for kind in ("external", "tool_output", "retrieval")
    ]
