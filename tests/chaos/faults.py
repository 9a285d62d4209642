"""Inject each kind of fault for the duration of an `async with` block."""

import asyncio
from contextlib import asynccontextmanager, suppress

from redis import RedisError
from redis.asyncio import Redis

from intentlog import Unavailable
from intentlog.coordinator.worker import share
from intentlog.protocol.queue import redis_key
from tests.chaos.cluster import until

_BATCH_SECONDS = 0.02  # About how long a worker takes over one.


@asynccontextmanager
async def inject(cluster, fault):
    match fault.kind.split():
        case "worker", how:
            worker = await _pick_process(cluster.workers, fault)
            await _until_mid_batch(cluster, worker, fault)
            async with worker.killed() if how == "killed" else worker.paused():
                yield
        case "api", "killed":
            async with (await _pick_process([cluster.api], fault)).killed():
                yield
        case "client", "killed":
            client = await _pick_process(cluster.clients, fault)
            async with client.killed(), cluster.copier.killed():
                yield
        case "index", "wiped":
            async with cluster.index.killed():  # It keeps nothing on disk.
                yield
        case ("postgres", "killed") | ("redis", "restarted") as words:
            server = getattr(cluster.stack, words[0])
            with cluster.outage():
                server.kill()
                yield
                await server.start()
        case "redis", "flushed":
            await _redis_command(cluster, "FLUSHALL")
            yield
        case "redis", "full":
            with cluster.outage():
                await _redis_command(cluster, "CONFIG", "SET", "maxmemory", 1)
                yield
                await _redis_command(cluster, "CONFIG", "SET", "maxmemory", 0)
        case "s3", mode:
            with cluster.outage():
                async with _proxy_mode(cluster.s3_proxy, mode, fault):
                    yield
        case "index", mode:
            async with _proxy_mode(cluster.index_proxy, mode, fault):
                yield
        case _:
            raise ValueError(f"{fault.kind!r} is not a kind of fault")


@asynccontextmanager
async def _proxy_mode(proxy, mode, fault):
    proxy.delay_seconds = fault.seconds * (0.9 if fault.severe else 0.2)
    proxy.mode = mode
    yield
    proxy.mode = "pass"


async def _until_mid_batch(cluster, worker, fault):
    """Wait until the worker is busy, since killing an idle one tests little."""
    with suppress(Unavailable, RedisError, OSError):  # Another fault may have Redis down.
        living = await cluster.queue.workers()
        for name in living:
            if holds_lease(worker, name):
                streams = {redis_key("queue", partition): 0 for partition in share(name, living)}
                await asyncio.wait_for(cluster.queue._redis.xread(streams, 1, block=1000), 5)
                await asyncio.sleep(_BATCH_SECONDS * (fault.roll * 1000 % 1))


def holds_lease(worker, name):
    """Whether a worker's process is the one that holds a lease under `name`."""
    return worker.running and f"-{worker.pid}-" in name


async def _pick_process(processes, fault):
    """Pick a process that is serving, so that the fault has an effect."""

    async def serving():
        return [process for process in processes if process.serving]

    victims = await until(f"a process for {fault.kind!r}", serving)
    return victims[int(fault.roll * len(victims))]


async def _redis_command(cluster, *command):
    async with Redis.from_url(cluster.env["INTENTLOG_REDIS_URL"]) as redis:
        await redis.execute_command(*command)
