"""Which text of a segment people read and search, and how it is cut into passages.

The index stores only a passage's number, so a change to the cutting needs a reindex.
"""

import json

from intentlog.protocol.catalogue import WORDS_OF
from intentlog.protocol.limits import INDEXED_CHARS_MAX
from intentlog.protocol.words import words

# One chat message, kept whole as a JSON object.
MESSAGE_MEDIA_TYPE = "application/vnd.intentlog.message+json"

_WORDS_OF = {MESSAGE_MEDIA_TYPE: words, **WORDS_OF}
_BINARY_TYPES = ("image/", "audio/", "video/", "font/", "application/pdf", "application/zip")

PASSAGE_CHARS_MAX = 800
_OVERLAP_CHARS = 100  # So that a phrase across a cut is whole in one of the two passages.


def readable(content: bytes, media_type: str | None) -> str | None:
    """Return the text of some content, or None if it is binary."""
    try:
        text = content.decode()
    except UnicodeDecodeError:
        return None
    if _is_binary(content, media_type):
        return None
    if media_type not in _WORDS_OF:
        return text
    try:
        said = _WORDS_OF[media_type](json.loads(text))
    except (ValueError, RecursionError):
        return text
    return said.encode(errors="replace").decode()  # JSON can spell a lone surrogate.


def _is_binary(content: bytes, media_type: str | None) -> bool:
    """Some binary content happens to be valid UTF-8. A stray NUL does not make text binary."""
    kind = (media_type or "").lower()
    if kind.startswith(_BINARY_TYPES) and not kind.endswith("+xml"):
        return True
    return content.count(0) > max(2, len(content) // 10)


def passages(content: bytes, media_type: str | None) -> list[str]:
    text = (readable(content, media_type) or "")[: _chars_max(len(content))]
    found, start = [], 0
    while len(text) - start > PASSAGE_CHARS_MAX:
        end = _after_space(text, start + PASSAGE_CHARS_MAX)
        found.append(text[start:end])
        start = _after_space(text, end - _OVERLAP_CHARS)
    found.append(text[start:])
    return [passage for passage in found if passage.strip()]


def passages_max(content_bytes: int) -> int:
    """Bound the number of passages, for when the content is no longer there to be cut."""
    return _chars_max(content_bytes) // (PASSAGE_CHARS_MAX - 3 * _OVERLAP_CHARS) + 1


def _chars_max(content_bytes: int) -> int:
    return min(2 * content_bytes, INDEXED_CHARS_MAX)  # A message's text can outgrow its JSON.


def _after_space(text: str, position: int) -> int:
    """Step back from `position` to the start of a word, if one is near."""
    space = max(text.rfind(blank, position - _OVERLAP_CHARS, position) for blank in " \n")
    return space + 1 if space >= 0 else position
