"""Read a sealed episode, and write it as a bundle."""

import json
from collections.abc import AsyncIterator
from typing import IO, NoReturn, TypeVar

import msgspec

from intentlog import Episode
from intentlog.protocol import bundle
from intentlog.protocol.errors import CorruptData, Erased, IntentlogError
from intentlog.protocol.nodes import Attachment
from intentlog.protocol.operations.append import Append
from intentlog.protocol.views import AuditEntry, EpisodeInfo, Node

T = TypeVar("T", bound=msgspec.Struct)


class _EpisodeChanged(Exception):
    """An erasure or a codicil came in between the reads, so they may not agree."""


async def write_bundle(episode: Episode, file: IO[bytes], attempts: int = 1) -> None:
    for attempts_left in reversed(range(attempts)):
        try:
            async for line in _lines(episode):
                file.write(msgspec.json.encode(line) + b"\n")
            return
        except (_EpisodeChanged, Erased):
            if not attempts_left:
                raise IntentlogError(
                    f"Episode {episode.id} changed while it was being read, as it does during an "
                    "erasure. No whole bundle was written. Export it again."
                ) from None
            file.seek(0)
            file.truncate()


async def _lines(episode: Episode) -> AsyncIterator[bundle.Header | bundle.Line]:
    before = await episode.info()
    # The segments and nodes below are the members that a full proof would list a second time.
    yield bundle.Header(bundle.FORMAT, await episode.proof("attested"))
    segments, nodes, last = episode.segments(), episode.nodes(for_proof=True), None
    async for last in episode.audit_chain():
        yield _line(last, bundle.AuditLine)
        delta = json.loads(last.forward_delta)
        if last.delta_type == Append.ledger_name:
            segment = await anext(segments, None) or await _raise_missing(episode, before, last)
            # A read leaves out the plain hash of erased content.
            content_hash = segment.content_hash or delta["content_hash"]
            yield _line(segment, bundle.SegmentLine, content_hash=content_hash)
            for piece in bundle.pieces(segment.content or b""):
                yield piece
        for _ in delta.get("node_hashes", ()):
            node = await anext(nodes, None) or await _raise_missing(episode, before, last)
            async for line in _node_lines(episode, node):
                yield line
    await _check_unchanged(episode, before)
    if last:
        yield bundle.EndLine(last.delta_sequence, last.record_hash)


async def _check_unchanged(episode: Episode, before: EpisodeInfo) -> None:
    if (await episode.info()).node_count != before.node_count:
        raise _EpisodeChanged


async def _raise_missing(episode: Episode, before: EpisodeInfo, record: AuditEntry) -> NoReturn:
    await _check_unchanged(episode, before)
    raise CorruptData(
        f"Episode {episode.id} lacks what its audit record {record.delta_sequence} added. "
        "No whole bundle was written. Run `intentlog check`."
    )


async def _node_lines(episode: Episode, node: Node) -> AsyncIterator[bundle.Line]:
    payload = msgspec.json.encode(node.payload).decode()
    yield _line(node, bundle.NodeLine, payload=payload)
    for piece in bundle.pieces(node.content or b""):
        yield piece
    if node.type == Attachment.node_type and not node.erased:
        buffered = b""  # So that the pieces do not depend on how the network cut the download.
        async for chunk in episode.read_attachment(node):
            buffered += chunk
            whole = len(buffered) - len(buffered) % bundle.PIECE_BYTES
            for piece in bundle.pieces(buffered[:whole]):
                yield piece
            buffered = buffered[whole:]
        for piece in bundle.pieces(buffered):
            yield piece


def _line(view: object, kind: type[T], **overrides: object) -> T:
    return kind(**{name: getattr(view, name) for name in kind.__struct_fields__} | overrides)
