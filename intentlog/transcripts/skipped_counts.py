"""Counts what a source holds besides messages, to report it in a few lines."""

from collections import Counter
from collections.abc import Iterable, Iterator

from intentlog.transcripts.conversation import Skip
from intentlog.transcripts.sources import Source

SHAPES = "chat messages, a coding agent's log, a chat service's export, or OTLP spans"

NO_MESSAGES = "it holds no messages"

BOOKKEEPING = "bookkeeping"
EMPTY = "empty parts"
# These two are recorded.
UNKNOWN = "items in no known format"
FIELDS = "fields beside the messages"

_STRAYS_HELD = 1000
_NAMES_MAX = 20


class SkipCounter:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._tallies: dict[str, Counter[str]] = {}
        self._strays: list[Skip] = []
        self._strays_unnamed = 0
        self.is_transcript = False  # Whether a message has been seen.
        self.is_damaged = False

    def count(self, what: str, names: Iterable[str]) -> None:
        for name in names:
            tally, name = self._tallies.setdefault(what, Counter()), name[:40]
            tally[name if name in tally or len(tally) < _NAMES_MAX else "others"] += 1

    def damage(self, where: str, why: str) -> Skip:
        self.is_damaged = True
        return Skip(f"{self._source.name}, {where}", why)

    def stray(self, where: str, why: str = "it is not a message") -> Iterator[Skip]:
        """Note a value that is in no conversation. Report it only if its source has messages."""
        if len(self._strays) < _STRAYS_HELD:
            self._strays.append(Skip(f"{self._source.name}, {where}", why))
        else:
            self._strays_unnamed += 1
        if self.is_transcript:
            yield from self._strays
            self._strays.clear()

    def report(self) -> Iterator[Skip]:
        name = self._source.name
        if not self.is_transcript:
            if not self.is_damaged:
                yield self._no_messages()
            return
        yield from self._strays
        if self._strays_unnamed:
            yield Skip(name, f"{self._strays_unnamed:,} more values that are not messages")
        for what, tally in self._tallies.items():
            listed = ", ".join(f"{kind} ({count:,})" for kind, count in tally.items())
            yield Skip(name, f"{what}: {listed}", False, recorded=what in (UNKNOWN, FIELDS))

    def _no_messages(self) -> Skip:
        """Whatever was not understood may be a conversation, in a format that is not known here."""
        source = self._source
        if not self._strays:
            return Skip(source.name, NO_MESSAGES, source.named)
        return Skip(source.name, f"{NO_MESSAGES} in a known format", not source.ignorable)
