"""A file that the release imported is not recorded twice, and what it missed is added."""

import json

import pytest

from tests.support.records import WHY, listed
from tests.support.spans import held
from tests.transcripts.test_reading import SAMPLES, lines

pytestmark = pytest.mark.slow


def event(role, text):
    return {"type": role, "sessionId": "s", "message": {"role": role, "content": text}}


async def test_importing_the_same_files_again(release, workspace, log, processes, tmp_path):
    async def imported(run):
        done = await run("import", "files", "--json", "--no-wait", env=workspace.env)
        return {result["source"].removeprefix("files/"): result for result in done.json()}

    (folder := tmp_path / "files").mkdir()
    for number, (name, (values, _)) in enumerate(SAMPLES.items()):
        (folder / f"{name}.json").write_text(lines(values).replace('"ok"', f'"ok {number}"'))
    missed = {"type": "attachment", "attachment": {"type": "queued_command", "prompt": "Wait"}}
    session = [event("user", "Go"), missed, event("assistant", "Done")]
    (folder / "session.jsonl").write_text(lines(session))
    (folder / "secret.json").write_text(json.dumps([{"role": "user", "content": "my secret"}]))
    before = await imported(release.command)
    await log.episode(before.pop("secret.json")["episode_id"]).erase("all", **WHY, wait="committed")

    after = await imported(processes.run)
    grown, first = after.pop("session.jsonl"), before.pop("session.jsonl")
    assert {name: (one["episode_id"], one["added"]) for name, one in after.items()} == {
        name: (one["episode_id"], 0) for name, one in before.items()
    }
    [link] = await listed(log.episode(grown["episode_id"]).segments())
    assert (link.message.text, str(link.references[0].episode_id)) == ("Wait", first["episode_id"])

    (folder / "session.jsonl").write_text(lines([*session, event("user", "More")]))
    assert sum(one["added"] for one in (await imported(processes.run)).values()) == 1
    assert (await held(log, grown["thread"]))[0] == ["Wait", "More"]
    [fields] = await listed(
        log.episode(before["openai request.json"]["episode_id"]).nodes("codicil")
    )
    assert fields.text == '{"model": "m"}'
