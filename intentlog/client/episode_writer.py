"""The base of an episode's write methods: their common options, and submitting an operation."""

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, TypedDict, Unpack

from intentlog.client.episode_reader import EpisodeReader
from intentlog.client.pending import Pending
from intentlog.protocol.operations.base import Operation
from intentlog.protocol.wire import Receipt, malformed

_BINARY = (bytes, bytearray, memoryview)


class WriteOptions(TypedDict, total=False):
    key: str | None  # Makes the call repeatable, from any process.
    timeout: float | None


class NodeOptions(WriteOptions, total=False):
    agent: str | None  # The episode's agent unless given.
    media_type: str | None
    source: str | None  # Where the content came from. Erased with it.
    metadata: dict[str, Any] | None  # Plain JSON, outside every hash. Erased with the content.


class EpisodeWriter(EpisodeReader):
    def _submit(
        self, kind: Callable[..., Operation], content: str | bytes, options: Mapping[str, Any]
    ) -> Awaitable[Pending]:
        fields = dict(options)
        key, timeout = fields.pop("key", None), fields.pop("timeout", None)
        operation = partial(kind, **fields)
        return self._session.outbox.submit(self.id, operation, as_bytes(content), key, timeout)

    async def _submit_operation(
        self, kind: Callable[..., Operation], content: bytes, **options: Unpack[WriteOptions]
    ) -> Pending:
        """`_submit`, as a coroutine, which the blocking client needs."""
        return await self._submit(kind, content, options)

    async def _write(
        self, kind: Callable[..., Operation], content: str | bytes = b"", **fields: Any
    ) -> Receipt:
        return await (await self._submit(kind, content, fields)).result(fields.get("timeout"))


def as_bytes(content: str | bytes) -> bytes:
    if isinstance(content, _BINARY):
        return bytes(content)
    if not isinstance(content, str):
        raise malformed(f"content is text or bytes, not {type(content).__name__}")
    try:
        return content.encode()
    except UnicodeEncodeError as error:
        raise malformed(
            f"the text has a lone surrogate at {error.start}; pass bytes to store it as it is"
        ) from None
