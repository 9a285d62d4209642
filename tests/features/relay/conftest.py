"""An outbox table in a database of the user's own."""

import json
import secrets
from contextlib import asynccontextmanager

import asyncpg
import pytest

from intentlog.features.relay.database import Database
from intentlog.features.relay.runner import Relay
from intentlog.features.relay.schema import DEFAULT_TABLE, create_table
from intentlog.features.relay.table import Table
from intentlog.features.relay.writer import RowWriter
from tests.support.deployment import with_path


class Outbox:
    def __init__(self, url, db):
        self.url, self.db = url, db
        self.env = {"INTENTLOG_OUTBOX_URL": url}
        self.reports = []

    async def insert(self, action, options=None, db=None, **columns):
        columns |= {"action": action, "options": None if options is None else json.dumps(options)}
        marks = ", ".join(f"${number + 1}" for number in range(len(columns)))
        sql = f"INSERT INTO {DEFAULT_TABLE} ({', '.join(columns)}) VALUES ({marks}) RETURNING id"
        return await (db or self.db).fetchval(sql, *columns.values())

    async def append(self, episode, content, db=None, **options):
        return await self.insert("append", options, db, episode_id=episode.id, content=content)

    async def put(self, id, content, **options):
        return await self.insert("put", options, collection="docs", document_id=id, content=content)

    async def delete(self, id, **options):
        return await self.insert("delete", options, collection="docs", document_id=id)

    async def left(self):
        """Return each row's refusal code by its id. A waiting row has None."""
        return dict(await self.db.fetch(f"SELECT id, refusal_code FROM {DEFAULT_TABLE}"))

    async def is_drained(self):
        return all((await self.left()).values())

    @asynccontextmanager
    async def table(self):
        database = Database(self.url, 10)
        try:
            yield Table(database, DEFAULT_TABLE)
        finally:
            database.close()

    async def take(self):
        """Return the rows that a relay would hold, with leases that have ended already."""
        async with self.table() as table:
            return await table.lease(await table.heads(-(1 << 63), 100), 0)

    async def relay(self, log, writer=None):
        async with self.table() as table:
            relay = Relay(table, writer or RowWriter(log), 10, self.reports.append)
            try:
                await relay.run_once()
            finally:
                await relay.stop()
        return relay.written, relay.refused


@pytest.fixture(scope="session")
def database_name():
    return f"shop_{secrets.token_hex(4)}"


@pytest.fixture
async def outbox(shared_service, database_name):
    admin = await asyncpg.connect(shared_service["INTENTLOG_POSTGRES_URL"])
    if not await admin.fetch("SELECT FROM pg_database WHERE datname = $1", database_name):
        await admin.execute(f"CREATE DATABASE {database_name}")
    await admin.close()
    url = with_path(shared_service["INTENTLOG_POSTGRES_URL"], database_name)
    db = await asyncpg.connect(url)
    await db.execute(f"DROP TABLE IF EXISTS {DEFAULT_TABLE}; {create_table(DEFAULT_TABLE)}")
    yield Outbox(url, db)
    await db.close()
