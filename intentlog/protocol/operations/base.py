"""The `Operation` base class, the context that its rule is given, and the `Change` it returns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, ClassVar, NamedTuple
from uuid import UUID

import msgspec

from intentlog.protocol.errors import (
    EpisodeErased,
    EpisodeFinished,
    Refused,
    UnknownEpisode,
    UnknownNode,
)
from intentlog.protocol.fields import Detail
from intentlog.protocol.formats import LEVEL_2
from intentlog.protocol.lifecycle import FIXED
from intentlog.protocol.named_nodes import NamedNodes
from intentlog.protocol.nodes import Payload
from intentlog.protocol.queries import Query
from intentlog.protocol.rows import EpisodeRow, NodeKey, NodeRow, OutcomeRow, Row, SegmentRow
from intentlog.protocol.salts import SALT_BYTES
from intentlog.protocol.staleness import Section
from intentlog.protocol.work_limits import WorkLimit


class Span(NamedTuple):
    """Where a frame lies in its pack."""

    offset: int
    length: int


class Randomness(NamedTuple):
    new_id: Callable[[], UUID]
    new_bytes: Callable[[int], bytes]  # Fit for secrets.


class Write(NamedTuple):
    workspace_id: int
    op: "Operation"
    content: bytes
    episode: EpisodeRow | None  # None if this batch is to open it.


class BatchContext(ABC):
    """Data that related operations share during one batch. `Storage.savers` may store it."""

    # A commit locks its batch's row, then its episodes by id, and then prepares its contexts from
    # the lowest `lock_order` up. Each class needs a number of its own, which no release may change:
    # processes that disagree would deadlock during a rolling upgrade.
    lock_order: ClassVar[int]

    def __init__(self, work_limit: WorkLimit) -> None:
        self.work_limit = work_limit

    @abstractmethod
    def prepare(self, writes: Sequence[Write]) -> Query[None]:
        """Lock and read for all of these writes at once, before any is decided."""


class RuleContext(msgspec.Struct, frozen=True):
    """All that a rule may know. Time and randomness come in through here."""

    episodes: Mapping[UUID, EpisodeRow]  # Those that the batch names, of any workspace.
    named: NamedNodes
    episode_id: UUID
    workspace_id: int
    principal: str
    intent_id: UUID
    key: str | None
    claimed_at_ms: int | None
    content: bytes
    batch_id: int
    # The same, unless a later batch decided an earlier write of this writer: then that batch.
    no_earlier_than: int
    frame: Span
    now: datetime
    randomness: Randomness
    batch_context: BatchContext | None
    format_level: int  # The deployment's. See `formats`.

    def new_salt(self) -> bytes | None:
        """Return a salt for new content, unless a process may run that knows only plain hashes."""
        return self.randomness.new_bytes(SALT_BYTES) if self.format_level >= LEVEL_2 else None

    def require_level_2(self, what: str) -> None:
        """Refuse what a process of the first release, which may still run, would get wrong."""
        if self.format_level < LEVEL_2:
            raise Refused(f"{what} need `intentlog upgrade` first. Nothing was written.")

    def episode(self, episode_id: UUID | None = None) -> EpisodeRow:
        """Return the intent's episode, or another. Other workspaces' episodes count as unknown."""
        found = self.episodes.get(episode_id or self.episode_id)
        if found is None or found.workspace_id != self.workspace_id:
            raise UnknownEpisode(
                f"This workspace has no episode {episode_id or self.episode_id}. Nothing was "
                "written. Check the id, or open an episode first.",
                rule="§4.4",
            )
        return found

    def unerased_episode(self, episode_id: UUID | None = None) -> EpisodeRow:
        episode = self.episode(episode_id)
        if episode.erased_at:
            raise EpisodeErased(
                f"Episode {episode.id} is erased, and takes no more writes. "
                "Nothing was written. Open a new episode.",
                rule="G-1",
            )
        return episode

    def open_episode(self) -> EpisodeRow:
        """Return the intent's episode, if the write guard lets this intent add to it."""
        episode = self.unerased_episode()
        # A write that was under way before the finish is let in. One that follows the finish, or a
        # write that it refused, is not: a writer's record may end early, but never has a hole.
        late = episode.finish_batch_id and self.no_earlier_than >= episode.finish_batch_id
        if late or episode.status in FIXED:
            raise finished(episode)
        return episode

    def node(self, node_id: UUID, episode_id: UUID | None = None) -> SegmentRow | NodeRow | None:
        return self.named.nodes.get(NodeKey(self.episode(episode_id).id, node_id))

    def typed_node(self, node_id: UUID, kind: type[Payload], *, rule: str) -> NodeRow:
        if not (isinstance(found := self.node(node_id), NodeRow) and found.type == kind.node_type):
            raise no_such(kind.node_type, node_id, self.episode_id, rule)
        return found

    def segment(self, node_id: UUID, episode_id: UUID | None = None, *, rule: str) -> SegmentRow:
        if not isinstance(found := self.node(node_id, episode_id), SegmentRow):
            raise no_such("segment", node_id, episode_id or self.episode_id, rule)
        return found


def finished(episode: EpisodeRow) -> EpisodeFinished:
    return EpisodeFinished(
        f"Episode {episode.id} is finished, and takes no more writes. "
        "Nothing was written. Add a codicil, or open a successor.",
        rule="G-1",
    )


def no_such(what: str, node_id: UUID, episode_id: UUID, rule: str) -> UnknownNode:
    return UnknownNode(
        f"Episode {episode_id} has no {what} {node_id}. Nothing was written. Check the id.",
        rule=rule,
    )


class Change(msgspec.Struct, frozen=True):
    episode: EpisodeRow
    # For the audit chain, which is permanent: ids and commitments only. None if the head stays.
    delta: dict[str, object] | None
    node_id: UUID
    agent: str
    rows: tuple[Row, ...] = ()
    sequence_index: int | None = None
    content_hash: bytes | None = None
    keeps_frame: bool = True
    elsewhere: "Change | None" = None  # To a second episode, in the same commit.
    details: Detail = None
    # False if it made no node, so that no erasure would remove the digest of its request.
    keeps_fingerprint: bool = True
    delta_type: str | None = None  # For the audit record, in place of the `ledger_name`.


class Operation(
    msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, tag_field="kind"
):
    ledger_name: ClassVar[str]  # From ASTP's register (§12.4.1), or else prefixed with our name.
    scope: ClassVar[str | None] = "write"  # The token scope needed. None: only the service may.
    opens_episode: ClassVar[bool] = False
    takes_content: ClassVar[bool] = False
    in_transactions: ClassVar[bool] = False  # Whether a transaction may hold it.
    by_person: ClassVar[bool] = False  # Whether the audit chain names its agent as a human.
    batch_context: ClassVar[type[BatchContext] | None] = None
    segment_types: ClassVar[tuple[str, ...]] = ()  # Those that it can write.
    # By media type: how to get the searchable text out of the JSON content that it writes.
    text_extractors: ClassVar[Mapping[str, Callable[[Any], str]]] = {}
    # By segment type: how to split its content into sections, which search matches one by one.
    section_splitters: ClassVar[Mapping[str, Callable[[bytes], list[Section]]]] = {}
    # By segment type: from its metadata, the kind and value of each tag that search can filter on.
    search_tags: ClassVar[Mapping[str, Callable[[Any], Iterable[tuple[str, str]]]]] = {}

    def referenced_nodes(self, episode_id: UUID) -> Iterable[NodeKey]:
        """Return the nodes to load for the rule. An episode's key is its id, twice."""
        return ()

    def fingerprint_fields(self) -> "Operation":
        """Return the fields that a repeat must match to be the same write."""
        return self

    def fingerprint_content(self, content: bytes) -> bytes:
        """Return the content that a repeat must match, or raise `InvalidRequest`."""
        return content

    def takes_effect(self, details: Detail) -> bool:
        """Given a receipt's details, is it done, and not waiting for a person?"""
        return True

    def stays_in_episode(self) -> bool:
        """Does its writer choose the episode? Otherwise a repeat may well go to another."""
        return True

    def hides_content(self) -> bool:
        """Is the content salted, so that no plain digest of it may outlive it?"""
        return False

    def allowed_while_reserved(self) -> bool:
        """May a caller do this in an unfinished episode that the service opened for itself?"""
        return self.by_person

    def stored_refusal(self, refusal: OutcomeRow) -> OutcomeRow:
        """Return the refusal as it is stored, and as a repeat gets it. No erasure reaches it."""
        return refusal

    def decide(self, ctx: RuleContext) -> Change | Query[Change]:
        """Return what the operation changes, or raise `Refused`.

        `LeftOut` leaves the intent undecided, for the worker to put in a later batch.
        """
        raise TypeError(f"{type(self).__name__} has no rule")
