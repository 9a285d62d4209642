"""The HTTP handlers for calls. Recording one is an intent."""

from collections.abc import Sequence
from uuid import UUID

from intentlog.api.caller import Caller
from intentlog.api.router import Router
from intentlog.api.routes.nodes import find_node
from intentlog.features.calls import reads, sql
from intentlog.features.calls.filters import cursor_after
from intentlog.features.calls.model import (
    CallInfo,
    CallTotals,
    Chain,
    ModelCall,
    ModelCallNode,
    ToolCallNode,
)
from intentlog.features.calls.rules import call_in
from intentlog.features.calls.shown import CHAIN_MAX, Link, ShownChange, apply
from intentlog.features.threads.sql import rows_of
from intentlog.protocol.errors import NotFound
from intentlog.protocol.nodes import payload_of
from intentlog.protocol.reads import EpisodeQuery, NodeQuery, TrailQuery
from intentlog.protocol.rows import NodeKey, NodeRow
from intentlog.protocol.views import Page
from intentlog.stores.content import by_size, key_of, read_content

router = Router()


@router.read(reads.FIND_CALLS)
async def find_calls(caller: Caller, query: reads.CallsQuery) -> Page[CallInfo]:
    """They are sorted by when they started. Erased ones are left out."""
    database = caller.stores.database
    found = await sql.find(database, caller.workspace_id, query)
    keys = [NodeKey(row.episode_id, row.node_id) for row in found]
    nodes = {
        key_of(row): row for row in await rows_of(database, caller.workspace_id, NodeRow, keys)
    }
    rows = next(by_size(nodes[key] for key in keys), ())
    last = found[len(rows) - 1] if len(found) == query.limit or len(rows) < len(found) else None
    views = [view for view in await _views(caller, rows) if view.model_call or view.tool_call]
    return Page(views, cursor_after(last.started_at, last.node_id) if last else None)


@router.read(reads.TOTAL_CALLS)
async def total_calls(caller: Caller, query: reads.CallFilter) -> CallTotals:
    """Its time grows with the number of calls that match, so give it a `since`."""
    return await sql.totals(caller.stores.database, caller.workspace_id, query)


@router.read(reads.LIST_CALLS)
async def list_calls(caller: Caller, query: TrailQuery) -> Page[CallInfo]:
    await caller.episode(query.episode_id)
    found = await sql.page(caller.stores.database, query.episode_id, query.cursor, query.limit)
    rows = next(by_size(found), ())
    more = len(found) == query.limit or len(rows) < len(found)
    return Page(await _views(caller, rows), str(rows[-1].position + 1) if more else None)


@router.read(reads.GET_CALL)
async def get_call(caller: Caller, query: NodeQuery) -> CallInfo:
    return await call_info(caller, NodeKey(query.episode_id, query.node_id))


async def call_info(caller: Caller, key: NodeKey) -> CallInfo:
    row = await find_node(caller, *key)
    if row.type not in (ModelCallNode.node_type, ToolCallNode.node_type):
        raise NotFound(f"Node {row.node_id} is of the type {row.type}, and is no call.")
    [view] = await _views(caller, [row])
    return view


@router.read(reads.GET_SHOWN)
async def get_shown(caller: Caller, query: NodeQuery) -> Chain:
    """The last link is this call's. `POST /v1/threads/nodes` reads the messages."""
    return await _chain(caller, NodeKey(query.episode_id, query.node_id))


@router.read(reads.GET_LAST_SHOWN)
async def get_last_shown(caller: Caller, query: EpisodeQuery) -> Chain:
    """A writer that has just started builds its next call on this."""
    await caller.episode(query.episode_id)
    return await last_chain(caller, query.episode_id)


async def last_chain(caller: Caller, episode_id: UUID) -> Chain:
    return await _chain(caller, await sql.last_model_call(caller.stores.database, episode_id))


async def _chain(caller: Caller, key: NodeKey | None) -> Chain:
    changes: list[tuple[NodeKey, ShownChange]] = []
    while key and len(changes) < CHAIN_MAX:
        row = await find_node(caller, *key, ModelCallNode.node_type)
        changes.append((key, payload_of(row, ModelCallNode).shown))
        key = changes[-1][1].base
    links: list[Link] = []
    for call, change in reversed(changes):
        links.append(Link(call, change.number, apply(change, links[-1].shown if links else [])))
    return Chain(links)


async def _views(caller: Caller, rows: Sequence[NodeRow]) -> list[CallInfo]:
    views = []
    for row, content in zip(rows, await read_content(caller.stores, rows), strict=True):
        call = call_in(row.type, content) if content else None
        both = (call, None) if isinstance(call, ModelCall) else (None, call)
        views.append(
            CallInfo(row.episode_id, row.node_id, row.type, row.agent, row.created_at, *both)
        )
    return views
