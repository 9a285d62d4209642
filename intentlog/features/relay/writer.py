"""Write one row as a keyed transaction, or else make sure that it never will be written."""

from functools import lru_cache, partial
from typing import Any

import msgspec

from intentlog.client.session import HasSession
from intentlog.features.relay import model
from intentlog.features.relay.model import ROW_BYTES_MAX, Outcome, Result, Row
from intentlog.features.threads.model import ThreadHead
from intentlog.features.threads.writer import About, OpenThread
from intentlog.features.transactions.client import Transaction, Transactions
from intentlog.protocol.errors import (
    EpisodeErased,
    InvalidRequest,
    KeyConflict,
    Refused,
    TooLarge,
    UnsupportedVersion,
)
from intentlog.protocol.threads import SERVICE_THREAD

AGENT = "relay"

_EMPTY_COLLECTION = "intentlog:relay"
_THREADS_KEPT = 4096


class RowWriter:
    def __init__(self, client: HasSession) -> None:
        self._transactions = Transactions(client)
        self._thread = lru_cache(_THREADS_KEPT)(partial(OpenThread, client))

    async def write(self, row: Row) -> Outcome:
        """Return once the row's key is used up. After an error, the row must be sent again."""
        try:
            await self._send(row)
        except UnsupportedVersion:
            raise
        except (Refused, InvalidRequest, KeyConflict) as error:
            if not await self._close_key(row):
                # An earlier copy committed. Its thread may be in another episode by now.
                return Result.WRITTEN
            return Result.NEEDS_NEW_KEY if isinstance(error, KeyConflict) else error.problem()
        return Result.WRITTEN

    async def _close_key(self, row: Row) -> bool:
        """Use the row's key for a transaction that changes nothing. False if the row has used it.

        A refusal leaves a key free, so another relay's copy could still commit, after later rows.
        This has two writes and a row has one, so neither can pass for a repeat of the other.
        """
        try:
            async with self._transaction(row) as tx:
                for _ in range(2):
                    tx.collection(_EMPTY_COLLECTION).delete(str(row.key), agent=AGENT)
        except KeyConflict:
            return False
        return True

    async def _send(self, row: Row) -> None:
        if row.bytes > ROW_BYTES_MAX:
            raise TooLarge(
                f"The row has {row.bytes:,} bytes, and the limit is {ROW_BYTES_MAX:,}. Split it."
            )
        if row.action == "append" and row.episode_id is None:
            await self._append_to_thread(row)
            return
        async with self._transaction(row) as tx:
            documents = tx.collection(row.collection)
            if row.episode_id:
                tx.append(str(row.episode_id), row.content, **_options(row, model.AppendOptions))
            elif row.action == "put":
                documents.put(row.document_id, row.content, **_options(row, model.PutOptions))
            else:
                documents.delete(row.document_id, **_options(row, model.DeleteOptions))

    async def _append_to_thread(self, row: Row) -> None:
        if not row.thread or row.thread.startswith(SERVICE_THREAD):
            raise InvalidRequest(f"A thread's key cannot be empty, or start `{SERVICE_THREAD}`.")
        options = _options(row, model.ThreadOptions)
        subject, labels = options.pop("subject", None), options.pop("labels", None)
        about = About(options.get("agent", AGENT), subject, labels)

        async def append(head: ThreadHead) -> None:
            async with self._transaction(row) as tx:
                tx.append(head.episode_id, row.content, **options)

        thread = self._thread(row.thread)
        try:
            await thread.write(about, append)
        except EpisodeErased:  # Do as a relay would that had not remembered that episode.
            await thread.write(about, append)

    def _transaction(self, row: Row) -> Transaction:
        return self._transactions(key=f"intentlog:relay/{row.key}/{row.id}")


def _options(row: Row, kind: type[msgspec.Struct]) -> dict[str, Any]:
    """Return the options that are given, and not null."""
    try:
        options = msgspec.json.decode(row.options or "null", type=kind | None)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidRequest(f"Its options are not valid: {error!s:.300}.") from None
    given = msgspec.structs.asdict(options) if options else {}
    return {name: value for name, value in given.items() if value is not None}
