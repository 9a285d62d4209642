"""`intentlog transaction`: commit the writes that a file lists."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any
from uuid import UUID

import msgspec
import typer

from intentlog import Client
from intentlog.cli.json_input import json_values
from intentlog.cli.options import AsJson
from intentlog.cli.output import count_of, echo, print_json
from intentlog.cli.runtime import with_client
from intentlog.features.transactions.builder import TransactionBuilder
from intentlog.protocol.errors import InvalidRequest
from intentlog.protocol.limits import CONTENT_BYTES_MAX
from intentlog.protocol.wire import Receipt


class _Write(msgspec.Struct, tag_field="action", forbid_unknown_fields=True, kw_only=True):
    options: dict[str, Any] = {}


class _Append(_Write, tag="append"):
    episode_id: UUID
    content: str


class _Commit(_Write, tag="commit"):
    episode_id: UUID
    changes: dict[str, Any]
    intent: str


class _Put(_Write, tag="put"):
    collection: str
    document_id: str
    content: str


class _Delete(_Write, tag="delete"):
    collection: str
    document_id: str


_AnyWrite = _Append | _Commit | _Put | _Delete


def transaction(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="JSON, or - for standard input.")],
    key: Annotated[str | None, typer.Option(help="Makes the command safe to repeat.")] = None,
    json: AsJson = False,
) -> None:
    """Commit the writes in a file: all of them, or none.

    FILE has these, in a list or one after another. Each may have "options":

    {"action": "append", "episode_id": ID, "content": TEXT}
    {"action": "commit", "episode_id": ID, "changes": {PATH: VALUE}, "intent": WHY}
    {"action": "put", "collection": NAME, "document_id": ID, "content": TEXT}
    {"action": "delete", "collection": NAME, "document_id": ID}
    """

    async def work(client: Client) -> list[Receipt]:
        async with client.transaction(key=key) as tx:
            for write in _read(file):
                _add(tx, write)
        return tx.receipts

    if not (receipts := with_client(work)):
        raise InvalidRequest("The file has no writes. Nothing was written.")
    if json:
        return print_json(receipts)
    return echo(f"Committed {count_of(len(receipts), 'write')}.")


def _read(file: Path) -> Iterator[_AnyWrite]:
    for line, value in json_values(file, CONTENT_BYTES_MAX, CONTENT_BYTES_MAX):
        try:
            yield from msgspec.convert(
                value if isinstance(value, list) else [value], list[_AnyWrite]
            )
        except msgspec.ValidationError as error:
            raise InvalidRequest(f"From line {line}: {error}. Nothing was written.") from None


def _add(tx: TransactionBuilder, write: _AnyWrite) -> None:
    options = write.options
    try:
        if isinstance(write, _Append):
            tx.append(write.episode_id, write.content, **options)
        elif isinstance(write, _Commit):
            tx.commit(write.episode_id, write.changes, intent=write.intent, **options)
        elif isinstance(write, _Put):
            tx.collection(write.collection).put(write.document_id, write.content, **options)
        else:
            tx.collection(write.collection).delete(write.document_id, **options)
    except TypeError as error:  # An option has the name of an argument.
        raise InvalidRequest(f"An option is not valid: {error}. Nothing was written.") from None
