"""Groups consecutive messages into conversations, by the thread ids that they carry."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping

from intentlog.protocol.messages.model import Said
from intentlog.transcripts.conversation import Conversation, Message

THREAD_IDS = ("sessionId", "session_id", "conversation_id", "thread_id")
OPEN_MAX = 64
_ENDED_KEPT = 100_000


class Grouper:
    def __init__(self, *, declared: bool = False) -> None:
        self.declared = declared  # The messages are known to be one conversation's list.
        self.open: dict[object, Conversation] = {}
        self.splits = 0  # How many times a conversation went on after it had been ended.
        self._current: object = None
        self._ended: OrderedDict[int, bool] = OrderedDict()  # By the hash of the id.

    def name(self, conversation_id: object) -> None:
        """What follows belongs to this conversation, if the id is one."""
        if not self.declared and isinstance(conversation_id, str | int):
            if None in self.open:  # Those before the first name belong with it.
                self.open[conversation_id] = self.open.pop(None)
                self.open[conversation_id].id = conversation_id
            self._current = conversation_id

    def add(self, value: object, message: Message, said: Said | None) -> Conversation | None:
        """Add a message. Return the oldest conversation, if it has to end to make room."""
        self.name(id_in(value, THREAD_IDS) if isinstance(value, dict) else None)
        if self._current not in self.open:
            self.open[self._current] = Conversation()
            self.open[self._current].id = self._current
            self.splits += self._ended.pop(hash(self._current), False)
        self.open[self._current].add(message, said)
        return self._end_oldest() if len(self.open) > OPEN_MAX else None

    def _end_oldest(self) -> Conversation:
        oldest = next(iter(self.open))
        self._ended[hash(oldest)] = True
        if len(self._ended) > _ENDED_KEPT:
            self._ended.popitem(last=False)
        return self.open.pop(oldest)


def id_in(fields: Mapping[str, object], names: Iterable[str]) -> object:
    return next((fields[name] for name in names if isinstance(fields.get(name), str | int)), None)
