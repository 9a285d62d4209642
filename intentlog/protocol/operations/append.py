"""Append a segment to an episode's spine."""

import math
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from intentlog.protocol.errors import EpisodeFinished
from intentlog.protocol.generic.encoding import sha3
from intentlog.protocol.generic.leaf import leaf_hash
from intentlog.protocol.generic.merkle import Frontier
from intentlog.protocol.lifecycle import Status
from intentlog.protocol.limits import METADATA_DEPTH_MAX
from intentlog.protocol.operations.base import Change, Name, Operation, Situation
from intentlog.protocol.roots import segment_leaf
from intentlog.protocol.rows import EpisodeRow, SegmentRow

SegmentType = Literal["CONVERSATION", "REASONING", "ARTIFACT", "ANNOTATION"]


class Append(Operation, frozen=True, tag="append"):
    ledger_name = "SEGMENT_COMMIT"
    takes_content = True

    type: SegmentType = "CONVERSATION"
    agent: Name | None = None  # The episode's agent, if not given.
    media_type: Name | None = None
    metadata: dict[str, Any] | None = None
    index: bool = True

    def __post_init__(self) -> None:
        if self.metadata is not None:
            _check_metadata(self.metadata, METADATA_DEPTH_MAX)

    def columns(self, content: bytes, default_agent: str) -> dict[str, Any]:
        """Return the columns of a segment that are simply what its writer said."""
        metadata = None if self.metadata is None else msgspec.json.encode(self.metadata).decode()
        return {
            "type": self.type,
            "agent": self.agent or default_agent,
            "media_type": self.media_type,
            "metadata": metadata,
            "searchable": self.index and bool(content),
        }

    def decide(self, at: Situation) -> Change:
        episode = at.episode
        if not _may_land(episode, at):
            raise EpisodeFinished(
                f"Episode {episode.id} is finished, and takes no more writes. "
                "Nothing was written. Open a new episode.",
                rule="G-1",
            )
        segment = SegmentRow(
            episode_id=episode.id,
            sequence_index=episode.segment_count,
            node_id=at.new_id(),
            content_hash=sha3(at.content),
            **self.columns(at.content, episode.agent),
            intent_id=at.intent_id,
            batch_id=at.batch_id,
            frame_offset=at.frame.offset,
            frame_length=at.frame.length,
            created_at=at.now,
            claimed_at_ms=at.claimed_at_ms,
        )
        index, content_hash = segment.sequence_index, segment.content_hash
        leaf = leaf_hash(segment_leaf(episode.id, index, segment.node_id, content_hash))
        frontier = Frontier.unpack(episode.segment_count, episode.frontier).extend([leaf])
        root = frontier.root()
        head = replace(
            episode,
            status=Status.ACTIVE if episode.status is Status.CREATED else episode.status,
            segment_count=frontier.leaf_count,
            frontier=frontier.pack(),
            spine_root=root,
        )
        delta: dict[str, object] = {
            "content_hash": content_hash.hex(),
            "post_root": root.hex(),
            "pre_root": episode.spine_root.hex() if episode.spine_root else None,
            "sequence_index": index,
        }
        return Change(head, delta, segment.node_id, segment.agent, (segment,), index, content_hash)


def _may_land(episode: EpisodeRow, at: Situation) -> bool:
    if episode.finish_batch_id is None:
        return True
    # A write that was under way before the finish is let in. One that follows the finish, or a
    # write that it refused, is not: a writer's record may end early, but never has a hole.
    return episode.status is Status.CLOSING and at.no_earlier_than < episode.finish_batch_id


def _check_metadata(value: object, levels_left: int) -> None:
    """Refuse whatever JSON would silently change: NaN would come back as null, 1 as "1"."""
    if isinstance(value, dict | list):
        if levels_left == 0:
            raise ValueError(f"metadata is nested more than {METADATA_DEPTH_MAX} deep")
        if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
            raise ValueError("metadata keys must be strings")
        for item in value.values() if isinstance(value, dict) else value:
            _check_metadata(item, levels_left - 1)
    elif isinstance(value, float) and not math.isfinite(value):
        raise ValueError("metadata cannot hold NaN or an infinity")
    elif not isinstance(value, str | int | float | None):
        raise ValueError(f"metadata must be plain JSON, and cannot hold a {type(value).__name__}")
