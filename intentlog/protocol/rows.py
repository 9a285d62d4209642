"""What the rules read and write. Each class is a row of one Postgres table, field for column."""

from datetime import datetime
from typing import NamedTuple
from uuid import UUID

import msgspec

from intentlog.protocol.generic.audit import AuditRecord
from intentlog.protocol.lifecycle import Status

NO_EPISODE = UUID(int=0)


class EpisodeRow(msgspec.Struct, frozen=True, kw_only=True):
    """An episode's head: the one row that its writes lock and replace."""

    id: UUID
    workspace_id: int
    key: str | None
    agent: str
    title: str
    status: Status
    capture_posture: str
    segment_count: int = 0
    frontier: bytes = b""
    spine_root: bytes | None = None
    audit_count: int = 0
    audit_head: bytes | None = None
    finish_batch_id: int | None = None
    created_at: datetime
    updated_at: datetime
    closed_at: datetime | None = None
    sealed_at: datetime | None = None


class SegmentRow(NamedTuple):
    episode_id: UUID
    sequence_index: int
    node_id: UUID
    type: str
    agent: str
    media_type: str | None
    metadata: str | None  # JSON text, because jsonb would change numbers and refuse NUL.
    content_hash: bytes
    searchable: bool
    intent_id: UUID
    batch_id: int
    frame_offset: int
    frame_length: int
    created_at: datetime
    claimed_at_ms: int | None


class SealRow(NamedTuple):
    """The crystallization record that `sealed_at` must never be without (G-40)."""

    episode_id: UUID
    spine_algorithm_version: int
    ordering_version: int
    hash_version: int
    spine_root: bytes
    signal_manifest_hash: bytes
    structural_manifest_hash: bytes
    exclusion_hash: bytes
    context_manifest_hash: bytes
    episode_root_hash: bytes
    capture_posture: str
    context_entry_count: int
    leaf_count: int
    closed_at: datetime
    sealed_at: datetime


class IntentKey(NamedTuple):
    """What makes two intents the same one.

    The scope is the intent's episode, or `NO_EPISODE` for one that opens an episode. The
    workspace is part of it so that a refused stranger cannot use up the owner's key.
    """

    scope_id: UUID
    workspace_id: int
    intent_id: UUID


class OutcomeRow(NamedTuple):
    """An intent's one outcome: refused if it has a `code`, else committed."""

    scope_id: UUID
    workspace_id: int
    intent_id: UUID
    batch_id: int
    frame_offset: int
    operation: str
    principal: str
    fingerprint: bytes
    node_id: UUID | None = None
    sequence_index: int | None = None
    content_hash: bytes | None = None
    code: str | None = None
    rule: str | None = None
    message: str | None = None


class DeadLetterRow(NamedTuple):
    """Where the frame of an intent that failed is kept."""

    scope_id: UUID
    workspace_id: int
    intent_id: UUID
    batch_id: int
    frame_offset: int
    frame_length: int
    failed_at: datetime


class WriterKey(NamedTuple):
    episode_id: UUID
    workspace_id: int
    writer: UUID


class Turn(NamedTuple):
    """How far one writer has come in one episode."""

    next_n: int = 0
    batch_id: int = 0  # The newest batch that decided one of its writes.


# Rows that are written once and never changed.
Row = SegmentRow | SealRow | AuditRecord | OutcomeRow | DeadLetterRow
