"""Turn a caller's put or delete into an operation and its content, or refuse it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypedDict
from uuid import UUID

from intentlog.features.documents.content import Chunk, Value, Vector, packed
from intentlog.features.documents.rules import PutDocument
from intentlog.features.documents.writer import Target, encode
from intentlog.protocol.arguments import check_names
from intentlog.protocol.wire import malformed

AGENT = "documents"


class DeleteOptions(TypedDict, total=False):
    if_version: int | None  # Only if this is its version; 0 if there must be no such document.
    agent: str | None


class PutOptions(DeleteOptions, total=False):
    metadata: Mapping[str, Any] | None  # Plain JSON.
    chunks: Sequence[str] | None  # Searched as they are, in place of passages of the text.
    vectors: Iterable[Sequence[float]] | None  # One for each chunk or, with none, for the text.
    subject: str | None  # With none, a document keeps the one that it has.


class Write(NamedTuple):
    id: str
    target: Target
    operation: Callable[[], PutDocument]
    content: bytes = b""
    digest: UUID | None = None
    if_version: int | None = None


def put(collection: str, dimensions: int | None, id: str, text: str, options: PutOptions) -> Write:
    _check_names(options, PutOptions)
    metadata, chunks, given = (
        options.get("metadata") or {},
        options.get("chunks"),
        options.get("vectors"),
    )
    if not (isinstance(text, str) and isinstance(metadata, Mapping)):
        raise malformed("a document's text is a string, and its metadata a mapping")
    if chunks is not None and (
        isinstance(chunks, str) or not all(isinstance(c, str) for c in chunks)
    ):
        raise malformed("`chunks` is a list of strings")
    try:
        vectors: list[Vector] | None = None if given is None else list(map(packed, given))
    except (ValueError, TypeError):
        raise malformed("`vectors` is a list of lists of numbers that float32 can hold") from None
    spans = None if chunks is None else _as_spans(text, chunks)
    content, summary = encode(Value(dict(metadata), text, spans, vectors))
    if dimensions is not None and summary.dimensions != dimensions:
        raise malformed(
            f"`vectors` must have {dimensions:,} dimensions here, not {summary.dimensions:,}"
        )
    return _write(collection, id, options, options.get("subject"))._replace(
        content=content, digest=summary.digest
    )


def delete(collection: str, id: str, options: DeleteOptions) -> Write:
    _check_names(options, DeleteOptions)
    return _write(collection, id, options, None)


def _write(collection: str, id: str, options: DeleteOptions, subject: str | None) -> Write:
    if not (isinstance(id, str) and id and isinstance(subject, str | None)):
        raise malformed("a document's id and its subject are strings that are not empty")
    agent, if_version = options.get("agent") or AGENT, options.get("if_version")
    fields: dict[str, Any] = {"collection": collection, "id": id, "agent": agent}
    operation = partial(PutDocument, **fields, if_version=if_version, if_changed=True)
    return Write(id, Target(collection, agent, subject), operation, if_version=if_version)


def _check_names(options: Mapping[str, Any], known: type) -> None:
    check_names(list(options), list(known.__annotations__), "option")


def _as_spans(text: str, chunks: Sequence[str]) -> list[Chunk]:
    """Store a chunk as its place in the text, if it comes soon after the last one."""
    found: list[Chunk] = []
    start = end = 0
    for chunk in chunks:
        # Right after the last, or else overlapping it.
        at = (
            end
            if text.startswith(chunk, end)
            else text.find(chunk, start + bool(found), end + len(chunk) + 4096)
        )
        if at >= 0:
            start, end = at, at + len(chunk)
        found.append(chunk if at < 0 else (start, end))
    return found
