"""Find a conversation's thread, and which of its messages earlier imports have recorded."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeVar
from uuid import UUID

from intentlog import Client, EpisodeInfo
from intentlog.transcripts import first_release
from intentlog.transcripts.conversation import Conversation, Message
from intentlog.transcripts.identity import Identity

T = TypeVar("T")

SOURCE = "import"

_AT_ONCE = 2048
_CANDIDATES_MAX = 8


@dataclass
class Plan:
    conversation: Conversation
    identity: Identity
    thread: str  # Its key.
    is_new: bool = True
    earlier: EpisodeInfo | None = None  # The first release's episode of it...
    earlier_count: int = 0  # ...and how many of its messages that holds.
    has: bytearray = field(default_factory=bytearray)  # For each of `wanted`, if the thread has it.

    def wanted(self) -> Iterator[tuple[UUID, Message]]:
        """Yield the messages that belong in the thread, with their refs."""
        left = self.earlier_count
        for ref, message in zip(self.identity.refs(), self.conversation, strict=True):
            if left and message.in_first_release:
                left -= 1
            else:
                yield ref, message

    def missing(self) -> Iterator[tuple[UUID, Message]]:
        return (one for at, one in enumerate(self.wanted()) if self.is_new or not self.has[at])


async def plan(client: Client, conversation: Conversation, identity: Identity) -> Plan:
    candidates: list[str] = []
    own_key, earlier_id, earlier_count = "", None, 0
    episode_keys = enumerate(_first_release_keys(conversation), 1 + bool(conversation.system))
    thread_keys = identity.thread_keys()
    while True:
        threads = list(islice(thread_keys, _AT_ONCE))
        counts = {key: count for count, key in islice(episode_keys, _AT_ONCE)}
        if not (threads or counts):
            break
        used = await client.threads._earlier(threads, list(counts))
        own_key = threads[-1] if threads else own_key
        candidates = (candidates + used.threads)[-_CANDIDATES_MAX:]
        for key, episode_id in used.episodes.items():
            if counts[key] > conversation.repeats:
                earlier_id, earlier_count = episode_id, counts[key]
        if len(threads) < _AT_ONCE and len(counts) < _AT_ONCE:
            break
    found = Plan(conversation, identity, own_key)
    if earlier_id:
        found.earlier = await client.episode(earlier_id).info()
        found.earlier_count = min(earlier_count, found.earlier.segment_count)
        if found.earlier.erased_at:  # What it lacked was erased with it.
            found.earlier_count = earlier_count
    for key in reversed(candidates):
        found.has = await _has(client, key, found)
        if key == own_key or await _goes_on(client, key, found.has):
            found.thread, found.is_new = key, False
            break
    return found


async def _has(client: Client, thread: str, plan: Plan) -> bytearray:
    has = bytearray()
    for refs in _chunks(ref for ref, _ in plan.wanted()):
        missing = set((await client.threads._missing(thread, SOURCE, refs)).positions)
        has += bytes(at not in missing for at in range(len(refs)))
    return has


async def _goes_on(client: Client, thread: str, has: bytearray) -> bool:
    """Does the thread hold nothing but the start of the conversation, or else all of it?"""
    return all(has) or (await client.threads._missing(thread, SOURCE, [])).written == sum(has)


def _first_release_keys(conversation: Conversation) -> Iterator[str]:
    messages = islice(conversation, bool(conversation.system), None)
    return first_release.episode_keys(
        (message.content for message in messages if message.in_first_release),
        conversation.system.content if conversation.system else None,
        conversation.first_release_id,
        conversation.copy_number,
    )


def _chunks(items: Iterable[T]) -> Iterator[list[T]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, _AT_ONCE)), [])
