"""Collections and transactions in the crash matrix."""

import base64
import json

from intentlog.coordinator.search.indexer import Indexer
from intentlog.stores.postgres import indexing
from tests.faults.operations import Operation
from tests.support.deployment import intent


def put(episode, text, vectors=None, **options):
    content = {"value": {}, "text": text} | ({"vectors": vectors} if vectors else {})
    op = intent(episode, "document", collection="c", id="a", **options)
    return op, json.dumps(content).encode()


def transaction(key, *writes):
    content = [
        {
            "episode": str(body["episode"]),
            "op": body["op"],
            "content": base64.b64encode(data).decode(),
        }
        for body, data in writes
    ]
    leader = intent(writes[0][0]["episode"], "transaction")
    leader["op"]["key"] = key
    return leader, json.dumps(content).encode()


class Transact(Operation):
    """One that commits, its repeat, and one whose last write is refused."""

    async def arrange(self):
        self.episodes = [await self.deployment.new_episode() for _ in range(3)]
        *others, documents = self.episodes

        def appends(text):
            return [(intent(episode, "append"), text) for episode in others]

        await self.deployment.enqueue(
            *(transaction("k", *appends(b"walrus"), put(documents, "walrus")) for _ in range(2)),
            transaction("other", *appends(b"refused"), put(documents, "refused", if_version=7)),
        )

    async def counts(self):
        return [len(await self.deployment.contents(episode)) for episode in self.episodes]

    async def interrupted(self):
        assert await self.counts() in ([0, 0, 0], [1, 1, 1])

    async def verify(self):
        assert await self.counts() == [1, 1, 1]
        stored = await self.deployment.everything_in_s3()
        assert (stored.count(b"walrus"), stored.count(b"refused")) == (3, 0)


class IndexOwnVectors(Operation):
    """The first document with vectors, for which the indexer makes a collection."""

    async def arrange(self):
        episode = await self.deployment.new_episode(b"walrus")
        await self.deployment.index_all()
        await self.deployment.write(put(episode, "old", [[1, 0]]), put(episode, "new", [[0, 1]]))

    async def act(self, stores, search):
        await Indexer(stores, search).run_once()

    async def verify(self):
        row = await indexing.find(self.deployment.stores.database)
        [own] = set(row.every_collection()) - set(row.collections().values())
        points = await (await self.deployment.search()).index.scroll(own, after=None, limit=9)
        # A replaced version keeps its point, and search leaves it out.
        indexes = sorted(place.sequence_index for _, place in points)
        assert (indexes, await self.deployment.find("old new")) == ([1, 2], ["new"])


DOCUMENT_OPERATIONS = [Transact, IndexOwnVectors]
