"""pytest's handle on the supervisor: it starts that process, calls it and stops it."""

import itertools
import os
import signal
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import msgspec

from intentlog.local.files import open_private, tail
from intentlog.protocol.errors import BadSetup, IntentlogError, Problem
from intentlog.testing.channel import Channel, identity
from intentlog.testing.environment import Python

_START_SECONDS = (
    2400  # The first run may wait for another's download of the stores, then repeat it.
)
_CALL_SECONDS = 120
_STOP_SECONDS = 60


class Remote:
    """Any thread may call it. A call needs no event loop, so an async test may too."""

    service_env: dict[str, str]
    queue_url: str

    def __init__(self, channel: Channel, log: Path) -> None:
        self.log = log
        self._channel = channel
        self._ids = itertools.count()
        self._lock = threading.Lock()

    @classmethod
    @contextmanager
    def launch(cls, python: Python, folder: Path) -> Iterator[Self]:
        """Run a supervisor, and check that it has the same intentlog. Its files go in `folder`."""
        log = folder / "service.log"
        ours, theirs = socket.socketpair()
        ours.setblocking(True)  # Whatever default time-out the tests have set.
        theirs.setblocking(True)
        with closing(Channel(ours.detach())) as channel:
            with theirs:
                process = _spawn(python, theirs, log)
            try:
                _check_identity(channel, python, log)
                yield cls(channel, log)
            finally:
                _stop(process)

    def start(self, stores: str, embedder: str) -> None:
        """Start the stores and the service."""
        options = {"stores": stores, "embedder": embedder}
        self.service_env, self.queue_url = self._call("start", options, _START_SECONDS)

    def call(self, method: str, **arguments: object) -> Any:
        """Call one of the supervisor's `_methods`."""
        return self._call(method, arguments, _CALL_SECONDS)

    def _call(self, method: str, arguments: object, seconds: float) -> Any:
        with self._lock:
            call_id = next(self._ids)
            try:
                self._channel.send({"id": call_id, "method": method, "arguments": arguments})
                # A call that was interrupted, as by a test's time limit, leaves its reply behind.
                while (reply := self._channel.receive(seconds))["id"] != call_id:
                    pass
            except (EOFError, OSError) as error:
                what = "does not answer" if isinstance(error, TimeoutError) else "has ended"
                raise BadSetup(
                    f"The process that runs the test service {what}. It held only throwaway data. "
                    f"Run pytest again. {self.log} ends:\n{tail(self.log)}"
                ) from None
        if "problem" in reply:
            raise IntentlogError.from_problem(msgspec.convert(reply["problem"], Problem))
        return reply["result"]


def _spawn(python: Python, channel: socket.socket, log: Path) -> subprocess.Popen[bytes]:
    module = "intentlog.testing.supervisor"
    with open(open_private(log, os.O_WRONLY | os.O_APPEND), "ab") as output:
        try:
            return subprocess.Popen(
                [python.executable, "-P", "-m", module, str(os.getpid()), str(log)],
                env=os.environ | {"PYTHONPATH": python.import_path},
                stdin=channel.fileno(),
                stdout=output,
                stderr=output,
                start_new_session=True,  # After Ctrl-C, fixtures still need the service.
            )
        except OSError as error:
            raise BadSetup(
                f"{python.executable} cannot be run: {error.strerror}. No service was started. "
                "`intentlog_python` takes the path of an environment's `bin/python`."
            ) from None


def _check_identity(channel: Channel, python: Python, log: Path) -> None:
    ours = identity()
    advice = (
        f"No service was started. Install intentlog[server] {ours} there, from where this one "
        "came, or leave `intentlog_python` unset to have an environment made."
    )
    try:
        theirs = channel.receive(_CALL_SECONDS)
    except (EOFError, OSError):
        raise BadSetup(
            f"{python.executable} cannot run the test service. {advice} {log} ends:\n{tail(log)}"
        ) from None
    if theirs != ours:
        raise BadSetup(f"{python.executable} has a different intentlog, {theirs}. {advice}")


def _stop(process: subprocess.Popen[bytes]) -> None:
    try:
        process.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_STOP_SECONDS)
    finally:
        process.kill()  # Its children's watchdogs then stop them.
        process.wait()
