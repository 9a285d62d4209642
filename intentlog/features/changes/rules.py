"""Turn the feed's entries into single changes, in each episode's own order."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar
from uuid import UUID

from intentlog.features.changes.cursor import Cursor
from intentlog.features.changes.model import ChangeKind, UnknownCursor
from intentlog.features.changes.progress import Entry, Progress, Stage
from intentlog.protocol.errors import CorruptData
from intentlog.protocol.nodes import Erasure
from intentlog.protocol.rows import EpisodeRow, NodeRow, SegmentRow

T = TypeVar("T")


class Range(NamedTuple):
    """Some of an episode's segments, or of its other nodes."""

    episode_id: UUID
    start: int
    stop: int  # Exclusive.


class Rows(NamedTuple):
    episodes: Mapping[UUID, EpisodeRow]
    segments: Mapping[tuple[UUID, int], SegmentRow]  # By episode and sequence index.
    nodes: Mapping[tuple[UUID, int], NodeRow]  # By episode and position.


class Step(NamedTuple):
    """A change, before its content is read."""

    kind: ChangeKind
    episode_id: UUID
    cursor: Cursor
    row: SegmentRow | NodeRow | None


def unread(entries: Sequence[Entry], cursor: Cursor) -> list[Entry]:
    """Return what follows the cursor, given the entries from its own on."""
    if cursor == Cursor():
        return list(entries)
    own = entries[0] if entries else None
    if not (
        own
        and (own.number, own.nonce) == (cursor.number, cursor.nonce)
        and own.before.within(cursor.progress)
        and cursor.progress.within(own.after)
    ):
        raise UnknownCursor(
            "This workspace's feed has no such cursor. It is from another workspace, or from "
            "before Postgres was restored. Discard the copy, and read again with no cursor."
        )
    rest = [] if cursor.progress == own.after else [own._replace(before=cursor.progress)]
    return [*rest, *entries[1:]]


def ranges(entries: Sequence[Entry], limit: int) -> tuple[list[Range], list[Range]]:
    """Return the segments and the nodes that the first `limit` steps can need."""
    segments, nodes = [], []
    for _, _, episode_id, before, after in entries:
        if limit <= 0:
            break
        most_segments = min(after.segments, before.segments + limit)
        most_nodes = min(after.nodes, before.nodes + limit)
        segments.append(Range(episode_id, before.segments, most_segments))
        nodes.append(Range(episode_id, before.nodes, most_nodes))
        limit -= sum(after) - sum(before)
    return segments, nodes


def steps(entries: Sequence[Entry], rows: Rows) -> Iterator[Step]:
    for entry in entries:
        at = entry.before
        while at != entry.after:
            kind, row, at = _next(entry, at, rows)
            yield Step(kind, entry.episode_id, Cursor(entry.number, entry.nonce, at), row)


def _next(
    entry: Entry, at: Progress, rows: Rows
) -> tuple[ChangeKind, SegmentRow | NodeRow | None, Progress]:
    id_, end = entry.episode_id, entry.after
    episode = _stored(rows.episodes.get(id_), id_, "its row")
    if at.stage == Stage.UNOPENED:
        return "opened", None, at._replace(stage=Stage.OPENED)

    node = None
    if at.nodes < end.nodes:
        node = _stored(rows.nodes.get((id_, at.nodes)), id_, f"node {at.nodes}")
    if at.segments < end.segments and (node is None or node.segment_count > at.segments):
        segment = _stored(rows.segments.get((id_, at.segments)), id_, f"segment {at.segments}")
        return "segment", segment, at._replace(segments=at.segments + 1)

    stage = Stage(at.stage + 1) if at.stage < end.stage else None
    if stage and (node is None or _reached_before(stage, episode, node)):
        return _kind_of(stage, episode), None, at._replace(stage=stage)

    erases = node.subject_id if node and node.type == Erasure.node_type else None
    if node is None or (erases == id_ and at.erased < end.erased):
        return "episode_erased", None, at._replace(erased=1)
    kind: ChangeKind = "node" if erases in (None, id_) else "node_erased"
    return kind, node, at._replace(nodes=at.nodes + 1)


def _reached_before(stage: Stage, episode: EpisodeRow, node: NodeRow) -> bool:
    """A stage has no position among the nodes, so their times decide."""
    times = {Stage.FINISHED: episode.closed_at, Stage.ENDED: episode.sealed_at or episode.closed_at}
    reached_by = times.get(stage)
    return reached_by is not None and reached_by < node.created_at


def _kind_of(stage: Stage, episode: EpisodeRow) -> ChangeKind:
    if stage is Stage.ENDED:
        return "sealed" if episode.sealed_at else "closed"
    return "finished" if stage is Stage.FINISHED else "archived"


def _stored(row: T | None, episode_id: UUID, what: str) -> T:
    if row is None:
        raise CorruptData(
            f"Episode {episode_id} lacks {what}, so the feed cannot go on without a gap. Your "
            "cursor stays valid. Run `intentlog check`, and restore the rows from a backup.",
            episode_id=episode_id,
        )
    return row
