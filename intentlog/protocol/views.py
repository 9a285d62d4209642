"""The request and result types of the core's reads."""

from datetime import datetime
from typing import Any, Generic, TypeVar
from uuid import UUID

import msgspec
from msgspec import UNSET, UnsetType

from intentlog.protocol import charsets
from intentlog.protocol.context import commitment
from intentlog.protocol.errors import Erased, Problem
from intentlog.protocol.fields import Name
from intentlog.protocol.lifecycle import ENDED, UNFINISHED
from intentlog.protocol.messages.model import ChatMessage
from intentlog.protocol.messages.reading import read_stored
from intentlog.protocol.operations.append import Reference
from intentlog.protocol.salts import hash_content
from intentlog.protocol.wire import Receipt

T = TypeVar("T")


class Page(msgspec.Struct, Generic[T], frozen=True):
    items: list[T]
    next: str | None  # Pass it as `cursor` for the next page. None on the last one.


class Seal(msgspec.Struct, frozen=True):
    """An episode's roots, in hex, with the versions of the constructions that made them."""

    spine_algorithm_version: int
    ordering_version: int
    hash_version: int
    spine_root: str
    signal_manifest_hash: str
    structural_manifest_hash: str
    exclusion_hash: str
    context_manifest_hash: str
    episode_root_hash: str
    capture_posture: str
    context_entry_count: int
    leaf_count: int
    closed_at: datetime
    sealed_at: datetime


class EpisodeInfo(msgspec.Struct, frozen=True):
    episode_id: UUID
    key: str | None
    agent: str
    title: str
    status: str
    segment_count: int
    spine_root: str | None
    created_at: datetime
    seal: Seal | None
    seal_alarm: str | None  # Why the sealer will not seal it.
    leaf_count: int
    node_count: int  # Those that are not segments.
    capture_posture: str
    predecessor_id: UUID | None
    erased_at: datetime | None
    open_gates: int = 0
    blocking_gates: int = 0  # Those of them that stop a crystallization and the seal.
    witness_count: int = 0
    proposed_root: str | None = None  # While its seal waits for witnesses.
    subject: str | None = None
    labels: dict[str, str] = {}
    thread: str | None = None  # Its thread's key.
    thread_id: UUID | None = None  # Unlike the key, it outlives an erasure.

    def why_unsealed(self) -> str:
        if self.seal_alarm:
            return self.seal_alarm
        if self.blocking_gates:
            return "A blocking gate waits for a person. `intentlog gates` lists it."
        if self.proposed_root:
            return "Its seal waits for witnesses, who run `intentlog witness`, each with its token."
        if self.status in ENDED:
            return "It ended with no persistent segment, so it will never be sealed."
        if self.status in UNFINISHED:
            return "Call `finish` first."
        return "It is finished, and will be sealed soon, if a sealer is running."


class _WithContent(msgspec.Struct, frozen=True):
    episode_id: UUID
    node_id: UUID
    intent_id: UUID
    type: str
    agent: str
    media_type: str | None
    metadata: dict[str, Any] | None
    created_at: datetime
    erased: bool
    content: bytes | None  # None once erased.

    @property
    def text(self) -> str | None:
        """The content in its declared charset, or else UTF-8, with U+FFFD for what is neither."""
        if self.content is None:
            return None
        declared = charsets.decode(self.content, self.media_type) if self.media_type else None
        return self.content.decode(errors="replace") if declared is None else declared

    @property
    def message(self) -> ChatMessage | None:
        """Its role, text, reasoning, calls and results, if it is a chat message in any format."""
        return read_stored(self.content, self.media_type)

    def _bytes_to_hash(self, content: bytes | str) -> bytes:
        if self.erased:
            raise Erased(
                f"Node {self.node_id} is erased, with its salt, so nothing can be checked against "
                "its hash.",
                rule="G-43",
            )
        return content.encode() if isinstance(content, str) else content


class SegmentRef(msgspec.Struct, frozen=True):
    episode_id: UUID
    node_id: UUID
    sequence_index: int


class Segment(_WithContent, frozen=True):
    sequence_index: int
    content_hash: str  # Empty if the segment is erased, and its hash had no salt.
    retention: str
    references: list[Reference]
    claimed_at_ms: int | None
    superseded_by: SegmentRef | None = None
    salt: bytes | None = None
    parsed: ChatMessage | UnsetType = UNSET  # Its `message`, for a reader that asked for `parse`.

    def hash_of(self, content: bytes | str) -> str:
        """Return a hash that equals `content_hash` only if this is the segment's content."""
        return hash_content(self._bytes_to_hash(content), self.salt).hex()


class Binding(msgspec.Struct, frozen=True):
    provided_before_sequence_index: int | None
    verifiability_at_seal: str | None
    entry_hash: str


class Node(_WithContent, frozen=True):
    """Any node but a segment. An attachment's content is read apart, and some types have none."""

    position: int
    segment_count: int  # How many segments came before it.
    subject_id: UUID | None
    payload: dict[str, Any]  # Untyped, so that a client can read types that are newer than it is.
    source: str | None
    content_hash: str | None
    node_hash: str
    salt: bytes | None
    binding: Binding | None  # A context entry's, once its episode has ended.
    # A context entry's, as its writer gave it, and the salt with which the record binds it.
    source_version_hash: str | None = None
    source_version_salt: bytes | None = None
    metadata_salt: bytes | None = None  # A context entry's. Other nodes use their `salt`.

    def hash_of(self, content: bytes | str) -> str:
        """Return a hash that equals `content_hash` only if this is the node's content."""
        digest = commitment if self.type == "context" else hash_content
        return digest(self._bytes_to_hash(content), self.salt).hex()


class SegmentQuery(msgspec.Struct, frozen=True):
    """A read of segments (§10). Every bound is a sequence index, and is inclusive."""

    start: int = 0
    end: int | None = None
    snapshot: int | None = None
    tail: int | None = None  # Only the last so many of those that match.
    type: str | None = None
    agent: str | None = None
    retention: str | None = None


class LedgerEntry(msgspec.Struct, frozen=True):
    intent_id: UUID
    operation: str
    principal: str
    node_id: UUID
    batch_id: int
    phase: str
    stores_involved: list[str]
    initiated_at: datetime
    committed_at: datetime
    completed_at: datetime | None


class AuditEntry(msgspec.Struct, frozen=True):
    """An audit record (§8.1), with all that it takes to hash it again."""

    audit_id: UUID
    chain_key: str
    delta_sequence: int
    delta_type: str
    agent_id: str
    session_id: str
    human_actor: str | None
    wall_clock_time: datetime
    episode_time: int
    forward_delta: str
    reverse_delta: str
    affected_nodes: list[str]
    trigger_context: str
    explicit_reason: str | None
    caught_by: str
    detection_window_open: bool
    prior_audit_hash: str | None
    record_hash: str


class Retrieval(msgspec.Struct, frozen=True):
    """Who read which segments (§11.1). No hash binds it."""

    record_id: UUID
    episode_id: UUID
    principal: str
    actor: str
    tool_name: str
    parameters: dict[str, Any]
    segment_ids: list[UUID]
    snapshot_index: int | None
    wall_clock: datetime


class WorkspaceErasure(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    authority: Name
    request_id: Name
    by: Name | None = None
    cursor: UUID | None = None


class ErasureReport(msgspec.Struct, frozen=True):
    """How far erasure has come in a node, an episode or a workspace."""

    episodes: int
    nodes: int  # All that can be erased there.
    nodes_erased: int  # Those that are unreadable.
    open_erasures: int  # Committed, with bytes still in some store.
    waiting_for: str | None  # What holds up the oldest of those.


class BulkErasureRequest(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: Name  # The subject, or the thread's key.
    authority: Name
    request_id: Name
    by: Name | None = None
    dry_run: bool = False


class BulkErasureReport(ErasureReport, frozen=True):
    """How far the erasure of a thread or a subject has come."""

    erasure_id: UUID | None = None  # None for a dry run.


class Verification(msgspec.Struct):
    """`ok` means that nothing failed, which a well-made forgery achieves too.

    `verified` means that a key, witness, authority or root that the caller trusts also vouches for
    it. `profile` says how much was checked, and `not_checked` what was not.
    """

    ok: bool = False
    verified: bool = False
    profile: str | None = None  # full, attested, inclusion, or stored for the stores themselves.
    episode_root_hash: str | None = None  # None if unsealed, and in the oldest seals.
    recomputed: list[str] = []
    not_checked: list[str] = []
    failures: list[str] = []
    erased: list[str] = []
    vouched: list[str] = []  # What the keys, the certificate and the roots given to trust say.
    # How many audit records a trusted key signed. With none, no segment's speaker is covered.
    signed_audit_records: int = 0


class IntentInfo(msgspec.Struct, frozen=True):
    """A decided intent, and how far its batch has come."""

    operation: str
    phase: str
    receipt: Receipt | None
    problem: Problem | None
    keyword_indexed: bool = False  # Whether its words can be found, which may be before `complete`.


class Backlog(msgspec.Struct, frozen=True):
    count: int
    oldest_seconds: float | None
