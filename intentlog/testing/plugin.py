"""The plugin's options, marker and fixtures.

pytest always loads this, so it imports the rest only once a fixture is used.
"""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import pytest

import intentlog

if TYPE_CHECKING:
    from intentlog.testing.faults import Faults
    from intentlog.testing.remote import Remote

_FAULTS: pytest.StashKey[Faults] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("intentlog_stores", "auto, local or containers", default="auto")
    parser.addini("intentlog_embedder", "The test service's embedder", default="keyword")
    parser.addini("intentlog_python", "A Python with intentlog[server], to run the test service")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "intentlog(scopes=None, transport='queue'): the scopes of the token in `intentlog_env`, "
        "and whether its writes go over the 'queue' or 'http'",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown(item: pytest.Item) -> None:
    """End the faults before any fixture is torn down, since closing a client needs the service."""
    if faults := item.stash.get(_FAULTS, None):
        item.addfinalizer(faults.close)  # The last one added runs first.


@dataclass
class _Marker:
    scopes: Sequence[str] | None = None
    transport: str = "queue"


def _read_marker(test: pytest.Item) -> _Marker:
    """Merge the test's markers with those of its class and module. The nearest wins."""
    options: dict[str, Any] = {}
    usage = "Write `@pytest.mark.intentlog(scopes=[...], transport='queue' or 'http')`."
    for mark in test.iter_markers("intentlog"):
        if mark.args or not mark.kwargs.keys() <= _Marker.__dataclass_fields__.keys():
            pytest.fail(f"The marker has an unknown argument. {usage}", pytrace=False)
        options = {**mark.kwargs, **options}
    marker = _Marker(**options)
    if isinstance(marker.scopes, str) or marker.transport not in ("queue", "http"):
        pytest.fail(f"The marker has a bad value. {usage}", pytrace=False)
    return marker


@pytest.fixture(scope="session")
def _intentlog_remote(
    pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[Remote]:
    from intentlog.testing.environment import service_python
    from intentlog.testing.remote import Remote

    folder, option = tmp_path_factory.mktemp("intentlog"), pytestconfig.getini
    named = os.path.expanduser(option("intentlog_python"))
    with (
        service_python(pytestconfig.rootpath / named if named else None, folder) as python,
        Remote.launch(python, folder) as remote,
    ):
        remote.start(option("intentlog_stores"), option("intentlog_embedder"))
        yield remote


@pytest.fixture(scope="session")
def intentlog_service(_intentlog_remote: Remote) -> dict[str, str]:
    """The settings of a real service on throwaway stores, which lasts for the whole run."""
    return _intentlog_remote.service_env


@pytest.fixture
def intentlog_token(_intentlog_remote: Remote) -> Callable[..., str]:
    """A function that makes a token of the test's workspace, with the scopes that it is given."""
    workspace = f"test-{uuid4()}"

    def create(*scopes: str) -> str:
        token: str = _intentlog_remote.call("create_token", workspace=workspace, scopes=scopes)
        return token

    return create


@pytest.fixture
def intentlog_env(
    request: pytest.FixtureRequest,
    intentlog_service: dict[str, str],
    intentlog_token: Callable[..., str],
    _intentlog_remote: Remote,
    monkeypatch: pytest.MonkeyPatch,
) -> dict[str, str]:
    """A client's settings for a fresh workspace. They are in the environment during the test."""
    from intentlog.protocol.scopes import SCOPES

    marker = _read_marker(request.node)
    in_workspace = [scope for scope in SCOPES if scope != "operate"]
    scopes = in_workspace if marker.scopes is None else marker.scopes
    env = {
        "INTENTLOG_URL": intentlog_service["INTENTLOG_URL"],
        "INTENTLOG_QUEUE_URL": _intentlog_remote.queue_url,
        "INTENTLOG_TOKEN": intentlog_token(*scopes),
    }
    for name, value in env.items():
        monkeypatch.setenv(name, value)
        monkeypatch.delenv(f"{name}_FILE", raising=False)
    if marker.transport == "http":
        del env["INTENTLOG_QUEUE_URL"]
        monkeypatch.delenv("INTENTLOG_QUEUE_URL")
    return env


@pytest.fixture
def intentlog_client(intentlog_env: dict[str, str]) -> Iterator[intentlog.SyncClient]:
    """A `SyncClient` of that workspace."""
    with intentlog.SyncClient.from_env(intentlog_env) as client:
        yield client


@pytest.fixture
def intentlog_faults(
    request: pytest.FixtureRequest, intentlog_env: dict[str, str], _intentlog_remote: Remote
) -> Faults:
    """Pause a store, or lose the replies to writes. Every fault ends with the test."""
    from intentlog.testing.faults import Faults

    faults = request.node.stash[_FAULTS] = Faults(_intentlog_remote)
    return faults


@pytest.fixture
def intentlog_settle(_intentlog_remote: Remote) -> Callable[..., None]:
    """A function that waits until the service has no work left. It takes a `timeout`."""
    from intentlog.testing.settling import settle

    return partial(settle, _intentlog_remote)


@pytest.fixture
def intentlog_settle_async(intentlog_settle: Callable[..., None]) -> Callable[..., Awaitable[None]]:
    """`intentlog_settle` for async tests. It does not block the event loop."""
    import asyncio

    return partial(asyncio.to_thread, intentlog_settle)
