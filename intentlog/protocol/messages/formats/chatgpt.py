"""A node of the tree in a ChatGPT export."""

from typing import Any

from intentlog.protocol.messages.model import Reading, Said
from intentlog.protocol.messages.parts import beside


def read(item: dict[str, Any]) -> Reading:
    match item:
        case {"message": {"author": {"role": str(role)}} as message}:
            return Said(role, [message.get("content"), beside(message, "content")])
    return None
