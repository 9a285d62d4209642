"""Decide a run of plain appends to one episode in one loop. Most writes under load are these.

The result is what `Append.decide` and `audit_record` give for each in turn, byte for byte, and a
property test holds that. What a run shares is checked, encoded and stored only once.
"""

from collections.abc import Container, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from intentlog.protocol import roots
from intentlog.protocol.audit_runs import claimed_bytes
from intentlog.protocol.batch import Item, Submission
from intentlog.protocol.fields import json_text
from intentlog.protocol.generic import encoding as field
from intentlog.protocol.generic.merkle import append_leaf
from intentlog.protocol.ids import id_text
from intentlog.protocol.lifecycle import FIXED, begun
from intentlog.protocol.metadata_hashes import metadata_hash
from intentlog.protocol.operations.append import Append
from intentlog.protocol.operations.base import Randomness, Span
from intentlog.protocol.rows import AuditRunRow, EpisodeRow, IntentKey, OutcomeRow, SegmentRow
from intentlog.protocol.salts import SALT_BYTES, hash_content
from intentlog.protocol.wire import Receipt

RUN_APPENDS_MAX = 28  # Two such rows of `audit_runs`, without metadata, fill a Postgres page.

# The constant fields of an audit record's hash input, on each side of its one affected node's id.
_BEFORE_NODE = field.blob(b"{}") + field.sequence([field.string(36 * " ")])[:-36]
_AFTER_NODE = b"".join(map(field.string, ("agent_detected", None, "AGENT"))) + field.boolean(False)

PlainAppend = tuple[Submission, Append, Span]


class DecidedRun(NamedTuple):
    episode: EpisodeRow
    audit: AuditRunRow
    segments: list[SegmentRow]
    outcomes: list[OutcomeRow]
    receipts: list[Receipt]


def accepts_appends(episode: EpisodeRow, workspace_id: int) -> bool:
    ending = episode.finish_batch_id or episode.erased_at or episode.status in FIXED
    return episode.workspace_id == workspace_id and not (ending or episode.reserved)


def run_at(items: Sequence[Item], start: int, decided: Container[IntentKey]) -> list[PlainAppend]:
    """Return the new plain appends from `start` on that one writer sent in turn to one episode.

    An append is plain if no rule can refuse it while its episode accepts appends. Those of a run
    also have one agent and type, and either all or none have a metadata hash.
    """
    run: list[PlainAppend] = []
    run_shares, next_n, intent_ids = None, 0, set[int]()
    for submission, frame in items[start : start + RUN_APPENDS_MAX]:
        intent, key = submission.intent, submission.key
        op, order = intent.op, intent.order
        if type(op) is not Append or op.retention != "PERSISTENT" or frame is None:
            break
        if op.references or op.approval or op.expected_tip is not None or submission.leader:
            break
        shares = (
            intent.episode.int,  # Numbers compare far faster than ids.
            order and order.writer.int,
            key.workspace_id,
            submission.principal,
            op.agent,
            op.type,
            op.media_type is None and op.metadata is None,
        )
        if run and (shares != run_shares or (order and order.n != next_n)):
            break
        if key.intent_id.int in intent_ids or key in decided:
            break
        run.append((submission, op, frame))
        intent_ids.add(key.intent_id.int)
        run_shares, next_n = shares, order.n + 1 if order else 0
    return run


def decide_run(
    episode: EpisodeRow,
    run: Sequence[PlainAppend],
    batch_id: int,
    now: datetime,
    randomness: Randomness,
) -> DecidedRun:
    """`run` comes from `run_at`, for a caller's token, at format level 2 or above."""
    new_id, new_bytes = randomness
    new_row = tuple.__new__  # A named tuple's own constructor takes three times as long.
    first, first_op, _ = run[0]
    episode_id, workspace_id, name = episode.id, episode.workspace_id, Append.ledger_name
    agent, segment_type, principal = first_op.agent or episode.agent, first_op.type, first.principal
    now = max(now, episode.updated_at)
    chain_key, time = field.string(id_text(episode_id)), field.timestamp(now)
    actors = b"".join(map(field.string, (name, agent, principal, None)))

    index, leaf_count, frontier = episode.segment_count, episode.leaf_count, episode.frontier
    position, audit_head, root = episode.audit_count, episode.audit_head, episode.spine_root
    root_json = f'"{root.hex()}"' if root else "null"
    segments, outcomes, receipts, records, metadata_hashes = [], [], [], bytearray(), ""
    for submission, op, (offset, length) in run:
        intent_id, claimed_at_ms = submission.key.intent_id, submission.intent.time_ms
        node_id, salt, content = new_id(), new_bytes(SALT_BYTES), submission.content
        content_hash = hash_content(content, salt)
        leaf = roots.segment_hash(episode_id, index, node_id, content_hash)
        frontier, root = append_leaf(leaf_count, frontier, leaf)

        metadata, metadata_json = None, "null"
        if op.media_type is not None or op.metadata is not None:
            metadata = json_text(op.metadata)
            as_stored = msgspec.json.decode(metadata) if metadata else None
            digest = metadata_hash(salt, op.media_type, None, as_stored)
            metadata_json, metadata_hashes = f'"{digest}"', f"{metadata_hashes}{digest}"

        content_hex, pre_root_json, root_json = content_hash.hex(), root_json, f'"{root.hex()}"'
        delta = (
            f'{{"claimed_at_ms":{"null" if claimed_at_ms is None else claimed_at_ms},'
            f'"content_hash":"{content_hex}","metadata_hash":{metadata_json},'
            f'"post_root":{root_json},"pre_root":{pre_root_json},'
            f'"sequence_index":{index},"type":"{segment_type}"}}'
        )
        position += 1
        audit_id, sequence = intent_id.bytes, field.uint(position)
        audit_head = field.hash_fields(
            b"AUDIT_RECORD:v2:\x04",
            audit_id,
            chain_key,
            sequence,
            actors,
            time,
            sequence,
            field.blob(delta.encode()),
            _BEFORE_NODE,
            id_text(node_id).encode(),
            _AFTER_NODE,
            field.digest(audit_head),
        )
        claimed = claimed_bytes(claimed_at_ms)
        records += b"".join((audit_id, node_id.bytes, content_hash, root, audit_head, claimed))

        # fmt: off
        segments.append(new_row(SegmentRow, (
            episode_id, index, node_id, segment_type, agent, op.media_type, metadata, content_hash,
            op.index and bool(content), False, None, intent_id, batch_id, offset, length, now,
            claimed_at_ms, salt,
        )))
        outcomes.append(new_row(OutcomeRow, (
            episode_id, workspace_id, intent_id, batch_id, offset, name, principal,
            submission.fingerprint, node_id, index, content_hash, None, None, None, None,
        )))
        # fmt: on
        receipts.append(Receipt(intent_id, episode_id, node_id, batch_id, index, content_hex))
        index, leaf_count = index + 1, leaf_count + 1

    audit = AuditRunRow(
        episode_id=episode_id,
        first_position=episode.audit_count + 1,
        last_position=position,
        first_index=episode.segment_count,
        wall_clock_time=now,
        agent=agent,
        principal=principal,
        segment_type=segment_type,
        prior_hash=episode.audit_head,
        prior_root=episode.spine_root,
        records=bytes(records),
        metadata_hashes=bytes.fromhex(metadata_hashes) or None,
    )
    head = replace(
        episode,
        status=begun(episode.status),
        segment_count=index,
        leaf_count=leaf_count,
        frontier=frontier,
        spine_root=root,
        audit_count=position,
        audit_head=audit_head,
        updated_at=now,
    )
    return DecidedRun(head, audit, segments, outcomes, receipts)
