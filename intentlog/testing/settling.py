"""Wait until the service has no work left."""

import time

from intentlog.testing.remote import Remote

_POLL_SECONDS = 0.05


def settle(remote: Remote, timeout: float = 30) -> None:
    """Return once nothing is queued, being written, or waiting to be indexed, sealed or erased."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while waiting := _waiting(remote):
        if time.monotonic() >= deadline:
            raise TimeoutError(
                f"intentlog did not settle within {timeout:g} s: {'; '.join(waiting)}. The work "
                f"goes on. End any fault, or pass a longer `timeout`. The log is {remote.log}."
            )
        time.sleep(_POLL_SECONDS)


def _waiting(remote: Remote) -> list[str]:
    # Twice, since no read covers all stores at one instant, and work moves between them.
    waiting: list[str] = remote.call("list_waiting") or remote.call("list_waiting")
    return waiting
