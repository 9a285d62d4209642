"""Append a segment to an episode."""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Annotated, Any, Literal, get_args
from uuid import UUID

import msgspec
from msgspec.structs import replace

from intentlog import registry
from intentlog.protocol import roots
from intentlog.protocol.errors import AlreadySuperseded, StaleTip
from intentlog.protocol.fields import Metadata, Name, check_metadata, json_text
from intentlog.protocol.generic.merkle import append_leaf
from intentlog.protocol.lifecycle import begun
from intentlog.protocol.limits import REFERENCES_MAX
from intentlog.protocol.operations.base import Change, Operation, RuleContext
from intentlog.protocol.rows import EpisodeRow, NodeKey, SegmentRow
from intentlog.protocol.salts import hash_content

SegmentType = Literal["CONVERSATION", "REASONING", "ARTIFACT", "ANNOTATION"]
Retention = Literal["PERSISTENT", "EPHEMERAL"]

ROW_HASH = "row_hash"


class Reference(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An edge to an earlier segment of the same workspace."""

    type: Literal["CITES", "CONTINUES", "SUPERSEDES"]
    episode_id: UUID
    node_id: UUID


class SegmentWrite(Operation, frozen=True):
    """An operation whose content becomes a segment."""

    ledger_name = "SEGMENT_COMMIT"
    takes_content = True

    @abstractmethod
    def columns(self, content: bytes, default_agent: str) -> dict[str, Any]:
        """Return the columns of a segment that come straight from the request."""


class Append(SegmentWrite, frozen=True, tag="append"):
    segment_types = get_args(SegmentType)
    in_transactions = True

    type: SegmentType = "CONVERSATION"
    agent: Name | None = None  # The episode's agent, if not given.
    media_type: Name | None = None
    metadata: Metadata = None
    index: bool = True
    retention: Retention = "PERSISTENT"  # An ephemeral segment is in the exclusion set, not a leaf.
    references: Annotated[tuple[Reference, ...], msgspec.Meta(max_length=REFERENCES_MAX)] = ()
    # The sequence index that the last segment must have, or -1 if there must be none.
    expected_tip: Annotated[int, msgspec.Meta(ge=-1, lt=1 << 53)] | None = None
    approval: UUID | None = None  # A node that must have approved this, at the present tip.

    def __post_init__(self) -> None:
        if self.metadata is not None:
            check_metadata(self.metadata)

    def referenced_nodes(self, episode_id: UUID) -> Iterable[NodeKey]:
        if not (self.references or self.approval):
            return ()
        approval = [NodeKey(episode_id, self.approval)] if self.approval else []
        return approval + [NodeKey(r.episode_id, r.node_id) for r in self.references]

    def columns(self, content: bytes, default_agent: str) -> dict[str, Any]:
        return {
            "type": self.type,
            "agent": self.agent or default_agent,
            "media_type": self.media_type,
            "metadata": json_text(self.metadata),
            "searchable": self.index and bool(content),
            "ephemeral": self.retention == "EPHEMERAL",
            "reference_list": json_text(self.references or None),
        }

    def decide(self, ctx: RuleContext) -> Change:
        episode = ctx.open_episode()
        index = episode.segment_count
        if self.expected_tip not in (None, index - 1):
            raise StaleTip(
                f"The tip of episode {episode.id} is {index - 1}, not {self.expected_tip}. "
                "Nothing was written. Read what is new, and append again with another key.",
                rule="§7.1",
            )
        if self.approval:
            for check in registry.load(lambda feature: feature.approval_checks):
                check(ctx, self.approval)
        for reference in self.references:
            ctx.segment(reference.node_id, reference.episode_id, rule="§4.2")
            if reference.type == "SUPERSEDES":
                _check_not_superseded(ctx, NodeKey(reference.episode_id, reference.node_id))
        return add_segment(
            ctx, episode, ctx.randomness.new_id(), self.columns(ctx.content, episode.agent)
        )


def _check_not_superseded(ctx: RuleContext, key: NodeKey) -> None:
    if by := ctx.named.superseded_by.get(key):
        raise AlreadySuperseded(
            f"Segment {key.node_id} is superseded already, by segment {by.node_id} of episode "
            f"{by.episode_id}. Nothing was written. Read that one and, to correct it, supersede "
            "it, with another key if this had one.",
            rule="G-2",
            details={"episode_id": str(by.episode_id), "node_id": str(by.node_id)},
        )


def add_segment(
    ctx: RuleContext,
    episode: EpisodeRow,
    node_id: UUID,
    columns: dict[str, Any],
    row_hash: bytes | None = None,
) -> Change:
    """`row_hash` binds, in the audit chain, a row that the operation keeps beside the segment."""
    index, salt = episode.segment_count, ctx.new_salt()
    segment = SegmentRow(
        episode_id=episode.id,
        sequence_index=index,
        node_id=node_id,
        content_hash=hash_content(ctx.content, salt),
        hash_salt=salt,
        **columns,
        intent_id=ctx.intent_id,
        batch_id=ctx.batch_id,
        frame_offset=ctx.frame.offset,
        frame_length=ctx.frame.length,
        created_at=ctx.now,
        claimed_at_ms=ctx.claimed_at_ms,
    )
    head = _extended(episode, segment)
    delta = segment_delta(segment) | {
        "post_root": head.spine_root.hex() if head.spine_root else None,
        "pre_root": episode.spine_root.hex() if episode.spine_root else None,
    }
    if row_hash:
        delta[ROW_HASH] = row_hash.hex()
    return Change(head, delta, node_id, segment.agent, (segment,), index, segment.content_hash)


def segment_delta(segment: SegmentRow) -> dict[str, object]:
    """Return what the audit chain records of a segment, beside its id, agent and time."""
    delta: dict[str, object] = {
        "content_hash": segment.content_hash.hex(),
        "sequence_index": segment.sequence_index,
        "type": segment.type,
    }
    if segment.ephemeral:
        delta["retention"] = "EPHEMERAL"
    if segment.reference_list:
        delta["references"] = msgspec.json.decode(segment.reference_list)
    return delta


def _extended(episode: EpisodeRow, segment: SegmentRow) -> EpisodeRow:
    index, status = segment.sequence_index, begun(episode.status)
    leaf = roots.segment_hash(episode.id, index, segment.node_id, segment.content_hash)
    if segment.ephemeral:
        tally = roots.tally(episode.tally, [leaf])
        return replace(episode, status=status, segment_count=index + 1, tally=tally)
    frontier, root = append_leaf(episode.leaf_count, episode.frontier, leaf)
    return replace(
        episode,
        status=status,
        segment_count=index + 1,
        leaf_count=episode.leaf_count + 1,
        frontier=frontier,
        spine_root=root,
    )
