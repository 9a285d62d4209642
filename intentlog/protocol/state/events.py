"""Evidence: source events, which are signals, and review packets, which are context entries."""

from datetime import MAXYEAR, MINYEAR, datetime
from typing import Annotated, Any
from uuid import UUID

import msgspec

from intentlog.protocol.asking import Asking, together
from intentlog.protocol.fields import Instant, Label, Name
from intentlog.protocol.generic.encoding import sha3
from intentlog.protocol.state.desk import StateDesk
from intentlog.protocol.state.messages import Nonce, decoded
from intentlog.protocol.state.rows import EventRow, OriginalOf, Watermark
from intentlog.protocol.state.values import canonical, from_json
from intentlog.protocol.state.why import Cited, Few, Strict, Word

IDENTITIES = ("idempotency_key", "event_id", "fingerprint", "change")  # The first that matches.


class FieldChange(Strict, frozen=True):
    object: Label
    field: Label
    old: Any
    new: Any


class SourceEvent(Strict, frozen=True):
    source: Name
    nonce: Nonce
    data: Any = None
    idempotency_key: Label | None = None
    event_id: Label | None = None  # The source's own.
    fingerprint: Label | None = None
    change: FieldChange | None = None
    # Off for a source whose fields may go A, B, A, B, as the last of those would be a duplicate.
    match_change: bool = True
    watermark: Instant | None = None

    def __post_init__(self) -> None:
        # In UTC it could fall outside the years that there are, or stand for Postgres's infinity.
        if isinstance(self.watermark, datetime) and self.watermark.year in (MINYEAR, MAXYEAR):
            raise ValueError("a `watermark` must be in the years 2 to 9998")


class Packet(Strict, frozen=True):
    """It names the commit that its objects were read at, and copies none of their values."""

    trigger: Cited
    at: UUID
    nonce: Nonce
    evidence: Annotated[tuple[Cited, ...], Few] = ()
    objects: Annotated[tuple[Annotated[Label, msgspec.Meta(min_length=1)], ...], Few] = ()
    persona: Word | None = None
    constraints: Annotated[tuple[Label, ...], Few] = ()


def checked_event(content: bytes) -> SourceEvent:
    event = decoded(content, SourceEvent, "source event")
    for value in (event.data, *((event.change.old, event.change.new) if event.change else ())):
        from_json(value)
    return event


def event_row(
    workspace_id: int, own: Cited, original: Cited | None, event: SourceEvent
) -> EventRow:
    change = event.change if event.match_change else None
    said = (
        event.idempotency_key and [event.idempotency_key],
        event.event_id and [event.source, event.event_id],
        event.fingerprint and [event.fingerprint],
        change and [event.source, *map(from_json, msgspec.structs.astuple(change))],
    )
    key, event_id, fingerprint, changed = (sha3(canonical(s)) if s else None for s in said)
    first = original or own
    ids = (own.episode_id, own.node_id, workspace_id, event.source, event.watermark)
    return EventRow(*ids, first.episode_id, first.node_id, key, event_id, fingerprint, changed)


def take_in(
    desk: StateDesk, workspace_id: int, own: Cited, event: SourceEvent
) -> Asking[dict[str, object]]:
    """Find whether an event is a duplicate, and is in order. Return its receipt's details."""
    row, memory = event_row(workspace_id, own, None, event), desk.memory
    digests = ((name, getattr(row, name)) for name in IDENTITIES)
    asked = [OriginalOf(workspace_id, name, digest) for name, digest in digests if digest]
    watermark = Watermark(workspace_id, event.source)
    askings: list[Asking[Any]] = [memory.recall(watermark), *map(memory.recall, asked)]
    highest, *found = yield from together(askings)

    details: dict[str, object] = {"order": _order(event.watermark, highest)}
    if match := next(((q, ids) for q, ids in zip(asked, found, strict=True) if ids), None):
        question, (episode_id, node_id) = match
        row = row._replace(original_episode_id=episode_id, original_id=node_id)
        original = msgspec.to_builtins(Cited(episode_id, node_id))
        details |= {"duplicate_of": original, "matched_by": question.identity}
    elif details["order"] == "in_order":
        memory.known[watermark] = event.watermark
    for question in asked:
        memory.known[question] = memory.known[question] or (
            row.original_episode_id,
            row.original_id,
        )
    desk.rows[EventRow].append(row)
    return details


def _order(watermark: datetime | None, highest: datetime | None) -> str:
    if watermark is None:
        return "unknown"
    return "out_of_order" if highest and watermark < highest else "in_order"
