"""The feed's routes: a page at a time, or a stream of server-sent events."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Header, Query, Request, Response

from intentlog.api.caller import Caller, Reader
from intentlog.api.capacity import usage_of
from intentlog.api.event_stream import HEARTBEAT, Events, event, event_response
from intentlog.api.openapi import describe
from intentlog.api.router import Router
from intentlog.features.changes import sql
from intentlog.features.changes.cursor import CURSOR_PATTERN, Cursor
from intentlog.features.changes.model import Change
from intentlog.features.changes.pages import FeedPage, read_page
from intentlog.features.changes.reads import FOLLOW_PATH, LIST_CHANGES, ChangesQuery
from intentlog.protocol.limits import HEARTBEAT_SECONDS, PAGE_ITEMS_MAX
from intentlog.protocol.views import Page

router = Router()

_QUIET_HEARTBEATS_MAX = 12  # Before the token is checked again.


@router.read(LIST_CHANGES)
async def list_changes(caller: Caller, query: ChangesQuery) -> Page[Change]:
    """`next` is null once there is no more for now. To go on later, keep the last `cursor`."""
    page = await _read(caller, Cursor.parse(query.cursor), query.limit)
    return Page(page.changes, str(page.end) if page.more else None)


@router.get(FOLLOW_PATH)
@describe("Follow the workspace's changes, by server-sent events", Events[Change])
async def follow_changes(
    caller: Reader,
    request: Request,
    cursor: Annotated[str | None, Query(pattern=CURSOR_PATTERN)] = None,
    forever: bool = False,
    last_event_id: Annotated[str | None, Header(pattern=CURSOR_PATTERN)] = None,
) -> Response:
    """Each `change` event has a change, with its cursor as the id. `error` has a problem.

    `end` comes once there is no more for now, unless `forever` is true. If the stream stops before
    `end`, send the same request with `Last-Event-ID`.
    """
    usage, state, workspace_id = usage_of(request), request.app.state, caller.workspace_id
    await usage.begin_stream(workspace_id)

    async def events(at: Cursor) -> AsyncIterator[bytes]:
        while True:
            async with usage.turn(workspace_id):
                await state.authenticator.check_again(caller.token.encode())
                page = await _read(caller, at, PAGE_ITEMS_MAX)
                at, more = page.end, page.more
                yield b"".join(event("change", c, c.cursor) for c in page.changes)
                del page  # A stream that waits is allowed no memory.
            if more:
                continue
            if not forever:
                yield event("end", {})
                return
            seen = sql.Seen(workspace_id, at.number)
            for _ in range(_QUIET_HEARTBEATS_MAX):
                yield HEARTBEAT
                if await state.watcher.changes_within(seen, HEARTBEAT_SECONDS, sql.grown):
                    break

    return event_response(events(Cursor.parse(last_event_id or cursor)))


async def _read(caller: Caller, cursor: Cursor, limit: int) -> FeedPage:
    page = await read_page(caller.stores, caller.workspace_id, cursor, limit)
    caller.note_retrievals("get_changes", page.segments)
    return page
