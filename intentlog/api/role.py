"""The `api` role: runs the HTTP server, the write relay and the retrieval log."""

import asyncio
import socket

from intentlog.api.app import make_app
from intentlog.api.caller import Backend
from intentlog.api.capacity import Capacity
from intentlog.api.health import Probes
from intentlog.api.http_server import Server
from intentlog.api.retrieval_log import RetrievalLog
from intentlog.api.write_relay import Relay
from intentlog.client.queue import QueueTransport
from intentlog.coordinator.search.service import Search
from intentlog.coordinator.supervisor import run_loop
from intentlog.coordinator.uploads import UploadSlots
from intentlog.settings import Settings
from intentlog.stores.connections import Stores

_LAST_ANSWERS_SECONDS = 1


async def serve_api(
    settings: Settings,
    stores: Stores,
    search: Search,
    probes: Probes,
    listener: socket.socket,
    stop: asyncio.Event,
) -> None:
    queue = QueueTransport(settings.redis_url, settings.store_timeout_seconds)
    relay, retrievals = Relay(queue), RetrievalLog(stores.database)
    app = make_app(Backend(stores, search, relay, retrievals, UploadSlots()), settings)
    limited = Capacity(app, app.state.authenticator.workspace_of)
    server = Server(probes.before(limited), settings.body_timeout_seconds)
    try:
        async with asyncio.TaskGroup() as tasks:
            listening = tasks.create_task(run_loop(relay.listen, asyncio.Event()))
            recording = tasks.create_task(retrievals.run())
            serving = tasks.create_task(server.serve([listener]))
            await stop.wait()
            server.should_exit = True
            app.state.watcher.close()
            await asyncio.wait([serving], timeout=_LAST_ANSWERS_SECONDS)
            relay.give_up()
            await serving
            listening.cancel()
            recording.cancel()
            await retrievals.close()
    finally:
        await queue.close()
