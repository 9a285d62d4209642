"""A loopback TCP proxy that misbehaves on request. Set `mode` at any time:

pass    Bytes flow both ways.
stall   All bytes are held, and delivered once the mode changes. That holds even if their sender
        has hung up meanwhile, so a request that timed out really does land late.
fail    Open and new connections are reset, and whatever was held is lost.
late    Requests pass, and replies are delayed by `delay_seconds`.
mute    Requests pass, and the first byte of a reply resets the connection instead.

To lose only some replies, set `tracks` to choose requests, and `loses_reply` to decide on each.
"""

import asyncio
import socket
import struct
import time
from asyncio import StreamReader, StreamWriter
from collections.abc import Callable
from contextlib import suppress
from typing import Self
from urllib.parse import urlsplit

from intentlog.local.ports import HOST

MODES = ("pass", "stall", "fail", "late", "mute")

_CHUNK_BYTES = 256 * 1024
_HELD_CHUNKS_MAX = 1024  # In each direction of a connection. Past that, the sender waits.
# Servers abandon a request whose sender is gone. So that a held one is carried out, its sender's
# hang-up is kept from the server for this long.
_LINGER_SECONDS = 5
# An S3 client keeps a PUT's body back until it is told to go on. For a request to pass, then, that
# word must too. A stall says it itself, as an HTTP proxy may, so as to have a body to deliver late.
_ASKS_TO_CONTINUE = b"\r\nexpect: 100-continue\r\n"
_CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"

_Chunks = asyncio.Queue[tuple[float, bytes]]


class Proxy:
    def __init__(self, target_url: str) -> None:
        self.delay_seconds = 1.0
        self.change_reply: Callable[[bytes], bytes] = lambda chunk: chunk
        # Each is given the first chunk: of a request, and of the reply to a tracked request.
        self.tracks: Callable[[bytes], object] = lambda request: False
        self.loses_reply: Callable[[bytes], bool] = lambda reply: False
        self._target = urlsplit(target_url)
        self._mode = "pass"
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._connections: set[_Connection] = set()

    async def __aenter__(self) -> Self:
        self._server = await asyncio.start_server(self._accept, HOST, 0)
        self.port = self._server.sockets[0].getsockname()[1]
        login, at, _ = self._target.netloc.rpartition("@")
        self.url = self._target._replace(netloc=f"{login}{at}{HOST}:{self.port}").geturl()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._server.close()
        self.mode = "fail"
        tasks = [connection.task for connection in self._connections]
        await asyncio.gather(*tasks, return_exceptions=True)

    @property
    def unanswered(self) -> int:
        """How many tracked requests wait for their replies."""
        return sum(connection.awaits_reply for connection in self._connections)

    @property
    def mode(self) -> str:
        return self._mode

    @mode.setter
    def mode(self, mode: str) -> None:
        if mode not in MODES:
            raise ValueError(f"{mode!r} is not one of {MODES}")
        self._mode = mode
        if mode == "fail":
            self.reset()
        if mode == "stall":
            self._flowing.clear()
        else:
            self._flowing.set()

    def move_to(self, target_url: str) -> None:
        """Send new connections elsewhere, as a moved address does. Open ones stay."""
        self._target = urlsplit(target_url)

    def reset(self) -> None:
        """Reset the connections that are open now."""
        for connection in self._connections:
            connection.reset()

    def _accept(self, reader: StreamReader, writer: StreamWriter) -> None:
        if self._mode == "fail":
            _reset(writer)
            return
        connection = _Connection(self, reader, writer)
        self._connections.add(connection)
        connection.task.add_done_callback(lambda _: self._connections.discard(connection))

    async def _wait_out_stall(self) -> bool:
        """Return whether there was one."""
        stalled = self._mode == "stall"
        while self._mode == "stall":
            await self._flowing.wait()
        return stalled


class _Connection:
    def __init__(self, proxy: Proxy, reader: StreamReader, writer: StreamWriter) -> None:
        self._proxy = proxy
        self._client = writer
        self._server: StreamWriter | None = None
        self.awaits_reply = False
        self.task = asyncio.create_task(self._run(reader))

    def reset(self) -> None:
        _reset(self._client)
        if self._server:
            _reset(self._server)
        self.task.cancel()

    async def _run(self, client_reader: StreamReader) -> None:
        # Each side is read at once, whatever the mode: a reset would discard what a socket holds.
        requests, replies = _Chunks(_HELD_CHUNKS_MAX), _Chunks(_HELD_CHUNKS_MAX)
        tasks = [asyncio.create_task(_read(client_reader, requests))]
        try:
            target = self._proxy._target
            server_reader, self._server = await asyncio.open_connection(
                target.hostname, target.port
            )
            tasks.append(asyncio.create_task(_read(server_reader, replies)))
            tasks.append(asyncio.create_task(self._forward_requests(requests, self._server)))
            await self._forward_replies(replies)
        except OSError:
            _reset(self._client)
        finally:
            for task in tasks:
                task.cancel()
            self._client.close()
            if self._server:
                self._server.close()

    async def _forward_requests(self, requests: _Chunks, server: StreamWriter) -> None:
        was_held = False
        while True:
            _, chunk = await requests.get()
            if self._proxy.tracks(chunk):
                self.awaits_reply = True
            if self._proxy.mode == "stall" and _ASKS_TO_CONTINUE in chunk.lower():
                await _write(self._client, _CONTINUE)
            was_held |= await self._proxy._wait_out_stall()
            if not chunk:
                break
            await _write(server, chunk)
        if was_held:
            await asyncio.sleep(_LINGER_SECONDS)
        server.close()

    async def _forward_replies(self, replies: _Chunks) -> None:
        while True:
            arrived, chunk = await replies.get()
            if chunk == _CONTINUE and self._proxy.mode != "stall":
                await _write(self._client, chunk)
                continue
            # In steps, so that a change of mode ends the delay.
            while self._proxy.mode == "late" and (
                time.monotonic() < arrived + self._proxy.delay_seconds
            ):
                await asyncio.sleep(0.01)
            await self._proxy._wait_out_stall()
            if not chunk:
                return
            tracked, self.awaits_reply = self.awaits_reply, False
            if self._proxy.mode == "mute" or (tracked and self._proxy.loses_reply(chunk)):
                self.reset()
                return
            await _write(self._client, self._proxy.change_reply(chunk))


async def _read(reader: StreamReader, chunks: _Chunks) -> None:
    """Queue each chunk with its time of arrival, and then an empty one."""
    with suppress(OSError):
        while chunk := await reader.read(_CHUNK_BYTES):
            await chunks.put((time.monotonic(), chunk))
    await chunks.put((time.monotonic(), b""))


async def _write(writer: StreamWriter, chunk: bytes) -> None:
    if not writer.is_closing():
        writer.write(chunk)
        with suppress(OSError):  # The reader of that side sees it too.
            await writer.drain()


def _reset(writer: StreamWriter) -> None:
    # With no time to linger, closing sends RST rather than FIN.
    if not writer.is_closing():
        with suppress(OSError):
            no_linger = struct.pack("ii", 1, 0)
            writer.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, no_linger
            )
    writer.transport.abort()
