"""A place in the feed: an entry, and how much of it has been read."""

from typing import NamedTuple

from intentlog.features.changes.progress import Progress
from intentlog.protocol.patterns import described

CURSOR_PATTERN = described(r"^[0-9]{1,15}(\.[0-9]{1,15}){5}$", "a change's cursor")


class Cursor(NamedTuple):
    number: int = 0  # Entries start at 1.
    nonce: int = 0
    progress: Progress = Progress()

    @classmethod
    def parse(cls, text: str | None) -> "Cursor":
        """The text must match `CURSOR_PATTERN`. None is the start of the feed."""
        if text is None:
            return cls()
        number, nonce, *progress = map(int, text.split("."))
        return cls(number, nonce, Progress(*progress))

    def __str__(self) -> str:
        return ".".join(map(str, (self.number, self.nonce, *self.progress)))
