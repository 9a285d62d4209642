"""The canonical field encoding (ASTP §5.1.1): a one-byte type tag, then the value.

Each function returns one encoded field. An optional field is passed as `None`.
"""

import math
import struct
import unicodedata
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from hashlib import sha3_256
from uuid import UUID

NULL = b"\x00"
DIGEST_BYTES = 32

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


def sha3(data: bytes) -> bytes:
    return sha3_256(data).digest()


def hash_fields(prefix: bytes, *fields: bytes) -> bytes:
    return sha3_256(prefix + b"".join(fields)).digest()


def hash_set(prefix: bytes, members: Iterable[bytes]) -> bytes:
    """Hash a set of digests, in which neither order nor repeats count."""
    distinct = sorted(set(members))
    return hash_fields(prefix, len(distinct).to_bytes(4), *distinct)


def milliseconds(instant: datetime) -> int:
    if instant.utcoffset() is None:
        raise ValueError("a timestamp needs a time zone")
    return (instant - _EPOCH) // _MILLISECOND


def blob(value: bytes) -> bytes:
    return b"\x01" + len(value).to_bytes(4) + value


def string(value: str | None) -> bytes:
    if value is None:
        return NULL
    data = (value if value.isascii() else unicodedata.normalize("NFC", value)).encode()
    return b"\x02" + len(data).to_bytes(4) + data


def uint(value: int | None) -> bytes:
    if value is None:
        return NULL
    if not 0 <= value < 1 << 64:
        raise ValueError("an unsigned field must be at least 0 and below 2**64")
    return b"\x03" + value.to_bytes(8)


def uuid(value: UUID | None) -> bytes:
    return NULL if value is None else b"\x04" + value.bytes


def as_hashed(value: datetime) -> datetime:
    """Drop what `timestamp` does, so that a record states no more than its hash binds."""
    return value.replace(microsecond=value.microsecond // 1000 * 1000)


def timestamp(value: datetime) -> bytes:
    since_epoch = milliseconds(value)
    if since_epoch < 0:
        raise ValueError("a timestamp cannot be before 1970")
    return b"\x05" + since_epoch.to_bytes(8)


def digest(value: bytes | None) -> bytes:
    if value is None:
        return NULL
    if len(value) != DIGEST_BYTES:
        raise ValueError(f"a digest has {DIGEST_BYTES} bytes, not {len(value)}")
    return b"\x06" + value


def sequence(fields: Sequence[bytes]) -> bytes:
    return b"\x07" + len(fields).to_bytes(4) + b"".join(fields)


def boolean(value: bool) -> bytes:
    return b"\x08\x01" if value else b"\x08\x00"


def real(value: float) -> bytes:
    if not math.isfinite(value):
        raise ValueError("NaN and the infinities have no encoding")
    return b"\x09" + struct.pack(">d", value or 0.0)  # Negative zero is encoded as zero.
