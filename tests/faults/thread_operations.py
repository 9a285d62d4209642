"""Threads, subjects and compaction in the crash matrix."""

from uuid import uuid4

from intentlog.coordinator.sealer import Sealer
from intentlog.features.subjects import sql as subjects
from intentlog.protocol.operations.erase import Erase
from intentlog.recovery import bulk_erasure, garbage_collection
from intentlog.recovery.compaction.jobs import compact_due
from intentlog.recovery.erasure import complete_erasures, release_erased
from intentlog.recovery.report import Report
from intentlog.stores.postgres import bulk_erasures
from tests.faults.operations import WHY, Operation
from tests.support.deployment import intent
from tests.support.threads import every_write, open_thread


class OpenThread(Operation):
    async def arrange(self):
        about = {"agent": "a", "thread": "t", "subject": "ann", "labels": {"env": "prod"}}
        await self.deployment.enqueue(*(intent(uuid4(), "open", **about) for _ in range(2)))

    async def verify(self):
        assert await self.deployment.value("SELECT count(*) FROM intentlog.episodes") == 1
        assert await self.deployment.value("SELECT count(*) FROM intentlog.episode_labels") == 1


class EveryThreadWrite(Operation):
    async def arrange(self):
        self.episode = await open_thread(self.deployment, "t")
        first = every_write(self.episode, "first")
        await self.deployment.write(*first)
        removal = intent(self.episode, "session_remove", ref=first[0][0]["op"]["message"]["ref"])
        await self.deployment.enqueue(*every_write(self.episode, "second"), removal)

    async def verify(self):
        tables = (
            "thread_messages",
            "thread_checkpoints",
            "session_items",
            "document_versions",
            "calls",
        )
        counts = [
            await self.deployment.value(f"SELECT count(*) FROM intentlog.{t}") for t in tables
        ]
        assert counts == [10, 2, 3, 2, 4]
        assert len(await self.deployment.contents(self.episode)) == 4
        assert len(await self.nodes()) == 15


class EraseSubject(Operation):
    """The request, and the job that takes its episodes through ordinary erasures."""

    async def arrange(self):
        for subject in ("ann", "bob"):
            self.episode = await open_thread(self.deployment, subject, subject=subject)
            await self.deployment.write((intent(self.episode, "append"), b"of " + subject.encode()))

    async def request(self, stores):
        why = Erase(**WHY, by="dana")
        return await bulk_erasures.begin(stores.database, 1, "subject", "ann", why)

    async def act(self, stores, search):
        await self.request(stores)
        await bulk_erasure.erase_episodes(stores, Report())
        await bulk_erasure.complete(stores, Report())

    async def interrupted(self):
        completed = "SELECT count(completed_at) FROM intentlog.bulk_erasures"
        assert await self.deployment.value(completed) == 0

    async def rerun(self):
        self.erasure_id = await self.request(self.deployment.stores)

    async def verify(self):
        stored = await self.deployment.everything_in_s3()
        assert (b"ann" in stored, b"of bob" in stored) == (False, True)
        assert await self.nodes() == ["erasure", "tombstone"]
        await Sealer(self.deployment.stores).sign()
        receipt = await subjects.receipt(self.deployment.stores.database, 1, self.erasure_id)
        assert len(receipt.episodes) == 1


class Compact(Operation):
    """Three steps' packs are merged into an object that is there already, and then deleted."""

    async def arrange(self):
        self.episode, self.contents = await self.deployment.new_episode(), []
        await self.write_steps(2)
        await self.deployment.sweep()
        await self.write_steps(3)

    async def write_steps(self, count):
        for _ in range(count):
            self.contents.append(b"walrus%d" % len(self.contents))
            append = intent(self.episode, "append", index=False)
            await self.deployment.write((append, self.contents[-1]))
        await self.deployment.sql(  # As if there had been many.
            """
            INSERT INTO intentlog.compaction_backlog VALUES ($1, 128, now())
            ON CONFLICT (episode_id) DO UPDATE SET weight = 128
            """,
            self.episode,
        )

    async def act(self, stores, search):
        await compact_due(stores, Report(), idle_seconds=None)
        await garbage_collection.delete_retired(stores, Report())

    async def interrupted(self):
        assert await self.deployment.contents(self.episode) == self.contents

    async def verify(self):
        await self.interrupted()
        assert len(await self.deployment.keys()) == 2  # With the pack that opened it.
        assert (await self.deployment.everything_in_s3()).count(b"walrus") == 5


class EraseCompacted(Compact):
    async def arrange(self):
        await super().arrange()
        await self.deployment.sweep()
        sql = "SELECT node_id FROM intentlog.segments WHERE sequence_index = 1"
        node_id, self.contents[1] = await self.deployment.value(sql), None
        await self.deployment.write(intent(self.episode, "erase", node_id=node_id, **WHY))
        await release_erased(self.deployment.stores, Report())
        await garbage_collection.scrub_packs(self.deployment.stores, Report())

    async def act(self, stores, search):
        await complete_erasures(stores, Report())

    async def interrupted(self):
        await super().interrupted()
        if await self.deployment.value("SELECT completed_at FROM intentlog.erasures"):
            assert b"walrus1" not in await self.deployment.everything_in_s3()

    async def verify(self):
        assert await self.deployment.value("SELECT completed_at FROM intentlog.erasures")
        await self.interrupted()


THREAD_OPERATIONS = [OpenThread, EveryThreadWrite, EraseSubject, Compact, EraseCompacted]
