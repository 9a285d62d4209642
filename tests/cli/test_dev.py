"""`dev` and `demo`, which start stacks of their own."""

import json
import re
import signal
import sys
from pathlib import Path

import psutil
import pytest

from intentlog.cli.env import read_env_file
from intentlog.protocol.formats import LEVEL_1, NEWEST
from intentlog.stores.postgres.database import Database
from tests.support.deployment import eventually
from tests.support.processes import wait_for_exit

KEYWORD = {"INTENTLOG_EMBEDDER": "keyword"}


async def start_dev(processes, *args):
    dev = processes.start("dev", *args, env=KEYWORD)
    await eventually(lambda: "Ctrl-C" in dev.log.read_text() or dev.poll() is not None, 120)
    assert dev.poll() is None, dev.log.read_text()
    return dev, psutil.Process(dev.pid).children(recursive=True)


def alive(children):
    def is_alive(child):
        try:
            return child.is_running() and child.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(is_alive, children))


@pytest.mark.slow
async def test_dev_keeps_its_data_through_kill_9_and_leaves_nothing_on_ctrl_c(processes, tmp_path):
    dev, first_children = await start_dev(processes)
    first_env = read_env_file(tmp_path / ".intentlog/env")
    link = f"/console/#token={first_env['INTENTLOG_TOKEN']}"
    await eventually(lambda: link in dev.log.read_text())
    chat = b'{"role": "user", "content": "the walrus remembers"}'
    assert (await processes.run("import", "-", stdin=chat)).code == 0
    async with Database.open(first_env["INTENTLOG_POSTGRES_URL"], 30) as database:
        await database.fetch("UPDATE intentlog.deployment SET format_level = $1", LEVEL_1)
    dev.kill()
    await wait_for_exit(dev)

    dev, children = await start_dev(processes)
    assert read_env_file(tmp_path / ".intentlog/env") == first_env
    assert (await processes.run("status", "--json")).json()["format_level"] == NEWEST
    assert "the walrus remembers" in (await processes.run("search", "walrus")).out
    dev.send_signal(signal.SIGINT)
    assert await wait_for_exit(dev) == 0
    assert len(children) >= 3
    assert alive(children + first_children) == []


@pytest.mark.slow
async def test_dev_with_stores_only_lets_serve_run_the_service(processes, tmp_path):
    dev, children = await start_dev(processes, "--dir", "my stack", "--stores-only")
    env_file = tmp_path / "my stack/env"
    assert env_file.stat().st_mode & 0o077 == 0
    env = read_env_file(env_file)
    assert (await processes.run("episodes", env=env)).code == 3

    serve = processes.start("serve", env=env)
    await eventually(lambda: "serving" in serve.log.read_text())
    assert (await processes.run("episodes", "--json", env=env)).json() == []
    second = await processes.run("serve", "--roles", "indexer", env=env)
    assert (second.code, "INTENTLOG_QDRANT_URL" in second.err) == (2, True)

    for process in (serve, dev):
        process.terminate()
        assert await wait_for_exit(process) == 0
    assert alive(children) == []


# The client warns at once, as it does on a slow machine, and the sweep logs a real warning.
SLOW_AND_FAULTY = """
import structlog
from intentlog.cli import main
from intentlog.cli.commands import demo
from intentlog.client import outbox_core
outbox_core.WARN_SECONDS = 0
real = demo.sweep
demo.sweep = lambda stores: structlog.get_logger().warning("a real fault") or real(stores)
main()
"""


@pytest.mark.slow
async def test_the_demo_accepts_a_single_message_and_prints_no_log_lines(processes, tmp_path):
    (tmp_path / "chat.jsonl").write_text('{"role": "user", "content": "only me"}')
    program = (sys.executable, "-c", SLOW_AND_FAULTY)
    done = await processes.run("demo", "chat.jsonl", env=KEYWORD, program=program)
    assert done.code == 0, done.err
    assert "1 message written, 1 segment stored" in done.out
    named = re.fullmatch(r"The demo's log is in (.*)\.\n", done.err)
    assert named, done.err
    log = Path(named[1])
    events = {json.loads(line)["event"] for line in log.read_text().splitlines()}
    log.unlink()
    assert "a real fault" in events
    assert not [event for event in events if "no answer" in event]
