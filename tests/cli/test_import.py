"""`intentlog import` against a service. The parsers are tested in tests/transcripts."""

import asyncio
import json
import os
import signal
from functools import partial

import pytest

from intentlog import Client
from intentlog.stores.postgres import retention
from intentlog.transcripts.recording import Recorder
from tests.support.deployment import eventually
from tests.support.processes import wait_for_exit
from tests.support.records import WHY, listed
from tests.support.spans import held
from tests.transcripts.test_reading import node, read


def chat(*texts):
    return json.dumps({"messages": [{"role": "user", "content": text} for text in texts]})


async def test_import_reads_folders_reports_findings_and_recognises_earlier_imports(
    workspace, processes, tmp_path
):
    cli = partial(processes.run, "import", "--json", env=workspace.env)
    for name, text in {
        "a/chat.json": chat("hi", "one"),
        "b/chat.json": f"{chat('hi', 'two')}\n{chat('torn')[:20]}\n{chat('hi')}",
        "b/copy.json": chat("hi", "one"),
        "b/\x1b.txt": "",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    done = await cli("a", "b")
    one, two, _, copy = items = json.loads(done.out)
    assert (done.code, [item["segments"] for item in items]) == (1, [2, 2, 1, 2])
    assert len({item["episode_id"] for item in items}) == 3
    assert copy == one | {"source": "b/copy.json", "added": 0}
    assert "b/chat.json, line 2" in done.err
    assert r"b/\x1b.txt" in done.err

    async with Client.from_env(workspace.env) as log:
        await log.episode(two["episode_id"]).erase("all", **WHY, wait="committed")
    again = await cli(stdin=chat("hi", "two").encode())
    assert (again.json(), "and then erased" in again.err) == ([], True)
    nothing = await cli(stdin=b'{"not": "a transcript"}')
    assert (nothing.code, "holds no messages" in nothing.err) == (2, True)


@pytest.fixture
def imports(workspace, processes, tmp_path):
    async def run(text, *options, name="chat.json"):
        (tmp_path / name).write_text(text)
        done = await processes.run(
            "import", name, "--json", "--no-wait", *options, env=workspace.env
        )
        return done.json()

    return run


def session_log(count):
    events = ({"type": "user", "sessionId": "s", "message": f"m{n % 5}"} for n in range(count))
    return "".join(json.dumps(event) + "\n" for event in events)


@pytest.mark.parametrize("log_of", [session_log, lambda n: chat(*(f"m{m % 5}" for m in range(n)))])
@pytest.mark.slow
async def test_a_log_that_has_grown_adds_only_its_new_messages(log, imports, log_of):
    results = [(await imports(log_of(n), name=f"{n}.json"))[0] for n in (16, 29, 20, 16)]
    assert [result["added"] for result in results] == [16, 13, 0, 0]
    [thread] = {result["thread"] for result in results}
    assert (await held(log, thread))[0] == [f"m{n % 5}" for n in range(29)]
    second, first = await listed(log.episodes())
    assert (second.predecessor_id, second.status) == (first.episode_id, "SEALED")


async def test_conversations_that_only_start_alike_stay_apart(log, imports):
    await imports(chat("hi"), "--keep-open")
    both = await imports(f"{chat('hi', 'one')}\n{chat('hi', 'two')}\n{chat('hi', 'two', 'more')}")
    texts = [(await held(log, result["thread"]))[0] for result in both]
    assert texts == [["hi", "one"], ["hi", "two"], ["hi", "two", "more"]]


async def test_a_later_export_adds_a_regenerated_reply_and_a_changed_field(log, imports):
    def export(leaf, replies, **fields):
        nodes = {"q": node(None, "Why?") | {"children": replies}}
        nodes |= {name: node("q", name, role="assistant") for name in replies}
        return json.dumps({"id": "c-1", "mapping": nodes, "current_node": leaf, **fields})

    await imports(export("a", ["a"], model="old"))
    [result] = await imports(export("b", ["a", "b"], model="new"))
    assert (await held(log, result["thread"]))[0] == ["Why?", "a", "b"]
    [fields] = await listed(log.episode(result["episode_id"]).nodes())
    assert (fields.source, fields.text) == ("fields", '{"model": "new"}')


async def test_an_erased_message_is_left_out_and_the_rest_go_in(log, imports):
    [begun] = await imports(chat("hi", "my secret"), "--keep-open")
    episode = log.episode(begun["episode_id"])
    await episode.erase((await episode.tail(1))[0], **WHY, wait="committed")
    [imported] = await imports(chat("hi", "my secret", "bye"))
    assert (imported["segments"], imported["added"]) == (3, 1)
    assert [segment.erased async for segment in episode.segments()] == [False, True, False]
    await log.threads.erase(imported["thread"], **WHY, wait="committed")
    [grown] = await imports(chat("hi", "my secret", "bye", "back"))
    assert (await held(log, grown["thread"]))[0] == [None, None, None, "back"]


async def test_a_blocking_gate_does_not_make_an_episode_look_finished(log, imports):
    [begun] = await imports(chat("hi"), "--keep-open")
    await log.episode(begun["episode_id"]).raise_gate("May I?")
    [imported] = await imports(chat("hi", "one", "two"), "--keep-open")
    assert (imported["episode_id"], imported["added"]) == (begun["episode_id"], 2)


@pytest.mark.slow
async def test_an_erased_import_stays_out_after_other_keys_are_forgotten(
    service, imports, monkeypatch
):
    [first] = await imports(chat("my secret"))
    async with service.client() as log:
        await log.threads.erase(first["thread"], **WHY, wait="committed")
    monkeypatch.setattr(retention, "ERASED_THREAD_DAYS", 0)
    await retention.forget_thread_digests(service.stores.database, 10)
    assert await imports(chat("my secret")) == []


@pytest.mark.slow
async def test_watching_a_folder_adds_what_its_logs_gain(workspace, log, processes, tmp_path):
    (folder := tmp_path / "sessions").mkdir()
    watching = processes.start("import", "--watch", folder, env=workspace.env)

    async def holds(count):
        async def is_there():
            return sum([info.segment_count async for info in log.episodes()]) == count

        await eventually(is_there, 60)

    (folder / "project").mkdir()
    (path := folder / "project/s.jsonl").write_text(session_log(4)[:-9])  # In mid-line.
    await holds(3)
    draft = {"type": "queue-operation", "operation": "enqueue", "content": "m0"}
    path.write_text(session_log(5) + json.dumps(draft) + "\n")
    await holds(5)
    with path.open("a") as file:
        file.write(json.dumps({"type": "user", "message": {"role": "user", "content": "m0"}}))
    await holds(6)
    watching.send_signal(signal.SIGINT)
    assert await wait_for_exit(watching) == 130
    assert "skipped" not in watching.log.read_text()
    [result] = (await processes.run("import", folder, "--json", env=workspace.env)).json()
    assert (result["added"], result["status"], len(await listed(log.episodes()))) == (
        0,
        "SEALED",
        1,
    )


async def test_a_watched_log_that_has_only_its_system_prompt_waits(log):
    said = [{"role": role, "content": "hi", "session_id": "s"} for role in ("system", "user")]
    recorder = Recorder(log, keep_open=True, is_live=True)
    for count in (1, 2):
        await recorder.record(read(json.dumps(said[:count]))[0], lambda result: None)
    assert [info.segment_count async for info in log.episodes()] == [2]


@pytest.mark.slow
async def test_an_interrupted_import_resumes_without_duplicates(deployment, processes, tmp_path):
    chats = [chat(*(f"{n}.{m}" for m in range(3))) for n in range(20)]
    data = "\n".join(chats).encode() + b"\n"
    os.mkfifo(tmp_path / "pipe")
    count = partial(deployment.value, "SELECT count(*) FROM intentlog.segments")

    async with deployment.serving(("api", "worker")):  # With no sealer, an import cannot end.
        for number, lines in ((signal.SIGINT, 5), (signal.SIGKILL, 15)):
            pipe, before = os.open(tmp_path / "pipe", os.O_RDWR), await count()
            importing = processes.start("import", "pipe", env=deployment.env)
            # The blank lines fill the reader's window, and then it waits on the open pipe.
            given = "\n".join(chats[:lines]).encode() + b"\n" * 300_000
            await asyncio.to_thread(os.write, pipe, given)

            async def more(before=before):
                return await count() > before

            await eventually(more)
            importing.send_signal(number)
            assert await wait_for_exit(importing) == (130 if number == signal.SIGINT else -9)
            assert "Traceback" not in importing.log.read_text()
            os.close(pipe)

    async with deployment.serving():
        items = (
            await processes.run("import", "--json", env=deployment.http_env, stdin=data)
        ).json()
    assert {(item["segments"], item["status"]) for item in items} == {(3, "SEALED")}
    assert 0 < sum(item["added"] for item in items) < await count() == 60
    for item, said in zip(items, chats, strict=True):
        stored = await deployment.contents(item["episode_id"])
        assert list(map(json.loads, stored)) == json.loads(said)["messages"]
