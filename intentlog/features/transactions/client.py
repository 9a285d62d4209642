"""`log.transaction()`, async and blocking."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self
from uuid import UUID, uuid4

import msgspec

from intentlog.client.blocking import Async, blocking
from intentlog.client.namespace import Namespace, SyncNamespace
from intentlog.features.collections.model import DocumentReceipt
from intentlog.features.collections.writer import CollectionWriter
from intentlog.features.documents.rules import PutDocument
from intentlog.features.documents.writer import Target
from intentlog.features.state.model.receipts import CommitReceipt
from intentlog.features.state.rules.operations import MakeCommit
from intentlog.features.threads.client import ATTEMPTS_MAX, keeps_moving
from intentlog.features.transactions.builder import TransactionBuilder, Write
from intentlog.protocol.errors import IntentlogError, OutcomeUnknown, SubjectErased
from intentlog.protocol.operations.transaction import Transaction as Leader
from intentlog.protocol.operations.transaction import TransactionWrite
from intentlog.protocol.wire import Receipt, malformed


class Transaction(TransactionBuilder):
    """Use it with `async with`. It is sent when the block ends, unless that raises."""

    def __init__(self, send: Callable[[Sequence[Write]], Async[list[Receipt]]]) -> None:
        super().__init__()
        self._send = send

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._is_sent = True
        if error is None:
            self.receipts = await self._send(self._writes)


class SyncTransaction(TransactionBuilder):
    """`Transaction`, for `with`."""

    def __init__(self, send: Callable[[Sequence[Write]], list[Receipt]]) -> None:
        super().__init__()
        self._send = send

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._is_sent = True
        if error is None:
            self.receipts = self._send(self._writes)


class Transactions(Namespace):
    attribute = "transaction"

    def __call__(self, *, key: str | None = None, timeout: float | None = None) -> Transaction:
        """Commit writes all or not at all. With a `key`, it is safe to repeat from any process."""
        return Transaction(partial(self._commit, key, timeout))

    async def _commit(
        self, key: str | None, timeout: float | None, writes: Sequence[Write]
    ) -> list[Receipt]:
        if not writes:
            return []
        documents, outbox = self._per_loop(CollectionWriter), self._session.outbox
        operations = (write.operation for write in writes)
        changed = [(op.collection, op.id) for op in operations if isinstance(op, PutDocument)]
        await documents.wait_for_earlier(changed, timeout)
        for _ in range(ATTEMPTS_MAX + len(writes)):
            episodes, sent, erased = list[UUID](), list(writes), dict[int, SubjectErased]()
            for position, (place, _, _) in enumerate(writes):
                try:
                    episodes.append(
                        await documents.episode_for(place) if isinstance(place, Target) else place
                    )
                except SubjectErased as error:
                    if key is None:
                        raise
                    # It may have committed before. A stand-in that cannot commit finds that out.
                    episodes.append(uuid4())
                    sent[position] = Write(place, PutDocument(collection="-", id="-"), b"")
                    erased[position] = error
            if set(episodes) != {episodes[0]}:  # It keeps its order only in its first episode.
                await outbox.drain_episodes(set(episodes) - {episodes[0]}, timeout)
            content = _encode(episodes, sent)
            try:
                receipt = await self._write(
                    episodes[0], partial(Leader, key), content, timeout=timeout
                )
            except (OutcomeUnknown, asyncio.CancelledError):
                documents.give_up_on(changed, episodes[0])
                raise
            except IntentlogError as error:
                at = (error.details or {}).get("position")
                if at in erased:
                    raise erased[at] from None
                to = None if at is None else writes[at].to
                if not (
                    isinstance(to, Target) and documents.redirect(to, episodes[at or 0], error)
                ):
                    raise
            else:
                return list(map(_receipt, writes, (receipt.details or {})["receipts"]))
        raise keeps_moving()


def _encode(episodes: Sequence[UUID], writes: Sequence[Write]) -> bytes:
    try:
        return msgspec.json.encode(
            [
                TransactionWrite(
                    episode_id, msgspec.Raw(msgspec.json.encode(w.operation)), w.content
                )
                for episode_id, w in zip(episodes, writes, strict=True)
            ]
        )
    except (TypeError, ValueError) as error:
        raise malformed(error) from None


def _receipt(write: Write, fields: object) -> Receipt:
    kind = CommitReceipt if isinstance(write.operation, MakeCommit) else Receipt
    return msgspec.convert(fields, DocumentReceipt if isinstance(write.to, Target) else kind)


class SyncTransactions(SyncNamespace):
    async_class = Transactions
    _commit = blocking(Transactions._commit)

    def __call__(self, *, key: str | None = None, timeout: float | None = None) -> SyncTransaction:
        return SyncTransaction(partial(self._commit, key, timeout))
