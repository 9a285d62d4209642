"""Child processes that survive their owner's Ctrl-C, but never outlive their owner.

The child has its own session, so the owner can finish its work before it stops the child. If the
owner is killed instead, two things clean up after it:

- A watchdog waits on a pipe from the owner, and stops the child when the pipe closes.
- The child and all that it forks hold a lock on a pid file. The next run takes that lock first,
  and kills the process that the file names if it is still there.

Nothing here belongs to an event loop or a thread, so one may start what another stops.
"""

import asyncio
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import psutil

from intentlog.local.files import open_private, try_lock
from intentlog.local.watchdog import Watchdog
from intentlog.protocol.errors import BadSetup

POLL_SECONDS = 0.02
_STOP_SECONDS = 15
_KILL_SECONDS = 10


class Process:
    """A started child. Always end it with `stop` or `kill`, even if it has exited by itself."""

    def __init__(self, child: subprocess.Popen[bytes], stop_signal: signal.Signals) -> None:
        self.pid = child.pid
        self._child = child
        self._stop_signal = stop_signal
        self._watchdog = Watchdog(child.pid, stop_signal)

    @classmethod
    async def start(
        cls,
        command: Sequence[str | Path],
        *,
        pid_file: Path,
        log: Path,
        stop_signal: signal.Signals = signal.SIGTERM,
        pass_fds: Sequence[int] = (),
        stderr: int | None = subprocess.STDOUT,
        **popen_options: Any,
    ) -> Self:
        """End whatever is left of the last run under `pid_file`, then start `command`."""
        with ExitStack() as cleanup:
            lock = open_private(pid_file, os.O_RDWR)
            cleanup.callback(os.close, lock)
            await _lock_pid_file(lock, pid_file)
            output = open_private(log, os.O_WRONLY | os.O_APPEND)
            cleanup.callback(os.close, output)

            # No `await` from here on: a cancellation must not come between a child and its owner.
            child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=stderr,
                pass_fds=(lock, *pass_fds),
                start_new_session=True,
                **popen_options,
            )
            try:
                os.ftruncate(lock, 0)
                with suppress(psutil.NoSuchProcess):  # It may have exited already.
                    os.write(lock, _identity(psutil.Process(child.pid)).encode())
                return cls(child, stop_signal)
            except BaseException:
                _kill_tree(psutil.Process(child.pid))
                child.wait(_KILL_SECONDS)
                raise

    @property
    def exit_code(self) -> int | None:
        """How the child ended, or None while it runs."""
        code = self._child.poll()
        if code is not None:
            self._watchdog.cancel()
        return code

    async def wait(self, seconds: float) -> int | None:
        """Return the exit code, or None if the child still runs after `seconds`."""
        deadline = time.monotonic() + seconds
        while self.exit_code is None and time.monotonic() < deadline:
            await asyncio.sleep(POLL_SECONDS)
        return self.exit_code

    async def stop(self) -> None:
        """Ask the child to stop. Kill it if it takes too long, or if this call is cancelled."""
        try:
            self._child.send_signal(self._stop_signal)
            self._child.send_signal(signal.SIGCONT)  # A suspended child could not act on it.
            await self.wait(_STOP_SECONDS)
        finally:
            self.kill()

    def kill(self) -> None:
        """SIGKILL the child and its children. This blocks, so that it cannot be cancelled."""
        while self.exit_code is None:
            _kill_tree(psutil.Process(self.pid))
            self._child.wait(_KILL_SECONDS)


async def kill_orphans(pid_file: Path) -> None:
    """Return once nothing is left of the last run under `pid_file`."""
    if pid_file.exists():
        with pid_file.open("r+") as lock:
            await _lock_pid_file(lock.fileno(), pid_file)


async def _lock_pid_file(lock: int, pid_file: Path) -> None:
    """Take the lock, which proves that every process of the last run is gone."""
    deadline = time.monotonic() + _KILL_SECONDS
    while not try_lock(lock):
        recorded = pid_file.read_text()
        with suppress(ValueError, psutil.Error):
            orphan = psutil.Process(int(recorded.partition(" ")[0]))
            if _identity(orphan) == recorded:
                _kill_tree(orphan)
        if time.monotonic() > deadline:
            raise BadSetup(
                f"A process left by an earlier run still holds {pid_file}, so nothing was started. "
                f"Find it with `lsof {pid_file}`, end it, and try again."
            )
        await asyncio.sleep(POLL_SECONDS)


def _identity(process: psutil.Process) -> str:
    """A pid alone may be recycled. With its start time it names one process."""
    seconds_after_boot = process.create_time() - psutil.boot_time()  # The clock may be reset.
    return f"{process.pid} {seconds_after_boot:.2f}\n"


def _kill_tree(parent: psutil.Process) -> None:
    # Signalling the process group is not enough: each child of Postgres leads its own.
    tree = [parent]
    with suppress(psutil.NoSuchProcess):
        parent.suspend()  # No more children from here on.
        tree += parent.children(recursive=True)
    for member in tree:
        with suppress(psutil.NoSuchProcess):
            member.kill()
    deadline = time.monotonic() + _KILL_SECONDS
    while any(map(is_alive, tree)) and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
