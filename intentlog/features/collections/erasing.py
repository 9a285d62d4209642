"""Erase every version of a document, and give up its writes that failed."""

from intentlog.api.caller import Caller
from intentlog.coordinator import internal_writes
from intentlog.features.collections import sql
from intentlog.features.collections.reads import DocumentErasure
from intentlog.features.documents.model import digest_of
from intentlog.features.documents.rules import PutDocument
from intentlog.protocol.errors import IntentlogError, Problem
from intentlog.protocol.limits import PAGE_ITEMS_MAX
from intentlog.protocol.operations.erase import Erase
from intentlog.protocol.rows import NodeKey
from intentlog.protocol.views import Page
from intentlog.recovery.resubmission import read_dead_letter
from intentlog.stores.postgres import dead_letters

_ROUNDS_MAX = 8


async def erase(caller: Caller, query: DocumentErasure) -> Page[NodeKey]:
    await _discard_dead_letters(caller, query)
    versions: dict[NodeKey, None] = {}
    for _ in range(_ROUNDS_MAX):  # A put may commit between a listing and its erasure.
        listed, count = await _erase_some(caller, query)
        versions |= dict.fromkeys(listed)
        if count in (0, PAGE_ITEMS_MAX):
            break
    return Page(list(versions), "more" if count == PAGE_ITEMS_MAX else None)


async def _discard_dead_letters(caller: Caller, query: DocumentErasure) -> None:
    """Or resubmitting one would bring the document back."""
    database, digest = caller.stores.database, digest_of(query.collection, (), query.id)
    after = None
    while letters := await sql.dead_letters(database, caller.workspace_id, after):
        for letter in letters:
            write = await read_dead_letter(caller.stores, letter)
            if write and isinstance(op := write.intent.op, PutDocument) and op.digest() == digest:
                await dead_letters.discard(database, letter)
        after = letters[-1]


async def _erase_some(caller: Caller, query: DocumentErasure) -> tuple[list[NodeKey], int]:
    """Return some versions, all now erased, and how many of them this erased."""
    digest, workspace_id = digest_of(query.collection, (), query.id), caller.workspace_id
    left = await sql.versions_left(caller.stores.database, workspace_id, digest, PAGE_ITEMS_MAX)
    why = (query.authority, query.request_id)
    writes = [
        internal_writes.new_write(
            caller.token_id, workspace_id, episode_id, Erase(*why, node_id, query.by)
        )
        for (episode_id, node_id), is_erased in left
        if not is_erased
    ]
    for result in await internal_writes.submit_in_time(caller.stores, writes):
        if isinstance(result, Problem):
            raise IntentlogError.from_problem(result)
    return [key for key, _ in left], len(writes)
