"""Fixtures for all tests: real servers, the shared service, and deployments of a test's own."""

import itertools
import json
import os
import sys
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import structlog
from hypothesis import settings

from intentlog import Client
from intentlog.cli import collect_garbage_seldom
from intentlog.testing.blocking import run
from intentlog.testing.servers import servers as real_servers
from intentlog.testing.service import service_env, start_service
from tests.support.deployment import Deployment, empty_deployment_env
from tests.support.processes import Processes
from tests.support.speedups import make_logins_cheap, memory_disk, small_ca_bundle, with_temp_dir
from tests.support.timestamp_authority import LocalAuthority
from tests.support.workspace import SharedWorkspace, needs_own_deployment

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100)
settings.load_profile("seeded")
collect_garbage_seldom()
structlog.configure(wrapper_class=structlog.make_filtering_bound_logger("info"))

# Nothing of the developer's own deployment or cloud account may reach a test.
for name in list(os.environ):
    ours = name.startswith("INTENTLOG_") and not name.startswith(("INTENTLOG_TEST", "INTENTLOG_CA"))
    if ours or (name.startswith("AWS_") and name != "AWS_CA_BUNDLE"):
        del os.environ[name]
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

_numbers = itertools.count()


def pytest_collection_modifyitems(items):
    """Slow tests go first, so that no long one is left for the end.

    Those on the shared service or the plugin's go last, so that neither idles beside the others.
    """

    def order(item):
        shared = "workspace" in item.fixturenames and not needs_own_deployment(item)
        shared |= "intentlog_service" in item.fixturenames
        return shared, not item.get_closest_marker("slow")

    items.sort(key=order)


@pytest.fixture(scope="session")
def scratch():
    """A folder for the data of throwaway servers and indexes."""
    with TemporaryDirectory(prefix="intentlog-tests-", dir=memory_disk()) as folder:
        yield Path(folder)


@pytest.fixture(scope="session")
def servers(scratch):
    with with_temp_dir(scratch, real_servers()) as running:
        make_logins_cheap(running.env["INTENTLOG_POSTGRES_URL"])
        running.env["AWS_CA_BUNDLE"] = small_ca_bundle(scratch)
        running.database_url = None  # That of the last test.
        yield running


@pytest.fixture
async def env(servers, scratch):
    """The settings of an empty deployment: a database, a Redis and a prefix of its own."""
    with TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as folder:
        async with empty_deployment_env(servers, next(_numbers), Path(folder)) as settings:
            yield settings


@pytest.fixture
async def deployment(env):
    """That deployment, migrated and with a token. No role runs until the test starts it."""
    async with Deployment.open(env) as deployment:
        yield deployment


@pytest.fixture
async def service(deployment):
    async with deployment.serving():
        yield deployment


@pytest.fixture(scope="session")
def shared_service(scratch):
    """The settings of a service like the pytest plugin's: a process, with servers of its own."""
    with with_temp_dir(scratch, real_servers()) as stores:
        env = service_env(stores, scratch, "keyword")
        make_logins_cheap(env["INTENTLOG_POSTGRES_URL"])
        process = run(start_service(env, scratch / "service.log"))
        try:
            yield env
        finally:
            run(process.stop())


@pytest.fixture
async def shared_workspace(shared_service):
    async with SharedWorkspace.open(shared_service) as workspace:
        yield workspace


@pytest.fixture
def workspace(request):
    """An empty workspace of a running service, which is the shared one if the test allows."""
    name = "service" if needs_own_deployment(request) else "shared_workspace"
    return request.getfixturevalue(name)


@pytest.fixture(params=["queue", "http"])
async def log(request, workspace):
    """A client of that workspace, once over each transport."""
    env = workspace.env if request.param == "queue" else workspace.http_env
    async with Client.from_env(env) as client:
        yield client


@pytest.fixture
def processes(tmp_path):
    with ExitStack() as stack:
        yield Processes(tmp_path, stack)


@pytest.fixture(scope="session")
def astp_source():
    """The `astp` package's source distribution. Its wheel lacks the vectors and the proofs."""
    folder = Path(sys.prefix, "share", f"astp-{version('astp')}")
    if not folder.exists():
        pytest.skip(f"{folder} is missing. `make test` fetches it.")
    return folder


@pytest.fixture(scope="session")
def vectors(astp_source):
    return json.loads((astp_source / "vectors/5.0.0/seal-constructions.json").read_bytes())


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("INTENTLOG_TEST_DATA")
    if not folder:
        pytest.skip("INTENTLOG_TEST_DATA does not name the folder of public test data")
    return Path(folder)


@pytest.fixture
def tsa(tmp_path):
    with LocalAuthority(tmp_path / "tsa") as running:
        yield running
