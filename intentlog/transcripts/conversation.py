"""What reading a transcript yields: conversations, messages and notices about the rest."""

import json
import marshal
import weakref
from collections.abc import Iterator
from hashlib import sha3_256
from tempfile import SpooledTemporaryFile
from typing import NamedTuple

import msgspec

from intentlog.protocol.blank_text import is_blank
from intentlog.protocol.limits import CONTENT_BYTES_MAX, KIB, NAME_CHARS_MAX
from intentlog.protocol.messages.model import UNKNOWN_ROLE, Said
from intentlog.protocol.messages.reading import parsed
from intentlog.protocol.operations.append import SegmentType
from intentlog.transcripts import first_release
from intentlog.transcripts.json_stream import UnusableValue

# Escapes can make a message's JSON three times as long as what is stored.
MESSAGE_CHARS_MAX = 3 * CONTENT_BYTES_MAX
_HELD_BYTES_MAX = 128 * KIB
_REPLACEABLE_MAX = 1024


class Skip(NamedTuple):
    where: str
    why: str
    finding: bool = True  # False if the skip is expected, and no message is lost.
    recorded: bool = False  # True if it is only about something that is recorded as it is.


class Imported(msgspec.Struct):
    episode_id: str  # Its newest.
    title: str
    source: str
    segments: int
    added: int
    status: str
    thread: str | None  # Its key. None if it is all in an episode of the first release.


class Message(NamedTuple):
    role: str
    type: SegmentType
    content: bytes  # The whole message, as JSON.
    digest: bytes  # What tells it from its conversation's other messages.
    in_first_release: bool  # Whether that release's `import` recorded it.
    is_draft: bool = False

    @classmethod
    def of(cls, said: Said | None, value: object) -> "Message":
        """With no `said`, it is an item that no format knows."""
        role = said.role if said else UNKNOWN_ROLE
        if is_blank(role) or len(role) > NAME_CHARS_MAX or not role.isprintable():
            raise UnusableValue(f"its role is not 1 to {NAME_CHARS_MAX} printable characters")
        content = canonical(value)
        try:
            type_ = _type_of(said) if said else "ANNOTATION"
        except RecursionError:
            raise UnusableValue("it is nested too deeply") from None
        about = (first_release.recorded(value), bool(said and said.is_draft))
        return cls(role, type_, content, digest_of(content), *about)


def canonical(value: object) -> bytes:
    """Serialize a value so that reformatting its file changes no byte."""
    try:
        content = json.dumps(value, ensure_ascii=False, sort_keys=True).encode()
    except UnicodeEncodeError:
        content = json.dumps(value, sort_keys=True).encode()  # It has a lone surrogate.
    except RecursionError:
        raise UnusableValue("it is nested too deeply") from None
    if len(content) > CONTENT_BYTES_MAX:
        raise UnusableValue(f"it is {len(content):,} bytes, and the limit is {CONTENT_BYTES_MAX:,}")
    return content


def digest_of(content: bytes) -> bytes:
    return sha3_256(content).digest()[:16]


def _type_of(said: Said) -> SegmentType:
    kinds = {part.kind for part in parsed(said).parts}
    if kinds == {"result"} or said.role in ("tool", "function"):
        return "ARTIFACT"
    is_reasoning_item = isinstance(said.content, dict) and said.content.get("type") == "reasoning"
    return "REASONING" if kinds == {"reasoning"} or is_reasoning_item else "CONVERSATION"


class Conversation:
    """Buffers messages, on disk if many, since which thread it is depends on all of them."""

    def __init__(self) -> None:
        self.source = self.title = ""
        self.system: Message | None = None  # A prompt beside the messages, which goes first.
        self.fields = b""  # Whatever else lay beside them, as JSON.
        self.id: object = None  # Its own.
        self.first_release_id: object = None  # The same, as far as that release knew it.
        self.is_tree = False
        self.copy_number = 1  # Among its source's identical conversations.
        self.repeats = 0  # The length of the longest earlier one in its source that it starts with.
        self.understood = 0  # How many of its items are in a known format.
        self._added = 0
        self._replaceable: dict[str, list[int]] = {}  # By id, oldest first.
        self._replaced: set[int] = set()
        self._file = SpooledTemporaryFile(_HELD_BYTES_MAX)  # noqa: SIM115
        self.close = weakref.finalize(self, self._file.close)

    def add(self, message: Message, said: Said | None = None) -> None:
        if said and said.replaces in self._replaceable:
            self._replaced.add(self._replaceable[said.replaces].pop(0))
            if not self._replaceable[said.replaces]:
                del self._replaceable[said.replaces]
        if said and said.id is not None:
            self._replaceable.setdefault(said.id, []).append(self._added)
            if len(self._replaceable) > _REPLACEABLE_MAX:
                del self._replaceable[next(iter(self._replaceable))]
        record = marshal.dumps(tuple(message))
        self._file.write(len(record).to_bytes(4) + record)
        self._added += 1
        self.understood += message.role != UNKNOWN_ROLE or message.type != "ANNOTATION"

    def __len__(self) -> int:
        return self._added - len(self._replaced) + bool(self.system)

    def __iter__(self) -> Iterator[Message]:
        """Several iterations may be under way at once, on one thread."""
        if self.system:
            yield self.system
        offset = 0
        for number in range(self._added):
            self._file.seek(offset)
            size = int.from_bytes(self._file.read(4))
            offset += 4 + size
            if number not in self._replaced:
                yield Message(*marshal.loads(self._file.read(size)))
