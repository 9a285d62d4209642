"""Turn files of OpenAI-style chat messages into episodes."""

import json
from collections import Counter
from hashlib import sha3_256
from pathlib import Path
from typing import NamedTuple

from intentlog.cli.files import json_values
from intentlog.cli.output import one_line
from intentlog.client import Client, Episode, Pending
from intentlog.protocol.errors import InvalidRequest, KeyConflict, TooLarge
from intentlog.protocol.limits import CONTENT_BYTES_MAX, NAME_CHARS_MAX
from intentlog.protocol.text import MESSAGE_MEDIA_TYPE

_SHAPES = (
    'a list of {"role": ..., "content": ...} messages, an object that has one under "messages" '
    'or "history", or JSON Lines of either'
)


class Message(NamedTuple):
    role: str
    content: bytes  # The whole message, as JSON.


class Conversation(NamedTuple):
    key: str  # From the messages alone, so that renaming or re-saving a file does not double it.
    title: str
    messages: list[Message]


def read_conversations(path: Path) -> list[Conversation]:
    """Read and check a whole file, so that a bad one is refused before anything is written."""
    groups: list[list[Message]] = []
    loose: list[Message] = []
    for line, value in json_values(path):
        where = f"{path}, line {line}"
        if isinstance(value, dict) and "role" in value:
            if not loose:
                groups.append(loose)
            loose.append(_message(value, where))
            continue
        if isinstance(value, dict):
            value = value.get("messages", value.get("history"))
        if not isinstance(value, list) or not value:
            raise InvalidRequest(f"{where}: no messages here. Expected {_SHAPES}.")
        groups.append([_message(m, f"{where}, message {n}") for n, m in enumerate(value, 1)])
    if not groups:
        raise InvalidRequest(f"{path} is empty. Expected {_SHAPES}.")

    conversations, seen = [], Counter[str]()
    name = "standard input" if str(path) == "-" else one_line(path.name, NAME_CHARS_MAX)
    for number, messages in enumerate(groups, 1):
        digest = sha3_256(b"\n".join(message.content for message in messages)).hexdigest()[:32]
        seen[digest] += 1  # A file may hold the same conversation twice.
        title = name if len(groups) == 1 else f"{name} #{number}"
        conversations.append(Conversation(f"import:{digest}:{seen[digest]}", title, messages))
    return conversations


def _message(value: object, where: str) -> Message:
    role = value.get("role") if isinstance(value, dict) else None
    if not (isinstance(role, str) and 0 < len(role) <= NAME_CHARS_MAX and role.isprintable()):
        raise InvalidRequest(f'{where}: not a message with a "role". Expected {_SHAPES}.')
    try:
        content = json.dumps(value, ensure_ascii=False, sort_keys=True).encode()
    except UnicodeEncodeError:
        content = json.dumps(value, sort_keys=True).encode()  # It has a lone surrogate.
    if len(content) > CONTENT_BYTES_MAX:
        raise TooLarge(
            f"{where}: the message is {len(content):,} bytes, and the limit is "
            f"{CONTENT_BYTES_MAX:,}. Nothing was imported."
        )
    return Message(role, content)


async def open_for(client: Client, conversation: Conversation) -> Episode:
    try:
        return await client.open_episode(
            agent="import", title=conversation.title, key=conversation.key
        )
    except KeyConflict as conflict:  # Imported before, under another file name.
        return client.episode(str(conflict.episode_id))


async def submit_message(episode: Episode, position: int, message: Message) -> Pending:
    return await episode.submit(
        message.content,
        key=f"message-{position}",
        type="ARTIFACT" if message.role in ("tool", "function") else "CONVERSATION",
        agent=message.role,
        media_type=MESSAGE_MEDIA_TYPE,
    )
