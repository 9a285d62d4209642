"""Write a workspace as it stands in one snapshot of Postgres, with no erased content."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import IO, TypeVar
from uuid import uuid4

import msgspec
from msgspec.structs import replace

from intentlog.features.transfer import model
from intentlog.features.transfer.concurrency import PACKS_AT_ONCE, all_of
from intentlog.features.transfer.files import Writer
from intentlog.features.transfer.model import Batch, Batches, End, Frame, Header, Rows, Summary
from intentlog.features.transfer.sql import catalog, snapshot, staging
from intentlog.features.transfer.sql.catalog import Moving
from intentlog.features.transfer.sql.snapshot import UsedBatch
from intentlog.features.transfer.sql.transaction import LongTransaction
from intentlog.protocol.errors import CorruptData, InvalidRequest, Unavailable
from intentlog.protocol.limits import MIB
from intentlog.recovery import bulk_erasure
from intentlog.recovery.erasure import complete_erasures, release_erased
from intentlog.recovery.frames import read_live_pack
from intentlog.recovery.report import Report
from intentlog.stores.connections import Stores
from intentlog.stores.pack import read_frame, spans
from intentlog.stores.pairing import check_pairing
from intentlog.stores.postgres import inventory, objects
from intentlog.stores.postgres.inventory import BatchRecord

T = TypeVar("T")

_ATTEMPTS = 5
_LINE_BYTES = MIB  # A line ends with the row or batch that takes it past this.
_ROWS_PER_LINE_MAX = 2000
_ERASURE_WAIT_SECONDS = 60
_POLL_SECONDS = 0.1


class _ContentRemoved(Exception):
    """Some of the snapshot's content was removed after it was taken."""


async def export_workspace(
    stores: Stores,
    name: str,
    file: IO[bytes],
    *,
    root_key: bytes | None = None,
    may_restart: bool = True,
) -> Summary:
    """If an erasure commits meanwhile, empty the file and start again, or else fail."""
    await check_pairing(stores)
    tables = await catalog.moving_tables(stores.database)
    workspace_id = await snapshot.workspace_id(stores.database, name)
    if (loading := await staging.find(stores.database, name)) and not loading.completed_at:
        raise InvalidRequest(f"{name} is still being imported. Nothing was exported.")
    for _ in range(_ATTEMPTS):
        writer = Writer(file)
        with suppress(_ContentRemoved):
            episodes = await _write_snapshot(stores, name, workspace_id, tables, writer)
            await writer.write(end := End.signed(root_key, writer.lines.checksum))
            return Summary(name, episodes, writer.lines.digest(), end.public_key)
        if not may_restart:
            break
        file.seek(0)
        file.truncate()
    raise Unavailable(
        f"Content of {name} was erased during the export. What was written cannot be imported, "
        "and may hold that content, so delete any copy of it. Export again, to a file."
    )


async def _write_snapshot(
    stores: Stores, name: str, workspace_id: int, tables: dict[str, Moving], writer: Writer
) -> int:
    """Write all but the last line, and return the number of episodes."""
    erasures = await _clear_erased_rows(stores, workspace_id)

    async def require_no_new_erasure() -> None:
        if await snapshot.erasure_count(stores.database, workspace_id) != erasures:
            raise _ContentRemoved

    async with snapshot.begin(stores.database) as tx:
        await require_no_new_erasure()
        columns = {table.name: table.columns for table in tables.values()}
        now = await snapshot.now(tx)
        await writer.write(Header(model.FORMAT, uuid4(), name, workspace_id, now, columns))
        for table in tables.values():
            rows = _rows(tx, workspace_id, table)
            async for some_rows in _groups(rows, _ROWS_PER_LINE_MAX, len):
                await writer.write(Rows(table.name, some_rows))
        batches = _batches(stores, tx, workspace_id)
        async for some_batches in _groups(batches, model.BATCHES_PER_LINE_MAX, _size_of):
            await writer.write(Batches(some_batches))
        episodes = await snapshot.episode_count(tx, workspace_id)
    await require_no_new_erasure()
    return episodes


async def _clear_erased_rows(stores: Stores, workspace_id: int) -> int:
    """Take open erasures as far as no row holds their content. Return how many there are in all.

    These are recovery's own steps, which any process may run, so the service can be stopped.
    """
    deadline = time.monotonic() + _ERASURE_WAIT_SECONDS
    while True:
        count = await snapshot.erasure_count(stores.database, workspace_id)
        if not (reason := await snapshot.uncleared_erasure(stores.database, workspace_id)):
            return count
        if time.monotonic() > deadline:
            raise Unavailable(
                f"An erasure in this workspace waits for {reason}. Nothing was exported. "
                "Export again once `intentlog status` shows it complete."
            )
        for step in (bulk_erasure.erase_episodes, release_erased, complete_erasures):
            await step(stores, Report())
        await asyncio.sleep(_POLL_SECONDS)


async def _rows(
    tx: LongTransaction, workspace_id: int, table: Moving
) -> AsyncIterator[msgspec.Raw]:
    async for row in snapshot.rows(tx, workspace_id, table):
        if convert := table.declared.convert:
            try:  # So that no export is written which an import must refuse.
                convert(msgspec.json.decode(row), workspace_id, workspace_id)
            except ValueError as why:
                raise InvalidRequest(
                    f"This workspace cannot move by itself: {why}. Nothing was exported. "
                    "A backup and restore moves the whole deployment."
                ) from None
        yield msgspec.Raw(row)


async def _batches(stores: Stores, tx: LongTransaction, workspace_id: int) -> AsyncIterator[Batch]:
    async for some in _groups(snapshot.batches(tx, workspace_id), PACKS_AT_ONCE, lambda _: 0):
        for used, frames in zip(some, await all_of(_frames(stores, b) for b in some), strict=True):
            yield Batch(used.id, used.declared_at, used.stored_at, used.committed_at, frames)


async def _frames(stores: Stores, batch: UsedBatch) -> list[Frame]:
    """Read the workspace's frames from wherever they are now. A sweep may be moving them."""
    tried = set()
    while batch.frames:
        key = (await objects.live_keys(stores.database, [batch.id])).get(batch.id)
        if key in tried:
            still_used = (await inventory.batch(stores.database, batch.id)).used_frames
            if batch.frames.keys() - still_used.keys():
                raise _ContentRemoved
            raise CorruptData(
                f"The pack of batch {batch.id} is missing from S3, or damaged. The export is "
                "incomplete. Run `intentlog check`, and restore the pack from a backup."
            )
        tried.add(key)
        ours = BatchRecord(batch.id, key, [], None, batch.frames, {}, [], [])
        if pack := await read_live_pack(stores, ours):
            with suppress(CorruptData):
                return await asyncio.to_thread(_cut, batch, pack)
    return []


def _cut(batch: UsedBatch, pack: bytes) -> list[Frame]:
    frames, view = [], memoryview(pack)
    for offset, length in spans(batch.id, pack):
        write = read_frame(view[offset : offset + length]) if offset in batch.frames else None
        if write and write.key.intent_id == batch.frames[offset]:
            # Its reply's address is an inbox in this deployment's Redis.
            encoded = msgspec.json.encode(replace(write, reply=None))
            frames.append(Frame(offset, msgspec.Raw(encoded)))
    if len(frames) < len(batch.frames):
        raise CorruptData(f"The pack of batch {batch.id} lacks a frame.")
    return frames


def _size_of(batch: Batch) -> int:
    return sum(len(frame.write) for frame in batch.frames)


async def _groups(
    items: AsyncIterator[T], count_max: int, size_of: Callable[[T], int]
) -> AsyncIterator[list[T]]:
    group, size = [], 0
    async for item in items:
        group.append(item)
        size += size_of(item)
        if size >= _LINE_BYTES or len(group) == count_max:
            yield group
            group, size = [], 0
    if group:
        yield group
