"""Everything that a run starts: stores, proxies, the service's processes and the clients."""

import asyncio
import json
import os
import shutil
import sys
import time
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path

from intentlog.local import LocalStack, free_port
from intentlog.stores.redis import Queue
from tests.chaos.supervised import SupervisedProcess
from tests.chaos.workload import CLIENTS, NODE_CLIENT
from tests.support.proxy import Proxy
from tests.typescript import package

ROOT = Path(__file__).parents[2]

WORKERS = {
    "worker-0": "worker,sealer,recovery",
    "worker-1": "worker,recovery,indexer",
    "worker-2": "worker,indexer,sealer",
}

_WAIT_SECONDS = 120


class WaitTimedOut(Exception):
    """A condition that the run waited for did not hold in time."""


async def until(what, holds, seconds=_WAIT_SECONDS):
    """Return the first true result of `holds`."""
    deadline = time.monotonic() + seconds
    while not (found := await holds()):
        if time.monotonic() > deadline:
            raise WaitTimedOut(f"waited {seconds:g} s for {what}")
        await asyncio.sleep(0.1)
    return found


async def until_serving(*processes):
    async def serving():
        return all(process.serving for process in processes)

    await until(f"{', '.join(process.name for process in processes)} to start", serving)


class Cluster:
    """The stores and processes of a run. `env` bypasses the service's S3 and index proxies."""

    def __init__(self, folder, product, failures):
        self.journals = folder / "journals"
        self.copies = folder / "copies"
        self.node_client = None  # Its program, where Node.js can run it.
        self._logs = folder / "logs"
        self._failures = failures
        self._outages = 0
        self._last_outage_ended = 0.0
        self._cleanup = AsyncExitStack()
        # Nothing of the developer's own deployment, cloud account or proxy may reach a process.
        self.env = {
            "PATH": os.environ["PATH"],
            "PYTHONPATH": os.pathsep.join([str(product), str(ROOT)]),
            "AWS_EC2_METADATA_DISABLED": "true",
            "INTENTLOG_EMBEDDER": "static",
            "INTENTLOG_QDRANT_URL": f"http://127.0.0.1:{free_port()}",
            "INTENTLOG_URL": f"http://127.0.0.1:{free_port()}",
        }

    @classmethod
    @asynccontextmanager
    async def running(cls, folder, product, seed, settings, failures):
        cluster = cls(folder, product, failures)
        cluster.journals.mkdir()
        cluster.copies.mkdir()
        cluster.agent_journal = folder / "agent.jsonl"
        cluster._logs.mkdir()
        if not package.why_unusable():
            cluster.node_client = await asyncio.to_thread(package.program, "chaos-client")
        async with cluster._cleanup:
            await cluster._start_stores()
            await cluster._start_service(settings)
            await cluster._start_clients(seed)
            yield cluster

    async def command(self, *arguments):
        """Run `intentlog`, and return its exit code and its output."""
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "intentlog", *arguments),
            env=self.env,
            cwd=self._logs,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
        )
        try:
            out, err = await process.communicate()
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        return process.returncode, (out + err if process.returncode else out).decode().strip()

    @contextmanager
    def outage(self):
        """While a store that the service needs at start-up is down, it may fail to start."""
        self._outages += 1
        try:
            yield
        finally:
            self._outages -= 1
            self._last_outage_ended = time.monotonic()

    async def _start_stores(self):
        enter = self._cleanup.enter_async_context
        self.stack = await enter(LocalStack.throwaway())
        self._cleanup.callback(self._keep_server_logs)
        self.env |= self.stack.env
        port = self.env["INTENTLOG_QDRANT_URL"].rpartition(":")[2]
        self.index = self._supervise("index", ["-m", "tests.support.qdrant_stand_in", port])
        self.s3_proxy = await enter(Proxy(self.env["AWS_ENDPOINT_URL"]))
        self.index_proxy = await enter(Proxy(self.env["INTENTLOG_QDRANT_URL"]))
        self.queue = await enter(Queue.open(self.env["INTENTLOG_REDIS_URL"], 5))
        await self._set_up("migrate")

    async def _start_service(self, settings):
        env = settings | {
            "AWS_ENDPOINT_URL": self.s3_proxy.url,
            "INTENTLOG_QDRANT_URL": self.index_proxy.url,
        }
        self.api, *self.workers = (
            self._supervise(name, ["-m", "intentlog", "serve", "--roles", roles], env)
            for name, roles in {"api": "api", **WORKERS}.items()
        )

    async def _start_clients(self, seed):
        scopes = ("--scope", "read,write,approve,govern")
        self.token = await self._set_up("token", "create", "--workspace", "chaos", *scopes)
        stranger = await self._set_up("token", "create", "--workspace", "stranger")
        await until_serving(self.index, self.api, *self.workers)
        http = {"INTENTLOG_TOKEN": self.token, "CHAOS_STRANGER_TOKEN": stranger}
        queue = http | {"INTENTLOG_QUEUE_URL": self.env["INTENTLOG_REDIS_URL"]}
        self.clients = [
            self._supervise(
                name,
                ["-m", "tests.chaos.client", seed, self.journals, name, "{run}"],
                queue if name.startswith("queue") else http,
            )
            for name in CLIENTS
        ]
        if self.node_client:
            arguments = [self.node_client, seed, self.journals, NODE_CLIENT, "{run}"]
            self.clients.append(self._supervise(NODE_CLIENT, arguments, http, shutil.which("node")))
        scopes = ("--scope", "read,write,erase")
        own = {
            "INTENTLOG_TOKEN": await self._set_up(
                "token", "create", "--workspace", "agents", *scopes
            )
        }
        arguments = ["-m", "tests.chaos.agent", self.agent_journal, "{run}"]
        self.clients.append(self._supervise("agent", arguments, queue | own))
        tokens = json.dumps({"chaos": self.token, "agents": own["INTENTLOG_TOKEN"]})
        arguments = ["-m", "tests.chaos.copier", self.copies]
        self.copier = self._supervise("copier", arguments, {"CHAOS_TOKENS": tokens})
        await until_serving(*self.clients, self.copier)

    async def _set_up(self, *arguments):
        code, output = await self.command(*arguments)
        if code != 0:
            raise WaitTimedOut(f"`intentlog {' '.join(arguments)}` exited with {code}: {output}")
        return output

    def _supervise(self, name, arguments, env=None, program=sys.executable):
        env = self.env | (env or {})
        process = SupervisedProcess(
            name, [program, *arguments], env, self._logs, self._failures, self._store_was_down_since
        )
        self._cleanup.push_async_callback(_cancel, asyncio.create_task(process.supervise()))
        return process

    def _store_was_down_since(self, moment):
        return self._outages > 0 or self._last_outage_ended > moment

    def _keep_server_logs(self):
        for server in (self.stack.postgres, self.stack.redis, self.stack.minio):
            shutil.copy(server.log, self._logs / f"{server.name}.log")


async def _cancel(task):
    task.cancel()
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()
