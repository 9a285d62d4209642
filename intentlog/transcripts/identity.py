"""Name a conversation's thread and its messages, so that a later import finds them again.

Names outlive an erasure, so each is keyed with a secret of the workspace. They are stored, so a
change to how they are made would double every conversation.
"""

import hmac
import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from itertools import accumulate, islice
from uuid import UUID

from intentlog.transcripts.conversation import Conversation, digest_of

_ID_CHARS_MAX = 100


def prefix_digests(conversation: Conversation) -> Iterator[bytes]:
    """Yield a digest of its first message, of its first two, and so on."""
    start = json.dumps(conversation.id).encode()
    digests = (message.digest for message in conversation)
    return islice(accumulate(digests, lambda a, b: digest_of(a + b), initial=start), 1, None)


class Identity:
    """A conversation with an id of its own is one thread, however it changes.

    Any other is named after all that it held when it was first imported. It is that thread's for
    as long as it starts with all that the thread holds.
    """

    def __init__(self, conversation: Conversation, secret: str) -> None:
        self._conversation = conversation
        self._secret = secret.encode()
        id_ = conversation.id  # A number may be only its place in a file.
        self.has_id = isinstance(id_, str) and bool(id_.strip()) and not id_.isdigit()

    def thread_keys(self) -> Iterator[str]:
        """Yield the keys that its thread may have, the likeliest last. That is also a new one's."""
        conversation = self._conversation
        if not self.has_id:
            for digest in islice(prefix_digests(conversation), conversation.repeats, None):
                yield f"import:{self._name(digest)}"
            return
        # A sub-agent's log has the id of its parent's session, and another first message.
        first = b"" if conversation.is_tree else self._first_said()
        id_ = "".join(filter(str.isprintable, str(conversation.id)[:_ID_CHARS_MAX]))
        yield f"import:{id_}:{self._name(first + json.dumps(conversation.id).encode())[:16]}"

    def is_settled(self) -> bool:
        """Will it have the same thread once it has grown?"""
        return not self.has_id or self._conversation.is_tree or bool(self._first_said())

    def refs(self) -> Iterator[UUID]:
        """Yield each message's ref."""
        return map(
            self._ref, self._counted() if self.has_id else prefix_digests(self._conversation)
        )

    def fields_ref(self) -> UUID:
        return self._ref(b"fields" + digest_of(self._conversation.fields))

    def _first_said(self) -> bytes:
        said = (m.digest for m in self._conversation if m.role != "system" and not m.is_draft)
        return next(said, b"")

    def _counted(self) -> Iterator[bytes]:
        """Number the messages that are alike. The counts wait in SQLite, as they may be many."""
        with closing(sqlite3.connect("")) as counts:
            counts.execute("CREATE TABLE seen (digest PRIMARY KEY, times) WITHOUT ROWID")
            for message in self._conversation:
                yield b"%s%d" % (message.digest, count_again(counts, message.digest))

    def _name(self, digest: bytes) -> str:
        return self._ref(b"thread %d %s" % (self._conversation.copy_number, digest)).hex

    def _ref(self, name: bytes) -> UUID:
        return UUID(bytes=hmac.digest(self._secret, name, "sha256")[:16])


def count_again(database: sqlite3.Connection, digest: bytes) -> int:
    """Count a digest in the table `seen`, and return how often it has been."""
    counting = "INSERT INTO seen VALUES (?, 1) ON CONFLICT (digest) DO UPDATE SET times = times + 1"
    database.execute(counting, (digest,))
    [(times,)] = database.execute("SELECT times FROM seen WHERE digest = ?", (digest,))
    return int(times)
