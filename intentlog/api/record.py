"""The routes of the record."""

from collections.abc import AsyncIterator
from typing import Annotated
from uuid import UUID

import msgspec
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from intentlog.api.requests import Reader, Writer, json_response, read_body
from intentlog.protocol import proof
from intentlog.protocol.errors import NotSealed, TooLarge
from intentlog.protocol.limits import (
    INTENT_BYTES_MAX,
    PAGE_ITEMS_MAX,
    REQUEST_BYTES_MAX,
    REQUEST_ENTRIES_MAX,
)
from intentlog.protocol.rows import SegmentRow
from intentlog.protocol.views import Page, SearchRequest, Segment
from intentlog.protocol.wire import WriteRequest, WriteResponse
from intentlog.stores.content import read_content
from intentlog.stores.postgres import reads
from intentlog.stores.postgres.database import Database

router = APIRouter(prefix="/v1")

Limit = Annotated[int, Query(ge=1, le=PAGE_ITEMS_MAX)]


@router.post("/intents")
async def write(caller: Writer, request: Request) -> Response:
    entries = (await read_body(request, WriteRequest, REQUEST_BYTES_MAX)).entries
    if len(entries) > REQUEST_ENTRIES_MAX:
        raise TooLarge(
            f"The request has {len(entries):,} entries, and the limit is {REQUEST_ENTRIES_MAX:,}. "
            "Nothing was written. Split it."
        )
    return json_response(WriteResponse(await caller.relay.write(caller.token, entries)))


@router.get("/episodes")
async def list_episodes(caller: Reader, cursor: UUID | None = None, limit: Limit = 100) -> Response:
    database = caller.stores.database
    found = await reads.episodes(database, caller.workspace_id, before=cursor, limit=limit)
    return json_response(Page(found, str(found[-1].episode_id) if len(found) == limit else None))


@router.get("/episodes/{episode_id}")
async def get_episode(caller: Reader, episode_id: UUID) -> Response:
    return json_response(
        await reads.episode(caller.stores.database, caller.workspace_id, episode_id)
    )


@router.get("/episodes/{episode_id}/segments")
async def list_segments(
    caller: Reader,
    episode_id: UUID,
    cursor: Annotated[int, Query(ge=0, lt=1 << 53)] = 0,
    limit: Limit = PAGE_ITEMS_MAX,
) -> Response:
    database = caller.stores.database
    info = await reads.episode(database, caller.workspace_id, episode_id)
    limit = min(limit, info.segment_count - cursor)
    rows = await reads.segments(database, episode_id, cursor, limit) if limit > 0 else []
    items = list(map(_segment, rows, await read_content(caller.stores, rows)))
    end = cursor + len(rows)
    return json_response(Page(items, str(end) if end < info.segment_count else None))


@router.get("/episodes/{episode_id}/intents/{intent_id}")
async def get_intent(caller: Reader, episode_id: UUID, intent_id: UUID) -> Response:
    database = caller.stores.database
    return json_response(await reads.intent(database, caller.workspace_id, episode_id, intent_id))


@router.get("/episodes/{episode_id}/proof")
async def get_proof(caller: Reader, episode_id: UUID, profile: proof.Profile = "full") -> Response:
    info = await reads.episode(caller.stores.database, caller.workspace_id, episode_id)
    if info.seal is None:
        raise NotSealed(
            f"Episode {episode_id} is {info.status}, and only a sealed episode has a proof. "
            "An episode is sealed soon after it is finished, if it has a segment.",
            episode_id=episode_id,
        )
    head = proof.proof_head(episode_id, info.title, info.seal, profile)
    if profile == "attested":
        return json_response(head)
    document = _full_proof(caller.stores.database, episode_id, head)
    return StreamingResponse(document, media_type="application/json")


@router.post("/search")  # Not GET: a query is content, and URLs end up in proxies' logs.
async def search(caller: Reader, request: Request) -> Response:
    asked = await read_body(request, SearchRequest, INTENT_BYTES_MAX)
    hits = await caller.search.find(
        caller.workspace_id, asked.query, episode_id=asked.episode_id, limit=asked.limit
    )
    return json_response(Page(hits, None))


def _segment(row: SegmentRow, content: bytes) -> Segment:
    return Segment(
        row.sequence_index,
        row.node_id,
        row.intent_id,
        row.type,
        row.agent,
        row.media_type,
        msgspec.json.decode(row.metadata) if row.metadata else None,
        row.content_hash.hex(),
        row.created_at,
        row.claimed_at_ms,
        content,
    )


async def _full_proof(
    database: Database, episode_id: UUID, head: dict[str, object]
) -> AsyncIterator[bytes]:
    """Write the document around its list of segments, which goes out a page at a time."""
    stored = proof.stored_besides_segments() | {"segments": []}
    yield msgspec.json.encode(head | {"stored": stored}).removesuffix(b"]}}")
    comma = b""
    async for leaves in reads.leaves(database, episode_id):
        yield comma + msgspec.json.encode(list(map(proof.stored_segment, leaves)))[1:-1]
        comma = b","
    yield b"]}}"
