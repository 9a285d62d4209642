"""The kinds of damage that the checker reports, and their counts."""

from collections import Counter

KINDS = (
    "lost",  # A receipt whose write is not there, with those bytes, at that place.
    "doubled",  # A write stored twice, or a repeat that did not get the first answer.
    "reordered",  # A client's writes out of order, or a gap among sequence indexes.
    "uninvited",  # Stored, though it was refused or never sent.
    "wrong answer",  # Refused without cause, or accepted against the rules.
    "lost update",  # A commit from a stale read, or a value that the commits do not add up to.
    "two winners",  # A chain of entries that forks, or an event with two originals.
    "bad clock",  # A gap among a workspace's commits.
    "bad feed",  # A poller missed a commit, saw one twice, or saw two out of order.
    "bad copy",  # A copy that was kept from the feed of changes differs from the record.
    "bad seal",
    "bad audit chain",
    "unused frame",
    "stray object",
    "missing point",
    "extra point",
    "unfinished",
)

_EXAMPLES_OF_EACH = 5


class Findings:
    """True if there is any damage."""

    def __init__(self):
        self.counts = dict.fromkeys(KINDS, 0)
        self.examples = []
        self.checked = Counter()  # How much was looked at: a check of nothing finds nothing too.

    def __bool__(self):
        return any(self.counts.values())

    def add(self, kind, detail):
        self.counts[kind] += 1
        if self.counts[kind] <= _EXAMPLES_OF_EACH:
            self.examples.append(f"{kind}: {detail}")
