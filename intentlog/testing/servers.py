"""Real stores for tests: in containers, or as local processes."""

import asyncio
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any, TypeVar

from intentlog.local import LocalStack
from intentlog.protocol.errors import BadSetup

T = TypeVar("T")


@dataclass
class Servers:
    env: dict[str, str] = field(repr=False)
    local: LocalStack | None = None  # None with containers.
    qdrant_url: str | None = None  # None without them.


@contextmanager
def servers(kind: str = "auto") -> Iterator[Servers]:
    """Run the stores. Enter and leave this outside any running event loop."""
    if kind not in ("auto", "local", "containers"):
        raise BadSetup("`intentlog_stores` must be auto, local or containers.")
    if kind != "local" and find_spec("testcontainers"):
        from intentlog.testing.containers import containers, docker_answers

        if docker_answers():
            with containers() as running:
                yield running
            return
    if kind == "containers":
        raise BadSetup(
            "Containers need the package `testcontainers`, and a Docker engine that answers. "
            "With `intentlog_stores = local`, neither is needed."
        )
    stack = run(LocalStack.throwaway().__aenter__())
    try:
        yield Servers(stack.env, local=stack)
    finally:
        run(stack.__aexit__(None, None, None))


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    # Unlike `asyncio.run`, this leaves the thread's current loop as pytest-asyncio set it.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        return runner.run(coroutine)
