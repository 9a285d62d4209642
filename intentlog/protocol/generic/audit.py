"""The audit chain (ASTP §8): each record holds the hash of the one before it."""

from datetime import datetime
from functools import lru_cache
from typing import NamedTuple
from uuid import UUID

from intentlog.protocol.generic import encoding as field


class AuditRecord(NamedTuple):
    audit_id: UUID
    chain_key: str
    delta_sequence: int
    delta_type: str
    agent_id: str
    session_id: str
    human_actor: str | None
    wall_clock_time: datetime
    episode_time: int  # The spec's name for the logical clock.
    forward_delta: str  # Canonical JSON, stored exactly as it is hashed.
    reverse_delta: str
    affected_nodes: tuple[str, ...]
    trigger_context: str
    explicit_reason: str | None
    caught_by: str
    detection_window_open: bool
    prior_audit_hash: bytes | None
    record_hash: bytes = b""

    def hashed(self) -> "AuditRecord":
        return AuditRecord._make((*self[:-1], record_hash(self)))


def record_hash(record: AuditRecord) -> bytes:
    return field.hash_fields(
        b"AUDIT_RECORD:v2:",
        field.uuid(record.audit_id),
        _strings(record.chain_key),
        field.uint(record.delta_sequence),
        _strings(record.delta_type, record.agent_id, record.session_id, record.human_actor),
        _timestamp(record.wall_clock_time),
        field.uint(record.episode_time),
        field.blob(record.forward_delta.encode()),
        field.blob(record.reverse_delta.encode()),
        field.sequence(list(map(field.string, record.affected_nodes))),
        _strings(record.trigger_context, record.explicit_reason, record.caught_by),
        field.boolean(record.detection_window_open),
        field.digest(record.prior_audit_hash),
    )


# These fields are mostly the same from one record to the next.
_timestamp = lru_cache(16)(field.timestamp)


@lru_cache(1024)
def _strings(*values: str | None) -> bytes:
    return b"".join(map(field.string, values))


def broken_link(prior: AuditRecord | None, record: AuditRecord) -> str | None:
    """Say why `record` cannot follow `prior` in a chain (§8.2), or return None if it can."""
    expected = prior.delta_sequence + 1 if prior else 1
    if record.delta_sequence != expected:
        return f"record {expected} is missing"
    if record.prior_audit_hash != (prior.record_hash if prior else None):
        return f"record {expected} does not hold the hash of the record before it"
    if record.record_hash != record_hash(record):
        return f"record {expected} does not match its own hash"
    if prior and record.chain_key != prior.chain_key:
        return f"record {expected} belongs to another chain"
    return None


def backdated(prior: AuditRecord | None, record: AuditRecord) -> bool:
    """Does either clock run backwards between two neighbours (G-4)?"""
    return prior is not None and (
        record.episode_time <= prior.episode_time or record.wall_clock_time < prior.wall_clock_time
    )
