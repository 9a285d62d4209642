"""Every route and MCP tool rejects input that it does not know."""

import json
from uuid import uuid4

import mcp
import msgspec
import pytest

from intentlog import InvalidRequest
from intentlog.integrations.mcp.tools import make_server
from tests.integrations.test_mcp import ToolCaller
from tests.support.api import http_to, operations, path_to, problem_of, routes
from tests.support.deployment import intent

WHY = {"authority": "a", "request_id": "r"}


def error_message(response):
    assert problem_of(response) == (400, "invalid_request"), response.request
    return response.json()["message"]


async def test_every_route_and_tool_refuses_what_it_does_not_take(workspace):
    async with workspace.client() as log, http_to(workspace.env) as http:
        episode = await log.open_episode(agent="mcp")
        await episode.append("kept")
        others = ("intent_id", "node_id", "attachment_id", "gate_id", "commit_id", "draft_id")
        ids = dict.fromkeys((*others, "call_id", "erasure_id"), uuid4()) | {
            "episode_id": episode.id
        }
        documented = operations()
        walked = [pair for pair in routes() if pair[1].startswith(("/v1/", "/internal/"))]
        assert set(walked) > set(documented)
        for method, route in walked:
            path = path_to(route, ids)
            body = {"json": WHY} if method == "POST" else {}  # Enough to erase the workspace.
            is_otlp = route == "/v1/traces"  # Its JSON may have any field, and its errors differ.
            body = {} if is_otlp else body
            sent = await http.request(method, path, params={"dryrun": ""}, **body)
            assert "Unknown query parameter `dryrun`" in error_message(sent)
            sent = await http.request(method, path, headers={"intentlog-uplod": "{}"}, **body)
            assert "Unknown header `intentlog-uplod`" in error_message(sent)
            for parameter in documented.get((method, route), {}).get("parameters", ()):
                if where := {"query": "params", "header": "headers"}.get(parameter["in"]):
                    twice = {where: [(parameter["name"], "1")] * 2}
                    message = error_message(await http.request(method, path, **twice))
                    assert "Repeated" in message and f"`{parameter['name']}`" in message
            if method == "GET":
                assert "no body" in error_message(
                    await http.request(method, path, json={"limit": 1})
                )
            elif not (is_otlp or route.endswith("/attachments")):
                assert "`dryrun`" in error_message(await http.post(path, json={"dryrun": True}))

        async with mcp.Client(make_server(log)) as client:
            tools = (await client.list_tools()).tools
            assert len(tools) > 20
            for tool in tools:
                schemas = [tool.input_schema, *tool.input_schema.get("$defs", {}).values()]
                assert all(one["additionalProperties"] is False for one in schemas), tool.name
                known = {"episode_id": str(episode.id)}
                known = known if known.keys() <= tool.input_schema["properties"].keys() else {}
                said = await ToolCaller(client).error(tool.name, **known, dryrun=True)
                assert "Unknown argument `dryrun`" in said

        [info] = [info async for info in log.episodes()]
        assert (info.status, info.erased_at, info.segment_count) == ("ACTIVE", None, 1)
        assert [node async for node in episode.nodes()] == []


async def test_repeated_keys_and_blank_names_are_refused_on_every_way_in(workspace):
    async with workspace.client() as log, http_to(workspace.env) as http:
        episode = await log.open_episode(agent="a")
        twice = b'{"dry_run": true, "dry_run": false}'
        assert "'dry_run' twice" in error_message(
            await http.post("/v1/operations/sweep", content=twice)
        )
        twice = b'{"entries": [{"intent": {}, "content": "YQ==", "content": ""}]}'
        assert "'content' twice" in error_message(await http.post("/v1/intents", content=twice))
        for header, says in (('{"key": "a", "key": "b"}', "twice"), ('{"agent": " "}', "blank")):
            path = f"/v1/episodes/{episode.id}/attachments"
            assert says in error_message(
                await http.post(path, headers={"intentlog-upload": header})
            )

        good = msgspec.json.encode(intent(episode.id, "append", agent="b"))
        erase = msgspec.json.encode(intent(episode.id, "erase", authority=" ", request_id="r"))
        sent = [good.replace(b'"agent":', b'"agent":"c","agent":'), erase, good]
        body = msgspec.json.encode({"entries": [{"intent": msgspec.Raw(one)} for one in sent]})
        first, second, third = json.loads((await http.post("/v1/intents", content=body)).text)[
            "answers"
        ]
        assert "'agent' twice" in first["problem"]["message"]
        assert "`authority` is blank" in second["problem"]["message"]
        assert third["receipt"]["sequence_index"] == 0

        for name in ("authority", "request_id", "by"):
            for erasing in (log.erase_workspace, lambda **why: episode.erase("all", **why)):
                with pytest.raises(InvalidRequest, match=f"`{name}` is blank"):
                    await erasing(**WHY | {name: "\u00a0\u200b"})
        assert (await episode.info()).erased_at is None
