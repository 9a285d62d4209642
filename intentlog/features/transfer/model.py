"""The records of a workspace's export, and the checksums that chain its lines. There is no I/O."""

import re
from collections.abc import Collection
from datetime import datetime
from hashlib import sha256
from typing import Annotated, Any, NamedTuple, Self
from uuid import UUID

import msgspec

from intentlog.protocol.errors import CorruptData, InvalidRequest
from intentlog.protocol.fields import Count
from intentlog.protocol.generic import encoding as field
from intentlog.protocol.limits import MIB
from intentlog.protocol.trust import keys

FORMAT = "intentlog-workspace/1"
FIRST_BYTES = b'{"format":"intentlog-workspace/'
LINE_BYTES_MAX = 128 * MIB
BATCHES_PER_LINE_MAX = 64

_CHECKSUM = b',"checksum":"%s"}\n'
_CHECKSUM_BYTES = len(_CHECKSUM % bytes(64))


class ExportRefused(CorruptData):
    """The export is not what was written, or does not fit here. The message is only the reason."""


class Header(msgspec.Struct, frozen=True):
    format: str
    export_id: UUID
    workspace: str
    workspace_id: Annotated[int, msgspec.Meta(ge=1)]  # In the deployment that wrote it.
    exported_at: datetime
    columns: dict[str, list[str]]  # Of each table that moves.


class _Record(msgspec.Struct, frozen=True, tag_field="kind", forbid_unknown_fields=True):
    pass


class Rows(_Record, frozen=True, tag="rows"):
    table: str
    rows: list[msgspec.Raw]  # Postgres's own JSON of each, which it reads back exactly.


class Frame(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    offset: Count  # In its old pack, which is how the rows refer to it.
    write: msgspec.Raw  # A `Submission`, with its content.


class Batch(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The workspace's share of one batch."""

    id: Count
    declared_at: datetime
    stored_at: datetime | None
    committed_at: datetime
    frames: list[Frame]


class Batches(_Record, frozen=True, tag="batches"):
    batches: Annotated[list[Batch], msgspec.Meta(max_length=BATCHES_PER_LINE_MAX)]


class End(_Record, frozen=True, tag="end"):
    public_key: str | None = None
    signature: str | None = None  # Of the checksum of the line before.

    @classmethod
    def signed(cls, root_key: bytes | None, checksum: str) -> Self:
        if root_key is None:
            return cls()
        identity = keys.identity_key(root_key)
        return cls(keys.public_key(identity), keys.sign(identity, _statement(checksum)))


Record = Rows | Batches | End


class Summary(msgspec.Struct, frozen=True):
    workspace: str
    episodes: int
    digest: str  # The SHA-256 of the whole file.
    signed_by: str | None


class Lines:
    """Encodes or decodes one export's lines, in order. Each ends with a hash of all before it."""

    def __init__(self) -> None:
        self.number = 0
        self.checksum = ""  # The last line's.
        self._hash = sha256()

    def digest(self) -> str:
        return self._hash.hexdigest()

    def encode(self, record: Header | Record) -> bytes:
        body = msgspec.json.encode(record)[:-1]
        return body + self._add(body)

    def decode_header(self, line: bytes) -> Header:
        if not line.startswith(FIRST_BYTES):
            raise ExportRefused("it does not start as a workspace's export does")
        if not line.startswith(b'{"format":"%s"' % FORMAT.encode()):
            raise InvalidRequest(
                f"This release reads only {FORMAT}. Nothing was imported. Upgrade intentlog."
            )
        header: Header = self._decode(line, Header)
        return header

    def decode(self, line: bytes) -> Record:
        record: Record = self._decode(line, Record)
        return record

    def _decode(self, line: bytes, kind: Any) -> Any:
        body = line[:-_CHECKSUM_BYTES]
        if self._add(body) != line[-_CHECKSUM_BYTES:]:
            raise ExportRefused(f"line {self.number:,} does not match its checksum")
        try:
            return msgspec.json.decode(body + b"}", type=kind)
        except (ValueError, RecursionError):
            raise ExportRefused(f"line {self.number:,} is malformed") from None

    def _add(self, body: bytes) -> bytes:
        self._hash.update(body)
        self.number, self.checksum = self.number + 1, self.digest()
        self._hash.update(ending := _CHECKSUM % self.checksum.encode())
        return ending


class Expected(NamedTuple):
    """What the operator knows of an export from somewhere other than the file."""

    digest: str | None = None
    signers: frozenset[str] = frozenset()

    @classmethod
    def of(cls, digest: str | None, signers: Collection[str]) -> Self:
        if digest is not None and not re.fullmatch("[0-9a-f]{64}", digest := digest.lower()):
            raise InvalidRequest(
                "A digest is the 64 hex digits that `export` printed. Nothing was imported."
            )
        return cls(digest, frozenset(map(keys.parse_public_key, signers)))

    def require(self, end: End, checksum_before_end: str, digest: str) -> None:
        statement = _statement(checksum_before_end)
        if end != End() and not keys.signed_by(
            end.public_key or "", statement, end.signature or ""
        ):
            raise ExportRefused("its signature does not verify")
        if self.digest and digest != self.digest:
            raise ExportRefused(f"its digest is {digest}, which is not the expected one")
        if self.signers and end.public_key not in self.signers:
            raise ExportRefused("no trusted key signed it" if end.signature else "it is not signed")


def _statement(checksum: str) -> bytes:
    return field.hash_fields(b"INTENTLOG_EXPORT:v1:", field.digest(bytes.fromhex(checksum)))
