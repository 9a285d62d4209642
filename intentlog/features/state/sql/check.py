"""The queries of `check`. Each statement is one snapshot, so live writes cannot skew it."""

from collections.abc import AsyncIterator, Collection, Sequence
from typing import Any, NamedTuple
from uuid import UUID

from intentlog.features.state.model.rows import (
    APPLIED,
    HELD,
    CommitRow,
    EventRow,
    HoldRow,
    KeyRow,
    MessageRow,
    PageRow,
    Revision,
    ValueRow,
)
from intentlog.features.state.rules.pages import CLOCK_SHIFT
from intentlog.features.state.sql.commits import COMMITS, ROW
from intentlog.features.state.sql.save import TABLES
from intentlog.protocol.limits import PAGE_BYTES_MAX
from intentlog.protocol.operations.append import ROW_HASH, SegmentWrite
from intentlog.protocol.rows import NodeKey
from intentlog.stores.postgres.database import Database
from intentlog.stores.postgres.nodes import is_erased
from intentlog.stores.postgres.tables import columns

SCAN_ROWS = 10_000
COMMITS_AT_ONCE = 500

STRAY, UNDONE, AFTER_GAP = "stray", "undone", "after a gap"

DELETES = f"(verb = 'delete_branch' AND outcome = '{APPLIED}')"
MOVES = f"(head <> parent OR verb IN ('branch', 'delete_branch') AND outcome = '{APPLIED}')"

_UUID = "^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"
_ROW_BYTES = "octet_length(c.edits) + octet_length(c.notes)"


class Scan(NamedTuple):
    """A table, its primary key, and SQL that is null unless its row `t` is of interest."""

    table: str
    key: str
    finding: str
    row_cost: int = 1  # How many rows each counts as, in a page.


def _commit_at(clock: str, selected: str, which: str = "true") -> str:
    return f"""(
        SELECT {selected} FROM intentlog.state_commits c
        WHERE c.workspace_id = t.workspace_id AND c.clock = {clock} AND {which}
    )"""


def _stray_if(test: str) -> str:
    return f"CASE WHEN {test} THEN '{STRAY}' END"


def _erasure_released(alias: str, id_column: str) -> str:
    return f"""({is_erased(alias, id_column)} AND NOT EXISTS (
        SELECT FROM intentlog.erasures WHERE episode_id = {alias}.episode_id AND horizon IS NULL
        AND subject_id IN ({alias}.{id_column}, {alias}.episode_id) OFFSET 0
    ))"""


def _outcome_of(node: str) -> str:
    return f"""intentlog.outcomes o
        WHERE (o.scope_id, o.intent_id, o.node_id)
            = ({node}.episode_id, {node}.intent_id, {node}.node_id)"""


_LEFTOVER_CONTENT = f"""CASE
    {_commit_at("t.clock", _erasure_released("c", "id"), "c.said_at = c.clock")}
    WHEN true THEN '{UNDONE}' WHEN false THEN NULL ELSE '{STRAY}' END"""

_LEFTOVER_KEY = f"""CASE (
    SELECT {_erasure_released("c", "id")} FROM intentlog.state_commits c
    WHERE (c.workspace_id, c.clock) = (t.writer_workspace_id, t.writer_clock)
) WHEN true THEN '{UNDONE}' WHEN false THEN NULL ELSE '{STRAY}' END"""

# Of all signals, only a source event has details in its receipt.
_LEFTOVER_EVENT = f"""CASE WHEN (
    SELECT true FROM intentlog.nodes n, {_outcome_of("n")}
    AND (n.episode_id, n.node_id, o.workspace_id) = (t.episode_id, t.node_id, t.workspace_id)
    AND n.type = 'signal' AND o.details IS NOT NULL
) IS NULL THEN '{STRAY}' WHEN {_erasure_released("t", "node_id")} THEN '{UNDONE}' END"""

_MAKER_OF_PAGE = _commit_at(f"t.number >> {CLOCK_SHIFT}", "1", "c.head = c.clock")
_HELD_COMMIT = _commit_at("t.clock", "1", f"c.outcome = '{HELD}'")
_NO_COMMITS = """(
    SELECT true FROM intentlog.state_commits WHERE workspace_id = t.workspace_id LIMIT 1
) IS NULL"""

# The rows that nothing accounts for, or that an erasure should have deleted.
LEFTOVERS = (
    Scan(*TABLES[MessageRow], _LEFTOVER_CONTENT),
    Scan(*TABLES[ValueRow], _LEFTOVER_CONTENT),
    Scan(*TABLES[KeyRow], _LEFTOVER_KEY),
    Scan(*TABLES[EventRow], _LEFTOVER_EVENT),
    Scan(*TABLES[PageRow], _stray_if(f"{_MAKER_OF_PAGE} IS NULL")),
    Scan(*TABLES[HoldRow], _stray_if(f"{_HELD_COMMIT} IS NULL")),
    Scan("intentlog.state_branches", "workspace_id, name", _stray_if(_NO_COMMITS)),
    Scan("intentlog.state_clocks", "workspace_id", _stray_if(f"t.clock <> 0 AND {_NO_COMMITS}")),
)

MISPLACED_COMMITS = Scan(
    *TABLES[CommitRow],
    f"""CASE WHEN (
        SELECT true FROM intentlog.segments s JOIN intentlog.episodes e ON e.id = s.episode_id
        WHERE (s.episode_id, s.node_id, e.workspace_id) = (t.episode_id, t.id, t.workspace_id)
          AND s.type IN ('COMMIT', 'ENTRY') LIMIT 1
    ) IS NULL THEN '{STRAY}'
    WHEN t.clock > 1 AND {_commit_at("t.clock - 1", "1")} IS NULL THEN '{AFTER_GAP}' END""",
)

# A record too malformed for this is a finding of its episode's.
_AUDITED = f"""CASE WHEN strpos(forward_delta, '"{ROW_HASH}"') = 0 THEN NULL
    WHEN delta_type = '{SegmentWrite.ledger_name}'
         AND chain_key ~ '{_UUID}' AND affected_nodes[1] ~ '{_UUID}' THEN (
        SELECT (e.workspace_id, e.id, affected_nodes[1]::uuid,
                substring(forward_delta FROM '"{ROW_HASH}":"([0-9a-f]*)"'),
                (SELECT coalesce(sum({_ROW_BYTES}), 0) FROM intentlog.state_commits c
                 WHERE c.workspace_id = e.workspace_id AND c.id = affected_nodes[1]::uuid))
        FROM intentlog.episodes e WHERE e.id = chain_key::uuid
    ) END"""
_ROW_HASHES = (  # Each finds a list.
    Scan(
        "intentlog.audit_records",
        "chain_key, delta_sequence",
        f"(SELECT array_agg(one) FROM (SELECT {_AUDITED}) found(one) WHERE num_nonnulls(one) = 1)",
    ),
    Scan(
        "intentlog.audit_runs",
        "episode_id, last_position",
        f"""CASE WHEN row_hashes IS NOT NULL
        THEN ARRAY(SELECT {_AUDITED} FROM intentlog.records_of(t)) END""",
        row_cost=20,
    ),
)


class AuditedCommit(NamedTuple):
    """A commit, as its episode's audit chain has it."""

    workspace_id: int
    episode_id: UUID
    id: UUID
    row_hash: str | None


class CommitContent(NamedTuple):
    commit: CommitRow
    message: MessageRow | None
    values: list[ValueRow]
    keys: frozenset[KeyRow]  # Those that it keeps, in its own workspace.


async def scan(database: Database, what: Scan) -> AsyncIterator[list[tuple[tuple[Any, ...], Any]]]:
    """Yield a table's rows of interest a page at a time, each as its key and what was found."""
    after: tuple[Any, ...] = ()
    limit = max(1, SCAN_ROWS // what.row_cost)
    while True:
        cursor = ", ".join(f"${n}" for n, _ in enumerate(after, 1))
        rows = await database.fetch(
            f"""
            SELECT * FROM (
                SELECT row_number() OVER (ORDER BY {what.key}) AS n, * FROM (
                    SELECT {what.finding} AS found, {what.key} FROM {what.table} t
                    WHERE {f"({what.key}) > ({cursor})" if after else "true"}
                    ORDER BY {what.key} LIMIT {limit}
                ) page
            ) numbered WHERE num_nonnulls(found) = 1 OR n = {limit} ORDER BY n
            """,
            *after,
        )
        if found := [(tuple(row[2:]), row[1]) for row in rows if row[1] is not None]:
            yield found
        if not rows or rows[-1][0] < limit:
            return
        after = tuple(rows[-1][2:])


async def audited_commits(database: Database) -> AsyncIterator[list[AuditedCommit]]:
    """Yield every commit that an audit chain records, in groups whose rows fit in memory."""
    group: list[AuditedCommit] = []
    size = 0
    for table in _ROW_HASHES:
        async for page in scan(database, table):
            for *commit, row_bytes in (one for _, found in page for one in found if one):
                group.append(AuditedCommit(*commit))
                size += row_bytes
                if size >= PAGE_BYTES_MAX or len(group) == COMMITS_AT_ONCE:
                    yield group
                    group, size = [], 0
    if group:
        yield group


async def rows_of(
    database: Database, commits: Sequence[AuditedCommit]
) -> list[tuple[CommitRow, int | None]]:
    """Return each row, with the workspace id under which it was hashed if it was imported."""
    found = await database.fetch(
        f"""
        SELECT found.* FROM unnest($1::int[], $2::uuid[]) AS k(workspace_id, id), LATERAL (
            SELECT {columns(CommitRow, "c")}, hashed_workspace FROM intentlog.state_commits c
            WHERE (c.workspace_id, c.id) = (k.workspace_id, k.id) OFFSET 0
        ) found
        """,
        [commit.workspace_id for commit in commits],
        [commit.id for commit in commits],
    )
    return [(CommitRow(*row[:-1]), row[-1]) for row in found]


async def commit_contents(
    database: Database, commits: Sequence[tuple[int, UUID]]
) -> list[CommitContent]:
    """Return what is stored of each commit, by its workspace and id, unless it is erased."""
    its = "WHERE (workspace_id, clock) = (c.workspace_id, c.clock)"
    found = await database.fetch(
        f"""
        SELECT found.* FROM unnest($1::int[], $2::uuid[]) AS k(workspace_id, id), LATERAL (
            SELECT (SELECT ({columns(MessageRow)}) FROM intentlog.state_messages {its}),
                   ARRAY(SELECT ({columns(ValueRow)}) FROM intentlog.state_values {its}
                         ORDER BY position),
                   ARRAY(SELECT ({columns(KeyRow)}) FROM intentlog.state_keys
                         WHERE (writer_workspace_id, writer_clock, workspace_id)
                             = (c.workspace_id, c.clock, c.workspace_id)),
                   {ROW}
            FROM intentlog.state_commits c
            WHERE (c.workspace_id, c.id) = (k.workspace_id, k.id) AND NOT {is_erased("c", "id")}
            OFFSET 0
        ) found
        """,
        *zip(*commits, strict=True),
    )
    return [
        CommitContent(
            CommitRow(*row),
            message and MessageRow(*message),
            [ValueRow(*v) for v in values],
            frozenset(KeyRow(*key) for key in keys),
        )
        for message, values, keys, *row in found
    ]


async def events(
    database: Database, keys: Sequence[NodeKey]
) -> list[tuple[NodeKey, str | None, EventRow | None]]:
    """Return the details of each source event's receipt, and its row, unless it is erased."""
    found = await database.fetch(
        f"""
        SELECT k.*, found.* FROM unnest($1::uuid[], $2::uuid[]) AS k(episode_id, node_id), LATERAL (
            SELECT o.details, (
                SELECT ({columns(EventRow, "e")}) FROM intentlog.state_events e
                WHERE (e.episode_id, e.node_id) = (k.episode_id, k.node_id)
            ) FROM intentlog.nodes n, {_outcome_of("n")}
            AND (n.episode_id, n.node_id) = (k.episode_id, k.node_id) AND NOT {is_erased("n")}
            LIMIT 1
        ) found
        """,
        *zip(*keys, strict=True),
    )
    return [(NodeKey(*row[:2]), row[2], row[3] and EventRow(*row[3])) for row in found]


async def clocks(database: Database) -> AsyncIterator[tuple[int, int, int | None]]:
    """Yield each workspace that has commits, with the last one's clock and the stored clock."""
    last_and_stored = """(
        SELECT (max(clock), (SELECT clock FROM intentlog.state_clocks WHERE workspace_id = t.id))
        FROM intentlog.state_commits WHERE workspace_id = t.id HAVING max(clock) IS NOT NULL
    )"""
    async for page in scan(database, Scan("intentlog.workspaces", "id", last_and_stored)):
        for (workspace_id,), (last, stored) in page:
            yield workspace_id, last, stored


async def revisions(
    database: Database, workspace_id: int, after: int, until: int
) -> list[tuple[CommitRow, Revision]]:
    """Return the next few commits that made a tree, each with its first parent."""
    found = await database.fetch(
        f"""
        SELECT (
            SELECT ({columns(Revision, "p")}) FROM intentlog.state_commits p
            WHERE p.workspace_id = $1 AND p.clock = page.parent
        ), {columns(CommitRow, "page")} FROM (
            SELECT *, sum({_ROW_BYTES}) OVER (ORDER BY clock) - ({_ROW_BYTES}) AS before
            FROM {COMMITS} AND clock > $2 AND clock <= $3 AND head = clock
            ORDER BY clock LIMIT {COMMITS_AT_ONCE}
        ) page WHERE before < {PAGE_BYTES_MAX // 8} ORDER BY clock
        """,
        *(workspace_id, after, until),
    )
    return [(CommitRow(*row), Revision(*parent or ())) for parent, *row in found]


async def pages(database: Database, workspace_id: int, clocks: Sequence[int]) -> list[PageRow]:
    """Return the stored pages that these commits made."""
    found = await database.fetch(
        f"""
        SELECT found.* FROM unnest($2::int8[]) AS k(clock), LATERAL (
            SELECT {columns(PageRow)} FROM intentlog.state_pages WHERE workspace_id = $1
            AND number >= k.clock << {CLOCK_SHIFT} AND number < k.clock + 1 << {CLOCK_SHIFT}
            OFFSET 0
        ) found
        """,
        workspace_id,
        clocks,
    )
    return [PageRow(*row) for row in found]


async def keys_without_names(
    database: Database, workspace_id: int, keys: Collection[tuple[int, int, int]]
) -> list[int]:
    """Each of `keys` is a number and a commit that keeps it. Return those that lack their row."""
    found = await database.fetch(
        f"""
        SELECT DISTINCT k.number
        FROM unnest($2::int8[], $3::int[], $4::int8[]) AS k(number, workspace_id, clock)
        WHERE (
            SELECT true FROM intentlog.state_keys n
            WHERE (n.workspace_id, n.number, writer_workspace_id, writer_clock)
                = ($1, k.number, k.workspace_id, k.clock)
        ) IS NULL AND (
            SELECT NOT {is_erased("c", "id")} FROM intentlog.state_commits c
            WHERE (c.workspace_id, c.clock) = (k.workspace_id, k.clock)
        ) ORDER BY 1
        """,
        workspace_id,
        *zip(*keys, strict=True),
    )
    return [row[0] for row in found]


async def branch_moves(
    database: Database, workspace_id: int, after_name: str | None, until: int
) -> AsyncIterator[dict[str, int | None]]:
    """Yield, for each stretch of commits, the last to move each branch. None deletes it."""
    for start in range(0, until, SCAN_ROWS):
        found = await database.fetch(
            f"""
            SELECT DISTINCT ON (branch) branch, CASE WHEN NOT {DELETES} THEN clock END
            FROM {COMMITS} AND clock > $2 AND clock <= $3 AND {MOVES}
            AND ($4::text IS NULL OR branch > $4 COLLATE "C") ORDER BY branch, c.clock DESC
            """,
            *(workspace_id, start, min(until, start + SCAN_ROWS), after_name),
        )
        yield {row[0]: row[1] for row in found}


async def branches(
    database: Database, workspace_id: int, after_name: str | None, limit: int
) -> dict[str, int]:
    found = await database.fetch(
        """
        SELECT name, clock FROM intentlog.state_branches
        WHERE workspace_id = $1 AND ($2::text IS NULL OR name > $2) ORDER BY name LIMIT $3
        """,
        *(workspace_id, after_name, limit),
    )
    return {row[0]: row[1] for row in found}


def moved_since(name: str, clock: str) -> str:
    return f"EXISTS (SELECT FROM {COMMITS} AND c.clock > {clock} AND c.branch = {name} AND {MOVES})"


async def unmoved_branches(
    database: Database, workspace_id: int, names: Sequence[str], since: int
) -> list[str]:
    sql = f"SELECT name FROM unnest($2::text[]) AS k(name) WHERE NOT {moved_since('k.name', '$3')}"
    return sorted(row[0] for row in await database.fetch(sql, workspace_id, names, since))
