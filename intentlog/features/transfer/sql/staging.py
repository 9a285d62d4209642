"""The progress of imports, and what they have read so far."""

import re
import secrets
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from intentlog.features.transfer.model import Batch, Header, Lines
from intentlog.protocol.errors import InvalidRequest, Unavailable
from intentlog.protocol.operations.base import Span
from intentlog.stores.postgres.database import Connection, Database
from intentlog.stores.postgres.objects import RETIRE

_DISCARD_SECONDS = 3600

_IMPORTS = """
    SELECT workspace_id, name, export_id, line, checksum, started_at, completed_at
    FROM intentlog.imports JOIN intentlog.workspaces ON id = workspace_id
"""
_IS_USED = """(
    EXISTS (SELECT FROM intentlog.episodes WHERE workspace_id = $1)
    OR EXISTS (SELECT FROM intentlog.bulk_erasures WHERE workspace_id = $1)
)"""


class Import(NamedTuple):
    workspace_id: int
    workspace: str
    export_id: UUID
    line: int
    checksum: str
    started_at: datetime
    completed_at: datetime | None


class StoredBatch(NamedTuple):
    old: Batch
    new_id: int
    key: str | None
    spans: Sequence[Span]  # Of its frames in the new pack.


async def every(database: Database) -> list[Import]:
    return await database.fetch_as(Import, f"{_IMPORTS} ORDER BY started_at")


async def find(source: Database | Connection, name: str) -> Import | None:
    rows = await source.fetch(f"{_IMPORTS} WHERE name = $1", name)
    return Import(*rows[0]) if rows else None


async def begin(database: Database, name: str, header: Header, checksum: str) -> Import:
    """Return the workspace's import, after starting it if it has none."""
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise InvalidRequest("A workspace's name is 1 to 64 letters, digits, `-` or `_`.")
    async with database.transaction() as tx:
        made = await tx.fetchval(
            """
            INSERT INTO intentlog.workspaces (name) VALUES ($1)
            ON CONFLICT DO NOTHING RETURNING 1
            """,
            name,
        )
        workspace_id = await tx.fetchval(
            "SELECT id FROM intentlog.workspaces WHERE name = $1", name
        )
        await tx.execute(
            f"""
            INSERT INTO intentlog.imports
                (workspace_id, export_id, made_workspace, renamed, line, checksum)
            SELECT $1, $2, $3, $4, 1, $5 WHERE NOT {_IS_USED} ON CONFLICT DO NOTHING
            """,
            *(workspace_id, header.export_id, bool(made), name != header.workspace, checksum),
        )
        found = await find(tx, name)
    if found is None or (found.completed_at and found.export_id != header.export_id):
        raise InvalidRequest(
            f"The workspace {name} is already in use here, and an import needs an empty one. "
            "Nothing was changed. Give another name with --workspace."
        )
    if found.export_id != header.export_id:
        raise InvalidRequest(
            f"Another export is partly imported into {name}. Nothing was changed. Import that "
            f"file again to finish it, or run `intentlog imports abort {name}`."
        )
    return found


@asynccontextmanager
async def line(database: Database, work: Import, lines: Lines) -> AsyncIterator[Connection]:
    """Stage the line that was last read, and count it, in one transaction."""
    async with database.transaction() as tx:
        if not await tx.fetch(
            """
            UPDATE intentlog.imports SET line = $3, checksum = $4
            WHERE workspace_id = $1 AND export_id = $2 AND line = $3::int8 - 1
              AND completed_at IS NULL RETURNING 1
            """,
            *(work.workspace_id, work.export_id, lines.number, lines.checksum),
        ):
            raise taken_over(work)
        yield tx


def taken_over(work: Import) -> Unavailable:
    return Unavailable(f"Another process has continued or aborted the import of {work.workspace}.")


async def add_rows(tx: Connection, work: Import, table: str, line: int, rows: str) -> None:
    sql = "INSERT INTO intentlog.import_rows VALUES ($1, $2, $3, $4::text::json)"
    await tx.execute(sql, work.workspace_id, table, line, rows)


async def reserve_batch_ids(database: Database, count: int) -> list[int]:
    """A sequence does not roll back, and an insert needs no privilege on it."""
    async with database.transaction(commit=False) as tx:
        rows = await tx.fetch(
            """
            INSERT INTO intentlog.batches (intent_count, intent_ids, episode_ids, lease_expires_at)
            SELECT 0, '{}', '{}', now() FROM generate_series(1, $1) RETURNING id
            """,
            count,
        )
    return sorted(row[0] for row in rows)


async def declare_keys(database: Database, pack_ids: Sequence[int]) -> Mapping[int, str]:
    """Register a key for each pack. A sweep retires those that `add_batches` never gets."""
    keys = {pack_id: f"{pack_id}/{secrets.token_hex(8)}" for pack_id in pack_ids}
    sql = "INSERT INTO intentlog.objects (key) SELECT unnest($1::text[])"
    await database.fetch(sql, list(keys.values()))
    return keys


async def add_batches(tx: Connection, work: Import, batches: Sequence[StoredBatch]) -> None:
    keys = [batch.key for batch in batches if batch.key]
    live = await tx.fetch(
        """
        UPDATE intentlog.objects SET state = 'live' WHERE key = ANY($1) AND state = 'declared'
        RETURNING 1
        """,
        keys,
    )
    if len(live) < len(keys):
        raise Unavailable("S3 took so long to store some packs that a sweep gave them up.")
    await tx.executemany(
        "INSERT INTO intentlog.import_batches VALUES ($1, $2, $3, $4, $5, $6, $7)",
        [
            (work.workspace_id, old.id, new, key, old.declared_at, old.stored_at, old.committed_at)
            for old, new, key, _ in batches
        ],
    )
    await tx.executemany(
        "INSERT INTO intentlog.import_frames VALUES ($1, $2, $3, $4, $5)",
        [
            (work.workspace_id, batch.old.id, frame.offset, *span)
            for batch in batches
            for frame, span in zip(batch.old.frames, batch.spans, strict=True)
        ],
    )


async def discard(database: Database, work: Import) -> bool:
    """Delete an unfinished import's rows and retire its packs. Return whether there was one."""
    async with database.transaction(timeout_seconds=_DISCARD_SECONDS) as tx:
        made_workspace = await tx.fetchval(
            """
            SELECT made_workspace FROM intentlog.imports
            WHERE workspace_id = $1 AND export_id = $2 AND completed_at IS NULL FOR UPDATE
            """,
            work.workspace_id,
            work.export_id,
        )
        if made_workspace is None:
            return False
        await tx.execute(
            f"""
            UPDATE intentlog.objects SET {RETIRE}
            WHERE key IN (SELECT key FROM intentlog.import_batches WHERE workspace_id = $1)
            """,
            work.workspace_id,
        )
        await tx.execute("DELETE FROM intentlog.imports WHERE workspace_id = $1", work.workspace_id)
        if made_workspace:
            await tx.execute(
                f"""
                DELETE FROM intentlog.workspaces WHERE id = $1 AND NOT {_IS_USED}
                AND NOT EXISTS (SELECT FROM intentlog.tokens WHERE workspace_id = $1)
                """,
                work.workspace_id,
            )
    return True
