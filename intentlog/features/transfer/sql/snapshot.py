"""The queries of an export."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from intentlog.features.transfer.sql.catalog import Moving
from intentlog.features.transfer.sql.transaction import LongTransaction
from intentlog.protocol.errors import NotFound
from intentlog.stores.postgres.database import Database

# The erasure steps that clean something other than rows that move. An export need not wait for
# these, since it takes only the frames that rows still point to.
_STEPS_OF_OTHER_STORES = ["queue", "packs", "compacted", "index", "replies", "drafts"]


class UsedBatch(NamedTuple):
    id: int
    declared_at: datetime
    stored_at: datetime | None
    committed_at: datetime
    frames: dict[int, UUID]  # The intent at each offset that the workspace still uses.


@asynccontextmanager
async def begin(database: Database) -> AsyncIterator[LongTransaction]:
    async with LongTransaction.begin(database, "ISOLATION LEVEL REPEATABLE READ READ ONLY") as tx:
        await tx.fetch(
            """
            SELECT set_config('enable_seqscan', 'on', true), set_config('timezone', 'UTC', true),
                   set_config('bytea_output', 'hex', true),
                   set_config('extra_float_digits', '1', true)
            """
        )
        yield tx


async def workspace_id(database: Database, name: str) -> int:
    found = await database.fetch_column("SELECT id FROM intentlog.workspaces WHERE name = $1", name)
    if not found:
        raise NotFound("No workspace has that name. `intentlog workspace list` shows them.")
    return int(found[0])


async def now(database: Database) -> datetime:
    found: datetime = (await database.fetch_column("SELECT now()"))[0]
    return found


async def episode_count(database: Database, workspace_id: int) -> int:
    sql = "SELECT count(*) FROM intentlog.episodes WHERE workspace_id = $1"
    return int((await database.fetch_column(sql, workspace_id))[0])


async def erasure_count(database: Database, workspace_id: int) -> int:
    """Every erasure that commits raises this."""
    sql = """
        SELECT (SELECT count(*) FROM intentlog.erasures WHERE workspace_id = $1)
             + (SELECT count(*) FROM intentlog.bulk_erasures WHERE workspace_id = $1)
    """
    return int((await database.fetch_column(sql, workspace_id))[0])


async def uncleared_erasure(database: Database, workspace_id: int) -> str | None:
    """If any row may still hold erased content, return what its erasure waits for."""
    reasons = await database.fetch_column(
        """
        SELECT waiting_for FROM intentlog.erasures x
        WHERE workspace_id = $1 AND completed_at IS NULL AND (horizon IS NULL OR EXISTS (
            SELECT FROM intentlog.erasure_debts d
            WHERE (d.episode_id, d.subject_id) = (x.episode_id, x.subject_id)
              AND paid_at IS NULL AND holder <> ALL($2)
        )) UNION ALL SELECT waiting_for FROM intentlog.bulk_erasures b
        WHERE workspace_id = $1 AND completed_at IS NULL AND EXISTS (
            SELECT FROM intentlog.episodes e WHERE erasure_id = b.id AND NOT EXISTS (
                SELECT FROM intentlog.erasures WHERE episode_id = e.id AND subject_id = e.id
            )
        ) LIMIT 1
        """,
        workspace_id,
        _STEPS_OF_OTHER_STORES,
    )
    return next(iter(reasons), None)


async def rows(tx: LongTransaction, workspace_id: int, table: Moving) -> AsyncIterator[bytes]:
    """Yield the workspace's rows of a table, each as a JSON object on one line."""
    columns = ", ".join(f't."{name}"' for name in table.columns)
    order = f"ORDER BY {table.order}" if table.order else ""
    sql = f"SELECT (SELECT to_json(r)::text FROM (SELECT {columns}) r) {table.source} {order}"
    async for (text,) in tx.stream(sql, workspace_id):
        yield text.replace("\n", " ").encode()  # A `json` column keeps its own white space.


async def batches(tx: LongTransaction, workspace_id: int) -> AsyncIterator[UsedBatch]:
    sql = """
        SELECT id, declared_at, stored_at, committed_at, frames FROM (
            SELECT batch_id, array_agg((frame_offset, intent_id))
                FILTER (WHERE code IS NULL AND frame_offset IS NOT NULL) AS frames
            FROM intentlog.outcomes WHERE workspace_id = $1 GROUP BY batch_id
        ) used JOIN intentlog.batches ON id = batch_id ORDER BY id
    """
    async for row in tx.stream(sql, workspace_id):
        yield UsedBatch(row[0], row[1], row[2], row[3], dict(row[4] or ()))
