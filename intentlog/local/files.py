"""The cache's folder, private files, file locks and log tails."""

import asyncio
import fcntl
import os
import sys
import time
from pathlib import Path

_LOCK_POLL_SECONDS = 0.02
_TAIL_BYTES = 4096
_TAIL_LINES = 15


def cache_folder() -> Path:
    if chosen := os.environ.get("INTENTLOG_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    if os.geteuid() == 0:
        # Postgres will run as another user, to whom root's home is closed.
        return Path("/Library/Caches" if sys.platform == "darwin" else "/var/cache") / "intentlog"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "intentlog"


def make_public_folder(folder: Path) -> None:
    """Create what is missing of a path, readable by all whatever the umask."""
    for step in (*reversed(folder.parents), folder):
        if not step.exists():
            step.mkdir(exist_ok=True)
            step.chmod(0o755)


def open_private(path: Path, flags: int) -> int:
    """Open a file, creating it for its owner alone."""
    return os.open(path, flags | os.O_CREAT, 0o600)


def write_private(path: Path, text: str) -> None:
    """Replace a file so that a crash leaves all of the old text or all of the new."""
    draft = path.with_name(path.name + ".new")
    draft.unlink(missing_ok=True)
    with open(open_private(draft, os.O_WRONLY | os.O_EXCL), "w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    rename_durably(draft, path)


def rename_durably(source: Path, target: Path) -> None:
    source.replace(target)
    parent = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(parent)
    finally:
        os.close(parent)


def try_lock(descriptor: int) -> bool:
    """Lock an open file or folder, unless someone else has.

    The kernel lets go when the last copy of the descriptor closes, so no lock is ever stale.
    """
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


async def wait_for_lock(descriptor: int, seconds: float) -> bool:
    """Take the lock, or return False if it is still someone else's after `seconds`."""
    deadline = time.monotonic() + seconds
    while not try_lock(descriptor):
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(_LOCK_POLL_SECONDS)
    return True


def tail(log: Path) -> str:
    """Return a log's last lines, indented for an error message."""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
        lines = file.read().decode(errors="replace").strip().splitlines()
    return "\n".join(f"    {line}" for line in lines[-_TAIL_LINES:] or ["(nothing)"])
