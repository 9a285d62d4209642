"""Keys that intentlog derives from content cannot confirm a guess at that content."""

import asyncio
import json
from hashlib import sha256
from uuid import uuid5

import pytest
from langchain_core.messages import HumanMessage

from intentlog import Refused, SyncClient
from intentlog.features.threads.items import mark_of
from intentlog.integrations.langchain import IntentlogHandler
from intentlog.protocol.formats import LEVEL_1, LEVEL_2
from intentlog.protocol.rows import NO_EPISODE
from intentlog.transcripts.planning import _first_release_keys
from intentlog.transcripts.reader import read
from intentlog.transcripts.recording import Recorder
from intentlog.transcripts.sources import Sources
from tests.erasure.scan import dump_stores, places_containing
from tests.integrations.agents import graph
from tests.support.records import WHY, listed


def as_stored(key, scope_id):
    intent_id = uuid5(scope_id, key)
    return [key.encode(), str(intent_id).encode(), intent_id.bytes]


def unkeyed(conversation):
    return list(_first_release_keys(conversation))[-1]


async def imported_by_the_first_release(log, conversation):
    episode = await log.open_episode(agent="import", key=unkeyed(conversation))
    for number, message in enumerate(conversation):
        await episode.append(message.content, key=f"message-{number}")
    return episode


async def test_a_repeated_import_is_recognised_by_a_key_that_reveals_no_content(service, tmp_path):
    def conversation(text):
        path = tmp_path / "chat.json"
        path.write_text(json.dumps({"messages": [{"role": "user", "content": text}]}))
        return next(read(Sources([path])))

    async def imported(log, text):
        told = []
        await Recorder(log, keep_open=True).record([conversation(text)], told.append)
        return told[0]

    async with service.client() as log, service.client(await service.token()) as colleague:
        await service.set_format_level(LEVEL_1)
        with pytest.raises(Refused, match="intentlog upgrade"):
            await imported(log, "group A")
        old = await imported_by_the_first_release(log, conversation("group A"))
        await service.set_format_level(LEVEL_2)
        new = await imported(log, "group B")
        for first, text in ((old.id, "group A"), (new.episode_id, "group B")):
            again = await imported(colleague, text)
            assert (again.episode_id, again.added) == (str(first), 0)

        episode = log.episode(new.episode_id)
        await episode.erase((await listed(episode.segments()))[0], **WHY)
        places = await dump_stores(service)
        assert places_containing(places, as_stored(unkeyed(conversation("group A")), NO_EPISODE))
        assert not places_containing(
            places, as_stored(unkeyed(conversation("group B")), NO_EPISODE)
        )

        await episode.erase("all", **WHY, wait="committed")
        assert "and then erased" in (await imported(colleague, "group B")).why
        async with service.client(await service.token("other")) as stranger:
            assert await stranger.opaque_key("k") != await log.opaque_key("k")


async def test_the_id_of_a_langchain_message_depends_on_the_token(service):
    def record():
        with (
            SyncClient.from_env(service.env) as log,
            IntentlogHandler("bot", client=log) as handler,
        ):
            config = {"callbacks": [handler], "configurable": {"thread_id": "t"}}
            graph().invoke({"messages": [HumanMessage("group B", id="1")]}, config)

    await asyncio.to_thread(record)
    async with service.client() as log, service.client(await service.token()) as other:
        [info] = await listed(log.episodes())
        [said] = await listed(log.episode(info.episode_id).segments(agent="user"))
        guess = ascii((mark_of(said)._replace(id="1"), None))
        keys = [log.token_key(guess), other.token_key(guess), sha256(guess.encode()).hexdigest()]
    assert [uuid5(info.episode_id, key) == said.intent_id for key in keys] == [True, False, False]
