"""What every rule is given, and what it gives back."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, ClassVar, NamedTuple
from uuid import UUID

import msgspec

from intentlog.protocol.errors import UnknownEpisode
from intentlog.protocol.limits import LABEL_CHARS_MAX, NAME_CHARS_MAX
from intentlog.protocol.rows import EpisodeRow, Row

# These become Postgres text, which cannot hold NUL.
_NO_NUL = r"\A[^\x00]*\Z"
Name = Annotated[str, msgspec.Meta(min_length=1, max_length=NAME_CHARS_MAX, pattern=_NO_NUL)]
Label = Annotated[str, msgspec.Meta(max_length=LABEL_CHARS_MAX, pattern=_NO_NUL)]


class Span(NamedTuple):
    """Where a frame lies in its pack."""

    offset: int
    length: int


class Situation(msgspec.Struct, frozen=True):
    """All that a rule may know. Time and randomness come in through here."""

    found: EpisodeRow | None  # Whatever has the intent's episode id, in any workspace.
    episode_id: UUID
    workspace_id: int
    intent_id: UUID
    key: str | None
    claimed_at_ms: int | None
    content: bytes
    batch_id: int
    # The same, unless a later batch decided an earlier write of this writer: then that batch.
    no_earlier_than: int
    frame: Span
    now: datetime
    new_id: Callable[[], UUID]

    @property
    def episode(self) -> EpisodeRow:
        """The caller's episode. Another workspace's looks just like one that does not exist."""
        if self.found is None or self.found.workspace_id != self.workspace_id:
            raise UnknownEpisode(
                f"This workspace has no episode {self.episode_id}. Nothing was written. "
                "Check the id, or open an episode first."
            )
        return self.found


class Change(NamedTuple):
    episode: EpisodeRow
    # For the audit chain, which is permanent: ids and commitments only. None if nothing changed.
    delta: dict[str, object] | None
    node_id: UUID
    agent: str
    rows: tuple[Row, ...] = ()
    sequence_index: int | None = None
    content_hash: bytes | None = None


class Operation(
    msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, tag_field="kind"
):
    ledger_name: ClassVar[str]  # From ASTP's register (§12.4.1), or else prefixed with our name.
    scope: ClassVar[str | None] = "write"  # The token scope needed. None: only the service may.
    opens_episode: ClassVar[bool] = False
    takes_content: ClassVar[bool] = False

    def decide(self, at: Situation) -> Change:
        """Return what the operation changes, or raise `Refused`."""
        raise TypeError(f"{type(self).__name__} has no rule")
