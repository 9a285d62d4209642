"""Read one page of a workspace's feed from the stores."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from more_itertools import constrained_batches

from intentlog.api.routes.nodes import node_views
from intentlog.api.routes.segments import segment_views
from intentlog.features.changes import rules, sql
from intentlog.features.changes.cursor import Cursor
from intentlog.features.changes.documents import document_change
from intentlog.features.changes.model import Change
from intentlog.features.changes.rules import Step
from intentlog.features.documents.model import SEGMENT_TYPE as DOCUMENT
from intentlog.protocol.limits import PAGE_BYTES_MAX
from intentlog.protocol.rows import NodeRow, SegmentRow
from intentlog.stores.connections import Stores
from intentlog.stores.postgres import reads
from intentlog.stores.thread_pool import in_thread


class FeedPage(NamedTuple):
    changes: list[Change]
    segments: list[SegmentRow]  # Those that were read.
    end: Cursor
    more: bool  # If False, it reaches all that had committed when the read began.


async def read_page(stores: Stores, workspace_id: int, cursor: Cursor, limit: int) -> FeedPage:
    database = stores.database
    more_pending = await sql.number_pending(database, workspace_id)
    # One more, since the cursor's own entry may have nothing left.
    found = await sql.entries(database, workspace_id, cursor.number, limit + 1)
    if not (entries := rules.unread(found, cursor)):
        return FeedPage([], [], cursor, more_pending)
    rows = await sql.rows(database, *rules.ranges(entries, limit))
    first = list(islice(rules.steps(entries, rows), limit))
    steps = next(constrained_batches(first, PAGE_BYTES_MAX, get_len=_size, strict=False))
    segments = [step.row for step in steps if isinstance(step.row, SegmentRow)]
    more = more_pending or len(first) == limit or len(steps) < len(first)
    return FeedPage(await _changes(stores, steps, segments), segments, steps[-1].cursor, more)


def _size(step: Step) -> int:
    if (row := step.row) is None:
        return 0
    if isinstance(row, NodeRow):
        return (row.frame_length or len(row.metadata or "")) + len(row.payload)
    return row.frame_length * (2 if row.type == DOCUMENT else 1)  # It is sent decoded too.


async def _changes(
    stores: Stores, steps: Sequence[Step], segment_rows: Sequence[SegmentRow]
) -> list[Change]:
    """Read content as any other route does, which leaves out what is erased."""
    database = stores.database
    # Before the content, so that a version whose row is gone is then seen to be erased.
    documents = [row.node_id for row in segment_rows if row.type == DOCUMENT]
    versions = await sql.document_versions(database, documents)
    node_rows = [step.row for step in steps if isinstance(step.row, NodeRow)]
    segments = iter(await segment_views(stores, segment_rows, None) if segment_rows else ())
    nodes = iter(await node_views(stores, node_rows) if node_rows else ())
    whole = list({step.episode_id for step in steps if step.row is None})
    infos = await reads.episodes_by_id(database, whole) if whole else ()
    episodes = {info.episode_id: info for info in infos}

    def change(step: Step) -> Change:
        kind, episode_id, cursor = step.kind, step.episode_id, str(step.cursor)
        if step.row is None:
            return Change(kind, episode_id, cursor, episode=episodes[episode_id])
        if isinstance(step.row, NodeRow):
            return Change(kind, episode_id, cursor, node=next(nodes))
        segment, document = next(segments), None
        if version := versions.get(segment.node_id):
            kind, document = document_change(segment, *version)
        return Change(kind, episode_id, cursor, segment=segment, document=document)

    if versions:  # There may be megabytes of JSON to decode.
        return await in_thread(lambda: list(map(change, steps)))
    return list(map(change, steps))
