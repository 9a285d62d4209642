"""Run the client's linter, and each file of its own tests. Building it runs strict `tsc`."""

import re

import pytest

from tests.typescript import package

pytestmark = pytest.mark.slow


def suites(folder):
    paths = (package.FOLDER / "test" / folder).glob("*.test.ts")
    return sorted(f"{folder}/{path.stem}" for path in paths)


async def assert_passes(processes, path, env):
    done = await processes.run(path, program=("node", "--test-reporter=tap"), env=env)
    assert done.code == 0, done.out + done.err
    assert re.search("^# pass [1-9]", done.out, re.M), done.out


def test_the_linter_and_the_formatter_find_nothing(build):
    package.npm("run", "lint")


@pytest.mark.parametrize("suite", suites("unit"))
async def test_without_a_service(build, processes, astp_source, suite):
    await assert_passes(processes, build / f"test/{suite}.js", {"ASTP_SOURCE": str(astp_source)})


@pytest.mark.parametrize("suite", suites("service"))
async def test_against_a_service(build, processes, workspace, suite):
    env = workspace.http_env | {"READ_TOKEN": await workspace.token(scopes=("read",))}
    await assert_passes(processes, build / f"test/{suite}.js", env)
