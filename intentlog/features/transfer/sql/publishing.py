"""The statements that take an import's staged rows into the real tables, renumbered."""

import re
from collections.abc import AsyncIterator, Iterable, Sequence
from uuid import UUID

from intentlog.features.transfer.model import ExportRefused
from intentlog.features.transfer.sql.catalog import Moving
from intentlog.features.transfer.sql.staging import Import, taken_over
from intentlog.features.transfer.sql.transaction import LongTransaction
from intentlog.features.transfer.tables import OF_ITS_EPISODES, WORKSPACES, new_batch_id
from intentlog.protocol.rows import NO_EPISODE
from intentlog.stores.postgres.database import Connection, Database
from intentlog.stores.postgres.openings import OPENING_LOCK

# No frame starts at 0, so that is the offset of one that was erased before the export.
_FRAME_COLUMNS = {
    "frame_offset": "CASE WHEN t.frame_offset IS NOT NULL THEN coalesce(f.new_offset, 0) END",
    "frame_length": "coalesce(f.new_length, t.frame_length)",
}
_FRAME = """
    LEFT JOIN LATERAL (
        SELECT * FROM intentlog.import_frames
        WHERE (workspace_id, old_batch_id, old_offset) = ($1, t.batch_id, t.frame_offset) LIMIT 1
    ) f ON true
"""


def _staged(table: Moving) -> str:
    """Return the FROM of the rows `t` on line $2 of the import `i` into workspace $1."""
    return f"""
        FROM (SELECT * FROM intentlog.imports WHERE workspace_id = $1) i
        CROSS JOIN json_populate_recordset(NULL::intentlog.{table.name}, (
            SELECT rows FROM intentlog.import_rows
            WHERE (workspace_id, table_name, line) = ($1, '{table.name}', $2)
        )) WITH ORDINALITY t
    """


def _value(table: Moving, column: str) -> str:
    if column in table.declared.values:
        return table.declared.values[column]
    if column.endswith("workspace_id"):
        return "i.workspace_id"
    if column.endswith("batch_id"):
        return new_batch_id(f't."{column}"')
    return _FRAME_COLUMNS.get(column, f't."{column}"')


def _insert_sql(table: Moving, columns: Sequence[str]) -> str:
    names = ", ".join(f'"{column}"' for column in columns)
    values = ", ".join(_value(table, column) for column in columns)
    frame = _FRAME if "frame_offset" in columns else ""
    select = f"SELECT {values} {_staged(table)} {frame} ORDER BY t.ordinality"
    if table.declared is WORKSPACES:
        return f"UPDATE intentlog.workspaces SET ({names}) = ({select} LIMIT 1) WHERE id = $1"
    return f"INSERT INTO intentlog.{table.name} ({names}) {select}"


async def lock(tx: Database, work: Import, checksum: str) -> None:
    """Take the import, provided that what is staged is what this process has read."""
    sql = """
        SELECT FROM intentlog.imports
        WHERE workspace_id = $1 AND checksum = $2 AND completed_at IS NULL FOR UPDATE
    """
    if not await tx.fetch_any(sql, work.workspace_id, checksum):
        raise taken_over(work)


async def refuse_ids_of_others(
    source: Database | Connection, work: Import, table: Moving, line: int, owners: Iterable[Moving]
) -> None:
    """Refuse a staged line that has, or refers to, an id that is another workspace's."""
    uuids = [column.name for column in table.all_columns if column.type == "uuid"]
    found = [
        f"""
        (SELECT t."{column}" FROM intentlog.{owner.name} o
         WHERE o."{key}" = t."{column}" AND o.workspace_id <> $1 LIMIT 1)
        """
        for owner in owners
        for key, pattern in owner.declared.ids.items()
        for column in uuids
        if re.fullmatch(pattern, column) or (owner.name, key) == (table.name, column)
    ]
    if found:
        taken = f"coalesce({', '.join(found)})"
        sql = f"SELECT {taken} {_staged(table)} WHERE {taken} IS NOT NULL LIMIT 1"
        for (id_,) in await source.fetch(sql, work.workspace_id, line):
            raise ExportRefused(
                f"the id {id_}, in its table `{table.name}`, belongs to another workspace here. "
                "A deployment can hold only one copy of a workspace"
            )


async def staged_lines(tx: LongTransaction, work: Import, table: Moving) -> AsyncIterator[int]:
    sql = """
        SELECT line FROM intentlog.import_rows WHERE (workspace_id, table_name) = ($1, $2)
        ORDER BY line
    """
    async for (line,) in tx.stream(sql, work.workspace_id, table.name):
        yield line


async def insert_line(
    tx: Database, work: Import, table: Moving, columns: Sequence[str], line: int
) -> int:
    """Return how many rows it had. A column that the export lacks gets its default."""
    sql = f"WITH done AS ({_insert_sql(table, columns)} RETURNING 1) SELECT count(*) FROM done"
    return int((await tx.fetch_column(sql, work.workspace_id, line))[0])


async def count_rows(tx: Database, work: Import, table: Moving) -> int:
    return int((await tx.fetch_column(f"SELECT count(*) {table.source}", work.workspace_id))[0])


async def supersedes_others(tx: Database, work: Import) -> bool:
    """Does one of its segments supersede a segment that is not the workspace's?"""
    sql = f"""
        SELECT FROM intentlog.supersessions t WHERE NOT {OF_ITS_EPISODES}
        AND by_episode_id IN (SELECT id FROM intentlog.episodes WHERE workspace_id = $1) LIMIT 1
    """
    return await tx.fetch_any(sql, work.workspace_id)


async def insert_batches(tx: Database, work: Import) -> None:
    """Give each batch the intents that the outcomes say it decided, and its pack."""
    await tx.fetch(
        """
        INSERT INTO intentlog.batches (id, phase, intent_count, intent_ids, episode_ids,
                                       lease_expires_at, declared_at, stored_at, committed_at)
        OVERRIDING SYSTEM VALUE
        SELECT batch_id, 'committed', decided.count, intent_ids, episode_ids, now(), times.* FROM (
            SELECT batch_id, count(*), array_agg(intent_id) AS intent_ids,
                   array_agg(coalesce(nullif(scope_id, $2), node_id, scope_id)) AS episode_ids
            FROM intentlog.outcomes WHERE workspace_id = $1 GROUP BY batch_id
        ) decided, LATERAL (
            SELECT declared_at, stored_at, committed_at FROM intentlog.import_batches
            WHERE new_id = batch_id LIMIT 1
        ) times
        """,
        work.workspace_id,
        NO_EPISODE,
    )
    await tx.fetch(
        """
        UPDATE intentlog.objects o SET batch_id = new_id FROM intentlog.import_batches b
        WHERE b.workspace_id = $1 AND o.key = b.key
        """,
        work.workspace_id,
    )


async def batch_ids(tx: LongTransaction, work: Import) -> AsyncIterator[int]:
    sql = "SELECT new_id FROM intentlog.import_batches WHERE workspace_id = $1 ORDER BY old_id"
    async for (batch_id,) in tx.stream(sql, work.workspace_id):
        yield batch_id


async def episode_ids(tx: LongTransaction, work: Import) -> AsyncIterator[UUID]:
    sql = "SELECT id FROM intentlog.episodes WHERE workspace_id = $1"
    async for (episode_id,) in tx.stream(sql, work.workspace_id):
        yield episode_id


async def empty_staging(tx: Database, work: Import) -> int | None:
    """Return the first of the new batches' ids."""
    for table in ("import_rows", "import_frames"):
        await tx.fetch(f"DELETE FROM intentlog.{table} WHERE workspace_id = $1", work.workspace_id)
    sql = """
        WITH gone AS (DELETE FROM intentlog.import_batches WHERE workspace_id = $1 RETURNING new_id)
        SELECT min(new_id) FROM gone
    """
    first: int | None = (await tx.fetch_column(sql, work.workspace_id))[0]
    return first


async def stop_openings(tx: Database, work: Import) -> None:
    """Wait for the workspace's new episodes and bulk erasures, and hold back later ones."""
    await tx.fetch(f"SELECT pg_advisory_xact_lock({OPENING_LOCK}, $1)", work.workspace_id)
    await tx.fetch("SELECT FROM intentlog.workspaces WHERE id = $1 FOR UPDATE", work.workspace_id)


async def complete(tx: Database, work: Import, first_batch_id: int | None) -> None:
    """Compaction counts batches in order of their ids, and may have passed the reserved ones."""
    sql = "UPDATE intentlog.compaction_cursor SET batch_id = $1::int8 - 1 WHERE batch_id >= $1"
    await tx.fetch(sql, first_batch_id)
    sql = "UPDATE intentlog.imports SET completed_at = now() WHERE workspace_id = $1"
    await tx.fetch(sql, work.workspace_id)
    await tx.fetch("SET LOCAL synchronous_commit TO DEFAULT")  # `mark_coordinated` turns it off.
