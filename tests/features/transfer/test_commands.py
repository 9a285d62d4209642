"""`intentlog export`, `import` and `imports`, as an operator runs them."""

from hashlib import sha256

import pytest

from intentlog.protocol.trust.keys import public_identity
from tests.features.transfer.support import ROOT_KEY
from tests.support.deployment import intent

pytestmark = pytest.mark.slow


async def test_a_workspace_moves_through_a_file(deployment, target, processes, tmp_path):
    episode = await deployment.new_episode(b"walrus")
    signing = deployment.env | {"INTENTLOG_ROOT_KEY": ROOT_KEY.hex()}
    done = await processes.run("export", "-o", "all.jsonl", env=signing)  # The token's workspace.
    data = (path := tmp_path / "all.jsonl").read_bytes()
    assert (done.code, path.stat().st_mode & 0o777) == (0, 0o600)
    digest = sha256(data).hexdigest()
    assert digest in done.err

    async def run(*args, **options):
        return await processes.run(*args, env=target.env, **options)

    taken = await run("import", path)
    assert taken.code == 2 and "--workspace" in taken.err
    (tmp_path / "bad").write_bytes(data.replace(b"tester", b"jester"))
    altered = await run("import", "bad", "--workspace", "moved")
    assert altered.code == 1 and "refused" in altered.err

    assert (await run("import", "--workspace", "moved", stdin=data[:-9])).code == 2
    [unfinished] = (await run("imports", "list", "--json")).json()
    assert (unfinished["workspace"], unfinished["completed_at"]) == ("moved", None)
    assert (await run("imports", "abort", "moved")).code == 0
    await target.converge()
    assert b"walrus" not in await target.everything_in_s3()

    trust = ("--digest", digest, "--trust", public_identity(ROOT_KEY))
    summary = (await run("import", path, "--workspace", "moved", *trust, "--json")).json()
    assert (summary["workspace"], summary["episodes"]) == ("moved", 1)
    assert await target.contents(episode) == [b"walrus"]
    assert "complete" in (await run("imports", "list")).out
    assert (await run("imports", "abort", "moved")).code == 2


async def test_a_token_is_not_enough_and_a_bundle_is_explained(deployment, processes):
    episode = await deployment.new_episode(b"walrus")
    await deployment.write(intent(episode, "finish"))
    await deployment.converge()
    piped = await processes.run("export", "--workspace", "test", env=deployment.env)
    client = {name: deployment.env[name] for name in ("INTENTLOG_URL", "INTENTLOG_TOKEN")}
    async with deployment.serving(["api"], INTENTLOG_QDRANT_PATH=str(processes.folder / "index")):
        for args in (("export", "-o", "all"), ("import", "--workspace", "moved")):
            done = await processes.run(*args, env=client, stdin=piped.out.encode())
            assert done.code == 2 and "INTENTLOG_" in done.err
        unnamed = await processes.run("import", env=client, stdin=piped.out.encode())
        assert unnamed.code == 2 and "Nothing was imported" in unnamed.err
        assert (await processes.run("export", episode, "-o", "bundle", env=client)).code == 0
        done = await processes.run("import", "bundle", env=client)
    assert done.code == 2 and "one sealed episode" in done.err and "--workspace" in done.err
    assert await deployment.value("SELECT count(*) FROM intentlog.episodes") == 1
