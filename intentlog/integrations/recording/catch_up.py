"""Read what other writers have added to a thread, to know which of its messages are recorded."""

from collections import deque
from typing import NamedTuple
from uuid import UUID

from intentlog import EpisodeInfo, Node, Segment, SyncClient, ThreadInfo
from intentlog.features.threads.items import Mark, mark_of
from intentlog.integrations.recording.history import REMEMBERED_MAX, History
from intentlog.protocol.rows import NodeKey


class Counts(NamedTuple):
    segments: int = 0
    nodes: int = 0


class _Found(NamedTuple):
    position: tuple[int, int, int]  # Sorts an episode's segments and other nodes into one order.
    mark: Mark
    agent: str
    node: NodeKey


class Follower:
    """Keeps a `History` level with the record. Every call may block."""

    def __init__(self, client: SyncClient) -> None:
        self.history = History()
        self._client = client
        self._version: tuple[UUID, int] | None = None  # The thread's id, and its erasures.
        self._episode_id: UUID | None = None  # The newest that was read...
        self._read = self._expected = Counts()  # ...how far, and what our own writes have added.

    def count_own(self, episode_id: UUID, *, is_segment: bool) -> None:
        if episode_id == self._episode_id:
            segments, nodes = self._expected
            self._expected = Counts(segments + is_segment, nodes + (not is_segment))

    def start_again(self) -> None:
        self._version = None

    def catch_up(self, thread: ThreadInfo) -> bool:
        """Return whether it had to read all again, as it must after an erasure."""
        afresh = self._version != (version := (thread.thread_id, thread.erasure_count))
        known_id = None if afresh else self._episode_id
        found: list[_Found] = []
        newest = None
        for info in self._client.episodes(thread=thread.key):
            newest, is_known = newest or info, info.episode_id == known_id
            if not (is_known and _counts(info) == self._expected):
                found = self._marks(info, self._read if is_known else Counts()) + found
            if is_known or len(found) >= REMEMBERED_MAX:
                break
        if afresh:
            self.history = History()
        for _, mark, agent, node in found:
            self.history.add(mark, agent, None, node)
        if newest:
            self._version, self._episode_id = version, newest.episode_id
            self._read = self._expected = _counts(newest)
        return afresh

    def _marks(self, info: EpisodeInfo, start: Counts) -> list[_Found]:
        episode, found = self._client.episode(info.episode_id), list[_Found]()
        first = max(start.segments, info.segment_count - 2 * REMEMBERED_MAX)
        segments = episode.segments(first) if first < info.segment_count else ()
        entries = (
            episode.nodes("context", start=start.nodes) if start.nodes < info.node_count else ()
        )
        for source in (segments, entries):
            marks = (
                _Found(_position(each), mark, each.agent, NodeKey(each.episode_id, each.node_id))
                for each in source
                if (mark := mark_of(each))
            )
            found += deque(marks, REMEMBERED_MAX)
        return sorted(found, key=lambda one: one.position)


def _counts(info: EpisodeInfo) -> Counts:
    return Counts(info.segment_count, info.node_count)


def _position(stored: Segment | Node) -> tuple[int, int, int]:
    if isinstance(stored, Node):
        return stored.segment_count, 0, stored.position
    return stored.sequence_index, 1, 0
