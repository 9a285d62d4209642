"""`intentlog transaction`."""

import json

import pytest


@pytest.mark.slow
async def test_a_file_commits_whole_or_not_at_all(workspace, processes, tmp_path):
    async def run(*writes, encoding="utf-8"):
        text = "\r\n".join(json.dumps(write, ensure_ascii=False) for write in writes)
        (tmp_path / "writes.jsonl").write_bytes(text.encode(encoding))
        return await processes.run("transaction", "writes.jsonl", "--key", "k", env=workspace.env)

    async with workspace.client() as log:
        episode = await log.open_episode(agent="shop")
        here, document = {"episode_id": str(episode.id)}, {"collection": "c", "document_id": "é"}
        good = [
            {"action": "append", **here, "content": "placed"},
            {"action": "commit", **here, "changes": {"/stock": 8}, "intent": "Reserve"},
            {"action": "put", **document, "content": "pears"},
        ]
        for bad, why in (
            ({"action": "delete", **document, "options": {"if_version": 7}}, "Write 3"),
            ({"action": "delete", **document, "options": {"id": "x"}}, "option"),
            ({"action": "remove"}, "line 4"),
        ):
            done = await run(*good, bad)
            assert done.code != 0 and why in done.err, done.err
        assert "no writes" in (await run()).err
        for done in (await run(*good, encoding="utf-8-sig"), await run(good, encoding="utf-16")):
            assert (done.code, done.out) == (0, "Committed 3 writes.\n"), done.err
        assert (await episode.info()).segment_count == 2
        assert (await log.collection("c").get("é")).text == "pears"
