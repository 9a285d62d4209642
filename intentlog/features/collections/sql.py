"""Queries for the current documents of a collection."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any
from uuid import UUID

from intentlog.features.collections.model import Current
from intentlog.features.documents import filters
from intentlog.features.documents.model import THREAD_PREFIX, HeadRow, digest_of, path_of
from intentlog.features.documents.sql import HEADS, IN_COLLECTION, LIVE
from intentlog.protocol.limits import PAGE_ITEMS_MAX
from intentlog.protocol.rows import DeadLetterRow, NodeKey
from intentlog.stores.postgres.database import Database
from intentlog.stores.postgres.nodes import is_erased
from intentlog.stores.postgres.tables import columns

_ID = 'left(id, 500) COLLATE "C"'  # As the index has it.
_COMPARISONS = {"$eq": "=", "$gt": ">=", "$gte": ">=", "$lt": "<=", "$lte": "<="}
_TESTS_MAX = 8


async def page(
    database: Database,
    workspace_id: int,
    collection: str,
    prefix: str,
    after: str | None,
    limit: int,
    where: Mapping[str, Any] | None = None,
) -> list[HeadRow]:
    """Return live documents in the order of their ids. Some of them may not match `where`."""
    arguments: list[object] = [workspace_id, path_of(collection, ()), limit]

    def given(value: object) -> str:
        arguments.append(value)
        return f"${len(arguments)}"

    tests = [IN_COLLECTION, LIVE]
    if prefix:
        start = f"left({given(prefix)}, 500)"
        tests += [f"{_ID} >= {start} AND {_ID} < {start} || chr(1114111)"]
        tests += [f"starts_with(id, {given(prefix)})"]
    if after is not None:
        last = f"left({given(after)}, 500), {given(digest_of(collection, (), after))}"
        tests.append(f"({_ID}, digest) > ({last})")
    for name, how, operand in list(filters.required(filters.shortened(where or {})))[:_TESTS_MAX]:
        field = f"(fields::jsonb -> {given(name)}::text)"
        if how == "$in":
            tests.append(f"{field} #>> '{{}}' = ANY({given(operand)}::text[])")
        else:
            holds = f"{field} {_COMPARISONS[how]} {given(repr(operand))}::text::jsonb"
            tests.append(f"(jsonb_typeof({field}) <> 'number' OR {holds})")
    sql = f"{HEADS} WHERE {' AND '.join(tests)} ORDER BY {_ID}, digest LIMIT $3"
    return await database.fetch_as(HeadRow, sql, *arguments)


async def by_ids(
    database: Database, workspace_id: int, collection: str, ids: Collection[str]
) -> list[HeadRow]:
    sql = f"""
        SELECT found.* FROM unnest($2::uuid[]) wanted,
        LATERAL ({HEADS} WHERE workspace_id = $1 AND digest = wanted AND {LIVE} LIMIT 1) found
    """
    digests = [digest_of(collection, (), id_) for id_ in ids]
    return await database.fetch_as(HeadRow, sql, workspace_id, digests)


async def current(database: Database, heads: Sequence[HeadRow]) -> list[Current]:
    sql = """
        SELECT (SELECT subject FROM intentlog.episodes WHERE id = k.episode), (
            SELECT intent_id FROM intentlog.segments
            WHERE episode_id = k.episode AND node_id = k.node
        ) FROM unnest($1::uuid[], $2::uuid[]) WITH ORDINALITY k(episode, node, n) ORDER BY n
    """
    keys = [head.episode_id for head in heads], [head.node_id for head in heads]
    rows = await database.fetch(sql, *keys) if heads else []
    return [
        Current(
            h.id,
            h.version,
            h.content_digest,
            subject,
            intent_id,
            h.episode_id,
            h.node_id,
            h.batch_id,
        )
        for h, (subject, intent_id) in zip(heads, rows, strict=True)
    ]


async def dimensions(database: Database, workspace_id: int, collection: str) -> int | None:
    """Return 0 if its documents have no vectors of their own, and None if it has no document."""
    found = await page(database, workspace_id, collection, "", None, 1)
    return found[0].dimensions if found else None


async def names(
    database: Database, workspace_id: int, after: str, limit: int
) -> list[tuple[str, str]]:
    """Return paths and names. This skips from each collection to the next in the index."""
    first = f"""
        SELECT path, episode_id, node_id FROM intentlog.documents d
        WHERE workspace_id = $1 AND namespace = '{{}}' AND {LIVE}
    """
    sql = f"""
        WITH RECURSIVE one AS (
            ({first} AND path > $2 ORDER BY path LIMIT 1) UNION ALL
            SELECT next.* FROM one, LATERAL ({first} AND path > one.path ORDER BY path LIMIT 1) next
        ) SELECT path, (
            SELECT metadata FROM intentlog.segments
            WHERE episode_id = one.episode_id AND node_id = one.node_id
        ) FROM one LIMIT $3
    """
    rows = await database.fetch(sql, workspace_id, after, limit)
    return [(path, json.loads(metadata)["collection"]) for path, metadata in rows]


async def dead_letters(
    database: Database, workspace_id: int, after: DeadLetterRow | None
) -> list[DeadLetterRow]:
    """Return some of those that are in the episodes of documents."""
    sql = f"""
        SELECT {columns(DeadLetterRow, "d")} FROM intentlog.dead_letters d
        JOIN intentlog.episodes e ON e.id = d.scope_id AND starts_with(e.thread, $2)
        WHERE d.workspace_id = $1 AND ($3::uuid IS NULL OR (d.scope_id, d.intent_id) > ($3, $4))
        ORDER BY d.scope_id, d.intent_id LIMIT {PAGE_ITEMS_MAX}
    """
    last = (after.scope_id, after.intent_id) if after else (None, None)
    return await database.fetch_as(DeadLetterRow, sql, workspace_id, THREAD_PREFIX, *last)


async def versions_left(
    database: Database, workspace_id: int, digest: UUID, limit: int
) -> list[tuple[NodeKey, bool]]:
    """Return the versions that still have rows, and whether each is erased. Unerased ones first."""
    sql = f"""
        SELECT episode_id, node_id, {is_erased("v")} AS erased FROM intentlog.document_versions v
        WHERE document_id = (
            SELECT document_id FROM intentlog.documents WHERE workspace_id = $1 AND digest = $2
        ) ORDER BY erased, version DESC LIMIT $3
    """
    rows = await database.fetch(sql, workspace_id, digest, limit)
    return [(NodeKey(row[0], row[1]), row[2]) for row in rows]
