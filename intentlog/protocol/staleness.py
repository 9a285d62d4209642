"""The ways in which a segment, or a section of one, can be out of date."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple
from uuid import UUID

Outdated = Literal[
    "superseded", "retracted", "overwritten", "deleted", "partly_overwritten", "not_applied"
]


class Section(NamedTuple):
    """A part of a segment's text that is searched by itself, and can go out of date by itself."""

    text: str
    # What it is a version of, such as a path. Search can then skip all the older ones at once.
    version_of: str | None = None
    is_chunk: bool = False  # Its writer cut it, so it is one passage, however long.
    vector: Sequence[float] | None = None  # Its writer's own, in place of the embedder's.


class Staleness(NamedTuple):
    reason: Outdated
    # By section number: the text that is still current, for each section that has some.
    remaining: Mapping[int, str] = {}
    # By section number, where it is known: the only segments that can have a current version.
    current_in: Mapping[int, Collection[UUID]] = {}
