"""The `api` role: the application, and the server that runs it inside our event loop."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI

from intentlog.api import attachments, erasure, index_relay, nodes, proofs, record, retrieval
from intentlog.api.problems import answer_errors
from intentlog.api.relay import Relay
from intentlog.api.requests import Backend
from intentlog.api.retrieval_log import RetrievalLog
from intentlog.client.queue import QueueTransport
from intentlog.coordinator.patience import keep_at
from intentlog.coordinator.search import Search
from intentlog.coordinator.uploads import Slots
from intentlog.settings import Settings
from intentlog.stores.bundle import Stores

_CONNECTIONS_MAX = 2048
_LAST_ANSWERS_SECONDS = 1


def make_app(backend: Backend) -> FastAPI:
    app = FastAPI(title="intentlog", openapi_url=None)
    app.state.backend = backend
    for routes in (record, retrieval, nodes, attachments, proofs, erasure, index_relay):
        app.include_router(routes.router)
    answer_errors(app)
    return app


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The process has other roles, and stops them all together.


async def serve_api(
    settings: Settings, stores: Stores, search: Search, listener: socket.socket, stop: asyncio.Event
) -> None:
    queue = QueueTransport(settings.redis_url, settings.store_timeout_seconds)
    relay, retrievals = Relay(queue), RetrievalLog(stores.database)
    config = uvicorn.Config(
        make_app(Backend(stores, search, relay, retrievals, Slots())),
        log_config=None,
        access_log=False,
        server_header=False,
        lifespan="off",
        limit_concurrency=_CONNECTIONS_MAX,
        timeout_keep_alive=75,  # Longer than clients keep a connection, so that they hang up first.
    )
    server = _Server(config)
    try:
        async with asyncio.TaskGroup() as tasks:
            listening = tasks.create_task(keep_at(relay.listen, asyncio.Event()))
            recording = tasks.create_task(retrievals.run())
            serving = tasks.create_task(server.serve([listener]))
            await stop.wait()
            server.should_exit = True
            await asyncio.wait([serving], timeout=_LAST_ANSWERS_SECONDS)
            relay.give_up()
            await serving
            listening.cancel()
            await retrievals.flush()
            recording.cancel()
    finally:
        await queue.close()
