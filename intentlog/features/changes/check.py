"""Check that the feed has brought each episode exactly as far as the record has."""

from collections.abc import AsyncIterator, Sequence
from functools import partial
from uuid import UUID

from intentlog.features.changes import sql
from intentlog.recovery.findings import Checker, Finding, Kind
from intentlog.stores.postgres import inventory

_EPISODES_AT_ONCE = 500


class FeedCheck(Checker):
    async def last(self) -> AsyncIterator[Finding]:
        page: list[UUID] = []
        async for episode_id in inventory.episode_ids(self.database, UUID(int=0)):
            page.append(episode_id)
            if len(page) == _EPISODES_AT_ONCE:
                for finding in await self._compare(page):
                    yield finding
                page = []
        for finding in await self._compare(page):
            yield finding

    async def _compare(self, episode_ids: Sequence[UUID]) -> list[Finding]:
        """Writes go on meanwhile, so the feed must lie between two readings of the record."""
        earlier = {one.episode_id: one for one in await sql.compare(self.database, episode_ids)}
        behind = {one.workspace_id for one in earlier.values() if one.in_feed != one.stored}
        for workspace_id in sorted(behind):
            while await sql.number_pending(self.database, workspace_id):
                pass
        findings = []
        for episode_id, _, stored, in_feed in await sql.compare(self.database, list(earlier)):
            subject = f"episode {episode_id}"
            if not in_feed.within(stored):
                detail = "the feed has changes to it that the record lacks"
                findings.append(Finding(Kind.WRONG_ROW, subject, detail))
            elif not earlier[episode_id].stored.within(in_feed):
                detail = "the feed lacks some of its changes"
                add = partial(sql.add_to_feed, self.database, [episode_id])
                findings.append(Finding(Kind.WRONG_ROW, subject, detail, add))
        return findings
