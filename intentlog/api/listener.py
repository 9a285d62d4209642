"""Serve HTTP inside our event loop."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from intentlog.protocol.errors import BadSetup

_CONNECTIONS_MAX = 2048


class Server(uvicorn.Server):
    def __init__(self, app: ASGIApp) -> None:
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            server_header=False,
            lifespan="off",
            ws="none",
            limit_concurrency=_CONNECTIONS_MAX,
            timeout_keep_alive=75,  # Longer than clients keep a connection: they hang up first.
        )
        super().__init__(config)

    async def serve_until(self, listener: socket.socket, stop: asyncio.Event) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.serve([listener]))
            await stop.wait()
            self.should_exit = True

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The process has other roles, and stops them all together.


def listen(address: tuple[str, int]) -> socket.socket:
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
