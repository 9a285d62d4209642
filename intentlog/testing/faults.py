"""The faults that a test can cause, through the fixture `intentlog_faults`."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Literal, get_args

from intentlog.testing.remote import Remote

Store = Literal["s3", "postgres", "redis", "qdrant"]


class Faults:
    """Each fault lasts for a `with` block, and at most until the end of the test."""

    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._active: set[str] = set()
        self._closed = False
        self._lock = threading.Lock()
        remote.call("prepare")

    def pause(self, store: Store) -> AbstractContextManager[None]:
        """Have a store answer nothing. What it is sent meanwhile is carried out afterwards."""
        if store not in get_args(Store):
            raise ValueError(f"{store!r} is not a store. Choose from {', '.join(get_args(Store))}.")
        return self._fault(f"pause({store!r})", "set_paused", store=store)

    def lose_replies(self, limit: int | None = None) -> AbstractContextManager[None]:
        """Let writes commit, and keep the replies from their clients. Reads still work.

        A client resends a write until its time-out, and then raises `OutcomeUnknown`. With a
        `limit`, only that many replies are lost, so a later copy is answered.
        """
        if limit is not None and not (isinstance(limit, int) and limit > 0):
            raise ValueError("`limit` is a whole number from 1 up, or None to lose every reply.")
        return self._fault("lose_replies()", "set_losing_replies", limit=limit)

    @property
    def replies_lost(self) -> int:
        """How many replies this test has lost so far. One reply may answer several writes."""
        count: int = self._remote.call("count_lost_replies")
        return count

    def close(self) -> None:
        """End every fault, and refuse new ones. The plugin calls this when the test ends."""
        with self._lock:
            self._closed = True
            self._remote.call("end_faults")

    @contextmanager
    def _fault(self, name: str, method: str, **arguments: object) -> Iterator[None]:
        with self._lock:
            if self._closed:
                raise RuntimeError(f"{name} was not started, because its test has ended.")
            if name in self._active:
                raise RuntimeError(f"{name} is already in effect. Leave its block first.")
            self._remote.call(method, on=True, **arguments)
            self._active.add(name)
        try:
            yield
        finally:
            with self._lock:
                self._active.remove(name)
                if not self._closed:  # Or this would end a later test's fault.
                    self._remote.call(method, on=False, **arguments)
