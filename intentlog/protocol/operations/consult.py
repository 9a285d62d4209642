"""Record a consultation whole: its prompt, its exchanges, and the other agent's participation."""

from collections.abc import Iterable, Iterator
from typing import Annotated
from uuid import UUID

import msgspec

from intentlog.protocol.errors import RuleViolation
from intentlog.protocol.generic import encoding as field
from intentlog.protocol.limits import EXCHANGES_MAX
from intentlog.protocol.nodes import (
    Consultation,
    ConsultationType,
    Exchange,
    Participation,
    Resolution,
)
from intentlog.protocol.operations.adding import Described, add_nodes, new_node
from intentlog.protocol.operations.base import Change, Situation, finished
from intentlog.protocol.operations.fields import Name
from intentlog.protocol.rows import NodeKey


class Said(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    speaker: Name
    text: str


class Transcript(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A consultation's content, as JSON."""

    prompt: str = ""
    exchanges: Annotated[list[Said], msgspec.Meta(max_length=EXCHANGES_MAX)] = []


class Consult(Described, frozen=True, kw_only=True, tag="consult"):
    ledger_name = "CONSULTATION_COMMIT"

    consulted_agent: Name
    consulted_episode_id: UUID | None = None
    type: ConsultationType = "advisory"
    resolution: Resolution | None = None

    def names(self, episode_id: UUID) -> Iterable[NodeKey]:
        other = self.consulted_episode_id
        return [NodeKey(other, other)] if other else []

    def decide(self, at: Situation) -> Change:
        episode = at.open_episode()
        transcript = self._transcript(at.content)
        node_id, agent = at.chance.new_id(), self.agent or episode.agent
        initiation = field.hash_fields(
            b"INTENTLOG_INITIATION:v1:",
            field.uuid(node_id),
            *map(field.string, (self.type, agent, self.consulted_agent)),
            field.digest(episode.spine_root),
            field.digest(field.sha3(transcript.prompt.encode())),
        )
        exchanges = tuple(self._chain(initiation, agent, transcript.exchanges))
        resolution_hash = None
        if self.resolution:
            last = field.digest(bytes.fromhex(exchanges[-1].entry_hash))
            resolution_hash = field.hash_fields(
                b"INTENTLOG_RESOLUTION:v1:", last, field.string(self.resolution)
            ).hex()
        payload = Consultation(
            self.type,
            self.consulted_agent,
            self.consulted_episode_id,
            initiation.hex(),
            exchanges,
            self.resolution,
            resolution_hash,
        )
        node = self.node(at, payload, field.sha3(at.content), node_id=node_id)
        if self.consulted_episode_id is None:
            return add_nodes(episode, node)

        other = at.unerased_episode(self.consulted_episode_id)
        took_part = Participation(node_id, self.type, agent, episode.id)
        record = new_node(at, other, took_part)._replace(agent=self.consulted_agent)
        if other.id == episode.id:
            return add_nodes(episode, node, record._replace(position=node.position + 1))
        if other.finish_batch_id:
            raise finished(other)
        record = record._replace(created_at=max(at.now, other.updated_at))
        return add_nodes(episode, node)._replace(elsewhere=add_nodes(other, record))

    def _transcript(self, content: bytes) -> Transcript:
        try:
            transcript = msgspec.json.decode(content, type=Transcript)
        except (ValueError, RecursionError):
            # The decoder's message can quote the content, and a refusal is kept for ever.
            raise RuleViolation(
                "A consultation's content is JSON: a `prompt`, and up to "
                f"{EXCHANGES_MAX:,} `exchanges` with a `speaker` and a `text`. "
                "Nothing was written.",
                rule="§12.4.1",
            ) from None
        if not transcript.prompt:
            raise RuleViolation(
                "A consultation needs the prompt that initiated it. Nothing was written.",
                rule="G-8",
            )
        if self.resolution and not transcript.exchanges:
            raise RuleViolation(
                "A consultation cannot be resolved without an exchange. Nothing was written.",
                rule="G-9",
            )
        return transcript

    def _chain(self, previous: bytes, agent: str, turns: Iterable[Said]) -> Iterator[Exchange]:
        for said in turns:
            content_hash = field.sha3(said.text.encode())
            entry_hash = field.hash_fields(
                b"INTENTLOG_EXCHANGE:v1:",
                field.digest(previous),
                field.string(said.speaker),
                field.digest(content_hash),
            )
            yield Exchange(
                said.speaker,
                "initiator"
                if said.speaker == agent
                else ("consultant" if said.speaker == self.consulted_agent else "participant"),
                content_hash.hex(),
                previous.hex(),
                entry_hash.hex(),
            )
            previous = entry_hash
