"""Each committed row is written once and in order, or else set aside."""

import asyncio
import json
from contextlib import closing
from uuid import uuid4

import asyncpg
import pytest

from intentlog.features.relay.database import Database
from intentlog.features.relay.model import ROW_BYTES_MAX, Result
from intentlog.features.relay.runner import BYTES_AT_ONCE, ROWS_AT_ONCE
from intentlog.features.relay.table import Table
from intentlog.features.relay.writer import RowWriter

ERASURE = {"authority": "GDPR-Art17", "request_id": "r-1", "wait": "committed"}


async def texts(episode):
    return [segment.text async for segment in episode.segments()]


async def history(log, id):
    return [version.text async for version in log.collection("docs").history(id)]


async def thread_texts(log, key):
    found = [await texts(log.episode(one.episode_id)) async for one in log.episodes(thread=key)]
    return [text for one in reversed(found) for text in one]


async def test_each_kind_of_row_is_written_in_order_and_removed(log, outbox):
    episode = await log.open_episode(agent="shop")
    for text in ("one", "", "drei ✓"):
        await outbox.append(episode, text, agent="clerk", metadata={"n": 1}, type=None)
        await outbox.insert("append", {"subject": "ann"}, thread="order-17", content=text)
    more = {"metadata": {"a": 1}, "subject": "ann", "vectors": [[1, 0], [0, 0.5]]}
    await outbox.put("a", "red pears", chunks=["red", "pears"], if_version=0, **more)
    await outbox.put("b", "old", vectors=[[1, 1]], subject="bob")
    await outbox.delete("b", if_version=1)
    assert await outbox.relay(log) == (9, 0)
    assert await outbox.left() == {}
    assert await texts(episode) == await thread_texts(log, "order-17") == ["one", "", "drei ✓"]
    assert (await log.threads.get("order-17")).subject == "ann"
    found = await log.collection("docs").get("a", vectors=True)
    assert (found.metadata, found.chunks) == ({"a": 1}, ["red", "pears"])
    assert found.vectors == more["vectors"]
    assert await log.collection("docs").get("b") is None


async def test_a_late_commit_is_not_lost_and_a_rollback_is_never_written(log, outbox):
    episode, slow = await log.open_episode(agent="shop"), await asyncpg.connect(outbox.url)
    await slow.execute("BEGIN")
    await outbox.append(episode, "rolled back", slow)
    await slow.execute("ROLLBACK; BEGIN")
    await outbox.append(episode, "slow", slow)
    await outbox.append(episode, "quick")
    await outbox.relay(log)
    assert await texts(episode) == ["quick"]
    await slow.execute("COMMIT")
    await slow.close()
    await outbox.relay(log)
    assert await texts(episode) == ["quick", "slow"]


@pytest.mark.slow
async def test_a_row_that_was_written_and_not_removed_is_not_written_again(log, outbox):
    """Each would be refused, or go to another episode, if it were decided again."""
    episode = await log.open_episode(agent="shop")
    await outbox.append(episode, "once")
    await outbox.insert("append", thread="t", content="once")
    await outbox.put("a", "once", if_version=0)
    await outbox.put("b", "erased", subject="ann")
    for row in await outbox.take():
        assert await RowWriter(log).write(row) is Result.WRITTEN
    await log.subjects.erase("ann", **ERASURE)
    document = await log.collection("docs").get("a")
    await log.episode(document.episode_id).finish()
    await episode.finish()
    await log.threads.finish("t")
    assert await outbox.relay(log) == (4, 0)
    assert await texts(episode) == await thread_texts(log, "t") == await history(log, "a")
    assert await texts(episode) == ["once"]
    assert await log.collection("docs").get("b") is None


async def test_a_late_copy_does_not_undo_a_later_row(log, outbox):
    await outbox.delete("a")  # It changes nothing the first time.
    await outbox.put("b", "old")
    held = await outbox.take()
    await outbox.put("a", "new")
    await outbox.put("b", "new")
    await outbox.relay(log)
    for row in held:
        assert await RowWriter(log).write(row) is Result.WRITTEN
    assert [one.text async for one in log.collection("docs").list()] == ["new", "new"]


@pytest.mark.parametrize("action", ["put", "delete"])
async def test_a_late_copy_of_a_refused_row_never_commits(log, outbox, action):
    id = await (
        outbox.put("a", "late", if_version=1)
        if action == "put"
        else outbox.delete("a", if_version=1)
    )
    (held,) = await outbox.take()
    await outbox.put("a", "first")
    assert await outbox.relay(log) == (1, 1)
    assert await RowWriter(log).write(held) is Result.NEEDS_NEW_KEY  # Its condition holds by now.
    async with outbox.table() as table:
        await table.renew_key(held)
    assert await outbox.left() == {id: "version_conflict"}
    assert (await log.collection("docs").get("a")).version == 1
    assert "intentlog:relay" not in str([one async for one in log.collection.names()])


async def test_a_refusal_that_was_not_recorded_is_found_again(log, outbox):
    id = await outbox.put("a", "text", if_version=7)
    (held,) = await outbox.take()
    assert (await RowWriter(log).write(held)).code == "version_conflict"
    assert await outbox.relay(log) == (0, 1)
    assert await outbox.left() == {id: "version_conflict"}


async def test_a_backup_from_before_a_retry_writes_nothing_again(log, outbox):
    await outbox.put("a", "retried", if_version=1)
    columns = "id, key, action, collection, document_id, content, options"
    await outbox.db.execute(f"CREATE TEMP TABLE backup AS SELECT {columns} FROM intentlog_outbox")
    await outbox.put("a", "first")
    assert await outbox.relay(log) == (1, 1)
    async with outbox.table() as table:
        await table.retry(None)
    assert await outbox.relay(log) == (1, 0)
    await outbox.db.execute(
        f"INSERT INTO intentlog_outbox ({columns}) OVERRIDING SYSTEM VALUE TABLE backup"
    )
    assert await outbox.relay(log) == (1, 0)
    assert await history(log, "a") == ["first", "retried"]


async def test_an_id_that_comes_again_is_another_row(log, outbox):
    episode = await log.open_episode(agent="shop")
    await outbox.append(episode, "same")
    held = await outbox.take()
    await outbox.relay(log)
    await outbox.db.execute("TRUNCATE intentlog_outbox RESTART IDENTITY")
    assert await outbox.append(episode, "same") == held[0].id
    async with outbox.table() as table:
        assert await table.remove(held) == 0
    await outbox.relay(log)
    assert await texts(episode) == ["same", "same"]


@pytest.mark.slow
async def test_a_thread_goes_on_after_its_episode_is_finished_or_erased(log, outbox):
    writer = RowWriter(log)

    async def append(text):
        await outbox.insert("append", thread="t", content=text)
        assert await outbox.relay(log, writer) == (1, 0)
        return await thread_texts(log, "t")

    await append("one")
    await log.threads.finish("t")
    assert await append("two") == ["one", "two"]
    await log.threads.erase("t", **ERASURE)
    assert await append("anew") == [None, None, "anew"]


@pytest.mark.slow
async def test_bad_rows_are_set_aside_and_later_ones_go_on(log, outbox):
    episode, deep = await log.open_episode(agent="shop"), {}
    for _ in range(200):
        deep = {"a": deep}
    invalid = [
        await outbox.append(episode, "x", SECRET=1),
        await outbox.append(episode, "x", type="SECRET"),
        await outbox.append(episode, "x", subject="ann"),
        await outbox.append(episode, "x", metadata=deep),
        await outbox.append(episode, "x", expected_tip=10**30),
        await outbox.insert("append", ["SECRET"], episode_id=episode.id, content="x"),
        await outbox.insert("append", {"labels": {"": "x" * 999}}, thread="t", content="x"),
        await outbox.insert("append", {"agent": ""}, thread="t", content="x"),
        *[await outbox.insert("append", thread=t, content="x") for t in ("", "intentlog:x")],
        await outbox.insert("append", thread="t" * 9000, content="x"),
        await outbox.insert("delete", collection="", document_id="a"),
        *[await outbox.put(id, "x") for id in ("", "i" * 9000)],
        await outbox.put("a", "x", vectors=[[1e300]]),
        await outbox.put("a", "x", vectors=[[10**400]]),
        await outbox.put("a", "x", chunks=[]),
        await outbox.put("a", "x", metadata=deep),
        await outbox.put("a", "x", subject="s" * 9000),
        await outbox.put("a", "x", if_version=-1),
    ]
    expected = dict.fromkeys(invalid, "invalid_request") | {
        await outbox.append(episode, "x" * (ROW_BYTES_MAX + 1)): "too_large",
        await outbox.append(episode, "x", expected_tip=5): "stale_tip",
        await outbox.append(log.episode(uuid4()), "x"): "unknown_episode",
    }
    await outbox.append(episode, "good")
    await outbox.put("a", "good")
    await outbox.relay(log)
    assert await outbox.left() == expected
    assert await texts(episode) == await history(log, "a") == ["good"]
    assert len(outbox.reports) == len(expected) and "SECRET" not in str(outbox.reports)


@pytest.mark.slow
async def test_the_largest_row_is_written(log, outbox):
    episode = await log.open_episode(agent="shop")
    await outbox.append(episode, "x" * (ROW_BYTES_MAX - 16), index=False)
    assert await outbox.relay(log) == (1, 0)


@pytest.mark.slow
async def test_finding_the_next_rows_does_not_read_the_backlog(outbox):
    await outbox.db.execute("""
        INSERT INTO intentlog_outbox (action, thread, content)
        SELECT 'append', (n / 5000)::text, '' FROM generate_series(0, 9999) n
    """)

    class Explaining:
        async def fetch(self, sql, *args):
            plan = await database.fetch(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {sql}", *args)
            assert json.loads(plan[0][0])[0]["Plan"]["Shared Hit Blocks"] < 20
            return []

    with closing(Database(outbox.url, 10)) as database:
        await Table(Explaining(), "intentlog_outbox").heads(-(1 << 63), 100)
        await outbox.db.execute("ANALYZE intentlog_outbox")
        await Table(Explaining(), "intentlog_outbox").heads(-(1 << 63), 100)


async def test_the_table_rejects_columns_that_do_not_fit_the_action(outbox):
    document = {"collection": "c", "document_id": "a"}
    for action, columns in [
        ("upsert", document),
        ("put", document),
        ("delete", document | {"content": "x"}),
        ("delete", {"collection": "c"}),
        ("append", {"content": "x"}),
        ("append", {"thread": "t"}),
        ("append", {"content": "x", "thread": "t", "episode_id": uuid4()}),
    ]:
        with pytest.raises(asyncpg.CheckViolationError):
            await outbox.insert(action, **columns)


class SlowWriter:
    """Stands in for the service, and notes how much it is given at once."""

    def __init__(self):
        self.held, self.order, self.rows_max, self.bytes_max = set(), [], 0, 0

    async def write(self, row):
        self.held.add(row)
        self.order.append(row.thread)
        self.rows_max = max(self.rows_max, len(self.held))
        self.bytes_max = max(self.bytes_max, sum(len(one.content) for one in self.held))
        await asyncio.sleep(0.05)
        self.held.remove(row)
        return Result.WRITTEN


@pytest.mark.slow
async def test_work_is_bounded_and_a_busy_target_holds_up_no_other(outbox):
    fill = """
        INSERT INTO intentlog_outbox (action, thread, content)
        SELECT 'append', coalesce($1, n::text), repeat('x', $3) FROM generate_series(1, $2) n
    """
    await outbox.db.execute(fill, "busy", 6, 1)
    await outbox.db.execute(fill, None, 600, 1)
    assert await outbox.relay(None, writer := SlowWriter()) == (606, 0)
    assert (writer.rows_max, writer.order[-1]) == (ROWS_AT_ONCE, "busy")
    await outbox.db.execute(fill, None, 5, 10 << 20)
    assert await outbox.relay(None, writer := SlowWriter()) == (5, 0)
    assert 20 << 20 <= writer.bytes_max <= BYTES_AT_ONCE


@pytest.mark.slow
async def test_once_ends_though_rows_keep_coming(outbox):
    class Refilling:
        async def write(self, row):
            await outbox.delete("a")
            return Result.WRITTEN

    await outbox.delete("a")
    assert await outbox.relay(None, Refilling()) == (1, 0)
