"""Counting and listing the intents in the queue. A client's copies of a write are one intent."""

import heapq
import zlib
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import NamedTuple
from uuid import UUID

import msgspec

from intentlog.protocol.entry_groups import is_group, members_of, split
from intentlog.protocol.errors import InvalidRequest
from intentlog.protocol.limits import MIB
from intentlog.protocol.operations.transaction import Content, Transaction
from intentlog.protocol.queue import PARTITIONS, Entry
from intentlog.protocol.views import Backlog
from intentlog.protocol.wire import Intent, parse_intent
from intentlog.stores.postgres.intent_history import Listed, Place
from intentlog.stores.redis import Partition, Queue, Sample

# What one count may read. A longer queue is sampled.
ENTRIES_READ_MAX = 8192
BYTES_READ_MAX = 64 * MIB

_SCAN_STEPS_MAX = 10


class QueueCount(NamedTuple):
    intents: Backlog
    entries: int
    estimated: bool
    strays: dict[str, int]  # The entries in each stray partition.


async def stray_lengths(queue: Queue) -> dict[str, int]:
    found, _ = await queue.strays(_SCAN_STEPS_MAX)
    return {name: length for name, length in found.items() if length}


async def count(queue: Queue) -> QueueCount:
    strays = await stray_lengths(queue)
    partitions: list[Partition] = [*range(PARTITIONS), *strays]
    lengths = await queue.lengths(partitions)
    # The shortest go first, and leave the rest of their share to the longer ones.
    waiting = sorted((name for name in partitions if lengths[name]), key=lambda name: lengths[name])
    entries_left, bytes_left, samples = ENTRIES_READ_MAX, BYTES_READ_MAX, []
    for done, partition in enumerate(waiting):
        shares = len(waiting) - done
        sample = await queue.sample(partition, entries_left // shares, bytes_left // shares)
        entries_left -= sample.entries_read
        bytes_left = max(bytes_left - sample.bytes_read, 0)
        samples.append(sample)
    intents = sum(map(intents_in, samples))
    oldest_seconds = (await queue.backlog(waiting)).oldest_seconds if intents else None
    return QueueCount(
        Backlog(intents, (oldest_seconds or 0) if intents else None),
        sum(sample.entries for sample in samples),
        any(sample.entries_read < sample.entries for sample in samples),
        strays,
    )


def intents_in(sample: Sample) -> int:
    """Take unread entries to be new intents as often as the last ones have no copy (Good-Turing).

    So the count is right when all entries differ, and when a few writes are sent over and over.
    """
    share_new = sample.tail_singles / sample.tail_entries if sample.tail_entries else 1
    return sample.intents + round((sample.entries - sample.entries_read) * share_new)


async def first_after(
    queue: Queue, older_than: float, after: Place | None, limit: int
) -> list[tuple[Place, Listed]]:
    """Return the first `limit` intents after a place, in the order in which they were queued."""
    found: list[tuple[Place, Listed]] = []
    partitions: list[Partition] = [*range(PARTITIONS), *await stray_lengths(queue)]
    for partition in partitions:
        full = len(found) + limit
        async for place, listed in in_partition(queue, partition):
            if len(found) == full or listed.age_seconds < older_than:
                break
            if after is None or place > after:
                found.append((place, listed))
        found = heapq.nsmallest(limit, found, key=lambda candidate: candidate[0])
    return found


async def in_partition(queue: Queue, partition: Partition) -> AsyncIterator[tuple[Place, Listed]]:
    """Yield each intent at its oldest copy.

    A place is made of the entry's id, so it stays the same when entries before it are answered.
    """
    tie_break, seen = zlib.crc32(str(partition).encode()) >> 8 << 8, set()
    async for entry in queue.peek(partition):
        for number, intent in _intents_of(entry.intent):
            intent_id, episode_id = intent.intent_id(), intent.episode
            if (intent_id, episode_id) not in seen:
                seen.add((intent_id, episode_id))
                place = Place(entry.time_ms, entry.sequence << 32 | tie_break | number)
                yield place, Listed(intent_id, episode_id, "queued", max(entry.age_seconds, 0))


async def has_transaction_for(queue: Queue, episode_id: UUID, older_than: float) -> bool:
    """Does an older transaction write to an episode? It waits in its first episode's partition."""
    if ((await queue.backlog()).oldest_seconds or 0) <= older_than:
        return False
    for partition in range(PARTITIONS):
        async for peeked in queue.peek(partition):
            if peeked.age_seconds <= older_than:
                break
            if any(isinstance(one.op, Transaction) for _, one in _intents_of(peeked.intent)):
                place = partition, f"{peeked.time_ms}-{peeked.sequence}".encode()
                if any(_writes_to(one.entry, episode_id) for one in await queue.reread([place])):
                    return True
    return False


def _writes_to(entry: Entry, episode_id: UUID) -> bool:
    with suppress(InvalidRequest):
        for member in split(entry):
            with suppress(ValueError, RecursionError):
                writes = msgspec.json.decode(member.content, type=Content)
                if any(write.episode == episode_id for write in writes):
                    return True
    return False


def _intents_of(field: bytes) -> list[tuple[int, Intent]]:
    """Return an entry's intents, numbered, and leave out those that are malformed."""
    found = []
    with suppress(InvalidRequest):
        texts = [bytes(m.intent) for m in members_of(field)] if is_group(field) else [field]
        for number, text in enumerate(texts):
            with suppress(InvalidRequest):
                found.append((number, parse_intent(text, 0)))
    return found
