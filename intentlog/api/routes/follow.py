"""The route that streams an episode's segments as they commit, and again as they are erased."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated, Any
from uuid import UUID

from fastapi import APIRouter, Header, Query, Request, Response

from intentlog.api.caller import Caller, Reader
from intentlog.api.capacity import usage_of
from intentlog.api.episode_watcher import EpisodeWatcher
from intentlog.api.event_stream import HEARTBEAT, Events, event, event_response
from intentlog.api.openapi import describe
from intentlog.api.routes.segments import segment_page
from intentlog.protocol.lifecycle import FIXED
from intentlog.protocol.limits import HEARTBEAT_SECONDS, NAME_CHARS_MAX, PAGE_ITEMS_MAX
from intentlog.protocol.nodes import Erasure
from intentlog.protocol.operation_types import AnySegmentType
from intentlog.protocol.operations.append import Retention
from intentlog.protocol.patterns import described
from intentlog.protocol.reads import AGENT_PATTERN, SegmentsQuery
from intentlog.protocol.views import EpisodeInfo, Page, Segment
from intentlog.stores.postgres import nodes, segments

router = APIRouter()

_CURSOR = described(r"^[0-9]{1,15}\.[0-9]{1,15}\.[0-9]{1,15}$", "the id of an earlier event")
_QUIET_HEARTBEATS_MAX = 12  # Before the token is checked again.


@dataclass
class _Cursor:
    """What a follower has had. It is each event's id."""

    next_index: int
    next_node: int = 0  # Erasures are nodes, and those before this position are reported.
    next_erased: int = 0  # The next index to report, of an erasure of the whole episode.

    def __str__(self) -> str:
        return f"{self.next_index}.{self.next_node}.{self.next_erased}"


@router.get("/v1/episodes/{episode_id}/follow")
@describe("Follow an episode, by server-sent events", Events[Segment])
async def follow(
    caller: Reader,
    request: Request,
    episode_id: UUID,
    start: Annotated[int, Query(ge=0, lt=10**15)] = 0,
    erasures: bool = True,
    forever: bool = False,
    type: AnySegmentType | None = None,
    agent: Annotated[str | None, Query(max_length=NAME_CHARS_MAX, pattern=AGENT_PATTERN)] = None,
    retention: Retention | None = None,
    last_event_id: Annotated[str | None, Header(pattern=_CURSOR)] = None,
) -> Response:
    """Each `segment` event has a segment. `end` is the last event, and `error` has a problem.

    If the stream stops before `end`, send the same request with `Last-Event-ID`.
    """
    await caller.episode(episode_id)
    usage, watcher = usage_of(request), request.app.state.watcher
    await usage.begin_stream(caller.workspace_id)
    cursor = _Cursor(*map(int, last_event_id.split("."))) if last_event_id else _Cursor(start)
    only = {"type": type, "agent": agent, "retention": retention}
    feed = _Feed(caller, episode_id, cursor, only)

    async def events() -> AsyncIterator[bytes]:
        while True:
            async with usage.turn(caller.workspace_id):
                await request.app.state.authenticator.check_again(caller.token.encode())
                info = await caller.episode(episode_id)
                had_all = cursor.next_index >= info.segment_count
                async for chunk in feed.read(info, erasures=erasures):
                    yield chunk
            if info.status not in FIXED or (forever and not info.erased_at):
                async for chunk in _heartbeats_until_change(watcher, info):
                    yield chunk
            elif had_all:  # Or it looks once more, so that erasures come last too.
                yield event("end", {})
                return

    return event_response(events())


async def _heartbeats_until_change(
    watcher: EpisodeWatcher, info: EpisodeInfo
) -> AsyncIterator[bytes]:
    for _ in range(_QUIET_HEARTBEATS_MAX):
        yield HEARTBEAT
        if await watcher.changes_within(info, HEARTBEAT_SECONDS):
            return


@dataclass
class _Feed:
    caller: Caller
    episode_id: UUID
    cursor: _Cursor
    only: dict[str, Any]

    async def read(self, info: EpisodeInfo, *, erasures: bool) -> AsyncIterator[bytes]:
        """Indexes have no gaps and commit in order, so all that `info` counts are readable."""
        cursor = self.cursor
        if erasures and cursor.next_index and cursor.next_node < info.node_count:
            async for chunk in self._erased():
                yield chunk
        cursor.next_node = max(cursor.next_node, info.node_count)
        async for chunk in self._range("next_index", info.segment_count - 1):
            yield chunk
        cursor.next_index = max(cursor.next_index, info.segment_count)

    async def _erased(self) -> AsyncIterator[bytes]:
        """Send again the segments that the follower has had, and that were erased since."""
        database, cursor = self.caller.stores.database, self.cursor
        after: int | None = cursor.next_node
        while after is not None:
            rows, after = await nodes.page(
                database, self.episode_id, Erasure.node_type, after, PAGE_ITEMS_MAX
            )
            for erasure in rows:
                if erasure.subject_id == self.episode_id:
                    async for chunk in self._range("next_erased", cursor.next_index - 1):
                        yield chunk
                cursor.next_node = erasure.position + 1
                node_id = erasure.subject_id
                one = await segments.by_id(database, self.episode_id, node_id) if node_id else None
                if one and (index := one.sequence_index) < cursor.next_index:
                    for segment in (await self._page(index, index)).items:
                        yield event("segment", segment, cursor)

    async def _range(self, counter: str, last: int) -> AsyncIterator[bytes]:
        """Send the segments from where one of the cursor's counters stands, and move it on."""
        while (first := getattr(self.cursor, counter)) <= last:
            page, events = await self._page(first, last), []
            for segment in page.items:
                setattr(self.cursor, counter, segment.sequence_index + 1)
                events.append(event("segment", segment, self.cursor))
            setattr(self.cursor, counter, int(page.next or last + 1))
            yield b"".join(events)

    async def _page(self, first: int, last: int) -> Page[Segment]:
        query = SegmentsQuery(self.episode_id, first, end=last, **self.only)
        return await segment_page(self.caller, query, last + 1)
