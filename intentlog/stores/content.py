"""Read segments' content back out of their packs."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence

from intentlog.protocol.errors import CorruptData
from intentlog.protocol.generic.encoding import sha3
from intentlog.protocol.operations.base import Span
from intentlog.protocol.rows import SegmentRow
from intentlog.stores.bundle import Stores
from intentlog.stores.pack import split_frame
from intentlog.stores.postgres import objects

_GAP_BYTES_MAX = 64 * 1024  # Reading this much for nothing is cheaper than one more request.
_READERS = 8


async def read_content(stores: Stores, segments: Sequence[SegmentRow]) -> list[bytes]:
    """Return each segment's content, checked against the hash that the spine commits to."""
    keys = await objects.live_keys(stores.database, {segment.batch_id for segment in segments})
    runs = iter(_runs(segments))
    found: dict[SegmentRow, bytes] = {}

    async def reader() -> None:
        for run in runs:
            first, last = run[0], run[-1]
            start = first.frame_offset
            span = Span(start, last.frame_offset + last.frame_length - start)
            data = await read_live(stores, first.batch_id, keys.get(first.batch_id), span)
            for segment in run:
                frame = memoryview(data)[segment.frame_offset - start :][: segment.frame_length]
                found[segment] = _content(segment, frame)

    readers = [asyncio.create_task(reader()) for _ in range(min(_READERS, len(segments)))]
    try:
        await asyncio.gather(*readers)
    finally:
        for task in readers:
            task.cancel()
    return [found[segment] for segment in segments]


async def read_live(stores: Stores, batch_id: int, key: str | None, span: Span | None) -> bytes:
    """Read from a batch's live pack, following it if it moves to a new key meanwhile."""
    while key is not None:
        data = await stores.bucket.get(key, span)
        if data is not None:
            return data
        current = (await objects.live_keys(stores.database, {batch_id})).get(batch_id)
        key = current if current != key else None
    raise CorruptData(
        f"The pack of batch {batch_id} is missing from {stores.bucket.url}. Its hashes are safe "
        "in Postgres. Run `intentlog check`, and restore the object from a backup."
    )


def _runs(segments: Iterable[SegmentRow]) -> list[list[SegmentRow]]:
    """Group segments that lie close together in one pack."""
    by_batch: defaultdict[int, list[list[SegmentRow]]] = defaultdict(list)
    for segment in sorted(segments, key=lambda segment: segment.frame_offset):
        runs = by_batch[segment.batch_id]
        end = runs[-1][-1].frame_offset + runs[-1][-1].frame_length if runs else 0
        if not runs or segment.frame_offset - end > _GAP_BYTES_MAX:
            runs.append([])
        runs[-1].append(segment)
    return [run for runs in by_batch.values() for run in runs]


def _content(segment: SegmentRow, frame: memoryview) -> bytes:
    try:
        content = bytes(split_frame(frame)[1])
    except CorruptData:
        content = None
    if content is None or sha3(content) != segment.content_hash:
        raise CorruptData(
            f"Segment {segment.sequence_index} of episode {segment.episode_id} does not match its "
            f"hash, so it was not returned. Run `intentlog check`, and restore the pack of batch "
            f"{segment.batch_id} from a backup.",
            episode_id=segment.episode_id,
        )
    return content
