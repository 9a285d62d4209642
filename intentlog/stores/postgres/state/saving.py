"""Store a batch's commits, and delete what an erasure covers."""

from collections.abc import Sequence
from uuid import UUID

from intentlog.protocol.state.desk import StateDesk
from intentlog.protocol.state.rows import (
    CommitRow,
    EventRow,
    HoldRow,
    MessageRow,
    PageRow,
    ValueRow,
)
from intentlog.stores.postgres.database import Database
from intentlog.stores.postgres.tables import Writes

TABLES: dict[type, str] = {
    CommitRow: "intentlog.state_commits",
    MessageRow: "intentlog.state_messages",
    ValueRow: "intentlog.state_values",
    PageRow: "intentlog.state_pages",
    HoldRow: "intentlog.state_holds",
    EventRow: "intentlog.state_events",
}
KEYS: dict[type, str] = {
    CommitRow: "workspace_id, clock",
    MessageRow: "workspace_id, clock",
    ValueRow: "workspace_id, clock, position",
    PageRow: "workspace_id, number",
    HoldRow: "workspace_id, clock",
    EventRow: "episode_id, node_id",
}


async def save(writes: Writes, desk: StateDesk) -> None:
    for row_type, table in TABLES.items():
        await writes.insert(row_type, desk.rows[row_type], table)
    if desk.rows[CommitRow]:
        writes.add(
            """
            UPDATE intentlog.state_clocks c SET clock = k.clock
            FROM unnest($1::int[], $2::int8[]) AS k(workspace_id, clock)
            WHERE c.workspace_id = k.workspace_id
            """,
            list(desk.clocks),
            list(desk.clocks.values()),
        )
    if moved := [(*branch, clock) for branch, clock in desk.branches.items() if clock]:
        writes.add(
            """
            INSERT INTO intentlog.state_branches
            SELECT * FROM unnest($1::int[], $2::text[], $3::int8[])
            ON CONFLICT (workspace_id, name) DO UPDATE SET clock = excluded.clock
            """,
            *zip(*moved, strict=True),
        )
    if deleted := [branch for branch, clock in desk.branches.items() if clock is None]:
        writes.add(
            """
            DELETE FROM intentlog.state_branches b
            USING unnest($1::int[], $2::text[]) AS k(workspace_id, name)
            WHERE (b.workspace_id, b.name) = (k.workspace_id, k.name)
            """,
            *zip(*deleted, strict=True),
        )


async def forget(
    database: Database, workspace_id: int, episode_id: UUID, node_ids: Sequence[UUID]
) -> None:
    await database.fetch(
        """
        WITH erased AS (
            SELECT ARRAY(
                SELECT clock FROM intentlog.state_commits
                WHERE workspace_id = $1 AND id = ANY($3) AND episode_id = $2
            ) AS clocks
        ), messages AS (
            DELETE FROM intentlog.state_messages
            WHERE workspace_id = $1 AND clock = ANY((TABLE erased)::int8[])
        ), said AS (
            DELETE FROM intentlog.state_values
            WHERE workspace_id = $1 AND clock = ANY((TABLE erased)::int8[])
        )
        DELETE FROM intentlog.state_events WHERE episode_id = $2 AND node_id = ANY($3)
        """,
        workspace_id,
        episode_id,
        node_ids,
    )
