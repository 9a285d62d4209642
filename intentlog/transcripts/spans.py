"""Split files of OTLP's JSON, as the Collector's file exporter writes them, into requests."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from intentlog.protocol.limits import MIB
from intentlog.transcripts.conversation import MESSAGE_CHARS_MAX, Skip
from intentlog.transcripts.json_stream import JsonStream, UnusableValue
from intentlog.transcripts.skipped_counts import SkipCounter

SPANS_FIELD = "resourceSpans"

_SPANS_PER_REQUEST = 512
_REQUEST_BYTES = 8 * MIB


class Spans(NamedTuple):
    source: str
    body: bytes  # Of one request.


def read_spans(stream: JsonStream, source: str, skipped: SkipCounter) -> Iterator[Spans | Skip]:
    """Read the list of `resourceSpans`, and split it into requests."""
    for _ in stream.items():
        where = f"line {stream.line}"
        try:
            group: Any = stream.value(MESSAGE_CHARS_MAX)
            match group:
                case {"scopeSpans": [*scopes]} if all(map(_is_scope, scopes)):
                    spans = [span for scope in scopes for span in scope.get("spans", ())]
                    yield from (
                        Spans(source, body) for body in _requests(group.get("resource"), spans)
                    )
                case _:
                    yield skipped.damage(where, "it is not a resource with `scopeSpans`")
        except UnusableValue as error:
            yield skipped.damage(where, str(error))


def _is_scope(scope: object) -> bool:
    return isinstance(scope, dict) and isinstance(scope.get("spans", []), list)


def _requests(resource: object, spans: list[object]) -> Iterator[bytes]:
    body = json.dumps({SPANS_FIELD: [{"resource": resource, "scopeSpans": [{"spans": spans}]}]})
    if len(spans) <= 1 or (len(spans) <= _SPANS_PER_REQUEST and len(body) <= _REQUEST_BYTES):
        yield body.encode()
        return
    del body
    yield from _requests(resource, spans[: len(spans) // 2])
    yield from _requests(resource, spans[len(spans) // 2 :])
