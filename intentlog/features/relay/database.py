"""A connection to the user's database, with deadlines. No error quotes its URL or its data."""

import asyncio
import ssl

import asyncpg

from intentlog.network.tls import describe_tls_error
from intentlog.protocol.errors import BadSetup, IntentlogError, Unavailable

# What waiting will not cure, by the start of its SQLSTATE.
_SETUP_FAULTS = {
    "28": "refuses the user or password",
    "3D": "does not exist",
    "3F": "has no such schema",
    "42P01": "has no such table. Check --table, or run `intentlog relay create`",
    "42703": "has a table of this name that is not an outbox. See `intentlog relay sql`",
    "42501": "denies this user a right. The relay needs SELECT, UPDATE and DELETE on its table",
    "42": "refuses a statement or an option of the URL",
    "22": "refuses a value or an option of the URL. Its encoding must be UTF8",
}
_FAILURES = (
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    OSError,  # A time-out is one too.
)


class Database:
    """For one task at a time. It connects when it is first used, and again after a failure."""

    def __init__(self, url: str, timeout_seconds: float) -> None:
        self._url = url
        self._timeout_seconds = timeout_seconds
        self._connection: asyncpg.Connection[asyncpg.Record] | None = None
        # These are local to a transaction, so that they work through a pooler. The server's own
        # deadlines take a paused relay's locks away. A queue's statistics are always out of date.
        limit_ms = max(1, round(timeout_seconds * 1000))
        self._begin = f"""
            BEGIN ISOLATION LEVEL READ COMMITTED;
            SET LOCAL statement_timeout = {limit_ms};
            SET LOCAL idle_in_transaction_session_timeout = {limit_ms};
            SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off
        """

    async def fetch(self, sql: str, *args: object) -> list[asyncpg.Record]:
        """Run one statement in a transaction of its own."""
        try:
            async with asyncio.timeout(self._timeout_seconds):
                if self._connection is None:
                    self._connection = await self._connect()
                await self._connection.execute(self._begin)
                rows = await self._connection.fetch(sql, *args)
                await self._connection.execute("COMMIT")
                return rows
        except BaseException as error:
            self.close()
            if isinstance(error, _FAILURES):
                raise _translate(error) from None
            raise

    def close(self) -> None:
        if self._connection:
            self._connection.terminate()
        self._connection = None

    async def _connect(self) -> "asyncpg.Connection[asyncpg.Record]":
        name = {"application_name": "intentlog relay"}
        try:
            return await asyncpg.connect(self._url, statement_cache_size=0, server_settings=name)
        except ssl.SSLError:  # A refused certificate is a ValueError too.
            raise
        except ValueError:
            raise BadSetup("INTENTLOG_OUTBOX_URL is not a valid Postgres URL.") from None


def _translate(error: Exception) -> IntentlogError:
    """The server's own message is left out, since it can quote a value."""
    state = str(getattr(error, "sqlstate", ""))
    for start, fault in _SETUP_FAULTS.items():
        if state.startswith(start):
            return BadSetup(f"The database of INTENTLOG_OUTBOX_URL {fault} (SQLSTATE {state}).")
    why = describe_tls_error(error) or type(error).__name__
    return Unavailable(f"The database of INTENTLOG_OUTBOX_URL failed a call ({why}).")
