"""Finds which messages in a model's input are not in the record yet.

Every call shows the history again, whole or trimmed. An id can prove two messages the same, but
never different: templates and converters give old messages new ids, or none. So the rest are
matched by content, each recorded message standing for at most one that is shown.
"""

from collections import defaultdict, deque
from collections.abc import Sequence
from typing import NamedTuple
from uuid import UUID

from intentlog.features.threads.items import Mark
from intentlog.protocol.rows import NodeKey

REMEMBERED_MAX = 4096  # Messages of one thread.


class _Recorded(NamedTuple):
    mark: Mark
    agent: str
    run: UUID | None
    node: NodeKey | None  # None if it was refused.


class Comparison(NamedTuple):
    new: list[int]  # Positions among those shown.
    nodes: list[NodeKey | None]  # For each one shown, its node if that is known.


class History:
    """The latest messages in a thread's record."""

    def __init__(self) -> None:
        self._recorded: deque[_Recorded] = deque(maxlen=REMEMBERED_MAX)
        self._nodes: set[NodeKey | None] = set()

    def __len__(self) -> int:
        return len(self._recorded)

    def add(
        self, mark: Mark, agent: str, run: UUID | None = None, node: NodeKey | None = None
    ) -> None:
        """A node that it has already is not added twice, but counts as seen in this run."""
        entry = _Recorded(mark, agent, run, node)
        if node not in self._nodes:
            if len(self) == REMEMBERED_MAX:
                self._nodes.discard(self._recorded[0].node)
            self._recorded.append(entry)
            self._nodes.update([node] if node else [])
        elif run:
            places = reversed(range(len(self)))
            self._recorded[next(at for at in places if self._recorded[at].node == node)] = entry

    def compare(self, shown: Sequence[Mark], turn: int, run: UUID, to: str | None) -> Comparison:
        """Find which are recorded. Those from `turn` on are the present turn.

        A tool's result is new to each agent that it is shown `to`.
        """
        recorded = [
            entry
            for entry in self._recorded
            if entry.mark.role != "tool" or to in (None, entry.agent)
        ]
        by_id = {entry.mark: at for at, entry in enumerate(recorded)}
        found = {n: by_id[mark] for n, mark in enumerate(shown) if mark.id and mark in by_id}
        free, taken = defaultdict[Mark, list[int]](list), set(found.values())
        for at, entry in enumerate(recorded):
            if at not in taken:
                free[entry.mark._replace(id=None)].append(at)

        def match(n: int, like: Mark | None = None, after: int = -1, answered: int = -1) -> None:
            places = free[like or shown[n]._replace(id=None)]
            if n in found or not places or (at := places[-1]) <= after:
                return
            if at > answered or recorded[at].run == run:
                found[n] = places.pop()

        # The same text in the present turn is the same message only if it came after the turn
        # before, and in this run or with no reply since. Else the user has said it again.
        if turn:
            match(turn - 1)
        replies = (at for at, entry in enumerate(recorded) if entry.mark.role == "assistant")
        last_reply = max(replies, default=-1)
        earlier = [n for n, mark in enumerate(shown) if n < turn or mark.role == "system"]
        for n in range(turn, len(shown)):
            match(n, after=found.get(turn - 1, -1), answered=last_reply)
        for n in earlier:
            match(n)
        for n in earlier:  # What was erased must not come back, but a system prompt may be new.
            if shown[n].role != "system":
                match(n, Mark(shown[n].role))

        forgotten = 0
        if len(self) == REMEMBERED_MAX:
            forgotten = min((n for n in found if shown[n].role != "system"), default=0)
        new = [
            n
            for n, mark in enumerate(shown)
            if n not in found and (n >= forgotten or mark.role == "system")
        ]
        nodes = [recorded[found[n]].node if n in found else None for n in range(len(shown))]
        return Comparison(new, nodes)
