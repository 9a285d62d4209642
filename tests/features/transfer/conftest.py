"""A second deployment, to import into."""

from copy import copy
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.support.deployment import Deployment, empty_deployment_env


@pytest.fixture(scope="session")
def target_servers(servers):
    """The same servers, with a database of their own to reuse."""
    other = copy(servers)
    other.database_url = None
    return other


@pytest.fixture
async def target(target_servers, env, scratch):
    """Its first workspace, `test`, has the id of the exported one, and an episode of its own."""
    next_redis = int(env["INTENTLOG_REDIS_URL"].rpartition("/")[2])
    with TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as folder:
        async with (
            empty_deployment_env(target_servers, next_redis, Path(folder)) as settings,
            Deployment.open(settings) as deployment,
        ):
            deployment.resident = await deployment.new_episode(b"resident")
            yield deployment
