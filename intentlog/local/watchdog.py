"""A small process that signals a child when its owner dies, even of SIGKILL."""

import signal
import subprocess

# Linux's parent-death signal would do, but it fires when the starting *thread* ends.
_SCRIPT = 'read -r _; kill -s "$1" "$2"'
_EXIT_SECONDS = 10


class Watchdog:
    """It waits on a pipe from this process, and sends the signal when the pipe closes."""

    def __init__(self, pid: int, stop_signal: signal.Signals) -> None:
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, "intentlog-watchdog", stop_signal.name[3:], str(pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def cancel(self) -> None:
        """Call this once the child has ended, since another process may then get its pid."""
        if self._shell.returncode is None:
            self._shell.kill()
            self._shell.communicate(timeout=_EXIT_SECONDS)
