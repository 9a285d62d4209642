"""Rank entries for one agent, and find where they disagree. Confidence plays no part in either."""

from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from typing import NamedTuple
from uuid import UUID

from intentlog.protocol.errors import TooLarge
from intentlog.protocol.state.limits import DISAGREEMENTS_MAX
from intentlog.protocol.state.queries import AttuneQuery
from intentlog.protocol.state.values import canonical, is_atom
from intentlog.protocol.state.views import Disagreement, Entry, Score

_RELEVANCE, _ROLE, _RECENCY, _INTENT = 0.6, 0.2, 0.15, 0.05


class Candidate(NamedTuple):
    id: UUID
    clock: int
    agent: str
    explained: bool
    match: float = 0  # The index's score for it, on whatever scale that has.


def ranked(
    candidates: Sequence[Candidate], asked: AttuneQuery, peers: Set[str]
) -> dict[UUID, Score]:
    """Return the best, in order. The oldest and newest entries that pass the filters must be given.

    If the agent says what it is `about`, meaning takes the topic's share of the score.
    """
    clocks = [candidate.clock for candidate in candidates] or [0]
    newest, span = max(clocks), max(1, max(clocks) - min(clocks))
    best_match = max((candidate.match for candidate in candidates), default=0)

    def score(one: Candidate) -> Score:
        parts = (
            _RELEVANCE * (asked.topic is not None and asked.about is None),
            _RELEVANCE * (one.match / best_match if one.match > 0 else 0),
            _ROLE * (one.agent in peers),
            _RECENCY * (1 - (newest - one.clock) / span),
            _INTENT * one.explained,
        )
        return Score(round(sum(parts), 12), *parts)

    scores = {one: score(one) for one in candidates}
    order = sorted(scores, key=lambda c: (scores[c].total, c.clock, c.agent, c.id), reverse=True)
    return {one.id: scores[one] for one in order[: asked.max_units]}


def disagreements(entries: Sequence[Entry]) -> list[Disagreement]:
    by_topic: defaultdict[bytes, list[tuple[Entry, dict[str, bytes]]]] = defaultdict(list)
    found: list[Disagreement] = []
    for later in sorted(entries, key=lambda entry: (entry.clock, entry.agent, entry.id)):
        atoms = _atoms(later.entry.items() if isinstance(later.entry, dict) else ())
        if not isinstance(later.entry, dict) or not isinstance(later.entry.get("topic"), str):
            continue
        earlier_ones = by_topic[atoms["topic"]]
        for earlier, others in earlier_ones:
            if others == atoms:
                continue
            if keys := sorted(key for key in atoms.keys() & others if atoms[key] != others[key]):
                found.append(Disagreement(later.entry["topic"], earlier.id, later.id, keys))
        earlier_ones.append((later, atoms))
        if len(found) > DISAGREEMENTS_MAX:
            raise TooLarge(
                f"These entries disagree in over {DISAGREEMENTS_MAX:,} pairs. Lower `max_units`."
            )
    return found


def _atoms(items: Iterable[tuple[str, object]]) -> dict[str, bytes]:
    return {key: canonical(value) for key, value in items if is_atom(value)}
