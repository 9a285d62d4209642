"""Run any set of roles in one process. If one of them dies, they all stop, loudly."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import structlog

from intentlog.coordinator.indexer import Indexer
from intentlog.coordinator.sealer import Sealer
from intentlog.coordinator.search import Search
from intentlog.coordinator.worker import Worker
from intentlog.protocol.errors import BadSetup
from intentlog.recovery.sweep import Recovery
from intentlog.settings import Settings
from intentlog.stores.bundle import Stores, open_stores, prepare

log = structlog.get_logger()

ROLES = ("worker", "indexer", "sealer", "recovery", "api")

Role = Callable[[asyncio.Event], Awaitable[None]]


@asynccontextmanager
async def running(
    settings: Settings, roles: Collection[str] = ROLES, address: tuple[str, int] | None = None
) -> AsyncIterator[Stores]:
    """Run `roles` for as long as the block does, then give them a bounded time to drain."""
    if not roles or not set(roles) <= set(ROLES):
        raise BadSetup(f"Choose one or more of these roles: {', '.join(ROLES)}.")
    async with AsyncExitStack() as stack:
        stores = await stack.enter_async_context(open_stores(settings))
        for name in await prepare(stores):
            log.info("migration applied", migration=name)
        await stores.queue.workers()  # So that a wrong Redis URL, too, fails at start-up.

        alone = asyncio.Lock()  # For work that may be what keeps killing the process.
        runs: dict[str, Role] = {
            "worker": Worker(stores, alone).run,
            "sealer": Sealer(stores).run,
            "recovery": Recovery(stores, alone, settings.ages).run,
        }
        if "indexer" in roles or "api" in roles:
            search = await stack.enter_async_context(Search.open(stores, settings))
            runs["indexer"] = Indexer(stores, search).run
            if "api" in roles:
                from intentlog.api.server import serve_api  # A bare worker does without FastAPI.

                listener = stack.enter_context(_listen(address))
                runs["api"] = partial(serve_api, settings, stores, search, listener)

        stop = asyncio.Event()
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(_supervise(r, runs[r], stop), name=r) for r in set(roles)]
            log.info("serving", roles=",".join(role for role in ROLES if role in roles))
            try:
                yield stores
            finally:
                stop.set()
                _, late = await asyncio.wait(tasks, timeout=settings.drain_seconds)
                for task in late:
                    log.warning("role did not drain; recovery takes over", role=task.get_name())
                    task.cancel()


async def _supervise(name: str, run: Role, stop: asyncio.Event) -> None:
    structlog.contextvars.bind_contextvars(role=name)
    try:
        await run(stop)
        if not stop.is_set():
            raise RuntimeError(f"the {name} role returned without being asked to")
    except Exception:
        log.exception("role died, so the process stops")
        raise


def _listen(address: tuple[str, int] | None) -> socket.socket:
    if address is None:
        raise BadSetup("The api role needs an address to listen on.")
    family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
    try:
        listener = socket.create_server(address, family=family, backlog=1024)
    except OSError as error:
        raise BadSetup(
            f"Cannot listen on {address[0]}:{address[1]} ({error.strerror}). "
            "Stop what is there, or choose another address with --listen."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # Connections inherit it.
    return listener
