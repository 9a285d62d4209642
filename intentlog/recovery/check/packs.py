"""S3 against Postgres: every used frame is there and intact, and nothing else is."""

from collections.abc import AsyncIterator
from functools import partial

from intentlog.protocol.decide import Submission
from intentlog.protocol.errors import CorruptData
from intentlog.protocol.generic.encoding import sha3
from intentlog.recovery.check.findings import Finding, Kind
from intentlog.recovery.report import Report
from intentlog.recovery.tidy import UNKNOWN_OBJECT, delete_object, replace_pack, scrub, strays
from intentlog.stores.bundle import Stores
from intentlog.stores.pack import blank_frames, read_pack
from intentlog.stores.postgres import inventory, objects
from intentlog.stores.postgres.inventory import BatchRecord
from intentlog.stores.postgres.objects import Retired, Untidy

Frames = dict[int, Submission]  # By offset.


async def check_pack(
    stores: Stores, batch_id: int, record: BatchRecord
) -> tuple[list[Finding], Frames | None]:
    """Return what is wrong with a batch's pack, and its frames if those can be trusted."""
    subject = f"batch {batch_id}"
    restore = partial(_restore, stores, batch_id, record)
    data = await stores.bucket.get(record.key) if record.key else None
    if data is None:
        if record.key is None and not record.used_frames:
            return [], {}  # Every frame was refused, and the pack has gone.
        detail = (
            f"{record.key or 'its pack'} is not in S3; {len(record.used_frames)} intents need it"
        )
        return [Finding(Kind.MISSING_OBJECT, subject, detail, restore)], None
    try:
        frames = _verified_frames(batch_id, record, data)
    except CorruptData as error:
        return [Finding(Kind.CORRUPT_OBJECT, subject, f"{record.key}: {error}", restore)], None
    findings = [
        Finding(
            Kind.STRAY_FRAME,
            subject,
            f"nothing points to the frame of intent {frames[offset].key.intent_id}, at {offset}",
            partial(_remove_frame, stores, batch_id, record, offset, frames[offset]),
        )
        for offset in sorted(frames.keys() - record.used_frames.keys() - set(record.unused_frames))
    ]
    return findings, frames


def _verified_frames(batch_id: int, record: BatchRecord, data: bytes) -> Frames:
    frames = {span.offset: found for found, span in read_pack(batch_id, data) if span}
    for offset, intent_id in record.used_frames.items():
        if offset not in frames or frames[offset].key.intent_id != intent_id:
            raise CorruptData(f"It lacks the frame of intent {intent_id}.")
    for _, segment in record.segments:
        if sha3(frames[segment.frame_offset].content) != segment.content_hash:
            raise CorruptData(
                f"Segment {segment.sequence_index} of episode {segment.episode_id} does not "
                "match the hash that Postgres has for it."
            )
    return frames


async def _intact_copy(
    stores: Stores, batch_id: int, record: BatchRecord, key: str
) -> bytes | None:
    """Return the object at `key` if it has all the batch's used frames, with the others blank."""
    data = await stores.bucket.get(key)
    try:
        frames = _verified_frames(batch_id, record, data or b"")
    except CorruptData:
        return None
    return blank_frames(batch_id, data or b"", frames.keys() - record.used_frames.keys())


async def _restore(stores: Stores, batch_id: int, record: BatchRecord) -> bool:
    """Rebuild a pack from an earlier copy of it that has not been deleted yet."""
    for key in await objects.retired_keys(stores.database, batch_id):
        if record.key and (copy := await _intact_copy(stores, batch_id, record, key)):
            return await replace_pack(
                stores, Untidy(batch_id, record.key, record.unused_frames), copy
            )
    return False


async def _remove_frame(
    stores: Stores, batch_id: int, record: BatchRecord, offset: int, frame: Submission
) -> bool:
    """Remove a frame only if its intent was refused, or is intact in the pack that committed it."""
    outcome = await inventory.outcome(stores.database, frame.key)
    if outcome is None:
        return False
    if outcome.code is None:
        home = await inventory.batch(stores.database, outcome.batch_id)
        if not home.key or not await _intact_copy(stores, outcome.batch_id, home, home.key):
            return False
    await objects.mark_unused(stores.database, batch_id, offset)
    for pack in await objects.untidy(stores.database, after=batch_id - 1, limit=1):
        await scrub(stores, pack)
    return True


async def check_listing(stores: Stores) -> AsyncIterator[Finding]:
    async for key, retired in strays(stores):
        if retired is None:
            yield Finding(Kind.STRAY_OBJECT, f"object {key}", UNKNOWN_OBJECT)
        elif not retired.scheduled:
            detail = "its key is retired, and no ordinary sweep will visit it again"
            yield Finding(
                Kind.STRAY_OBJECT, f"object {key}", detail, partial(_delete, stores, retired)
            )


async def _delete(stores: Stores, retired: Retired) -> bool:
    if retired.live_key:
        record = await inventory.batch(stores.database, retired.batch_id)
        if (await check_pack(stores, retired.batch_id, record))[1] is None:
            return False  # The live pack is damaged, so this may be the better copy.
    await delete_object(stores, retired, Report())
    return True
