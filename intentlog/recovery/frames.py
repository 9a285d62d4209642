"""Does a pack hold all that Postgres says it does? Nothing is replaced or deleted unless so."""

from typing import NamedTuple

from intentlog.protocol.decide import Submission
from intentlog.protocol.errors import CorruptData
from intentlog.protocol.generic.encoding import sha3
from intentlog.protocol.nodes import content_hash
from intentlog.stores.pack import read_pack
from intentlog.stores.postgres.inventory import BatchRecord


class Frame(NamedTuple):
    submission: Submission
    length: int


def verified_frames(record: BatchRecord, pack: bytes | None) -> dict[int, Frame]:
    """Return a pack's frames by offset, or raise `CorruptData` if a used one is not intact."""
    items = [] if pack is None else read_pack(record.batch_id, pack)
    frames = {i.frame.offset: Frame(i.submission, i.frame.length) for i in items if i.frame}
    for offset, intent_id in record.used_frames.items():
        if offset not in frames or frames[offset].submission.key.intent_id != intent_id:
            raise CorruptData(f"The frame of intent {intent_id} is not there.")
    for _, segment in record.segments:
        if sha3(frames[segment.frame_offset].submission.content) != segment.content_hash:
            raise CorruptData(
                f"Segment {segment.sequence_index} of episode {segment.episode_id} does not "
                "match the hash that Postgres has for it."
            )
    for node, salt in record.others:
        content = frames[node.frame_offset or 0].submission.content
        if content_hash(node, content, salt) != node.content_hash:
            raise CorruptData(
                f"Node {node.node_id} of episode {node.episode_id} does not match the hash that "
                "Postgres has for it."
            )
    return frames
