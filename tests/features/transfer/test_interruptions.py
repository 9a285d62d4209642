"""Exports beside writes and erasures, and imports that stop half-way."""

import asyncio
import os
import tracemalloc
from io import BytesIO

import pytest

from intentlog.features.transfer.exporter import export_workspace
from intentlog.features.transfer.files import CutShort
from intentlog.features.transfer.importer import import_workspace
from intentlog.features.transfer.model import ExportRefused
from intentlog.protocol.errors import Unavailable
from intentlog.protocol.limits import MIB
from intentlog.protocol.operations.erase import Erase
from intentlog.stores.postgres import bulk_erasures
from tests.erasure.scan import places_containing, stores_containing
from tests.features.transfer.support import export, load, records_of, rows_in, with_checksums
from tests.support.deployment import intent
from tests.support.records import WHY
from tests.support.threads import every_write, open_thread

pytestmark = pytest.mark.slow


class Interrupted(BytesIO):
    """A file that runs `action` once, after its first line, which follows the snapshot."""

    def __init__(self, action):
        super().__init__()
        self._actions, self._loop = [action], asyncio.get_running_loop()

    def write(self, line):
        if self._actions:
            asyncio.run_coroutine_threadsafe(self._actions.pop()(), self._loop).result(30)
        return super().write(line)


async def test_an_export_is_one_snapshot_while_writes_and_sweeps_go_on(deployment, target):
    episode = await deployment.new_episode()
    for _ in range(9):
        await deployment.write((intent(episode, "append"), b"before"))

    async def go_on():
        await deployment.write((intent(episode, "append"), b"after"), intent(episode, "finish"))
        await deployment.new_episode(b"after")
        await deployment.converge()
        assert await deployment.value("SELECT count(*) FROM intentlog.objects WHERE compacted")

    await export_workspace(deployment.stores, "test", file := Interrupted(go_on))
    assert (await load(target, file.getvalue())).episodes == 1
    assert await target.contents(episode) == [b"before"] * 9
    await target.converge()


async def test_erasures_that_have_only_committed_are_left_out(deployment, target):
    thread = await open_thread(
        deployment, "CONFIDENTIAL", subject="CONFIDENTIAL", title="CONFIDENTIAL"
    )
    await deployment.write(*every_write(thread, "CONFIDENTIAL"))
    episode = await deployment.new_episode(b"kept")
    [node] = await deployment.write(
        (intent(episode, "append", metadata={"a": "CONFIDENTIAL"}), b"CONFIDENTIAL")
    )
    await deployment.index_all()
    await deployment.write(intent(episode, "erase", node_id=node.node_id, **WHY))
    why = Erase(**WHY, by="dana")
    await bulk_erasures.begin(deployment.stores.database, 1, "subject", "CONFIDENTIAL", why)

    data = await export(deployment)
    assert b"CONFIDENTIAL" in await deployment.everything_in_s3()
    assert places_containing({"export": data}, [b"CONFIDENTIAL"]) == set()
    await load(target, data)
    assert await target.contents(episode) == [b"kept", None]
    await target.converge()
    assert await target.value("SELECT completed_at FROM intentlog.bulk_erasures")
    assert await stores_containing(target, [b"CONFIDENTIAL"]) == set()


@pytest.mark.parametrize("is_complete", [False, True])
async def test_an_erasure_during_an_export_restarts_or_fails_it(deployment, target, is_complete):
    first, second = [
        await deployment.new_episode(text)
        for text in (b"FIRST-TO-BE-ERASED", b"SECOND-TO-BE-ERASED")
    ]

    def erasing(episode):
        async def erase():
            await deployment.write(intent(episode, "erase", **WHY))
            if is_complete:
                await deployment.converge()

        return Interrupted(erase)

    await export_workspace(deployment.stores, "test", file := erasing(first))
    places = {"export": file.getvalue()}
    assert (
        places_containing(places, [b"FIRST-TO-BE-ERASED"]),
        places_containing(places, [b"SECOND-TO-BE-ERASED"]),
    ) == (
        set(),
        {"export"},
    )
    with pytest.raises(Unavailable, match="erased during the export"):
        await export_workspace(
            deployment.stores, "test", pipe := erasing(second), may_restart=False
        )
    with pytest.raises(CutShort):
        await load(target, pipe.getvalue())


async def test_half_an_import_serves_nothing_survives_sweeps_and_resumes(deployment, target):
    episode = await deployment.new_episode()
    contents = [b"walrus" + os.urandom(MIB) for _ in range(3)]
    for content in contents:
        await deployment.write((intent(episode, "append", index=False), content))
    await deployment.write(intent(episode, "finish"))
    data = await export(deployment)
    with pytest.raises(CutShort):
        await load(target, data[: -2 * MIB])
    staged = await target.keys()
    assert (await target.everything_in_s3()).count(b"walrus") == 1

    token = await target.token("moved")
    [refusal] = await target.write((intent(episode, "append"), b"early"), token=token)
    assert refusal.code == "unknown_episode"
    assert await target.value("SELECT count(*) FROM intentlog.episodes") == 1
    await target.converge()
    assert (await target.sweep(full=True)).counts == {}

    first = await load(target, data)
    assert set(staged) <= set(keys := await target.keys())
    assert (await target.everything_in_s3()).count(b"walrus") == 3
    assert (await load(target, data), await target.keys()) == (first, keys)
    await target.converge()
    assert await target.contents(episode) == contents
    assert await target.value("SELECT count(*) FROM intentlog.seals") == 1


async def test_a_forged_start_cannot_be_finished_with_the_real_file(deployment, target):
    await deployment.new_episode(b"walrus")
    records = records_of(data := await export(deployment))
    rows_in(records, "episodes")[0]["title"] = "Forged"
    with pytest.raises(CutShort):
        await load(target, with_checksums(records[:3]))
    with pytest.raises(ExportRefused, match="differs from what an earlier run read"):
        await load(target, data)
    await load(target, data)
    assert await target.value("SELECT max(title) FROM intentlog.episodes") == ""


async def test_two_imports_of_one_export_at_once_import_it_once(deployment, target):
    episode = await deployment.new_episode(b"walrus")
    data = await export(deployment)
    results = await asyncio.gather(load(target, data), load(target, data), return_exceptions=True)
    assert all(isinstance(r, Unavailable) or r.episodes == 1 for r in results)
    await load(target, data)
    await target.converge()
    assert await target.contents(episode) == [b"walrus"]
    assert (await target.everything_in_s3()).count(b"walrus") == 1


async def test_memory_does_not_grow_with_the_workspace(deployment, target, tmp_path):
    episode, count = await deployment.new_episode(), 40
    for _ in range(count):
        await deployment.write((intent(episode, "append", index=False), os.urandom(MIB)))
    tracemalloc.start()
    try:
        with (tmp_path / "export").open("w+b") as file:
            await export_workspace(deployment.stores, "test", file)
            file.seek(0)
            await import_workspace(target.stores, file, "moved")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < count * MIB / 2
