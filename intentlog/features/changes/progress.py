"""How far an episode has come, and the feed's entries, which each move one episode on."""

from enum import IntEnum
from typing import NamedTuple
from uuid import UUID


class Stage(IntEnum):
    """The SQL function `stage_of` gives that of a status."""

    UNOPENED = 0
    OPENED = 1
    FINISHED = 2
    ENDED = 3  # Sealed, or closed with nothing to seal.
    ARCHIVED = 4


class Progress(NamedTuple):
    """Each change adds one to one of these, and none ever falls."""

    stage: int = Stage.UNOPENED
    segments: int = 0
    nodes: int = 0
    erased: int = 0

    def within(self, other: "Progress") -> bool:
        return all(own <= theirs for own, theirs in zip(self, other, strict=True))


class Entry(NamedTuple):
    """What one commit did to one episode, or all that it had when it joined the feed."""

    number: int
    nonce: int
    episode_id: UUID
    before: Progress
    after: Progress
