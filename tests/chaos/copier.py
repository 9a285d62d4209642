"""A process that keeps a copy of workspaces from their feeds. On SIGTERM it catches up, and stops.

python -m tests.chaos.copier FOLDER

CHAOS_TOKENS is a JSON object of each workspace's token. `checker/feed.py` reads the copies.
"""

import asyncio
import json
import os
import signal
import sqlite3
import sys
from contextlib import closing, suppress
from hashlib import sha3_256
from pathlib import Path

from intentlog import Client, Unavailable

# No table refuses a repeat, so that the checker sees any change that came twice.
_SCHEMA = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = OFF;
    CREATE TABLE IF NOT EXISTS changes (episode_id, kind, node_id, type, digest, detail, cursor);
    CREATE INDEX IF NOT EXISTS changes_by_episode ON changes (episode_id);
    CREATE TABLE IF NOT EXISTS documents (id PRIMARY KEY, version, episode_id, node_id, name);
"""


class Copy:
    """A SQLite file. A change and its cursor are saved in one transaction."""

    def __init__(self, path):
        self.database = sqlite3.connect(path)
        self.database.executescript(_SCHEMA)

    def close(self):
        self.database.close()

    @property
    def cursor(self):
        last = self.database.execute("SELECT cursor FROM changes ORDER BY rowid DESC LIMIT 1")
        return next(last, [None])[0]

    async def read(self, log, **options):
        async for change in log.changes(since=self.cursor, **options):
            self.apply(change)

    def apply(self, change):
        episode_id, item = str(change.episode_id), change.segment or change.node
        node_id, node_type = (str(item.node_id), item.type) if item else (None, None)
        digest = None if item is None or item.content is None else sha3_256(item.content).digest()
        with self.database as tx:
            row = (episode_id, change.kind, node_id, node_type, digest, _detail(change))
            tx.execute("INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?, ?)", (*row, change.cursor))
            if document := change.document:
                name = document.id if change.kind == "document_put" else None
                tx.execute(
                    """
                    INSERT INTO documents VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE
                    SET (version, episode_id, node_id, name) = (?2, ?3, ?4, ?5) WHERE version < ?2
                    """,
                    (str(document.document_id), document.version, episode_id, node_id, name),
                )
            if change.kind == "episode_erased":
                self._drop("episode_id = ?", episode_id)
                title = "UPDATE changes SET detail = '' WHERE episode_id = ? AND kind = 'opened'"
                tx.execute(title, [episode_id])
            elif change.kind == "node_erased":
                self._drop("episode_id = ? AND node_id = ?", episode_id, str(item.subject_id))

    def _drop(self, these, *ids):
        self.database.execute(f"UPDATE changes SET digest = NULL WHERE {these}", ids)
        self.database.execute(f"UPDATE documents SET name = NULL WHERE {these}", ids)


def _detail(change):
    if change.kind == "sealed":
        return change.episode.seal.episode_root_hash
    return change.episode.title if change.kind == "opened" else None


async def _keep_copy(path, token, stopping):
    async def follow():
        while True:
            with suppress(Unavailable):  # Only if the service is down when it first asks.
                await copy.read(log, follow=True)
            await asyncio.sleep(0.2)

    with closing(Copy(path)) as copy:
        async with Client.from_env(os.environ | {"INTENTLOG_TOKEN": token}) as log:
            async with asyncio.TaskGroup() as tasks:
                following = tasks.create_task(follow())
                await stopping.wait()
                following.cancel()
            assert copy.cursor, "following gave nothing"
            await copy.read(log)


async def main(folder):
    stopping = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopping.set)
    print("serving", flush=True)
    async with asyncio.TaskGroup() as tasks:
        for workspace, token in json.loads(os.environ["CHAOS_TOKENS"]).items():
            tasks.create_task(_keep_copy(folder / f"{workspace}.sqlite", token, stopping))


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
