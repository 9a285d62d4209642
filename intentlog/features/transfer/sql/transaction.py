"""One long transaction, which code that takes a `Database` can read through."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import asyncpg

from intentlog.stores.postgres.database import Connection, Database

_TRANSACTION_SECONDS = 12 * 3600
_STATEMENT_SECONDS = 3600  # One may read or sort all of a workspace's rows of a table.
_ROWS_AT_ONCE = 64  # Each may be several megabytes.


class LongTransaction(Database):
    def __init__(self, connection: Connection) -> None:
        self._tx = connection

    @classmethod
    @asynccontextmanager
    async def begin(cls, database: Database, mode: str) -> AsyncIterator["LongTransaction"]:
        async with database.transaction(timeout_seconds=_TRANSACTION_SECONDS) as connection:
            tx = cls(connection)
            await tx.fetch(f"SET TRANSACTION {mode}")
            yield tx

    async def fetch(self, sql: str, *args: object) -> list[asyncpg.Record]:
        async with asyncio.timeout(_STATEMENT_SECONDS):
            return await self._tx.fetch(sql, *args)

    async def stream(self, sql: str, *args: object) -> AsyncIterator[asyncpg.Record]:
        """Yield a query's rows from a cursor. Other statements may run in between."""
        # In SQL, since the driver's own cursors leave named statements on a pooler's connection.
        cursor = f"rows_{secrets.token_hex(8)}"
        await self.fetch(f"DECLARE {cursor} NO SCROLL CURSOR FOR {sql}", *args)
        while rows := await self.fetch(f"FETCH {_ROWS_AT_ONCE} FROM {cursor}"):
            for row in rows:
                yield row
        await self.fetch(f"CLOSE {cursor}")
