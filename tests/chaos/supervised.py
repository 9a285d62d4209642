"""A child process that is restarted when it exits. An unexpected exit fails the run."""

import asyncio
import os
import signal
import time
from contextlib import asynccontextmanager

from intentlog.local.process import Process

_POLL_SECONDS = 0.05
_RESTART_SECONDS = 1
_STORE_OUT_OF_REACH = 3


class SupervisedProcess:
    def __init__(self, name, arguments, env, folder, failures, store_was_down_since):
        """`arguments` start with the program. In them, `{run}` counts the starts."""
        self.name = name
        self._arguments = arguments
        self._env = env
        self._folder = folder
        self._log = folder / f"{name}.log"
        self._failures = failures
        self._store_was_down_since = store_was_down_since
        self._process = None
        self._starts = 0
        self._wanted = True

    @property
    def pid(self):
        return self._process.pid

    @property
    def running(self):
        return self._process is not None and self._process.exit_code is None

    @property
    def serving(self):
        return self.running and self._came_up()

    async def supervise(self):
        try:
            while True:
                if self._process is not None and self._wanted and not self.running:
                    self._explain_exit()
                    self._process = None
                    await asyncio.sleep(_RESTART_SECONDS)
                if self._process is None and self._wanted:
                    await self._start()
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            self._kill()

    @asynccontextmanager
    async def killed(self):
        """kill -9, and hold the restart back until the block ends."""
        self._wanted = False
        self._kill()
        try:
            yield
        finally:
            self._wanted = True

    @asynccontextmanager
    async def paused(self):
        process = self._process
        self._signal(process, signal.SIGSTOP)
        try:
            yield
        finally:
            self._signal(process, signal.SIGCONT)

    async def stop(self, seconds):
        """SIGTERM. It must exit with 0, and in time."""
        self._wanted = False
        self._signal(self._process, signal.SIGTERM)
        code = await self._process.wait(seconds) if self._process else "it was not running"
        if code is None:
            self._failures.append(f"{self.name} still ran {seconds:g} s after SIGTERM")
        elif code != 0:
            self._failures.append(f"{self.name} did not stop cleanly on SIGTERM: {code}")
        self._process = self._process if code is None else None
        self._kill()

    async def _start(self):
        self._starts += 1
        self._started_at = time.monotonic()
        self._log_offset = self._log.stat().st_size if self._log.exists() else 0
        arguments = [str(word).replace("{run}", str(self._starts)) for word in self._arguments]
        self._process = await Process.start(
            arguments,
            pid_file=self._folder / f"{self.name}.pid",
            log=self._log,
            stop_signal=signal.SIGKILL,  # Its watchdog's, should the run itself be killed.
            env=self._env,
            cwd=self._folder,  # So that PYTHONPATH alone says which intentlog is meant.
        )

    def _came_up(self):
        with self._log.open("rb") as log:
            log.seek(self._log_offset)
            return b"serving" in log.read(65_536)

    def _explain_exit(self):
        code = self._process.exit_code
        could_not_start = code == _STORE_OUT_OF_REACH and not self._came_up()
        if not (could_not_start and self._store_was_down_since(self._started_at)):
            self._failures.append(f"{self.name} exited by itself, with {code}")

    def _kill(self):
        if self.running:
            self._process.kill()
        elif self._process is not None:
            self._explain_exit()
        self._process = None

    @staticmethod
    def _signal(process, number):
        if process is not None and process.exit_code is None:  # Or the pid may be another's.
            os.kill(process.pid, number)
