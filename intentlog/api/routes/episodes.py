"""The routes that accept writes, list episodes, and make opaque episode keys."""

from typing import Annotated

import msgspec
from fastapi import Request, Response

from intentlog.api.bodies import json_response, read_body
from intentlog.api.caller import Caller, needs
from intentlog.api.capacity import usage_of
from intentlog.api.openapi import describe
from intentlog.api.router import Router
from intentlog.protocol.errors import TooLarge
from intentlog.protocol.id_prefix import Matches
from intentlog.protocol.limits import REQUEST_BYTES_MAX, REQUEST_ENTRIES_MAX
from intentlog.protocol.operation_types import OPERATIONS
from intentlog.protocol.reads import (
    FIND_EPISODES,
    FIND_IDS,
    GET_EPISODE,
    GET_INTENT,
    LIST_EPISODES,
    OPAQUE_KEY,
    EpisodeFilter,
    EpisodeQuery,
    EpisodesQuery,
    IdsQuery,
    IntentQuery,
)
from intentlog.protocol.views import EpisodeInfo, IntentInfo, Page
from intentlog.protocol.wire import EpisodeKey, WriteRequest, WriteResponse, trace_fields
from intentlog.stores.postgres import id_prefixes, opaque_keys, reads

router = Router()

_WRITE_SCOPES = dict.fromkeys(operation.scope for operation in OPERATIONS if operation.scope)
AnyWriter = Annotated[Caller, needs(*_WRITE_SCOPES)]

_ENVELOPE = dict[str, list[dict[str, msgspec.Raw]]]  # So that a bad intent fails alone.


@router.post("/v1/intents")
@describe("Write intents", WriteResponse, body=WriteRequest)
async def write(caller: AnyWriter, request: Request, early: bool = False) -> Response:
    """Each entry is answered by itself, with a receipt or a problem, and needs its own scope.

    The answers are those that came within 10 s, in order. Send the other entries again.
    With `early`, the reply comes sooner if some are answered and then none is for 1 s.
    """
    entries = (await read_body(request, WriteRequest, REQUEST_BYTES_MAX, _ENVELOPE)).entries
    if len(entries) > REQUEST_ENTRIES_MAX:
        raise TooLarge(
            f"The request has {len(entries):,} entries, and the limit is {REQUEST_ENTRIES_MAX:,}. "
            "Nothing was written. Split it."
        )
    trace, end_turn = trace_fields(request.headers), usage_of(request).end_turn
    answers = await caller.relay.write(
        caller.token, entries, trace, early=early, on_queued=end_turn
    )
    return json_response(WriteResponse(answers))


@router.read(LIST_EPISODES)
async def list_episodes(caller: Caller, query: EpisodesQuery) -> Page[EpisodeInfo]:
    """With `proposed`, only those whose seal waits for witnesses."""
    only = EpisodeFilter(proposed=query.proposed, cursor=query.cursor, limit=query.limit)
    return await _page(caller, only)


@router.read(FIND_EPISODES)
async def find_episodes(caller: Caller, query: EpisodeFilter) -> Page[EpisodeInfo]:
    """An episode must match every field that is given. A thread's include its erased ones."""
    return await _page(caller, query)


async def _page(caller: Caller, only: EpisodeFilter) -> Page[EpisodeInfo]:
    found = await reads.episodes(caller.stores.database, caller.workspace_id, only)
    return Page(found, str(found[-1].episode_id) if len(found) == only.limit else None)


@router.read(GET_EPISODE)
async def get_episode(caller: Caller, query: EpisodeQuery) -> EpisodeInfo:
    return await caller.episode(query.episode_id)


@router.read(GET_INTENT)
async def get_intent(caller: Caller, query: IntentQuery) -> IntentInfo:
    database = caller.stores.database
    return await reads.intent(database, caller.workspace_id, query.episode_id, query.intent_id)


@router.read(FIND_IDS)
async def find_ids(caller: Caller, query: IdsQuery) -> Matches:
    """Returns up to five. With `episode_id` they are its segments and other nodes."""
    database = caller.stores.database
    if query.episode_id is None:
        return Matches(await id_prefixes.episodes(database, caller.workspace_id, query.prefix))
    await caller.episode(query.episode_id)
    return Matches(await id_prefixes.nodes(database, query.episode_id, query.prefix))


@router.read(OPAQUE_KEY)
async def opaque_key(caller: Caller, query: EpisodeKey) -> EpisodeKey:
    """The answer is the same each time in one workspace. Nothing is stored."""
    database = caller.stores.database
    return EpisodeKey(await opaque_keys.for_key(database, caller.workspace_id, query.key))
