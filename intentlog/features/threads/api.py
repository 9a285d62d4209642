"""The HTTP handlers for threads. Opening one and writing to it are intents."""

from collections.abc import Sequence

import msgspec

from intentlog.api.caller import Caller
from intentlog.api.router import Router
from intentlog.api.routes.erasure import erase_in_bulk
from intentlog.features.threads import reads, sql
from intentlog.features.threads.model import Message, MessageData, ThreadInfo
from intentlog.protocol.errors import NotFound
from intentlog.protocol.nodes import payload_of
from intentlog.protocol.rows import NO_EPISODE, NodeKey, NodeRow, SegmentRow
from intentlog.protocol.views import BulkErasureReport, BulkErasureRequest, Page
from intentlog.stores.content import by_size, key_of, read_content
from intentlog.stores.postgres import nodes, opaque_keys

router = Router()


@router.read(reads.GET_THREAD)
async def get_thread(caller: Caller, query: reads.ThreadQuery) -> ThreadInfo:
    if found := await sql.thread(caller.stores.database, caller.workspace_id, query.thread):
        return found
    raise NotFound(
        "This workspace has no such thread. `intentlog threads list` shows those it has."
    )


@router.read(reads.GET_LAST_ERASURE)
async def get_last_erasure(caller: Caller, query: reads.ThreadQuery) -> reads.LastErasure:
    database = caller.stores.database
    return reads.LastErasure(await sql.seconds_erased(database, caller.workspace_id, query.thread))


@router.read(reads.LIST_THREADS)
async def list_threads(caller: Caller, query: reads.ThreadsQuery) -> Page[ThreadInfo]:
    database, limit = caller.stores.database, query.limit
    found = await sql.threads(database, caller.workspace_id, query.cursor, limit)
    return Page(found, str(found[-1].episode_id) if len(found) == limit else None)


@router.read(reads.ERASE_THREAD)
async def erase_thread(caller: Caller, query: BulkErasureRequest) -> BulkErasureReport:
    """It is unreadable when this returns, and its key can be used again."""
    return await erase_in_bulk(caller, "thread", query)


@router.read(reads.FIND_KEYS)
async def find_keys(caller: Caller, query: reads.KeysQuery) -> reads.UsedKeys:
    database, workspace_id = caller.stores.database, caller.workspace_id
    threads = await sql.thread_ids(database, workspace_id, query.threads)
    episodes = await opaque_keys.episodes_opened(database, workspace_id, query.episodes)
    return reads.UsedKeys(list(threads), episodes)


@router.read(reads.FIND_MISSING)
async def find_missing(caller: Caller, query: reads.MissingQuery) -> reads.MissingRefs:
    database = caller.stores.database
    found = await sql.thread_ids(database, caller.workspace_id, [query.thread])
    thread_id = found.get(query.thread, NO_EPISODE)
    if not query.refs:
        return reads.MissingRefs([], await sql.count_written(database, thread_id, query.source))
    has = await sql.nodes_of_refs(database, thread_id, query.refs)
    return reads.MissingRefs([at for at, ref in enumerate(query.refs) if ref not in has], None)


@router.read(reads.READ_MESSAGES)
async def read_messages(caller: Caller, query: reads.RefsQuery) -> reads.Messages:
    keys = await sql.nodes_of_refs(caller.stores.database, query.thread_id, query.refs)
    if any(ref not in keys for ref in query.refs):
        raise _not_found()
    return await messages_at(caller, [keys[ref] for ref in query.refs])


@router.read(reads.READ_NODES)
async def read_nodes(caller: Caller, query: reads.NodesQuery) -> reads.Messages:
    return await messages_at(caller, query.nodes)


async def messages_at(caller: Caller, keys: Sequence[NodeKey]) -> reads.Messages:
    database = caller.stores.database
    found = await sql.content_rows(database, caller.workspace_id, set(keys))
    if any(key not in found for key in keys):
        raise _not_found()
    rows = next(by_size(found[key] for key in keys), ())
    contents = await read_content(caller.stores, rows)
    originals = {key_of(row): original for row in rows if (original := _original_of(row))}
    gone = await nodes.erased(database, set(originals.values()))
    caller.note_retrievals("get_messages", (row for row in rows if isinstance(row, SegmentRow)))
    return reads.Messages(
        [
            _message(row, None if gone and originals.get(key_of(row)) in gone else content)
            for row, content in zip(rows, contents, strict=True)
        ]
    )


def _original_of(row: SegmentRow | NodeRow) -> NodeKey | None:
    if isinstance(row, NodeRow) and row.type == MessageData.node_type:
        return payload_of(row, MessageData).original
    return None


def _message(row: SegmentRow | NodeRow, content: bytes | None) -> Message:
    head = (row.episode_id, row.node_id, row.type, row.agent)
    if content is None:
        return Message(*head, None, row.media_type)
    source = row.source if isinstance(row, NodeRow) else None
    metadata = msgspec.json.decode(row.metadata) if row.metadata else None
    return Message(*head, content, row.media_type, source, metadata)


def _not_found() -> NotFound:
    return NotFound("This workspace lacks one of these messages. None was returned.")
