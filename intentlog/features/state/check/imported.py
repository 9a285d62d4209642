"""What `check` verifies of the state besides its contents, for a workspace that is imported."""

from collections.abc import AsyncIterator

from intentlog.features.state.check import heads, holds, trees
from intentlog.features.state.check.findings import wrong_state
from intentlog.features.state.rules.renumbering import original_hash
from intentlog.features.state.sql import check, imported
from intentlog.recovery.findings import Finding
from intentlog.stores.postgres.database import Database


async def check_imported(database: Database, workspace_id: int) -> AsyncIterator[Finding]:
    audited = 0
    async for commits in imported.audited_commits(database, workspace_id):
        audited += len(commits)
        rows = await check.rows_of(database, commits)
        hashes = {row.id: original_hash(row, hashed_as).hex() for row, hashed_as in rows}
        for commit in commits:
            if hashes.get(commit.id, "missing") != commit.row_hash:
                detail = f"commit {commit.id} is not what its audit record says"
                yield wrong_state(workspace_id, detail)
    count, last, stored = await imported.totals(database, workspace_id)
    if count != audited:
        yield wrong_state(workspace_id, "it has a commit that no audit chain records")
    for table in await imported.tables_with_strays(database, workspace_id):
        yield wrong_state(workspace_id, f"nothing in the record accounts for a row of {table}")
    if not count:
        return
    for part in (
        trees.check_pages(database, workspace_id, last),
        holds.check_holds(database, workspace_id, last),
        heads.check_branches(database, workspace_id, last),
        heads.check_clock(database, workspace_id, last, stored),
    ):
        async for finding in part:
            yield finding
