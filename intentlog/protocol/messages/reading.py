"""Find an item's format, and read it."""

import json
from contextlib import suppress

from intentlog.protocol import charsets
from intentlog.protocol.messages.formats import FORMATS
from intentlog.protocol.messages.model import UNKNOWN_ROLE, ChatMessage, Part, Reading, Said
from intentlog.protocol.messages.parts import as_text, parts_of

# One chat message, kept whole as JSON.
MESSAGE_MEDIA_TYPE = "application/vnd.intentlog.message+json"


def recognize(item: object) -> Reading:
    """Return None if no format knows it."""
    if isinstance(item, dict):
        for read in FORMATS:
            if reading := read(item):
                return reading
    return None


def parsed(said: Said) -> ChatMessage:
    return ChatMessage(charsets.encodable(said.role), list(parts_of(said.content)))


def read_item(item: object) -> ChatMessage:
    """Read any JSON value. What no format knows is shown as it is."""
    if isinstance(said := recognize(item), Said):
        return parsed(said)
    return ChatMessage(UNKNOWN_ROLE, [Part("text", as_text(item))])


def read_stored(content: bytes | None, media_type: str | None) -> ChatMessage | None:
    """Return None unless the content is a chat message."""
    if media_type == MESSAGE_MEDIA_TYPE and content:
        with suppress(ValueError, RecursionError):
            return read_item(json.loads(content))
    return None
