"""Queries for documents and their versions."""

from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import Any, cast
from uuid import UUID

import msgspec

from intentlog.features.documents.model import DEPTH_MAX, HeadRow, VersionRow, path_of
from intentlog.features.documents.reads import DocumentsQuery, NamespacesQuery
from intentlog.features.documents.rules import DimensionsOf, Head, HeadOf, Heads
from intentlog.protocol.fields import json_text
from intentlog.protocol.queries import LookupResults
from intentlog.protocol.rows import NodeKey
from intentlog.stores.postgres.database import Database
from intentlog.stores.postgres.nodes import is_erased
from intentlog.stores.postgres.query_runner import Source
from intentlog.stores.postgres.storage import Storage
from intentlog.stores.postgres.tables import Writes, columns

HEADS = f"SELECT {columns(HeadRow, 'd')} FROM intentlog.documents d"
LIVE = f"NOT deleted AND coalesce(expires_at > now(), true) AND NOT {is_erased('d')}"
IN_COLLECTION = "d.workspace_id = $1 AND path = $2 AND namespace = '{}'"
_UNDER = "d.workspace_id = $1 AND path >= $2 AND path < $2 || 'g'"
_ORDER = "d.created_at, created_index, digest"
# The live documents of a `DocumentsQuery`, before its `where`. See `_arguments`.
_MATCHING = f"""
    {_UNDER} AND {LIVE} AND ($3::text IS NULL OR d.labels::jsonb @> $3::text::jsonb)
    AND ($4::text IS NULL OR $4 = (SELECT subject FROM intentlog.episodes WHERE id = episode_id))
"""


def _arguments(workspace_id: int, query: DocumentsQuery) -> tuple[object, ...]:
    path = path_of(query.collection, query.prefix)
    return workspace_id, path, json_text(query.labels or None), query.subject


async def lock_heads(source: Source, lookups: Sequence[HeadOf]) -> LookupResults:
    rows = await source.fetch(
        f"""
        SELECT d.*, {is_erased("d")}, e.subject, e.thread
        FROM (SELECT * FROM unnest($1::int[], $2::uuid[]) ORDER BY 1, 2) AS k(workspace, wanted),
        LATERAL ({HEADS} WHERE workspace_id = workspace AND digest = wanted FOR NO KEY UPDATE) d
        LEFT JOIN LATERAL (
            SELECT subject, thread FROM intentlog.episodes WHERE id = d.episode_id OFFSET 0
        ) e ON true
        """,
        [lookup.workspace_id for lookup in lookups],
        [lookup.digest for lookup in lookups],
    )
    return {HeadOf(*row[:2]): Head(HeadRow(*row[:-3]), *row[-3:]) for row in rows}


async def lock_dimensions(source: Source, lookups: Sequence[DimensionsOf]) -> LookupResults:
    """The lock keeps two first documents from having different ones."""
    sql = f"SELECT dimensions FROM intentlog.documents d WHERE {IN_COLLECTION} AND {LIVE} LIMIT 1"
    found: dict[Any, int] = {}
    for lookup in sorted(lookups, key=msgspec.structs.astuple):
        if not (rows := await source.fetch(sql, lookup.workspace_id, lookup.path)):
            lock = "SELECT pg_advisory_xact_lock($1, hashtext($2))"
            await source.fetch(lock, lookup.workspace_id, lookup.path)
            rows = await source.fetch(sql, lookup.workspace_id, lookup.path)
        if rows:
            found[lookup] = rows[0][0]
    return found


async def save_heads(writes: Writes, heads: Heads) -> None:
    """A new document has no row to lock, so its primary key fails the slower of two writers."""
    given = "json_populate_recordset(NULL::intentlog.documents, $1::text::json)"
    names = columns(HeadRow)
    if new := [head.row for key, head in heads.changed.items() if key not in heads.stored]:
        sql = f"INSERT INTO intentlog.documents SELECT * FROM {given} ORDER BY 1, 2"
        writes.add(sql, json_text(new))
    if old := [head.row for key, head in heads.changed.items() if key in heads.stored]:
        sql = f"""
            UPDATE intentlog.documents d SET ({names}) = ({columns(HeadRow, "n")}) FROM {given} n
            WHERE (d.workspace_id, d.digest) = (n.workspace_id, n.digest)
        """
        writes.add(sql, json_text(old))


async def live(database: Database, workspace_id: int, digest: UUID) -> list[HeadRow]:
    sql = f"{HEADS} WHERE workspace_id = $1 AND digest = $2 AND {LIVE}"
    return await database.fetch_as(HeadRow, sql, workspace_id, digest)


async def matching(
    database: Database, workspace_id: int, query: DocumentsQuery, after: HeadRow | None, limit: int
) -> list[HeadRow]:
    """Return a page of them, oldest first."""
    later = f"AND ({_ORDER}) > ($6, $7, $8)" if after else ""
    position = (after.created_at, after.created_index, after.digest) if after else ()
    sql = f"{HEADS} WHERE {_MATCHING} {later} ORDER BY {_ORDER} LIMIT $5"
    return await database.fetch_as(HeadRow, sql, *_arguments(workspace_id, query), limit, *position)


async def matching_among(
    database: Database, workspace_id: int, query: DocumentsQuery, node_ids: Collection[UUID]
) -> list[HeadRow]:
    """Return those whose current version is one of these nodes."""
    sql = f"""
        SELECT * FROM (
            {HEADS} WHERE node_id = ANY($5) AND document_id = ANY(ARRAY(
                SELECT document_id FROM intentlog.document_versions WHERE node_id = ANY($5)
            )) OFFSET 0
        ) d WHERE {_MATCHING}
    """
    return await database.fetch_as(HeadRow, sql, *_arguments(workspace_id, query), list(node_ids))


async def any_unindexed(database: Database, batch_ids: Collection[int]) -> bool:
    """Does any of these batches still wait for the index?"""
    sql = "SELECT FROM intentlog.batches WHERE id = ANY($1) AND phase || '' <> 'complete' LIMIT 1"
    return await database.fetch_any(sql, list(batch_ids))


async def namespaces(
    database: Database, workspace_id: int, query: NamespacesQuery
) -> list[tuple[str, ...]]:
    fixed = takewhile(lambda label: label is not None, next(iter(query.prefixes), ()))
    path = path_of(query.collection, cast(list[str], list(fixed)))
    tests = [(n, label) for p in query.prefixes for n, label in enumerate(p, 1)]
    tests += [(-n, label) for p in query.suffixes for n, label in enumerate(reversed(p))]
    sql = f"""
        SELECT DISTINCT namespace[:$3] FROM intentlog.documents d WHERE {_UNDER} AND {LIVE}
        AND NOT EXISTS (
            SELECT FROM unnest($4::int[], $5::text[]) AS t(n, label), LATERAL (
                SELECT namespace[CASE WHEN n > 0 THEN n ELSE cardinality(namespace) + n END]
            ) AS own(label) WHERE own.label IS NULL OR own.label <> t.label
        ) ORDER BY 1 LIMIT $6 OFFSET $7
    """
    depth = min(DEPTH_MAX, DEPTH_MAX if query.max_depth is None else query.max_depth)
    places, labels = [n for n, _ in tests], [label for _, label in tests]
    page = (query.limit, int(query.cursor or 0))
    found = await database.fetch_column(sql, workspace_id, path, depth, places, labels, *page)
    return list(map(tuple, found))


async def refresh(database: Database, rows: Sequence[HeadRow]) -> None:
    """Start these documents' lifetimes again. One that is being written gets a new one anyway."""
    if node_ids := [row.node_id for row in rows if row.ttl_seconds]:
        await database.fetch(
            """
            UPDATE intentlog.documents SET expires_at = now() + make_interval(secs => ttl_seconds)
            WHERE document_id = ANY(ARRAY(
                SELECT document_id FROM intentlog.documents
                WHERE document_id = ANY($1) AND node_id = ANY($2) AND expires_at > now()
                FOR NO KEY UPDATE SKIP LOCKED
            ))
            """,
            [row.document_id for row in rows],
            node_ids,
        )


async def versions(
    database: Database, workspace_id: int, digest: UUID, after: int, limit: int
) -> list[VersionRow]:
    sql = f"""
        SELECT {columns(VersionRow)} FROM intentlog.document_versions v
        WHERE version > $3 AND document_id = (
            SELECT document_id FROM intentlog.documents WHERE workspace_id = $1 AND digest = $2
        ) ORDER BY version LIMIT $4
    """
    return await database.fetch_as(VersionRow, sql, workspace_id, digest, after, limit)


async def current_versions(
    database: Database, node_ids: Collection[UUID]
) -> dict[UUID, UUID | None]:
    """For each of these versions, return its document's live one, or None if it has none."""
    sql = f"""
        SELECT node_id, (
            SELECT node_id FROM intentlog.documents d WHERE document_id = v.document_id AND {LIVE}
        ) FROM intentlog.document_versions v WHERE node_id = ANY($1)
    """
    return {row[0]: row[1] for row in await database.fetch(sql, list(node_ids))}


async def live_in(database: Database, episode_ids: Sequence[UUID]) -> list[NodeKey]:
    sql = f"""
        SELECT episode_id, node_id FROM intentlog.document_versions v
        WHERE episode_id = ANY($1) AND EXISTS (
            SELECT FROM intentlog.documents d
            WHERE document_id = v.document_id AND node_id = v.node_id AND {LIVE} OFFSET 0
        )
    """
    return await database.fetch_as(NodeKey, sql, episode_ids)


async def erase_some(
    database: Database, episode_id: UUID, node_ids: Sequence[UUID] | None, limit: int
) -> bool:
    """Remove some of these versions or, with None, of the episode's. Return if it found any."""
    these = """
        FROM intentlog.document_versions
        WHERE episode_id = $1 AND ($2::uuid[] IS NULL OR node_id = ANY($2))
    """
    sql = f"SELECT document_id {these} LIMIT $3"
    if not (ids := await database.fetch_column(sql, episode_id, node_ids, limit)):
        return False
    async with database.transaction() as tx:
        await tx.execute(
            """
            SELECT FROM intentlog.documents WHERE document_id = ANY($1)
            ORDER BY workspace_id, digest FOR UPDATE
            """,
            ids,
        )
        await tx.execute(f"DELETE {these} AND document_id = ANY($3)", episode_id, node_ids, ids)
        await tx.execute(
            """
            WITH left_over AS (
                SELECT id, EXISTS (
                    SELECT FROM intentlog.document_versions WHERE document_id = id OFFSET 0
                ) AS has_versions FROM unnest($1::uuid[]) id
            ), gone AS (
                DELETE FROM intentlog.documents
                WHERE document_id = ANY(ARRAY(SELECT id FROM left_over WHERE NOT has_versions))
            ) UPDATE intentlog.documents d
            SET deleted = true, fields = NULL, labels = NULL, content_digest = NULL
            WHERE document_id = ANY(ARRAY(SELECT id FROM left_over WHERE has_versions))
              AND NOT EXISTS (
                  SELECT FROM intentlog.document_versions WHERE node_id = d.node_id OFFSET 0
              )
            """,
            ids,
        )
    return True


async def stored_for(database: Database, key: NodeKey) -> dict[str, Any] | None:
    """Return what the tables say of a version, for `check`. None if its node is erased."""
    rows = await database.fetch(
        f"""
        SELECT json_build_object(
            'digest', digest, 'is_current', d.node_id = k.node_id, 'behind', d.version - v.version,
            'deleted', deleted, 'fields', fields, 'path', path, 'content', content_digest,
            'dimensions', dimensions
        )::text FROM (SELECT $1::uuid AS episode_id, $2::uuid AS node_id) k
        LEFT JOIN intentlog.document_versions v USING (episode_id, node_id)
        LEFT JOIN intentlog.documents d USING (document_id) WHERE NOT {is_erased("k")}
        """,
        *key,
    )
    return msgspec.json.decode(rows[0][0], type=dict[str, Any]) if rows else None


STORAGE = Storage(
    tables={VersionRow: "intentlog.document_versions"},
    loaders={HeadOf: lock_heads, DimensionsOf: lock_dimensions},
    savers={Heads: save_heads},
)
