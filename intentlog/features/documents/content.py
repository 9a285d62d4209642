"""A version's content: its value, and the text, chunks and vectors that search finds it by."""

import math
import struct
from array import array
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Annotated, Any, NamedTuple
from uuid import UUID

import msgspec

from intentlog.features.documents.filters import shortened
from intentlog.features.threads.model import digest
from intentlog.protocol.fields import Count, check_metadata, json_text
from intentlog.protocol.limits import DIMENSIONS_MAX, MIB
from intentlog.protocol.staleness import Section

VALUE_BYTES_MAX = MIB
DOCUMENT_BYTES_MAX = 8 * MIB
CHUNKS_MAX = 4096

Chunk = str | tuple[Count, Count]  # Its text, or where that starts and ends in the document's.
Vector = bytes | list[float]  # As bytes, it is little-endian float32.


class Value(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    value: dict[str, Any]  # For a collection's document, its metadata.
    text: str | None = None  # With none, all of the value is searched.
    chunks: Annotated[list[Chunk], msgspec.Meta(max_length=CHUNKS_MAX)] | None = None
    vectors: list[Vector] | None = None  # One for each chunk or, with no chunks, for the text.

    def chunk_texts(self) -> list[str] | None:
        text = self.text or ""
        return [c if isinstance(c, str) else text[slice(*c)] for c in self.chunks or ()] or None

    def chunk_span(self, number: int) -> tuple[int, int] | None:
        chunk, text = self.chunks[number] if self.chunks else self.text or "", self.text or ""
        if not isinstance(chunk, str):
            return chunk
        return None if (start := text.find(chunk)) < 0 else (start, start + len(chunk))

    def vector_arrays(self) -> "list[array[float]]":
        return [array("f", packed(vector)) for vector in self.vectors or ()]


class ValueTooLarge(ValueError):
    pass


class Summary(NamedTuple):
    """What the row of a current version keeps of its content."""

    fields: str | None  # The JSON that filters are tested on.
    digest: UUID | None  # The same for the same document, however it is encoded.
    dimensions: int


def packed(vector: bytes | Sequence[float]) -> bytes:
    try:
        return vector if isinstance(vector, bytes) else struct.pack(f"<{len(vector)}f", *vector)
    except (OverflowError, struct.error, TypeError):
        raise ValueError("a vector is a list of numbers that float32 can hold") from None


def check_vector(vector: bytes) -> int:
    """Return its dimensions, or raise `ValueError`."""
    if len(vector) % 4 or not 0 < len(vector) <= 4 * DIMENSIONS_MAX:
        raise ValueError(f"a vector has 1 to {DIMENSIONS_MAX:,} dimensions")
    if not math.isfinite(sum(array("f", vector))):
        raise ValueError("a vector cannot hold NaN or an infinity")
    return len(vector) // 4


def summarize(value: Value) -> Summary:
    """Raise `ValueError` if it is not valid. No message quotes it."""
    check_metadata(value.value)
    whole = msgspec.json.encode(value.value, order="sorted")
    if len(whole) > VALUE_BYTES_MAX:
        raise ValueTooLarge(f"a value or metadata takes at most {VALUE_BYTES_MAX:,} bytes of JSON")
    length, chunks = len(value.text or ""), value.chunks or ()
    spans = [chunk for chunk in chunks if not isinstance(chunk, str)]
    if (
        value.chunks == []
        or len(chunks) > CHUNKS_MAX
        or not all(a <= b <= length for a, b in spans)
    ):
        raise ValueError(f"there are 1 to {CHUNKS_MAX:,} chunks, and their spans lie in the text")
    if sum(end - start for start, end in spans) > 2 * DOCUMENT_BYTES_MAX:
        raise ValueError(f"the chunks have at most {2 * DOCUMENT_BYTES_MAX:,} characters in all")
    vectors = list(map(packed, value.vectors or ()))
    if value.vectors is not None and len(vectors) != max(1, len(chunks)):
        raise ValueError("there is one vector for each chunk or, with no chunks, one in all")
    if len(sizes := set(map(check_vector, vectors))) > 1:
        raise ValueError("a document's vectors all have the same dimensions")
    texts = msgspec.json.encode([value.text, value.chunk_texts()])
    return Summary(json_text(shortened(value.value)), digest(whole, texts, *vectors), sum(sizes))


def sections_of(content: bytes) -> list[Section]:
    value = msgspec.json.decode(content, type=Value)
    if not (value.chunks or value.vectors):
        return [Section(searchable_text({"value": value.value, "text": value.text}))]
    texts = value.chunk_texts() or [value.text or ""]
    pairs = zip_longest(texts, value.vector_arrays())
    return [Section(text, None, True, vector) for text, vector in pairs]


def searchable_text(content: Any) -> str:
    if isinstance(content, dict) and isinstance(content.get("text"), str):
        return str(content["text"])
    return "\n".join(_lines(content.get("value") if isinstance(content, dict) else content, ""))


def _lines(value: object, name: str) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _lines(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _lines(item, name)
    elif value is not None:
        yield f"{name}: {value}" if name else str(value)
