"""JSON messages between the plugin's two halves, over a socket that only they hold.

1. The supervisor sends its `identity()`. That must never change, since any two versions may meet.
2. pytest sends `{"id", "method", "arguments"}`. The first method is `start`.
3. The supervisor answers each in turn, with `{"id", "result"}` or `{"id", "problem"}`.
"""

import hashlib
from importlib.metadata import version
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import msgspec

PACKAGE = Path(__file__).parents[1]

_MESSAGE_BYTES_MAX = 1 << 20


class Channel:
    def __init__(self, descriptor: int) -> None:
        self._connection = Connection(descriptor)

    def send(self, message: object) -> None:
        self._connection.send_bytes(msgspec.json.encode(message))

    def receive(self, seconds: float) -> Any:
        """Raise `TimeoutError` after `seconds`, and `EOFError` if the other half has gone."""
        if not self._connection.poll(seconds):
            raise TimeoutError
        return msgspec.json.decode(self._connection.recv_bytes(_MESSAGE_BYTES_MAX))

    def close(self) -> None:
        self._connection.close()


def identity() -> str:
    """This intentlog's version, and a digest of its code, since many commits share a version."""
    digest = hashlib.sha256()
    for path in sorted([*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.sql")]):
        digest.update(path.read_bytes())
    return f"{version('intentlog')} (code {digest.hexdigest()[:12]})"
