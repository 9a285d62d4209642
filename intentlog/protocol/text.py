"""Extracting content's text for display and search, and splitting it into passages.

The index stores only a passage's number, so a change to the splitting needs a reindex.
"""

import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from intentlog.protocol import charsets
from intentlog.protocol.formats import LEVEL_2
from intentlog.protocol.messages.reading import MESSAGE_MEDIA_TYPE, read_item
from intentlog.protocol.operation_types import SECTION_SPLITTERS, TEXT_EXTRACTORS
from intentlog.protocol.staleness import Section

_EXTRACTORS = {MESSAGE_MEDIA_TYPE: lambda item: str(read_item(item)), **TEXT_EXTRACTORS}
_CHARS_PER_JSON_BYTE_MAX = 5  # `1e15,` is read as `1000000000000000.0, `.

PASSAGE_CHARS_MAX = 800
OVERLAP_CHARS = 100  # So that a phrase across a cut is whole in one of the two passages.

# A process of level 1 erases no points past this, so none may be made while one could be running.
LEVEL_1_CHARS_MAX = 1_000_000

_JSON_ESCAPES = re.compile(r"(?:\\u[0-9a-fA-F]{4}|\\.)+")


class Passage(NamedTuple):
    section: Section
    section_number: int
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.section.text[self.start : self.end]


def readable(content: bytes, media_type: str | None) -> str | None:
    """Return the text of some content, or None if it is binary."""
    return _extract(charsets.decode(content, media_type), media_type)


def sections(content: bytes, media_type: str | None, type: str = "") -> list[Section]:
    """Return the texts that search matches, each by itself."""
    # Not by media type, under which anyone may append what a feature has not validated.
    if split := SECTION_SPLITTERS.get(type):
        return split(content)
    return [Section(_without_json_escapes(readable(content, media_type) or ""))]


def sections_in_layout_1(content: bytes, media_type: str | None, level: int) -> list[Section]:
    if level >= LEVEL_2:
        text = readable(content, media_type)
        chars_max = len(content) * (_CHARS_PER_JSON_BYTE_MAX if media_type in _EXTRACTORS else 1)
    else:
        text = _extract(charsets.decode_at_level_1(content, media_type), media_type)
        chars_max = min(2 * len(content), LEVEL_1_CHARS_MAX)
    return [Section((text or "")[:chars_max])]


def passages(found: Iterable[Section]) -> Iterator[Passage]:
    """Yield the overlapping passages of each section, but for those that are blank."""
    for number, section in enumerate(found):
        text, start = section.text, 0
        if section.is_chunk:
            yield Passage(section, number, 0, len(text))
            continue
        while len(text) - start > PASSAGE_CHARS_MAX:
            end = _after_space(text, start + PASSAGE_CHARS_MAX)
            if text[start:end].strip():
                yield Passage(section, number, start, end)
            start = _after_space(text, end - OVERLAP_CHARS)
        if text[start:].strip():
            yield Passage(section, number, start, len(text))


def _without_json_escapes(text: str) -> str:
    """Tools often return JSON, in which an escape would hide a word or join two."""
    if "\\" not in text or not text.lstrip().startswith(("{", "[")):
        return text
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return text
    return charsets.encodable(_JSON_ESCAPES.sub(lambda run: json.loads(f'"{run[0]}"'), text))


def _extract(text: str | None, media_type: str | None) -> str | None:
    if text is None or media_type not in _EXTRACTORS:
        return text
    try:
        return charsets.encodable(_EXTRACTORS[media_type](json.loads(text)))
    except (ValueError, RecursionError):
        return text


def _after_space(text: str, position: int) -> int:
    """Step back from `position` to the start of a word, if one is near."""
    space = max(text.rfind(blank, position - OVERLAP_CHARS, position) for blank in " \n")
    return space + 1 if space >= 0 else position
