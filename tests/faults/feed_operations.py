"""Reading the feed, in the crash matrix. After every other operation, `check` covers the feed."""

from intentlog.features.changes.cursor import Cursor
from intentlog.features.changes.pages import read_page
from tests.faults.operations import Operation
from tests.support.deployment import intent


class ReadFeed(Operation):
    """A reader numbers what has committed, and reads it. It resumes from its last change."""

    least_calls = 5

    async def arrange(self):
        episode, self.changes = await self.deployment.new_episode(), []
        await self.read(self.deployment.stores)
        await self.deployment.write(*((intent(episode, "append"), text) for text in (b"1", b"2")))

    async def read(self, stores):
        cursor = Cursor.parse(self.changes[-1].cursor if self.changes else None)
        self.changes += (await read_page(stores, 1, cursor, 100)).changes

    async def act(self, stores, search):
        await self.read(stores)

    async def verify(self):
        await self.read(self.deployment.stores)
        got = [change.segment.content if change.segment else change.kind for change in self.changes]
        assert got == ["opened", b"1", b"2"]


FEED_OPERATIONS = [ReadFeed]
