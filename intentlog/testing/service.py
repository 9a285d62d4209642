"""A throwaway service for tests, in a process of its own."""

import asyncio
import os
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import httpx

from intentlog.local import free_port
from intentlog.local.files import tail
from intentlog.local.ports import HOST
from intentlog.local.process import POLL_SECONDS, Process
from intentlog.protocol.errors import BadSetup
from intentlog.testing.servers import Servers

_READY_SECONDS = 120

# No setting of the developer's own deployment or cloud account may reach the service.
_FOREIGN = ("INTENTLOG_", "AWS_", "OTEL_")
_KEPT = ("INTENTLOG_CACHE_DIR", "INTENTLOG_LOG_LEVEL")


def service_env(stores: Servers, folder: Path, embedder: str) -> dict[str, str]:
    """Return the settings of a service on these stores. An embedded index goes in `folder`."""
    env = stores.env | {
        "INTENTLOG_URL": f"http://{HOST}:{free_port()}",
        "INTENTLOG_EMBEDDER": embedder,
        "INTENTLOG_DRAIN_SECONDS": "1",
    }
    if stores.qdrant_url:
        return env | {"INTENTLOG_QDRANT_URL": stores.qdrant_url}
    return env | {"INTENTLOG_QDRANT_PATH": str(folder / "index")}


async def start_service(env: Mapping[str, str], log: Path) -> Process:
    """Run every role, and return once they are ready. The caller stops the process."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if name in _KEPT or not name.startswith(_FOREIGN)
    }
    process = await Process.start(
        [sys.executable, "-P", "-m", "intentlog", "serve"],
        pid_file=log.with_suffix(".pid"),
        log=log,
        env={**inherited, **env},
    )
    try:
        await _wait_ready(process, env["INTENTLOG_URL"], log)
    except BaseException:
        process.kill()
        raise
    return process


async def _wait_ready(process: Process, url: str, log: Path) -> None:
    deadline = time.monotonic() + _READY_SECONDS
    async with httpx.AsyncClient(timeout=10, trust_env=False, verify=False) as http:  # Plain HTTP.
        while process.exit_code is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if (await http.get(f"{url}/readyz")).is_success:
                    return
            await asyncio.sleep(POLL_SECONDS)
    raise BadSetup(f"The intentlog service did not start. Its log, {log}, ends:\n{tail(log)}")
