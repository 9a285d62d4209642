"""`intentlog mcp` in a process of its own, driven by the official client."""

import os
import sys

import pytest
from mcp import Client, StdioServerParameters

import intentlog
from intentlog.cli.commands import mcp as command
from intentlog.integrations.mcp.tools import PAGE_CHARS_MAX, make_server
from intentlog.protocol.messages.reading import MESSAGE_MEDIA_TYPE
from tests.support.deployment import eventually
from tests.support.proxy import Proxy


class ToolCaller:
    def __init__(self, client):
        self.client = client

    async def __call__(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert not result.is_error, result.content
        return result.structured_content

    async def error(self, tool, **arguments):
        result = await self.client.call_tool(tool, arguments)
        assert result.is_error
        return result.content[0].text


async def test_a_model_records_searches_reads_and_verifies(service, caplog):
    server = StdioServerParameters(
        command=sys.executable,
        args=["-m", "intentlog", "mcp", "--agent", "bot"],
        env=os.environ | service.env,
    )
    async with Client(server) as client, service.client() as log:
        tools = (await client.list_tools()).tools
        own = [tool for tool in tools if not tool.name.startswith("state_")]
        assert {tool.name: tool.annotations.read_only_hint for tool in own} == {
            **dict.fromkeys(["open_episode", "append", "finish_episode"], False),
            **dict.fromkeys(["search", "list_episodes", "read_episode", "verify_episode"], True),
        }
        assert all(tool.description and tool.title and tool.output_schema for tool in tools)

        call = ToolCaller(client)
        empty = await call("open_episode", title="Idle")
        assert "nothing to seal" in (await call("finish_episode", **empty))["note"]
        here = await call("open_episode", title="Zoo", key="zoo")
        assert await call("open_episode", title="Zoo", key="zoo") == here
        first = await call("append", **here, text="The walrus raised E-1042.", key="null")
        assert await call("append", **here, text="The walrus raised E-1042.", key="null") == first
        assert "key_conflict" in await call.error("append", **here, text="Other.", key="null")
        long = "é" * (PAGE_CHARS_MAX + 5)
        await call("append", **here, text='{"looks": "like JSON"}', type="REASONING")
        episode = log.episode(here["episode_id"])
        await episode.append(long, index=False)
        await episode.append('{"role":"user","content":"Hi."}', media_type=MESSAGE_MEDIA_TYPE)
        await episode.append(b"\xff", index=False)
        secret = await episode.append("a secret")
        await episode.erase(secret, authority="a", request_id="r", wait="committed")

        texts, place = {}, {"start": 0, "offset": 0}
        while place:
            page = await call("read_episode", **here, **place, limit=3)
            assert sum(len(each["text"] or "") for each in page["segments"]) <= PAGE_CHARS_MAX
            for each in page["segments"]:
                n = each["sequence_index"]
                texts[n] = each["text"] and texts.get(n, "") + each["text"]
            place = page["next"]
        assert list(texts.values()) == [
            *("The walrus raised E-1042.", '{"looks": "like JSON"}', long, "Hi.", None, None)
        ]
        assert page["segments"][-1]["erased"]
        assert (await call("read_episode", **here, start=99))["segments"] == []

        async def caught_up():
            found = await call("search", query="E-1042", mode="keyword", since="2020-01-01T00:00")
            return not found["behind"] and found["hits"]

        [hit] = await eventually(caught_up)
        assert (hit["episode_id"], hit["text"]) == (here["episode_id"], texts[0])
        for only in ({"agent": "nobody"}, {"type": "ARTIFACT"}, {"until": "2020-01-01"}, empty):
            assert (await call("search", query="walrus", **only))["hits"] == []

        assert "ISO 8601" in await call.error("search", query="walrus", since=2020)

        newest = await call("list_episodes", limit=1)
        oldest = await call("list_episodes", limit=1, cursor=newest["next_cursor"])
        assert [each["title"] for each in newest["episodes"] + oldest["episodes"]] == [
            *("Zoo", "Idle")
        ]
        assert oldest["next_cursor"] is None

        root = (await call("finish_episode", **here))["episode_root_hash"]
        assert root == (await episode.wait_sealed()).episode_root_hash
        for expected in ({}, {"expected_root": root}):
            report = await call("verify_episode", **here, **expected)
            assert (report["ok"], report["verified"]) == (True, bool(expected))
        assert not (await call("verify_episode", **here, expected_root="00"))["ok"]
        await service.tamper("UPDATE segments SET content_hash = sha256('x')")
        report = await call("verify_episode", **here)
        assert (report["ok"], bool(report["failures"])) == (False, True)

        assert "episode_finished" in await call.error("append", **here, text="Late.")
        assert "UUID" in await call.error("read_episode", episode_id="zoo")
        assert "no episode" in await call.error("read_episode", episode_id=first["node_id"])
        assert "no episode" in await call.error("list_episodes", cursor=first["node_id"])

        async with Proxy(service.env["INTENTLOG_URL"]) as proxy:
            proxy.mode = "fail"
            async with (
                intentlog.Client(proxy.url, "token", timeout=0.05) as cut_off,
                Client(make_server(cut_off)) as other,
            ):
                assert "unavailable" in await ToolCaller(other).error("list_episodes")
    # The client logs every line of the server's output that is not the protocol.
    assert [each for each in caplog.records if each.name.startswith("mcp.client.stdio")] == []


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(intentlog.BadSetup, match=r"intentlog\[mcp\]"):
        command.mcp()
