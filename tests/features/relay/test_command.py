"""`intentlog relay` as a process: its commands, signals, outages and kills."""

import asyncio
import random
import signal
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from intentlog.cli.env import environment
from intentlog.testing.proxy import Proxy
from tests.features.relay.test_relay import history, texts, thread_texts
from tests.support.deployment import eventually
from tests.support.processes import wait_for_exit


@pytest.fixture
def relay(workspace, outbox, processes):
    async def run(*args, **env):
        return await processes.run("relay", *args, env=workspace.http_env | outbox.env | env)

    return run


@pytest.mark.slow
async def test_a_refused_row_is_listed_and_can_be_retried_or_dropped(workspace, outbox, relay):
    first = await outbox.put("a\x1b[2J", "SECRET", if_version=3)
    second = await outbox.put("b", "SECRET", if_version=3)
    done = await relay("--once")
    assert (done.code, done.out) == (1, "Wrote 0 rows, and set 2 aside.\n")
    assert f"Row {first} is refused (version_conflict)" in done.err and "SECRET" not in done.err
    shown = (await relay("refused")).out
    assert "at version 0, not 3" in shown and "\x1b" not in shown
    assert [row["id"] for row in (await relay("refused", "--json")).json()] == [first, second]

    waiting = await outbox.put("c", "waits")
    for args in (["drop"], ["drop", first, "--all"], ["drop", waiting], ["retry", waiting]):
        assert (await relay(*args)).code == 2
    assert (await relay("drop", "--all", "--dry-run")).out == "Would drop 2 rows.\n"
    await outbox.db.execute("UPDATE intentlog_outbox SET options = NULL WHERE id = $1", second)
    assert (await relay("retry", second)).code == 0
    assert (await relay("drop", "--all")).out == "Dropped 1 row.\n"
    assert (await relay("--once")).code == 0
    async with workspace.client() as log:
        assert [one.id async for one in log.collection("docs").list()] == ["b", "c"]


@pytest.mark.slow
async def test_a_tables_name_is_only_a_name(outbox, relay):
    name = 'public.Odd"; DROP TABLE intentlog_outbox; -- $1 {x}'
    await outbox.db.execute((await relay("sql", "--table", name)).out)
    for args in (["create"], ["--once"], ["refused"]):
        assert (await relay(*args, "--table", name)).code == 0
    assert await outbox.left() == {}
    for bad in ("", "a.b.c", "a\x1b", "a" * 64):
        assert (await relay("sql", "--table", bad)).code == 2
    assert (await relay("--table", name, "drop", "--all")).code == 2


@pytest.mark.slow
async def test_a_bad_setup_stops_it_and_sets_nothing_aside(workspace, outbox, relay):
    id = await outbox.put("a", "text")
    await outbox.db.execute("CREATE TABLE IF NOT EXISTS other (id int)")
    address = urlsplit(outbox.url).netloc.rpartition("@")[2]
    for args, env in [
        ([], {"INTENTLOG_TOKEN": "hunter2"}),
        ([], {"INTENTLOG_TOKEN": await workspace.token(scopes=["read"])}),
        ([], {"INTENTLOG_OUTBOX_URL": ""}),
        ([], {"INTENTLOG_OUTBOX_URL": "hunter2"}),
        ([], {"INTENTLOG_OUTBOX_URL": f"postgresql://nobody:hunter2@{address}/shop"}),
        (["--table", "missing"], {}),
        (["--table", "other"], {}),
        (["--timeout", "nan"], {}),
    ]:
        done = await relay("--lease", 0.01, *args, **env)
        assert done.code == 2 and "hunter2" not in done.out + done.err, (args, env, done)
    assert await outbox.left() == {id: None}
    only_write = await workspace.token(scopes=["write"])
    await outbox.put("a", "refused", if_version=9)
    await outbox.insert("append", thread="t", content="text")
    done = await relay("--once", INTENTLOG_TOKEN=only_write)
    assert done.out == "Wrote 2 rows, and set 1 aside.\n", done.err


def test_the_outboxs_url_leaves_the_local_stack_in_use(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(".intentlog").mkdir()
    Path(".intentlog/env").write_text("INTENTLOG_TOKEN=local\n")
    monkeypatch.setenv("INTENTLOG_OUTBOX_URL", "postgresql://127.0.0.1/shop")
    assert environment()["INTENTLOG_TOKEN"] == "local"


@pytest.mark.slow
async def test_it_waits_out_outages_and_stops_on_sigterm(workspace, outbox, processes, relay):
    async with (
        workspace.client() as log,
        Proxy(workspace.env["INTENTLOG_URL"]) as service,
        Proxy(outbox.url) as database,
    ):
        episode = await log.open_episode(agent="shop")
        urls = {"INTENTLOG_URL": service.url, "INTENTLOG_OUTBOX_URL": database.url}
        options = ("--timeout", 0.5, "--lease", 0.2)
        process = processes.start("relay", *options, env=workspace.http_env | urls)
        faults = [(service, "mute"), (service, "stall"), (database, "fail"), (database, "stall")]
        for number, (proxy, mode) in enumerate(faults):
            reports, proxy.mode = process.log.read_text().count("try again"), mode
            await outbox.append(episode, f"SECRET {number}")
            await eventually(lambda n=reports: process.log.read_text().count("try again") > n)
            proxy.mode = "pass"
            await eventually(outbox.is_drained)
        service.mode = "fail"
        await outbox.append(episode, "SECRET 4")
        assert (await relay("--once", *options, **urls)).code == 3
        process.terminate()
        assert await wait_for_exit(process) == 0
        said = process.log.read_text()
        assert not [word for word in ("SECRET", "Traceback", "may be lost") if word in said]
        assert (await relay("--once")).code == 0
        assert await texts(episode) == [f"SECRET {number}" for number in range(5)]


@pytest.mark.slow
async def test_sigterm_lets_the_writes_under_way_finish(workspace, outbox, processes):
    await outbox.put("a", "text")
    async with Proxy(workspace.env["INTENTLOG_URL"]) as service:
        service.mode = "stall"
        env = workspace.http_env | outbox.env | {"INTENTLOG_URL": service.url}
        process = processes.start("relay", env=env)
        await eventually(lambda: outbox.db.fetchval("SELECT leased_until FROM intentlog_outbox"))
        await asyncio.sleep(0.3)
        process.terminate()
        await asyncio.sleep(0.3)
        service.mode = "pass"
        assert await wait_for_exit(process) == 0
    assert await outbox.left() == {}


@pytest.mark.slow
async def test_two_relays_that_are_killed_and_paused_write_each_row_once_in_order(
    workspace, outbox, processes
):
    chance, rounds, refused = random.Random(1), 0, {}
    envs = [workspace.env | outbox.env, workspace.http_env | outbox.env]

    def start(which):
        # The lease is shorter than many writes, so that the two often send the same row.
        return processes.start("relay", "--lease", 0.02, "--timeout", 2, env=envs[which])

    async def insert_rounds(count):
        nonlocal rounds
        for number in range(rounds, rounds := rounds + count):
            for episode in episodes:
                await outbox.append(episode, str(number))
            await outbox.insert("append", thread="t", content=str(number))
            await outbox.put("plain", str(number))
            # A late copy of this one would pass, once the next is written.
            refused[await outbox.put("c", "late", if_version=number + 1)] = "version_conflict"
            await outbox.put("c", str(number), if_version=number)

    async def progress():
        before = sum(code is None for code in (await outbox.left()).values())

        async def fewer():
            return sum(code is None for code in (await outbox.left()).values()) < max(before, 1)

        await eventually(fewer)

    async with workspace.client() as log:
        episodes = [await log.open_episode(agent="shop") for _ in range(3)]
        await log.threads.open("t", agent="shop")
        relays = [start(0), start(1)]
        for _ in range(10):
            await insert_rounds(3)
            await progress()
            await asyncio.sleep(chance.uniform(0, 0.05))
            which = chance.randrange(2)
            if chance.random() < 0.5:
                relays[which].kill()
                relays[which] = start(which)
            else:
                relays[which].send_signal(signal.SIGSTOP)
                await log.threads.finish("t")
                await asyncio.sleep(chance.uniform(0.1, 0.5))
                relays[which].send_signal(signal.SIGCONT)
        await eventually(outbox.is_drained)
        assert [one.poll() for one in relays] == [None, None]
        assert await outbox.left() == refused
        found = [await texts(episode) for episode in episodes]
        found += [
            await thread_texts(log, "t"),
            await history(log, "plain"),
            await history(log, "c"),
        ]
        assert found == [list(map(str, range(rounds)))] * 6
