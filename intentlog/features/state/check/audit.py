"""Checks of commit rows against the audit chains. The rows are evidence, so none is repaired."""

from collections.abc import AsyncIterator

from intentlog.features.state.check.findings import StateKind, state_of
from intentlog.features.state.rules.renumbering import original_hash
from intentlog.features.state.sql import check
from intentlog.recovery.findings import Finding
from intentlog.stores.postgres.database import Database


class DamagedClocks:
    """Each workspace's range of clocks that spans its bad rows. Nothing is rebuilt from those."""

    def __init__(self) -> None:
        self._ranges: dict[int, range] = {}

    def __contains__(self, workspace_id: int) -> bool:
        return workspace_id in self._ranges

    def add(self, workspace_id: int, clock: int | None = None) -> None:
        """A row that is missing has no clock. It shows as a gap too, unless it was the last."""
        old = self._ranges.setdefault(workspace_id, range(0))
        if clock is not None:
            ends = (clock, old[0], old[-1]) if old else (clock,)
            self._ranges[workspace_id] = range(min(ends), max(ends) + 1)

    def cover(self, workspace_id: int, clock: int) -> bool:
        return clock in self._ranges.get(workspace_id, ())

    def intact_until(self, workspace_id: int, last: int) -> int:
        clocks = self._ranges.get(workspace_id)
        return min(last, clocks[0] - 1) if clocks else last


async def check_commits(database: Database, damaged: DamagedClocks) -> AsyncIterator[Finding]:
    def broken(workspace_id: int, clock: int | None, detail: str) -> Finding:
        damaged.add(workspace_id, clock)
        return Finding(StateKind.BROKEN_COMMIT, state_of(workspace_id), detail)

    async for commits in check.audited_commits(database):
        rows = await check.rows_of(database, commits)
        hashes = {commit.id: commit.row_hash for commit in commits}
        for row, hashed_workspace in rows:
            if original_hash(row, hashed_workspace).hex() != hashes[row.id]:
                detail = f"commit {row.id}, at clock {row.clock}, is not what its audit record says"
                yield broken(row.workspace_id, row.clock, detail)
        stored = {row.id for row, _ in rows}
        for workspace_id, episode_id, commit_id, _ in commits:
            if commit_id not in stored:
                detail = f"commit {commit_id} of episode {episode_id} has no row"
                yield broken(workspace_id, None, detail)

    async for page in check.scan(database, check.MISPLACED_COMMITS):
        for (workspace_id, clock), fault in page:
            if fault == check.AFTER_GAP:
                yield broken(workspace_id, clock - 1, f"no commit has the clock {clock - 1}")
            else:
                yield broken(workspace_id, clock, f"the commit at clock {clock} has no segment")
