"""Collect a transaction's writes. Nothing here sends anything."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Unpack
from uuid import UUID

from intentlog.client.episode import SegmentOptions, append_of
from intentlog.client.episode_writer import as_bytes
from intentlog.client.ids import EpisodeRef, episode_id_of
from intentlog.features.collections import puts
from intentlog.features.collections.puts import DeleteOptions, PutOptions
from intentlog.features.documents.writer import Target
from intentlog.features.state.client.commit_builder import (
    Changes,
    CommitOptions,
    Ref,
    ops_of,
    ref_of,
)
from intentlog.features.state.client.commits import build_commit
from intentlog.features.state.model.rows import MAIN
from intentlog.features.state.rules.verbs import writes
from intentlog.protocol.errors import InvalidRequest, TooLarge
from intentlog.protocol.limits import TRANSACTION_WRITES_MAX
from intentlog.protocol.operations.base import Operation
from intentlog.protocol.wire import Receipt, malformed


class Write(NamedTuple):
    to: UUID | Target  # An episode, or the chain of episodes that takes a document.
    operation: Operation
    content: bytes


class TransactionBuilder:
    def __init__(self) -> None:
        self.receipts: list[Receipt] = []  # One for each write, once it has committed.
        self._writes: list[Write] = []
        self._is_sent = False

    def append(
        self, episode: EpisodeRef, content: str | bytes, **options: Unpack[SegmentOptions]
    ) -> None:
        episode_id = episode_id_of(episode)
        self._add(episode_id, partial(append_of, episode_id), as_bytes(content), dict(options))

    def commit(
        self,
        episode: EpisodeRef,
        changes: Changes,
        *,
        intent: str,
        branch: str = MAIN,
        base: Ref | None = None,
        read: Sequence[str] = (),
        **options: Unpack[CommitOptions],
    ) -> None:
        """Change the shared state, as `episode.commit` does. One that would be held is refused."""
        episode_id, since = episode_id_of(episode), None if base is None else ref_of(base)
        write = partial(writes.Write, ops_of(changes), branch, since, read)
        self._add(episode_id, *build_commit(episode_id, write, intent, options))

    def collection(self, name: str, *, dimensions: int | None = None) -> "TransactionCollection":
        return TransactionCollection(self, name, dimensions)

    def _add(
        self,
        to: UUID | Target,
        kind: Callable[..., Operation],
        content: bytes,
        fields: dict[str, Any],
    ) -> None:
        if self._is_sent:
            raise InvalidRequest("This transaction has ended. Nothing was added. Start another.")
        if fields.keys() & {"key", "timeout"}:
            raise malformed("a key and a timeout belong to the whole transaction")
        if len(self._writes) == TRANSACTION_WRITES_MAX:
            raise TooLarge(
                f"A transaction has at most {TRANSACTION_WRITES_MAX} writes. Nothing was sent."
            )
        try:
            self._writes.append(Write(to, kind(**fields), content))
        except (TypeError, ValueError) as error:
            raise malformed(error) from None


class TransactionCollection(NamedTuple):
    transaction: TransactionBuilder
    name: str
    dimensions: int | None

    def put(self, id: str, text: str, **options: Unpack[PutOptions]) -> None:
        self._add(puts.put(self.name, self.dimensions, id, text, options))

    def delete(self, id: str, **options: Unpack[DeleteOptions]) -> None:
        self._add(puts.delete(self.name, id, options))

    def _add(self, write: puts.Write) -> None:
        self.transaction._add(write.target, write.operation, write.content, {})
