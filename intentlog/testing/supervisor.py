"""The service's half of the plugin: runs the stores and the service, and answers pytest's calls.

Its arguments are pytest's pid and the log's path, and its standard input is the channel. SIGINT
stops it at any stage, and it sends itself that signal if pytest dies.
"""

import asyncio
import inspect
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from intentlog.local.process import Process, is_alive
from intentlog.protocol.errors import BadSetup, IntentlogError
from intentlog.sdk import Client
from intentlog.settings import Settings
from intentlog.stores.postgres import backlog, tokens
from intentlog.stores.postgres.database import Database
from intentlog.stores.redis import Queue
from intentlog.testing.channel import Channel, identity
from intentlog.testing.injector import Injector
from intentlog.testing.servers import servers
from intentlog.testing.service import service_env, start_service

_POLL_SECONDS = 0.2
_TIMEOUT_SECONDS = 60

# The backlogs that the service clears by itself. The others wait for a person or a witness.
_BACKLOGS = {
    "declared": "writes to commit",
    "committed": "writes to answer",
    "coordinated": "writes to index",
    "episodes_to_seal": "episodes to seal",
    "open_erasures": "erasures to complete",
}


class Supervisor:
    """Its own connections do not go through the proxies, so they work during any fault."""

    def __init__(
        self,
        env: Mapping[str, str],
        service: Process,
        injector: Injector,
        database: Database,
        queue: Queue,
    ) -> None:
        self._env = env
        self._service = service
        self._injector = injector
        self._database = database
        self._queue = queue
        self._index_started = "INTENTLOG_QDRANT_URL" in env
        self._methods: dict[str, Callable[..., Any]] = {
            "create_token": partial(tokens.create, database),
            "prepare": self._start_index,
            "set_paused": injector.set_paused,
            "set_losing_replies": injector.set_losing_replies,
            "count_lost_replies": lambda: injector.replies_lost,
            "end_faults": injector.end_faults,
            "list_waiting": self._list_waiting,
        }

    async def answer(self, request: Mapping[str, Any]) -> dict[str, object]:
        try:
            if (code := self._service.exit_code) is not None:
                raise BadSetup(
                    f"The test service has exited with code {code}. `service.log`, under pytest's "
                    "temporary folder, says why. Run pytest again."
                )
            result = self._methods[request["method"]](**request["arguments"])
            if inspect.isawaitable(result):
                result = await result
        except IntentlogError as error:
            return {"id": request["id"], "problem": error.problem()}
        return {"id": request["id"], "result": result}

    async def _start_index(self) -> None:
        """The embedded index's processes start on first use, and only then can be suspended."""
        if not self._index_started:
            token = await tokens.create(self._database, "plugin", ["read", "write"])
            url, queue_url = self._env["INTENTLOG_URL"], self._env["INTENTLOG_REDIS_URL"]
            async with Client(url, token, queue_url=queue_url, timeout=_TIMEOUT_SECONDS) as log:
                episode = await log.open_episode(agent="plugin")
                await episode.append("Start the index.", wait="complete")
            self._index_started = True

    async def _list_waiting(self) -> list[str]:
        """Read in the order that a write travels, so that it cannot pass unseen between reads."""
        counts = {"HTTP writes to answer": self._injector.api.unanswered}
        counts["entries in the queue"] = (await self._queue.backlog()).count
        backlogs = await backlog.measure(self._database)
        counts |= {what: backlogs[name].count for name, what in _BACKLOGS.items()}
        # A paused store's proxy may hold work that nothing else shows.
        paused = [f"{store} is paused" for store in sorted(self._injector.paused)]
        return paused + [f"{what}: {count}" for what, count in counts.items() if count]


async def _serve(channel: Channel, start_id: int, env: dict[str, str], log: Path) -> None:
    settings = Settings.from_env(env)
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        injector = await enter(Injector.open(env))
        service = await start_service(env | injector.store_env, log)
        stack.push_async_callback(service.stop)
        injector.service_pid = service.pid
        stack.callback(injector.end_faults)
        database = await enter(Database.open(settings.postgres_url, _TIMEOUT_SECONDS))
        queue = await enter(Queue.open(settings.redis_url, _TIMEOUT_SECONDS))
        supervisor = Supervisor(env, service, injector, database, queue)

        proxied = env | injector.store_env | {"INTENTLOG_URL": injector.api.url}
        channel.send({"id": start_id, "result": [proxied, injector.queue.url]})
        with suppress(EOFError, ConnectionError):
            while True:
                with suppress(TimeoutError):
                    request = await asyncio.to_thread(channel.receive, _POLL_SECONDS)
                    channel.send(await supervisor.answer(request))
        await asyncio.Event().wait()  # pytest is dead. Its signal must not land in the clean-up.


def _stop_when_dead(pytest: psutil.Process) -> None:
    """The channel's end would not do, since a child that pytest forked may keep it open."""
    while is_alive(pytest):
        time.sleep(_POLL_SECONDS)
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)


def main() -> None:
    pytest, log = psutil.Process(int(sys.argv[1])), Path(sys.argv[2])
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    threading.Thread(target=_stop_when_dead, args=[pytest], daemon=True).start()
    channel = Channel(sys.stdin.fileno())
    channel.send(identity())
    start = channel.receive(_TIMEOUT_SECONDS)
    try:
        with servers(start["arguments"]["stores"]) as stores:
            env = service_env(stores, log.parent, start["arguments"]["embedder"])
            asyncio.run(_serve(channel, start["id"], env, log))
    except IntentlogError as error:
        channel.send({"id": start["id"], "problem": error.problem()})


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
