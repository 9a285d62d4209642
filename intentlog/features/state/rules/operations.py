"""The operations of shared state. Callers' text is all in the content, so it can be erased."""

from collections.abc import Iterable
from types import MappingProxyType
from typing import Any, get_args
from uuid import UUID

import msgspec
from msgspec.structs import replace

from intentlog.features.gates.model import conclusion_of, find_conclusion
from intentlog.features.state.model.justification import Cited, Why
from intentlog.features.state.model.lookups import HeldAt
from intentlog.features.state.model.paths import ACTORS
from intentlog.features.state.model.rows import HELD, MAIN
from intentlog.features.state.rules import events, messages, sections
from intentlog.features.state.rules.batch import Place, ReadsAhead, StateBatch
from intentlog.features.state.rules.commit import CommitRequest, commit
from intentlog.features.state.rules.commit_job import Author
from intentlog.features.state.rules.events import Packet, SourceEvent
from intentlog.features.state.rules.guard.evidence import find_evidence
from intentlog.features.state.rules.messages import Message
from intentlog.features.state.rules.redaction import redacted
from intentlog.features.state.rules.verbs import AnyVerb
from intentlog.protocol.errors import Refused, RuleViolation
from intentlog.protocol.fields import Count, Detail, Name
from intentlog.protocol.nodes import Signal
from intentlog.protocol.operations.append import Append, SegmentWrite
from intentlog.protocol.operations.base import Change, RuleContext, Write
from intentlog.protocol.operations.context import AddContext
from intentlog.protocol.operations.node_helpers import NodeWrite
from intentlog.protocol.operations.signal import AddSignal
from intentlog.protocol.queries import Query, ask, together
from intentlog.protocol.rows import NodeKey, OutcomeRow


def _columns(agent: str, segment_type: str, index: bool) -> dict[str, Any]:
    plain = Append(media_type=messages.MEDIA_TYPE).columns(b"", agent)
    return plain | {"type": segment_type, "searchable": index}


class MakeCommit(SegmentWrite, ReadsAhead, frozen=True, tag="commit"):
    """The content is a commit's message."""

    batch_context = StateBatch
    in_transactions = True
    segment_types = get_args(messages.CommitSegmentType)
    text_extractors = MappingProxyType({messages.MEDIA_TYPE: messages.search_text})
    section_splitters = MappingProxyType(dict.fromkeys(segment_types, sections.of_content))

    agent: Name | None = None  # The episode's agent, if not given.
    index: bool = True

    def fingerprint_content(self, content: bytes) -> bytes:
        return messages.without_nonce(messages.parse_message(content))

    def hides_content(self) -> bool:
        return True

    def stored_refusal(self, refusal: OutcomeRow) -> OutcomeRow:
        return redacted(refusal)

    def takes_effect(self, details: Detail) -> bool:
        return (details or {}).get("outcome") != HELD

    def columns(self, content: bytes, default_agent: str) -> dict[str, Any]:
        return self._columns(messages.decode(content, Message, "commit"), default_agent)

    def read_ahead(self, batch: StateBatch, write: Write) -> Iterable[Place]:
        if agent := self.agent or (write.episode and write.episode.agent):
            yield write.workspace_id, MAIN, (*ACTORS, agent, "delegation")
        change = batch.message(write.content).change
        yield from ((write.workspace_id, change.target(), path) for path in change.paths())

    def decide(self, ctx: RuleContext) -> Query[Change]:
        batch, agent = StateBatch.of(ctx), self.agent or ctx.episode().agent
        message = batch.message(ctx.content)
        author = Author(agent, ctx.principal, self.scope == Govern.scope)
        request = CommitRequest(author, message.why, message.change, message.draft)
        return batch.metered(ctx.workspace_id, commit(ctx, request, self._columns(message, agent)))

    def _columns(self, message: Message, default_agent: str) -> dict[str, Any]:
        segment_type = messages.segment_type(message.change)
        return _columns(self.agent or default_agent, segment_type, self.index)


class Govern(MakeCommit, frozen=True, tag="govern"):
    """A commit with the right to change /_meta, and objects' protected fields."""

    scope = "govern"


class Release(SegmentWrite, frozen=True, tag="release"):
    """Run the guard again on an approved held commit, and apply its change."""

    scope = None
    batch_context = StateBatch

    gate_id: UUID
    held: Cited
    clock: Count

    def referenced_nodes(self, episode_id: UUID) -> Iterable[NodeKey]:
        # The held commit too, so that it is not erased meanwhile.
        return [NodeKey(episode_id, self.gate_id), NodeKey(self.held.episode_id, self.held.node_id)]

    def stored_refusal(self, refusal: OutcomeRow) -> OutcomeRow:
        return redacted(refusal)

    def columns(self, content: bytes, default_agent: str) -> dict[str, Any]:
        return _columns(default_agent, "COMMIT", index=False)

    def decide(self, ctx: RuleContext) -> Query[Change]:
        return StateBatch.of(ctx).metered(ctx.workspace_id, self._release(ctx))

    def _release(self, ctx: RuleContext) -> Query[Change]:
        conclusion = find_conclusion(ctx.named, NodeKey(ctx.episode_id, self.gate_id))
        if conclusion is None or conclusion_of(conclusion).decision != "approved":
            raise Refused(f"Gate {self.gate_id} has not approved it.", rule="§4.6")
        found = yield from ask(HeldAt(ctx.workspace_id, self.clock))
        if found is None or ctx.named.erasure(NodeKey(self.held.episode_id, self.held.node_id)):
            raise Refused(
                f"Commit {self.held.node_id} is erased. Nothing was changed.", rule="G-43"
            )
        held, message = found
        why = msgspec.json.decode(message.why, type=Why)
        change: AnyVerb = msgspec.json.decode(message.change or "", type=AnyVerb)
        author = Author(held.agent, held.principal, held.governs)
        request = CommitRequest(author, why, change, held.draft_id, held)
        return (yield from commit(ctx, request, self.columns(ctx.content, held.agent)))


class Ingest(NodeWrite, frozen=True, tag="ingest"):
    """The content is a source event. A duplicate is kept too, and points at the original."""

    ledger_name = AddSignal.ledger_name
    batch_context = StateBatch

    def fingerprint_content(self, content: bytes) -> bytes:
        return messages.without_nonce(events.parse_event(content))

    def hides_content(self) -> bool:
        return True

    def decide(self, ctx: RuleContext) -> Query[Change]:
        return StateBatch.of(ctx).metered(ctx.workspace_id, self._ingest(ctx))

    def searchable(self) -> bool:
        return True

    def _ingest(self, ctx: RuleContext) -> Query[Change]:
        change, batch = AddSignal(**msgspec.structs.asdict(self)).decide(ctx), StateBatch.of(ctx)
        batch.cache.spend(size=len(ctx.content))
        event = messages.decode(ctx.content, SourceEvent, "source event")
        own = Cited(ctx.episode_id, change.node_id)
        details = yield from events.ingest(batch, ctx.workspace_id, own, event)
        return replace(change, details=details)


class Review(NodeWrite, frozen=True, tag="review"):
    """The content is a packet. Its receipt says which of its evidence resolved."""

    ledger_name = AddContext.ledger_name
    batch_context = StateBatch

    def fingerprint_content(self, content: bytes) -> bytes:
        packet = messages.decode_new(content, Packet, "packet")
        return messages.without_nonce(replace(packet, at=UUID(int=0)))

    def hides_content(self) -> bool:
        return True

    def decide(self, ctx: RuleContext) -> Query[Change]:
        return StateBatch.of(ctx).metered(ctx.workspace_id, self._review(ctx))

    def _review(self, ctx: RuleContext) -> Query[Change]:
        change = AddContext(**msgspec.structs.asdict(self), type="retrieval", index=False).decide(
            ctx
        )
        packet, cache = messages.decode(ctx.content, Packet, "packet"), StateBatch.of(ctx).cache
        cited = list(dict.fromkeys((packet.trigger, *packet.evidence)))
        found = yield from together(find_evidence(cache, ctx.workspace_id, one) for one in cited)
        trigger = found[0]
        if trigger is None or trigger.type != Signal.node_type or "duplicate_of" in trigger.details:
            raise RuleViolation(
                f"{packet.trigger.node_id} is no signal of this workspace, or is a duplicate, so "
                "it starts no review. Nothing was written."
            )
        resolved = [str(one.node_id) for one, node in zip(cited, found, strict=True) if node]
        return replace(change, details={"resolved": resolved, "at": str(packet.at)})
