"""`intentlog documents` against a service."""

import json
import os
import sys
from functools import partial

import pytest

from intentlog import Client
from intentlog.features.collections.sync.folder import scan
from intentlog.features.collections.sync.run import Sync


@pytest.fixture
def cli(workspace, processes):
    return partial(processes.run, "documents", env=workspace.env)


@pytest.fixture
async def docs(workspace):
    async with Client.from_env(workspace.env) as log:
        yield log.collection("documents")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "f/hr").mkdir(parents=True)
    for name in ("a.md", "b.txt", "hr/c.html"):
        (tmp_path / "f" / name).write_text(f"About {name}")
    return tmp_path / "f"


async def texts(docs):
    return {one.id: one.text async for one in docs.list()}


async def sync(docs, folder, **options):
    outcomes = []
    await Sync(docs, outcomes.append, **options).run(*scan(folder, options.get("prefix", "")))
    return {one.id: one.action for one in outcomes}


@pytest.mark.slow
async def test_sync_makes_a_collection_match_a_folder(cli, docs, folder):
    assert (await cli("sync", "f")).out == "added a.md\nadded b.txt\nadded hr/c.html\n"
    before = await texts(docs)
    (folder / "a.md").write_text("")
    (folder / "b.txt").rename(folder / "\x1b[2J\n[red].txt")
    (folder / os.fsdecode(b"\x1b\xff.png")).touch()
    dry = await cli("sync", "f", "--dry-run")
    assert dry.out == "would add \\x1b[2J\\n[red].txt\nwould update a.md\nwould delete b.txt\n"
    assert (dry.code, r"skipped: \x1b\udcff.png" in dry.err) == (0, True)
    assert "warning: a.md: it is empty" in dry.err
    assert await texts(docs) == before
    done = await cli("sync", folder, "--json", "--wait")
    actions = [json.loads(line)["action"] for line in done.out.splitlines()]
    assert actions == ["skipped", "added", "updated", "unchanged", "deleted"]
    assert await texts(docs) == {
        "\x1b[2J\n[red].txt": "About b.txt",
        "a.md": "",
        "hr/c.html": "About hr/c.html",
    }


@pytest.mark.slow
async def test_the_wrong_folder_changes_nothing(cli, docs, folder, tmp_path):
    await sync(docs, folder)
    before = await texts(docs)
    (tmp_path / "empty").mkdir()
    for wrong, why in {
        "empty": "3 of 3",
        "f/hr": "3 of 3",
        "g": "No such",
        "f/a.md": "Not a",
    }.items():
        done = await cli("sync", wrong)
        assert (done.code, why in done.err) == (2, True)
    assert await texts(docs) == before
    assert (await cli("sync", "empty", "--force")).code == 0
    assert await texts(docs) == {}


@pytest.mark.slow
async def test_an_id_does_not_depend_on_the_locale(workspace, processes, docs, folder):
    (folder / "café.md").write_text("Coffee")
    env = workspace.env | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    program = (sys.executable, "-m", "intentlog", "documents")
    assert (await processes.run("sync", "f", program=program, env=env)).code == 0
    assert "café.md" in await texts(docs)


async def test_what_cannot_be_read_keeps_its_documents(docs, folder, monkeypatch):
    await sync(docs, folder)
    before, scandir = await texts(docs), os.scandir
    (folder / "a.md").write_bytes(b"caf\xe9 au lait")
    (folder / "b.txt").unlink()
    (folder / "b.txt").symlink_to("a.md")

    def denied(path):  # Permissions do not stop root.
        if path == str(folder / "hr"):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", denied)
    outcomes = await sync(docs, folder, force=True, take_all=True)
    assert outcomes == {"a.md": "failed", "b.txt": "skipped", "hr": "failed"}
    assert await texts(docs) == before


@pytest.mark.slow
async def test_sync_leaves_what_it_did_not_write_unless_asked(docs, folder):
    await docs.put_many({"id": id, "text": "Mine"} for id in ("p/a.md", "p/mine", "pq"))
    outcomes = await sync(docs, folder, prefix="p/")
    assert (outcomes["p/a.md"], outcomes["p/mine"]) == ("failed", "kept")
    assert [*(await texts(docs)).values()].count("Mine") == 3
    await sync(docs, folder, prefix="p/", take_all=True)
    assert [id for id, text in (await texts(docs)).items() if text == "Mine"] == ["pq"]


async def test_sync_does_not_undo_a_write_made_while_it_runs(docs, folder, monkeypatch):
    await sync(docs, folder)
    (folder / "a.md").write_text("Edited")
    (folder / "b.txt").unlink()
    get = docs.get

    async def get_and_race(id):
        document = await get(id)
        await docs.put(id, "Theirs")
        return document

    monkeypatch.setattr(docs, "get", get_and_race)
    assert await sync(docs, folder) == {
        "a.md": "failed",
        "b.txt": "failed",
        "hr/c.html": "unchanged",
    }
    assert [*(await texts(docs)).values()].count("Theirs") == 2


@pytest.mark.slow
async def test_a_document_is_put_found_deleted_and_erased(cli):
    put = partial(cli, "put", "a", "-", "--metadata", '{"n": 1}', "--wait", stdin=b"Paid leave\n")
    assert (await put()).out == "Wrote version 1.\n"
    assert (await put()).out == "Unchanged at version 1.\n"
    assert (await put("--if-version", "7")).code == 1
    assert (await cli("get", "a")).out == "Paid leave\n"
    assert (await cli("get", "a", "-c", "other")).code == 2
    assert '{"n": 1}' in (await cli("list")).out
    assert (await cli("list", "--where", '{"n": 2}', "--json")).json() == []
    assert (await cli("list", "--where", "n=2")).code == 2
    assert "Paid leave" in (await cli("search", "leave", "--where", '{"n": 1}')).out
    assert (await cli("delete", "a", "--dry-run")).out == "Would delete 'a'.\n"
    assert (await cli("delete", "a")).out == "Deleted 'a'.\n"
    assert "no document" in (await cli("delete", "a")).out
    assert (await cli("erase", "a")).code == 2
    assert "Would erase 2 versions " in (await cli("erase", "a", "--dry-run")).out
    done = await cli("erase", "a", "--authority", "GDPR", "--request-id", "r")
    assert "Erased 2 versions " in done.out
    assert "Would erase 0 " in (await cli("erase", "a", "--dry-run")).out
