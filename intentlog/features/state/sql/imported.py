"""The queries of `check` that span the deployment, for one workspace that is being imported."""

from collections.abc import AsyncIterator

from intentlog.features.state.sql import check
from intentlog.features.state.sql.check import AuditedCommit, Scan
from intentlog.protocol.operations.append import ROW_HASH
from intentlog.stores.postgres.database import Database

_COMMITS_AT_ONCE = 50  # Each one's row may be large.


async def audited_commits(
    database: Database, workspace_id: int
) -> AsyncIterator[list[AuditedCommit]]:
    """Yield the commits that its audit chains record. `database` must be one transaction."""
    await database.fetch(
        f"""
        DECLARE audited CURSOR FOR
        SELECT $1::int, episode_id, affected_nodes[1]::uuid,
               substring(forward_delta FROM '"{ROW_HASH}":"([0-9a-f]*)"')
        FROM intentlog.audit_chain
        WHERE strpos(forward_delta, '"{ROW_HASH}"') > 0 AND episode_id = ANY(ARRAY(
            SELECT DISTINCT episode_id FROM intentlog.segments WHERE type IN ('COMMIT', 'ENTRY')
            AND episode_id IN (SELECT id FROM intentlog.episodes WHERE workspace_id = $1)
        ))
        """,
        workspace_id,
    )
    while page := await database.fetch_as(AuditedCommit, f"FETCH {_COMMITS_AT_ONCE} FROM audited"):
        yield page
    await database.fetch("CLOSE audited")


async def totals(database: Database, workspace_id: int) -> tuple[int, int, int | None]:
    """Return the number of its commits, the last one's clock, and the stored clock."""
    [(count, last, stored)] = await database.fetch(
        """
        SELECT count(*), coalesce(max(clock), 0),
               (SELECT clock FROM intentlog.state_clocks WHERE workspace_id = $1)
        FROM intentlog.state_commits WHERE workspace_id = $1
        """,
        workspace_id,
    )
    return count, last, stored


async def tables_with_strays(database: Database, workspace_id: int) -> list[str]:
    async def finds(scan: Scan) -> bool:
        sql = f"SELECT FROM {scan.table} t WHERE workspace_id = $1 AND ({scan.finding}) IS NOT NULL"
        return await database.fetch_any(f"{sql} LIMIT 1", workspace_id)

    return [scan.table for scan in (check.MISPLACED_COMMITS, *check.LEFTOVERS) if await finds(scan)]
