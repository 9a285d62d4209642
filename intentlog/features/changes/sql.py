"""Queries on the feed's tables, and for the rows that its entries stand for."""

from collections.abc import Collection, Sequence
from typing import NamedTuple
from uuid import UUID

from intentlog.features.changes.progress import Entry, Progress
from intentlog.features.changes.rules import Range, Rows
from intentlog.protocol.rows import EpisodeRow, NodeRow, SegmentRow
from intentlog.stores.postgres.database import Database
from intentlog.stores.postgres.tables import TABLES, R, columns, episode_row

NUMBERED_AT_ONCE = 2000

_PROGRESS = "(stage, segment_count, node_count, erased::int)"


class Seen(NamedTuple):
    """The last entry that a follower has had."""

    workspace_id: int
    number: int


class Comparison(NamedTuple):
    episode_id: UUID
    workspace_id: int
    stored: Progress
    in_feed: Progress


def _last_progress(condition: str) -> str:
    return f"""(
        SELECT {_PROGRESS} FROM intentlog.feed_entries
        WHERE {condition} ORDER BY number DESC LIMIT 1
    )"""


async def number_pending(database: Database, workspace_id: int) -> bool:
    """Make entries of what has committed. Return whether more may be left."""
    sql = "SELECT intentlog.number_feed($1, $2)"
    [taken] = await database.fetch_column(sql, workspace_id, NUMBERED_AT_ONCE)
    return bool(taken == NUMBERED_AT_ONCE)


async def entries(database: Database, workspace_id: int, first: int, limit: int) -> list[Entry]:
    before = _last_progress("episode_id = e.episode_id AND number < e.number")
    sql = f"""
        SELECT number, nonce, episode_id, {before}, {_PROGRESS} FROM intentlog.feed_entries e
        WHERE workspace_id = $1 AND number >= $2 ORDER BY number LIMIT $3
    """
    return [
        Entry(row[0], row[1], row[2], Progress(*row[3] or ()), Progress(*row[4]))
        for row in await database.fetch(sql, workspace_id, first, limit)
    ]


async def rows(database: Database, segments: Sequence[Range], nodes: Sequence[Range]) -> Rows:
    sql = f"SELECT {columns(EpisodeRow)} FROM intentlog.episodes WHERE id = ANY($1)"
    heads = await database.fetch(sql, list({each.episode_id for each in (*segments, *nodes)}))
    return Rows(
        {head.id: head for head in map(episode_row, heads)},
        await _in_ranges(database, SegmentRow, "sequence_index", segments),
        await _in_ranges(database, NodeRow, "position", nodes),
    )


async def _in_ranges(
    database: Database, row_type: type[R], order: str, ranges: Sequence[Range]
) -> dict[tuple[UUID, int], R]:
    if not (wanted := [each for each in ranges if each.start < each.stop]):
        return {}
    sql = f"""
        SELECT found.* FROM unnest($1::uuid[], $2::int8[], $3::int8[]) AS k(id, start, stop),
        LATERAL (
            SELECT {columns(row_type)} FROM {TABLES[row_type]} t
            WHERE episode_id = k.id AND t.{order} >= k.start AND t.{order} < k.stop OFFSET 0
        ) found
    """
    found = await database.fetch(sql, *zip(*wanted, strict=True))
    return {(row["episode_id"], row[order]): row_type(*row) for row in found}


async def document_versions(
    database: Database, node_ids: Collection[UUID]
) -> dict[UUID, tuple[UUID, int]]:
    """Return each one's document and version. An erased one is soon known only if it is current."""
    if not node_ids:
        return {}
    sql = """
        SELECT node_id, document_id, version FROM intentlog.document_versions
        WHERE node_id = ANY($1) UNION ALL
        SELECT node_id, document_id, version FROM intentlog.documents
        WHERE node_id = ANY($1) AND deleted
    """
    return {row[0]: (row[1], row[2]) for row in await database.fetch(sql, list(node_ids))}


async def grown(database: Database, seen: list[Seen]) -> list[int]:
    """Return the positions in `seen` of the followers that have more to read."""
    sql = """
        SELECT s.n - 1 FROM unnest($1::int[], $2::int8[]) WITH ORDINALITY AS s (id, number, n)
        WHERE EXISTS (SELECT FROM intentlog.feed_pending WHERE workspace_id = s.id OFFSET 0)
           OR EXISTS (
               SELECT FROM intentlog.feed_entries WHERE workspace_id = s.id AND number > s.number
               OFFSET 0
           )
    """
    return await database.fetch_column(sql, *zip(*seen, strict=True))


async def compare(database: Database, episode_ids: Sequence[UUID]) -> list[Comparison]:
    """Return how far each episode has come, and how far its entries have, at one instant.

    One whose counts disagree with its rows is left out, so that no repair copies them to the feed.
    """
    sql = f"""
        SELECT id, workspace_id,
               (intentlog.stage_of(status), segment_count, node_count,
                (erased_at IS NOT NULL)::int),
               {_last_progress("episode_id = e.id")}
        FROM intentlog.episodes e WHERE id = ANY($1) AND segment_count = (
            SELECT coalesce(max(sequence_index) + 1, 0) FROM intentlog.segments
            WHERE episode_id = e.id
        ) AND node_count = (
            SELECT coalesce(max(position) + 1, 0) FROM intentlog.nodes WHERE episode_id = e.id
        ) ORDER BY id
    """
    return [
        Comparison(row[0], row[1], Progress(*row[2]), Progress(*row[3] or ()))
        for row in await database.fetch(sql, episode_ids)
    ]


async def add_to_feed(database: Database, episode_ids: Sequence[UUID]) -> None:
    await database.fetch("SELECT intentlog.add_to_feed($1)", episode_ids)
