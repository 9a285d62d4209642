"""The routes that read segments (§10), each of which leaves a retrieval record (§11.1)."""

from collections import defaultdict
from collections.abc import Sequence
from uuid import UUID

import msgspec
from msgspec import UNSET
from msgspec.structs import replace

from intentlog.api.caller import Caller
from intentlog.api.router import Router
from intentlog.coordinator.search.queries import find
from intentlog.protocol.errors import NotFound
from intentlog.protocol.operations.append import Reference
from intentlog.protocol.reads import (
    GET_SEGMENT,
    LIST_SEGMENTS,
    SEARCH,
    OneSegmentQuery,
    SegmentsQuery,
)
from intentlog.protocol.rows import SegmentRow
from intentlog.protocol.search import Ranking, SearchRequest
from intentlog.protocol.views import Page, Segment, SegmentQuery, SegmentRef
from intentlog.stores.connections import Stores
from intentlog.stores.content import key_of, read_content
from intentlog.stores.postgres import plain_hashes, segments, supersessions
from intentlog.stores.thread_pool import in_thread

router = Router()


@router.read(LIST_SEGMENTS)
async def list_segments(caller: Caller, query: SegmentsQuery) -> Page[Segment]:
    """`cursor`, `end` and `snapshot` are sequence indexes, and inclusive.

    `tail` keeps only the last so many that match. `actor` goes into the retrieval record.
    With `parse`, a chat message of any format also has `parsed`: its role and parts.
    """
    info = await caller.episode(query.episode_id)
    return await segment_page(caller, query, info.segment_count)


async def segment_page(caller: Caller, query: SegmentsQuery, count: int) -> Page[Segment]:
    """Read among the first `count` segments of an episode that is known to be the caller's."""
    episode_id, end, snapshot = query.episode_id, query.end, query.snapshot
    wanted = SegmentQuery(
        query.cursor, end, snapshot, query.tail, query.type, query.agent, query.retention
    )
    last = min(bound for bound in (count - 1, end, snapshot) if bound is not None)
    rows, after = await segments.page(caller.stores.database, episode_id, wanted, last, query.limit)
    items = await segment_views(caller.stores, rows, snapshot)
    if query.parse:
        items = await in_thread(lambda: [replace(s, parsed=s.message or UNSET) for s in items])
    tool = "get_episode_spine" if query.tail else "get_segment_range"
    ids = [row.node_id for row in rows]
    caller.retrievals.add(episode_id, caller.token_id, query.actor, tool, wanted, ids, snapshot)
    return Page(items, None if after is None else str(after))


@router.read(GET_SEGMENT)
async def get_segment(caller: Caller, query: OneSegmentQuery) -> Segment:
    episode_id, node_id, snapshot = query.episode_id, query.node_id, query.snapshot
    await caller.episode(episode_id)
    row = await segments.by_id(caller.stores.database, episode_id, node_id)
    if row is None or (snapshot is not None and row.sequence_index > snapshot):
        within = "" if snapshot is None else " in this snapshot"
        raise NotFound(
            f"Episode {episode_id} has no segment {node_id}{within}.",
            rule="§10",
            episode_id=episode_id,
        )
    [segment] = await segment_views(caller.stores, [row], snapshot)
    tool = "get_segment_by_id"
    caller.retrievals.add(episode_id, caller.token_id, query.actor, tool, {}, [node_id], snapshot)
    return segment


@router.read(SEARCH)
async def search(caller: Caller, query: SearchRequest) -> Ranking:
    """The best `limit` hits, best first. Pass `next` as `cursor` for more.

    Only what is current is returned, unless `include_outdated` is true.
    """
    ranking = await find(caller.search, caller.workspace_id, query)
    by_episode = defaultdict[UUID, dict[UUID, None]](dict)
    for hit in ranking.items:
        own = [hit.node_id] if hit.is_segment else []
        if shown := own + [turn.node_id for turn in (*hit.before, *hit.after)]:
            by_episode[hit.episode_id] |= dict.fromkeys(shown)
    for episode_id, ids in by_episode.items():
        caller.retrievals.add(episode_id, caller.token_id, None, "search", {}, list(ids), None)
    return ranking


async def segment_views(
    stores: Stores, rows: Sequence[SegmentRow], snapshot: int | None
) -> list[Segment]:
    read = list(zip(rows, await read_content(stores, rows), strict=True))
    hidden = await plain_hashes.hidden(stores.database, [row for row, got in read if got is None])
    replaced = await supersessions.superseded_by(stores.database, list(map(key_of, rows)))
    if snapshot is not None:  # It sees nothing that its own episode has gained since (§10.4).
        replaced = {
            key: by
            for key, by in replaced.items()
            if by.episode_id != key.episode_id or by.sequence_index <= snapshot
        }
    return [
        _segment(row, content, row.node_id in hidden, replaced.get(key_of(row)))
        for row, content in read
    ]


def _segment(
    row: SegmentRow, content: bytes | None, hash_hidden: bool, superseded_by: SegmentRef | None
) -> Segment:
    erased = content is None
    return Segment(
        episode_id=row.episode_id,
        node_id=row.node_id,
        intent_id=row.intent_id,
        type=row.type,
        agent=row.agent,
        media_type=row.media_type,
        metadata=msgspec.json.decode(row.metadata) if row.metadata and not erased else None,
        created_at=row.created_at,
        erased=erased,
        content=content,
        sequence_index=row.sequence_index,
        content_hash="" if hash_hidden else row.content_hash.hex(),
        salt=None if erased else row.hash_salt,
        retention="EPHEMERAL" if row.ephemeral else "PERSISTENT",
        references=msgspec.json.decode(row.reference_list or "[]", type=list[Reference]),
        claimed_at_ms=row.claimed_at_ms,
        superseded_by=superseded_by,
    )
