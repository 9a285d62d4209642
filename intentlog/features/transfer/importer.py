"""Import a workspace: stage the export a line at a time, and then publish it in one commit."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

import asyncpg
import msgspec
from more_itertools import chunked

from intentlog.features.transfer.concurrency import PACKS_AT_ONCE, all_of
from intentlog.features.transfer.files import Reader
from intentlog.features.transfer.model import (
    Batch,
    Batches,
    End,
    Expected,
    ExportRefused,
    Header,
    Lines,
    Rows,
    Summary,
)
from intentlog.features.transfer.sql import catalog, publishing, snapshot, staging
from intentlog.features.transfer.sql.catalog import Moving
from intentlog.features.transfer.sql.staging import Import, StoredBatch
from intentlog.features.transfer.sql.transaction import LongTransaction
from intentlog.features.transfer.verification import findings
from intentlog.protocol.batch import Submission
from intentlog.protocol.errors import BadSetup, CorruptData, InvalidRequest
from intentlog.protocol.operations.base import Span
from intentlog.stores.connections import Stores
from intentlog.stores.pack import write_pack
from intentlog.stores.pairing import check_pairing
from intentlog.stores.postgres import batches

_writes = msgspec.json.Decoder(Submission)


async def import_workspace(
    stores: Stores, file: IO[bytes], name: str | None = None, expected: Expected | None = None
) -> Summary:
    """Go on from wherever an earlier call with this export stopped. A refusal discards it all."""
    await check_pairing(stores)
    tables = await catalog.moving_tables(stores.database)
    reader, work = Reader(file), None
    try:
        header = await reader.header()
        _require_known_columns(header, tables)
        name = name or header.workspace
        work = await staging.begin(stores.database, name, header, reader.lines.checksum)
        return await _Importer(stores, tables, header, work).run(reader, expected or Expected())
    except ExportRefused as why:
        if work:
            await staging.discard(stores.database, work)
        raise ExportRefused(
            f"The export was refused: {why}. Nothing was imported. Get the file again from "
            "whoever made it, or export the workspace again."
        ) from None


def _require_known_columns(header: Header, tables: dict[str, Moving]) -> None:
    for name, columns in header.columns.items():
        if name not in tables or not set(columns) <= set(tables[name].columns):
            raise BadSetup(
                f"The export has a table or column that this release lacks, in {name!r:.70}. "
                "Nothing was imported. Upgrade this deployment to the release that wrote it."
            )


@contextmanager
def _refusing_bad_data(where: str) -> Iterator[None]:
    """The error's own message is left out, since it can quote content."""
    try:
        yield
    except asyncpg.UniqueViolationError:
        raise ExportRefused(f"{where} repeats an id, or has one that is taken here") from None
    except (asyncpg.DataError, asyncpg.IntegrityConstraintViolationError) as error:
        raise ExportRefused(f"Postgres refuses {where} ({type(error).__name__})") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ExportRefused(f"{where} is malformed ({type(error).__name__})") from None


@dataclass(frozen=True)
class _Importer:
    stores: Stores
    tables: dict[str, Moving]
    header: Header
    work: Import  # As it stood when this run began.

    async def run(self, reader: Reader, expected: Expected) -> Summary:
        lines, work = reader.lines, self.work
        while True:
            checksum = lines.checksum
            if lines.number == work.line and checksum != work.checksum:
                raise ExportRefused("it differs from what an earlier run read of the same export")
            if isinstance(record := await reader.record(), End):
                break
            if lines.number > work.line:
                with _refusing_bad_data(f"line {lines.number:,}"):
                    if isinstance(record, Rows):
                        await self._stage_rows(record, lines)
                    else:
                        await self._stage_batches(record, lines)
        if lines.number <= work.line:
            raise ExportRefused("it is shorter than what an earlier run read of the same export")
        await reader.require_end_of_file()
        expected.require(record, checksum, lines.digest())
        if not work.completed_at:
            await self._publish(checksum)
        episodes = await snapshot.episode_count(self.stores.database, work.workspace_id)
        return Summary(work.workspace, episodes, lines.digest(), record.public_key)

    async def _stage_rows(self, record: Rows, lines: Lines) -> None:
        if record.table not in self.header.columns:
            raise ExportRefused(f"line {lines.number:,} has a table that the header does not list")
        table, work = self.tables[record.table], self.work
        rows = await asyncio.to_thread(self._renumbered, table, record)
        async with staging.line(self.stores.database, work, lines) as tx:
            await staging.add_rows(tx, work, table.name, lines.number, rows)
            # Publishing asks again. This tells of a collision before any content is copied.
            await publishing.refuse_ids_of_others(
                tx, work, table, lines.number, self.tables.values()
            )

    def _renumbered(self, table: Moving, record: Rows) -> str:
        rows: list[object] = list(record.rows)
        if convert := table.declared.convert:
            old, new = self.header.workspace_id, self.work.workspace_id
            rows = [convert(msgspec.json.decode(row), old, new) for row in record.rows]
        return msgspec.json.encode(rows).decode()

    async def _stage_batches(self, record: Batches, lines: Lines) -> None:
        database = self.stores.database
        new_ids = await staging.reserve_batch_ids(database, len(record.batches))
        stored: list[StoredBatch] = []
        numbered = list(zip(new_ids, record.batches, strict=True))
        keys = await staging.declare_keys(database, [id_ for id_, old in numbered if old.frames])
        for some in chunked(numbered, PACKS_AT_ONCE):
            stored += await all_of(self._store(old, id_, keys.get(id_)) for id_, old in some)
        async with staging.line(database, self.work, lines) as tx:
            await staging.add_batches(tx, self.work, stored)

    async def _store(self, old: Batch, new_id: int, key: str | None) -> StoredBatch:
        if key is None:
            return StoredBatch(old, new_id, None, [])
        pack, spans = await asyncio.to_thread(self._repack, old, new_id)
        await self.stores.bucket.put(key, pack)
        return StoredBatch(old, new_id, key, spans)

    def _repack(self, old: Batch, new_id: int) -> tuple[bytes, list[Span]]:
        writes = []
        for frame in old.frames:
            write = _writes.decode(frame.write)
            key = write.key._replace(workspace_id=self.work.workspace_id)
            writes.append(msgspec.structs.replace(write, key=key, reply=None))
        return write_pack(new_id, writes)

    async def _publish(self, checksum: str) -> None:
        """Nothing of the workspace is visible until this commits, and then all of it is."""
        work = self.work
        async with LongTransaction.begin(self.stores.database, "READ WRITE") as tx:
            await publishing.lock(tx, work, checksum)
            counts = {name: await self._insert(tx, table) for name, table in self.tables.items()}
            if await publishing.supersedes_others(tx, work):
                raise ExportRefused("one of its segments supersedes a segment that it lacks")
            with _refusing_bad_data("its record"):
                await publishing.insert_batches(tx, work)
                await self._verify(tx)
            async for batch_id in publishing.batch_ids(tx, work):
                await batches.mark_coordinated(tx, batch_id)
            first_batch_id = await publishing.empty_staging(tx, work)
            await publishing.stop_openings(tx, work)  # Last, since commits may wait for it.
            for name in ("episodes", "bulk_erasures"):
                if await publishing.count_rows(tx, work, self.tables[name]) != counts[name]:
                    raise self._written_to()
            await publishing.complete(tx, work, first_batch_id)

    async def _insert(self, tx: LongTransaction, table: Moving) -> int:
        work, count = self.work, 0
        by_episode = not table.is_found_by_workspace_id and table.name != "workspaces"
        if by_episode and await publishing.count_rows(tx, work, table):
            raise self._written_to()
        with _refusing_bad_data(f"its table `{table.name}`"):
            async for line in publishing.staged_lines(tx, work, table):
                await publishing.refuse_ids_of_others(tx, work, table, line, self.tables.values())
                columns = self.header.columns[table.name]
                count += await publishing.insert_line(tx, work, table, columns, line)
        if not table.is_found_by_workspace_id and (
            await publishing.count_rows(tx, work, table) != count
        ):
            raise ExportRefused(f"its table `{table.name}` has rows that are not the workspace's")
        if table.declared.after:
            await tx.fetch(table.declared.after, work.workspace_id)
        return count

    async def _verify(self, tx: LongTransaction) -> None:
        try:
            async for finding in findings(self.stores, tx, self.work):
                raise ExportRefused(f"{finding.subject}: {finding.detail.rstrip('.')}")
        except ExportRefused:
            raise
        except CorruptData as error:
            raise ExportRefused(error.message.partition(". ")[0]) from None

    def _written_to(self) -> InvalidRequest:
        name = self.work.workspace
        return InvalidRequest(
            f"Something has written to {name} during its import, so none of the export is "
            f"served. Run `intentlog imports abort {name}`, and import under another name."
        )
