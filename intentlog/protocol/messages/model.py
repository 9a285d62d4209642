"""A chat message in no tool's format."""

from typing import Literal, NamedTuple

import msgspec

PartKind = Literal["text", "reasoning", "call", "result"]

UNKNOWN_ROLE = "unknown"  # Of an item that no format knows.


class Part(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: PartKind
    text: str  # For a call, its arguments.
    name: str | None = None  # The tool's.
    call_id: str | None = None
    failed: bool = False

    def __str__(self) -> str:
        return f"{self.name}({self.text})" if self.kind == "call" else self.text


class ChatMessage(msgspec.Struct, frozen=True):
    role: str
    parts: list[Part]

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self._of("text"))

    @property
    def reasoning(self) -> str:
        return "\n".join(part.text for part in self._of("reasoning"))

    @property
    def calls(self) -> list[Part]:
        return self._of("call")

    @property
    def results(self) -> list[Part]:
        return self._of("result")

    def __str__(self) -> str:
        """All its parts, in order. This is what search matches."""
        return "\n".join(filter(None, map(str, self.parts)))

    def _of(self, kind: PartKind) -> list[Part]:
        return [part for part in self.parts if part.kind == kind]


class Said(NamedTuple):
    """What a format makes of a message."""

    role: str
    content: object  # Anything that `parts_of` reads, parts among them.
    # Some logs write a message again as it develops. A later one replaces the one that it names.
    id: str | None = None
    replaces: str | None = None
    is_draft: bool = False  # Whether such a later one is to be expected.
    may_be_copy: bool = False  # If the last message ends with its text, it is bookkeeping.


class Bookkeeping(NamedTuple):
    """An item that is known to hold nothing that was said or done, or only a copy of it."""

    name: str
    conversation_id: object = None


Reading = Said | Bookkeeping | None
