"""A local Redis, or Valkey."""

import asyncio

from intentlog.local.files import write_private
from intentlog.local.ports import HOST
from intentlog.local.server import Server

# Nothing goes to disk. intentlog survives the loss of all of Redis, whereas a snapshot or a log
# of the queue would keep tokens, and content that has since been erased.
_CONFIGURATION = """\
bind {host}
port {port}
requirepass {password}
databases 64
maxmemory-policy noeviction
save ""
appendonly no
"""


class Redis(Server):
    name = "redis"

    @property
    def env(self) -> dict[str, str]:
        return {"INTENTLOG_REDIS_URL": f"redis://:{self._password}@{HOST}:{self.port}/0"}

    async def _launch(self) -> None:
        file = self.folder / "redis.conf"
        text = _CONFIGURATION.format(host=HOST, port=self.port, password=self._password)
        write_private(file, text)
        await self._spawn([self._program, file, "--dir", self.folder])

    async def _ready(self) -> bool:
        reader, writer = await asyncio.open_connection(HOST, self.port)
        try:
            writer.write(f"AUTH {self._password}\r\nPING\r\n".encode())
            return await reader.readline() == b"+OK\r\n" and await reader.readline() == b"+PONG\r\n"
        finally:
            writer.close()
