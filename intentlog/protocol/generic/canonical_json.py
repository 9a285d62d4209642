"""Canonical JSON (ASTP §5.1.2): RFC 8785, with every string first normalised to NFC.

RFC 8785 libraries refuse integers past 2**53, which ASTP writes out in full.
"""

import math
from decimal import Decimal
from json.encoder import encode_basestring
from unicodedata import normalize

import msgspec

_PLAIN = frozenset({str, int, bool, type(None)})
_sorted = msgspec.json.Encoder(order="sorted")


def canonical_json(value: object) -> str:
    """Return the one text for `value`, or raise `ValueError` if JSON cannot hold it."""
    match value:
        case str():
            return encode_basestring(normalize("NFC", value))
        case None:
            return "null"
        case bool():
            return "true" if value else "false"
        case int():
            return str(value)
        case float():
            return _number(value)
        case dict():
            return _object(value)
        case list() | tuple():
            return f"[{','.join(map(canonical_json, value))}]"
    raise ValueError(f"JSON cannot hold a {type(value).__name__}")


def _object(members: dict[object, object]) -> str:
    # An audit record's delta is flat and ASCII, and then any sorted, compact JSON is canonical.
    if _PLAIN.issuperset(map(type, members.values())) and {str}.issuperset(map(type, members)):
        text = _sorted.encode(members).decode()
        if text.isascii():
            return text
    by_name = {normalize("NFC", k): v for k, v in members.items() if isinstance(k, str)}
    if len(by_name) != len(members):
        raise ValueError("an object's keys must be strings that differ after NFC normalisation")
    names = sorted(by_name, key=lambda name: name.encode("utf-16-be"))
    return f"{{{','.join(f'{encode_basestring(n)}:{canonical_json(by_name[n])}' for n in names)}}}"


def _number(value: float) -> str:
    """Print as ECMAScript does: the digits of `repr`, with an exponent only at the extremes."""
    if not math.isfinite(value):
        raise ValueError("JSON cannot hold NaN or an infinity")
    if value == 0:
        return "0"
    shortest = Decimal(repr(value))
    if -7 < shortest.adjusted() < 21:
        return f"{shortest:f}".removesuffix(".0")
    return f"{shortest:e}"
