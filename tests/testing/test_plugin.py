"""Whole runs of pytest with the plugin: the guide's suites, other environments, and clean-up."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import psutil
import pytest

from intentlog.local.process import is_alive
from tests.support.deployment import eventually
from tests.test_docs import ROOT, blocks

pytestmark = pytest.mark.slow

GUIDE_TESTS = 5
PLUGINS = ("-p", "intentlog.testing", "-p", "pytest_asyncio.plugin")
PYTEST = (sys.executable, "-m", "pytest", "-q", "-o", "intentlog_stores=local", *PLUGINS)

USES_THE_SERVICE = "def test_it(intentlog_env): pass"

FAILS_AMID_FAULTS = """
import pytest

def test_fails_amid_faults(request, intentlog_faults, intentlog_client):
    request.config.never_left = [intentlog_faults.lose_replies()]
    request.config.never_left += map(intentlog_faults.pause, ["s3", "postgres", "redis", "qdrant"])
    episode = intentlog_client.open_episode(agent="tester")
    for fault in request.config.never_left:
        fault.__enter__()
    episode.submit("Closing the client raises unless this is answered.")
    pytest.fail("On purpose.")

def test_the_next_has_none(intentlog_client):
    intentlog_client.open_episode(agent="tester").append("Fine.", wait="complete")

@pytest.mark.intentlog(scope=["read"])
def test_unknown_argument(intentlog_env): pass

@pytest.mark.intentlog(transport="redis")
def test_bad_value(intentlog_env): pass
"""

WAITS_TO_BE_KILLED = """
import os, pathlib, signal

def test_waits(intentlog_faults):
    with intentlog_faults.pause("qdrant"), intentlog_faults.pause("postgres"):
        if os.fork() == 0:  # It keeps the channel open.
            pathlib.Path("fork.new").write_text(str(os.getpid()))
            os.rename("fork.new", "fork")
        signal.pause()
"""


@pytest.fixture
def run_env(tmp_path):
    """A run's environment, with a developer's own settings that must not reach the service."""
    own = {"INTENTLOG_TOKEN_FILE": "/nowhere", "INTENTLOG_POSTGRES_URL_FILE": "/nowhere"}
    return own | {"TMPDIR": str(tmp_path), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}


def write_guide_suites(folder):
    for number, suite in enumerate(blocks("docs/guides/test-your-code.md", "python")):
        (folder / f"test_guide_{number}.py").write_text(suite)


def processes_of(run_env):
    """The stores inherit no environment, but their data is in the run's temporary folder."""
    folder = run_env["TMPDIR"]
    return [
        process
        for process in psutil.process_iter(["environ", "cmdline"])
        if (process.info["environ"] or {}).get("TMPDIR") == folder
        or f"{folder}/intentlog-" in " ".join(process.info["cmdline"] or ())
    ]


def make_python(folder, *import_paths):
    """Make an environment that has these folders on its path, and nothing installed."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    [packages] = folder.glob("lib/*/site-packages")
    (packages / "paths.pth").write_text("\n".join(map(str, import_paths)))
    return folder / "bin/python"


async def test_the_guides_suites_pass_in_a_named_environment(processes, tmp_path, run_env):
    write_guide_suites(tmp_path)
    make_python(tmp_path / ".service", ROOT, sysconfig.get_path("purelib"))
    named = ("-o", "intentlog_python=.service/bin/python")
    done = await processes.run(*named, program=PYTEST, env=run_env)
    assert f"{GUIDE_TESTS} passed in" in done.out, done.out + done.err
    assert processes_of(run_env) == []


@pytest.mark.timeout(900)
def test_the_guides_suites_pass_from_the_base_install_beside_bedrock(tmp_path, run_env):
    """The first run on a machine also makes the service's environment, in the user's cache."""

    def output(*command):
        inherited = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"}
        env = inherited | run_env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": ""}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    python = make_python(tmp_path / ".venv")
    pip = (sys.executable, "-m", "pip", "--python", python)
    agent = ("pydantic-ai-slim[bedrock]", "pytest", "pytest-asyncio", "pytest-xdist")
    output(*pip, "install", "--no-compile", ROOT, *agent)
    installed = {package["name"] for package in json.loads(output(*pip, "list", "--format=json"))}
    assert "boto3" in installed and installed.isdisjoint({"aioboto3", "asyncpg", "psutil"})

    write_guide_suites(tmp_path)
    (tmp_path / "test_bedrock.py").write_text("import pydantic_ai.models.bedrock")
    summary = output(python, "-m", "pytest", "-q", "-n", "2", "-o", "intentlog_stores=local")
    assert f"{GUIDE_TESTS} passed" in summary
    assert processes_of(run_env) == []


async def test_no_fault_outlives_a_failed_test_and_bad_markers_are_refused(
    processes, tmp_path, run_env
):
    (tmp_path / "test_mine.py").write_text(FAILS_AMID_FAULTS)
    done = await processes.run("--strict-markers", program=PYTEST, env=run_env)
    assert "1 failed, 1 passed, 2 errors in" in done.out, done.out + done.err
    for expected in ("Failed: On purpose.", "has an unknown argument", "has a bad value"):
        assert expected in done.out


async def test_everything_stops_when_pytest_is_killed(processes, tmp_path, run_env):
    (tmp_path / "test_mine.py").write_text(WAITS_TO_BE_KILLED)
    run = processes.start(program=PYTEST, env=run_env)
    await eventually((tmp_path / "fork").exists, 120)
    fork = psutil.Process(int((tmp_path / "fork").read_text()))
    try:
        started = set(psutil.Process(run.pid).children(recursive=True)) - {fork}
        assert {"postgres", "minio"} < {process.name() for process in started}
        run.kill()
        await eventually(lambda: not any(map(is_alive, started)), 60)
        assert list(tmp_path.glob("intentlog-*")) == []
    finally:
        fork.kill()


@pytest.mark.parametrize(
    ("python", "error"),
    [
        ("changed", "has a different intentlog"),
        ("empty", "cannot run the test service"),
        ("missing", "cannot be run: No such file"),
    ],
)
async def test_a_named_python_without_this_intentlog_is_refused(
    processes, tmp_path, run_env, python, error
):
    if python == "changed":
        copy = shutil.copytree(ROOT / "intentlog", tmp_path / ".other/intentlog")
        with Path(copy, "service.py").open("a") as file:
            file.write("# A later commit, with the same version number.\n")
        make_python(tmp_path / python, copy.parent, sysconfig.get_path("purelib"))
    elif python == "empty":
        make_python(tmp_path / python)
    (tmp_path / "test_mine.py").write_text(USES_THE_SERVICE)
    named = ("-o", f"intentlog_python={python}/bin/python")
    done = await processes.run(*named, program=PYTEST, env=run_env)
    assert done.code == 1 and error in done.out and "No service was started" in done.out, done.out
    assert processes_of(run_env) == []
