"""Calls across a workspace: filters, totals, and the exported tables."""

import json
from datetime import UTC, datetime

import duckdb
import msgspec
import pytest

from intentlog import InvalidRequest, SyncClient
from intentlog.features.calls import sql
from intentlog.features.calls.rules import RecordModelCall, RecordToolCall
from intentlog.recovery.check import check
from tests.support.api import http_to
from tests.support.records import WHY, listed
from tests.support.spans import CONVERSATION, conversation, request
from tests.support.threads import MODEL_CALL, TOOL_CALL, every_write, open_thread


def day(number):
    return datetime(2026, 3, number, tzinfo=UTC)


async def record_calls(log):
    """On each of four days, a model call and a refund. The even days' are Bob's, and fail."""
    for n in range(1, 5):
        who, status = ("ann", "ok") if n % 2 else ("bob", "error")
        head = await log.threads.open(
            f"t{n}", agent=f"{who}-bot", subject=who, labels={"n": str(n), "env": "prod"}
        )
        times = {"started_at": day(n), "ended_at": day(n).replace(second=2)}
        tokens = {"gen_ai.usage.input_tokens": 10**n, "gen_ai.usage.output_tokens": n}
        model = MODEL_CALL | {
            "call": times | tokens | {"status": "ok", "gen_ai.request.model": f"m{n // 3}"}
        }
        refund = TOOL_CALL | times | {"gen_ai.tool.name": "refund", "status": status}
        episode = log.episode(head.episode_id)
        await episode._write(RecordModelCall, msgspec.json.encode(model))
        await episode._write(RecordToolCall, msgspec.json.encode(refund))


async def days(calls):
    return [(call.model_call or call.tool_call).started_at.day async for call in calls]


async def assert_filters(log):
    for only, expected in [
        ({"limit": 1}, [4, 4, 3, 3, 2, 2, 1, 1]),
        ({"tool": "refund", "status": "error"}, [4, 2]),
        ({"tool": "refund", "status": "ok", "since": day(2)}, [3]),
        ({"model": "refund"}, []),
        ({"model": "m1", "until": day(4)}, [3]),
        ({"type": "model_call", "agent": "ann-bot"}, [3, 1]),
        ({"subject": "bob", "limit": 3}, [4, 4, 2, 2]),
        ({"labels": {"env": "prod", "n": "3"}}, [3, 3]),
        ({"labels": {"env": "prod"}, "subject": "ann", "tool": "refund"}, [3, 1]),
        ({"thread": "t2"}, [2, 2]),
        ({"since": datetime.min.replace(tzinfo=UTC), "subject": "nobody"}, []),
    ]:
        assert await days(log.calls(**only)) == expected, only


async def test_filters_totals_and_erasure(workspace, log):
    await record_calls(log)
    await assert_filters(log)
    totals = await log.calls.totals()
    assert (totals.calls, totals.failed, totals.input_tokens, totals.seconds) == (8, 2, 11_110, 16)
    assert (totals.models["m0"].output_tokens, totals.tools["refund"].failed) == (3, 2)
    with pytest.raises(InvalidRequest, match="status"):
        await anext(log.calls(status="failed"))
    async with workspace.client(await workspace.token("other")) as stranger:
        assert (await listed(stranger.calls()), (await stranger.calls.totals()).calls) == ([], 0)

    newest = await anext(log.calls(tool="refund"))
    await log.episode(newest.episode_id).erase(newest, **WHY, wait="committed")
    await log.subjects.erase("ann", **WHY, wait="committed")
    with SyncClient.from_env(workspace.http_env) as blocking:
        assert [call.type for call in blocking.calls(since=day(3))] == ["model_call"]
        assert blocking.calls.totals().input_tokens == 10_100


@pytest.mark.slow
async def test_filters_that_match_many_episodes(service, monkeypatch):
    monkeypatch.setattr(sql, "_FEW_EPISODES", 1)
    async with service.client() as log:
        await record_calls(log)
        await assert_filters(log)


async def test_check_finds_a_changed_row(deployment):
    await deployment.write(*every_write(await open_thread(deployment, "t"), "one"))
    await deployment.index_all()
    assert await deployment.check() == []
    await deployment.sql("UPDATE intentlog.calls SET status = 'error' WHERE type = 'tool_call'")
    [finding] = (await check(deployment.stores, await deployment.search())).findings
    assert (finding.kind, "the table `calls`" in finding.detail) == ("wrong_row", True)


@pytest.mark.slow
async def test_the_command_and_the_tables(workspace, log, processes, tmp_path):
    async def cli(*args):
        done = await processes.run(*args, env=workspace.env)
        assert done.code == 0, done.err
        return done.out

    await record_calls(log)
    *rows, total = (await cli("calls", "--subject", "bob", "--since", "2026-03-03")).splitlines()
    assert (len(rows), total) == (3, "In all: 2 calls, 1 failed, 10,000 tokens in, 4 out.")
    assert json.loads(await cli("calls", "--totals", "--json"))["tools"]["refund"]["calls"] == 4

    async with http_to(workspace.env) as http:
        await http.post("/v1/traces", json=request(*conversation(**{"user.id": "cy"})))
    for table, count in (("episodes", 5), ("messages", 9), ("calls", 13)):
        await cli("export", "--table", table, "-o", path := tmp_path / f"{table}.parquet")
        lines = list(map(json.loads, (await cli("export", "--table", table)).splitlines()))
        found = duckdb.read_parquet(str(path))
        assert (len(found), len(lines), found.columns) == (count, count, list(lines[0]))
    query = f"SELECT text FROM '{tmp_path}/messages.parquet' WHERE role = 'user' ORDER BY 1"
    assert duckdb.sql(query).fetchall() == [(CONVERSATION[1],), ("yes",), ("yes",)]
    query = f"SELECT subject FROM '{tmp_path}/episodes.parquet' WHERE labels['n'] = '2'"
    assert duckdb.sql(query).fetchall() == [("bob",)]
    await cli("export", "--table", "calls", "--subject", "nobody", "-o", path)
    assert len(duckdb.read_parquet(str(path))) == 0
    assert (await processes.run("export", env=workspace.env)).code == 2
