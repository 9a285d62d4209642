"""A passage's point in the index: its id and payload, and its deletion after an erasure."""

import hmac
from uuid import UUID, uuid5

from more_itertools import chunked

from intentlog.protocol.generic.encoding import milliseconds
from intentlog.protocol.rows import NodeKey, NodeRow, SegmentRow
from intentlog.stores.index.contract import LAYOUT_1, Index, Owner, Place
from intentlog.stores.postgres import erasure_progress, indexing, nodes
from intentlog.stores.postgres.database import Database
from intentlog.stores.postgres.erasure_progress import ErasureGroup
from intentlog.stores.postgres.search_sources import SourceRow

_PAGE = 1024
_NODES_AT_ONCE = 256


def first_place(workspace_id: int, row: SourceRow, layout: int) -> Place:
    """Return the place of a row's first passage."""
    times = (row.agent, row.type, milliseconds(row.created_at))
    node_id = None if layout == LAYOUT_1 else row.node_id
    return Place(workspace_id, row.episode_id, sequence_index_of(row), 0, *times, node_id)


def sequence_index_of(row: SourceRow) -> int:
    if isinstance(row, SegmentRow):
        return row.sequence_index
    return row.segment_count if isinstance(row, NodeRow) else 0


def point_id(place: Place) -> UUID:
    """The same passage always gets the same id, so indexing it again changes nothing."""
    episode_id, source = place.source
    return uuid5(episode_id, f"{source}/{place.passage}")


def tag(kind: str, secret: bytes, value: str) -> str:
    """Return a tag that confirms no guess at its value to someone who has only the index."""
    digest = hmac.digest(secret, f"\0{kind}{value}".encode(errors="replace"), "sha256")
    return kind + digest[:12].hex()


async def erase_points(database: Database, index: Index) -> list[ErasureGroup]:
    """Delete the points of the erasures that are due, and return those that had some."""
    due, found = await erasure_progress.points_due(database), []
    layouts = {
        collection: row.layout
        for row in (await indexing.every(database) if due else ())
        for collection in row.every_collection()
        if await index.read_mark(collection) is not None
    }
    for work in due:
        deleted = [await _erase(database, index, *each, work) for each in layouts.items()]
        await erasure_progress.mark_points_deleted(database, work)
        found += [work] if any(deleted) else []
    return found


async def _erase(
    database: Database, index: Index, collection: str, layout: int, work: ErasureGroup
) -> int:
    owners, only = [Owner(work.episode_id)], None
    if not work.whole and layout == LAYOUT_1:  # Its points name a segment by position alone.
        keys = [NodeKey(work.episode_id, node_id) for node_id in work.subject_ids]
        only = {segment.sequence_index for segment in await nodes.segments(database, keys)}
    elif not work.whole:
        owners = [Owner(work.episode_id, ids) for ids in chunked(work.subject_ids, _NODES_AT_ONCE)]
    deleted = 0
    for owner in owners:
        after = None
        while page := await index.scroll(collection, after=after, limit=_PAGE, owner=owner):
            ids = [id_ for id_, place in page if only is None or place.sequence_index in only]
            await index.delete(collection, ids)
            deleted, after = deleted + len(ids), page[-1][0]
    return deleted
