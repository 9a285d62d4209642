"""The feed against open transactions, erasures, older data and damage."""

import asyncio
from contextlib import closing
from uuid import uuid4

import msgspec
import pytest

from intentlog import Client, UnknownCursor
from intentlog.features.changes import sql
from intentlog.features.changes.cursor import Cursor
from intentlog.features.changes.pages import read_page
from intentlog.protocol.operations.erase import Erase
from intentlog.stores.postgres import bulk_erasures
from tests.chaos.checker import Findings, feed
from tests.chaos.copier import Copy
from tests.features.transfer.conftest import target, target_servers  # noqa: F401
from tests.features.transfer.support import export, fill, load
from tests.release.conftest import release, release_folder  # noqa: F401
from tests.release.waiting import stop, wait_until_idle
from tests.support.deployment import Deployment, intent
from tests.support.threads import every_write, open_thread

pytestmark = pytest.mark.slow

WHY = {"authority": "GDPR-Art17", "request_id": "r-1"}


class Reader:
    def __init__(self, deployment):
        self.stores, self.cursor = deployment.stores, Cursor()

    async def read(self, limit=1000):
        """Return what is new."""
        changes, more = [], True
        while more:
            page, _, self.cursor, more = await read_page(self.stores, 1, self.cursor, limit)
            changes += page
        return changes

    async def summary(self):
        return [(change.kind, change.episode_id) for change in await self.read()]


async def differences(deployment, path):
    """Compare a copy with the record, as a chaos run does."""
    await feed.check(deployment.stores.database, path, findings := Findings())
    assert findings.checked["changes_copied"]
    return findings.examples


@pytest.fixture
def copy(tmp_path):
    with closing(Copy(tmp_path / "test.sqlite")) as copy:
        yield copy


async def test_an_open_transaction_holds_up_no_commit_or_reader_and_leaves_no_gap(deployment):
    slow, quick = await deployment.new_episode(), await deployment.new_episode()
    reader = Reader(deployment)
    await reader.read()
    async with deployment.stores.database.transaction() as tx:
        # It has the older transaction id and the lower `arrival`, and it commits last.
        await tx.execute("UPDATE intentlog.episodes SET status = 'CLOSING' WHERE id = $1", slow)
        await deployment.write((intent(quick, "append"), b"first"))
        assert await reader.summary() == [("segment", quick)]
    assert await reader.summary() == [("finished", slow)]


async def test_commits_go_on_while_a_reader_holds_the_feeds_lock(deployment):
    episode = await deployment.new_episode()
    async with deployment.stores.database.transaction() as tx:
        assert await tx.fetchval("SELECT intentlog.number_feed(1, 10)") == 1
        [receipt] = await deployment.write((intent(episode, "append"), b"meanwhile"))
        assert receipt.sequence_index == 0
    assert await Reader(deployment).summary() == [("opened", episode), ("segment", episode)]


@pytest.mark.parametrize("count", [40, 150], ids=["optimistic", "locking"])
async def test_a_batch_adds_one_row_for_each_episode(deployment, count):
    episodes = [await deployment.new_episode(), await deployment.new_episode()]
    reader = Reader(deployment)
    await reader.read()
    writes = [(intent(episodes[2 * n // count], "append"), b"%d" % n) for n in range(count)]
    await deployment.write(*writes)
    assert await deployment.value("SELECT count(*) FROM intentlog.feed_pending") == 2
    changes = await reader.read(limit=33)
    for episode in episodes:
        contents = [change.segment.content for change in changes if change.episode_id == episode]
        assert contents == await deployment.contents(episode) and len(contents) == count // 2


async def test_readers_that_race_writers_and_each_other_get_one_order(service, monkeypatch):
    monkeypatch.setattr(sql, "NUMBERED_AT_ONCE", 3)

    async def write(log):
        episode = await log.open_episode(agent="a")
        for number in range(15):
            await episode.append(str(number), index=False)

    async def follow(log):
        seen = []
        async for change in log.changes(follow=True):
            seen.append((change.cursor, change.episode_id, change.segment and change.segment.text))
            if len(seen) == 6 * 16:
                break
        return seen

    async with service.client() as log:
        followers = asyncio.gather(*(follow(log) for _ in range(3)))
        await asyncio.gather(*(write(log) for _ in range(6)))
        first, second, third = await followers
    assert first == second == third
    for episode_id in {one[1] for one in first}:
        assert [one[2] for one in first if one[1] == episode_id] == [None, *map(str, range(15))]


async def test_a_subjects_erasure_is_reported_and_hidden_before_recovery_runs(
    deployment, copy, tmp_path
):
    episode = await open_thread(deployment, "walrus", subject="walrus", title="walrus")
    await deployment.write(*every_write(episode, "walrus"))
    reader = Reader(deployment)

    async def everything():
        changes = await Reader(deployment).read()
        items = filter(None, (change.segment or change.node for change in changes))
        return msgspec.json.encode(changes) + b"".join(item.content or b"" for item in items)

    async def catch_up():
        for change in (changes := await reader.read()):
            copy.apply(change)
        return [change.kind for change in changes]

    assert "document_put" in await catch_up() and b"walrus" in await everything()
    why = Erase(**WHY, by="dana")
    await bulk_erasures.begin(deployment.stores.database, 1, "subject", "walrus", why)
    assert await catch_up() == ["episode_erased"]
    assert b"walrus" not in await everything()
    await deployment.converge()
    assert "episode_erased" not in await catch_up()
    assert b"walrus" not in await everything()
    assert await differences(deployment, tmp_path / "test.sqlite") == []


async def test_an_episode_whose_rows_are_inserted_directly_joins_the_feed(deployment):
    episode = await deployment.new_episode(b"one", b"two")
    await deployment.tamper(
        """
        CREATE TABLE saved AS TABLE episodes;
        DELETE FROM episodes; DELETE FROM feed_pending
        """
    )
    reader = Reader(deployment)
    assert await reader.read() == []
    await deployment.sql("INSERT INTO intentlog.episodes TABLE intentlog.saved")
    assert [kind for kind, _ in await reader.summary()] == ["opened", "segment", "segment"]

    await sql.add_to_feed(deployment.stores.database, [episode])
    await deployment.write((intent(episode, "append"), b"three"))
    await sql.add_to_feed(deployment.stores.database, [episode])
    assert [change.segment.content for change in await reader.read()] == [b"three"]


async def test_an_imported_workspace_has_a_whole_feed(deployment, target, tmp_path):  # noqa: F811
    await fill(deployment)
    await deployment.converge()
    await load(target, await export(deployment))
    with closing(Copy(path := tmp_path / "moved.sqlite")) as copy:
        async with target.serving(["api"]), target.client(await target.token("moved")) as log:
            await copy.read(log)
    assert await differences(target, path) == []


async def test_check_finds_what_the_feed_lacks_and_repairs_it(deployment):
    episode, reader = await deployment.new_episode(b"one"), Reader(deployment)
    await reader.read()
    await deployment.write((intent(episode, "append"), b"two"))
    await deployment.converge()
    await deployment.tamper("DELETE FROM feed_entries WHERE number = 2")
    assert await deployment.check() == ["wrong_row"]
    assert await deployment.check(repair=True) == ["wrong_row+"]
    assert await deployment.check() == []
    assert [change.segment.content for change in await reader.read()] == [b"two"]

    await deployment.tamper("UPDATE feed_entries SET node_count = 1")
    assert await deployment.check(repair=True) == ["wrong_row"]


async def test_a_repair_does_not_copy_a_damaged_count_to_the_feed(deployment):
    await deployment.new_episode(b"one")
    await deployment.converge()
    await deployment.tamper("UPDATE episodes SET segment_count = 5")
    assert "broken_spine" in await deployment.check(repair=True)
    assert [kind for kind, _ in await Reader(deployment).summary()] == ["opened", "segment"]


async def test_a_cursor_from_history_that_was_undone_is_refused(deployment):
    await deployment.new_episode()
    reader = Reader(deployment)
    await reader.read()
    await deployment.wipe()
    await deployment.new_episode()  # Its entry has the same number, and the same progress.
    with pytest.raises(UnknownCursor):
        await reader.read()


async def test_the_comparison_notices_a_missed_change(deployment, copy, tmp_path):
    await deployment.new_episode(b"one", b"two")
    await deployment.write(intent(uuid4(), "open", agent="a"))
    opened, _, second, _ = await Reader(deployment).read()
    copy.apply(opened)
    copy.apply(second)
    assert len(await differences(deployment, tmp_path / "test.sqlite")) == 2


@pytest.mark.timeout(300)
async def test_it_has_what_the_release_wrote_before_and_after_the_migration(
    release,  # noqa: F811
    env,
    copy,
    tmp_path,
):
    service = await release.serve(env=env)
    scopes = ("--scope", "read,write,erase")
    token = await release.command("token", "create", "--workspace", "test", *scopes, env=env)
    own = env | {"INTENTLOG_TOKEN": token.out.strip()}
    program = """if True:
        from intentlog import SyncClient
        with SyncClient.from_env() as log:
            episode = log.open_episode(agent="a")
            secret = episode.append("a secret")
            episode.add_signal("a webhook", source="shop")
            episode.append("kept")
            episode.finish()
            episode.wait_sealed()
            episode.erase(secret, authority="GDPR-Art17", request_id="r-1", wait="committed")
    """
    assert (await release.python("-c", program, env=own)).code == 0
    async with Deployment.open(env) as deployment:
        assert (await release.python("-c", program, env=own)).code == 0
        await stop(service)
        async with deployment.serving(), Client.from_env(own) as log:
            await wait_until_idle(env)
            await copy.read(log)
        assert await differences(deployment, tmp_path / "test.sqlite") == []
    life = ["opened", "segment", "node", "segment", "finished", "sealed", "node_erased", "node"]
    rows = copy.database.execute("SELECT episode_id, kind FROM changes ORDER BY rowid").fetchall()
    for episode_id in {row[0] for row in rows}:
        assert [kind for id_, kind in rows if id_ == episode_id] == life
    assert len(rows) == 2 * len(life)
