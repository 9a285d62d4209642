"""Installs the servers from conda-forge into the user's cache, once.

Conda packages have their location written into them, so an installation cannot be built aside
and renamed into place. It is built where it stays, under a lock, and counts only once it has a
marker. One that lacks the marker was interrupted, and is built again.
"""

import hashlib
import os
import platform
import shutil
import sys
from pathlib import Path

from intentlog.local.files import (
    cache_folder,
    make_public_folder,
    open_private,
    tail,
    try_lock,
    wait_for_lock,
    write_private,
)
from intentlog.local.process import Process
from intentlog.protocol.errors import BadSetup

# Major versions are pinned, since a data folder opens only under the one that made it.
PACKAGES = ("postgresql 18.*", "redis-server 8.*", "minio-server 2025.*")

_INSTALL_SECONDS = 900
_MARKER = "installed"


async def installed_programs() -> Path:
    """Return the folder of executables. Only the first call needs the network or writes."""
    # New pins get a new name, so an upgrade never changes files under running servers.
    name = hashlib.sha256(repr((PACKAGES, platform.machine())).encode()).hexdigest()[:8]
    prefix = cache_folder() / f"servers-{name}"
    try:
        if not (prefix / _MARKER).exists():
            await _install_under_lock(prefix)
    except OSError as error:
        raise BadSetup(
            f"The cache {prefix.parent} cannot be used: {error}. "
            "Name another with INTENTLOG_CACHE_DIR."
        ) from error
    return prefix / "bin"


async def _install_under_lock(prefix: Path) -> None:
    make_public_folder(prefix.parent)
    lock = open_private(prefix.parent / "install.lock", os.O_RDWR)
    try:
        if not try_lock(lock):
            _notify("Waiting for another process to install the local servers...")
            if not await wait_for_lock(lock, _INSTALL_SECONDS):
                raise BadSetup(
                    f"Another process has been installing for {_INSTALL_SECONDS} seconds."
                )
        if not (prefix / _MARKER).exists():
            await _install(prefix)
    finally:
        os.close(lock)


async def _install(prefix: Path) -> None:
    cache = prefix.parent
    downloads, log = cache / "downloads", cache / "install.log"
    _notify(f"Installing PostgreSQL, Redis and MinIO from conda-forge into {cache} (once)...")
    log.unlink(missing_ok=True)
    # -P keeps the script's folder off the import path, where our modules would hide others.
    script = Path(__file__).with_name("download.py")
    process = await Process.start(
        [sys.executable, "-P", script, prefix, downloads, *PACKAGES],
        pid_file=cache / "install.pid",
        log=log,
        stderr=None,  # The progress bar.
        umask=0o022,  # Postgres may run as another user.
    )
    try:
        exit_code = await process.wait(_INSTALL_SECONDS)
    finally:
        process.kill()
    if exit_code is None:
        raise BadSetup(f"Installing from conda-forge took more than {_INSTALL_SECONDS} seconds.")
    if exit_code != 0:
        raise BadSetup(f"Installing from conda-forge failed:\n{tail(log)}")
    write_private(prefix / _MARKER, "\n".join(PACKAGES) + "\n")
    # Kept until now, so that an interrupted installation does not fetch everything again.
    shutil.rmtree(downloads, ignore_errors=True)


def _notify(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
