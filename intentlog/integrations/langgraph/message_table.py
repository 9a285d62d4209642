"""The messages of one thread that a saver has written or read, so that each is written once."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID, uuid4

from langchain_core.messages import BaseMessage
from msgspec.structs import replace

from intentlog import Message
from intentlog.features.threads.items import Item
from intentlog.features.threads.model import MessageKey, digest
from intentlog.features.threads.rules import AddMessageData
from intentlog.features.threads.writer import Outgoing
from intentlog.integrations.langchain.items import as_message, of_message
from intentlog.integrations.langgraph.message_forms import (
    Reference,
    copy_of,
    is_same,
    rebuild,
    reference_to,
)
from intentlog.integrations.langgraph.serializing import Serializer

SOURCE = "checkpoints"

# An exact copy of a message that its readable form does not rebuild. The serializer's type follows.
_COPY = "application/vnd.intentlog.langgraph-message; type="
_OVERHEAD_BYTES = 2048


@dataclass(eq=False, slots=True)
class _Entry:
    """One message of the record."""

    outgoing: Outgoing
    id: str | None  # A message often gets its id only after it was first written.
    is_readable: bool = True  # False if `outgoing` is only a copy of it.
    copies: dict[UUID, Outgoing] = field(default_factory=dict)  # By a digest of their bytes.


class _Known(NamedTuple):
    value: Any  # Never handed out, so nobody changes it.
    reference: Reference
    outgoing: Outgoing
    entry: _Entry


class MessageTable:
    def __init__(self) -> None:
        self.size = 0  # Roughly, in bytes.
        self._by_reference: dict[Reference, _Known] = {}
        self._by_name: defaultdict[object, list[_Known]] = defaultdict(list)
        self._by_fields: defaultdict[UUID, list[_Entry]] = defaultdict(list)
        self._entries: dict[UUID, _Entry] = {}
        self._erased: dict[str, _Known] = {}  # By id.

    def refer_to(
        self, values: Iterable[Any], agent: str, serializer: Serializer, unsent: list[Outgoing]
    ) -> list[Reference]:
        """Return a reference for each message, and add to `unsent` those that are not stored."""
        references, used = [], set[_Entry]()
        for value in values:
            known = self._find(value, used) or self._add(value, used, agent, serializer)
            used.add(known.entry)
            references.append(known.reference)
            if known.outgoing.operation:
                unsent.append(known.outgoing)
        return references

    def lacking(self, references: Iterable[Reference]) -> list[Reference]:
        return [one for one in dict.fromkeys(references) if one not in self._by_reference]

    def learn(self, reference: Reference, stored: Message, serializer: Serializer) -> None:
        if reference in self._by_reference:
            return
        media_type = stored.media_type or ""
        is_copy = stored.content is not None and media_type.startswith(_COPY)
        if is_copy:
            value = serializer.loads((media_type.removeprefix(_COPY), stored.content or b""))
        else:
            value = rebuild(reference, stored)
        if (entry := self._entries.get(reference.ref)) is None:
            entry = _Entry(Outgoing(reference.ref), reference.id, not is_copy)
            entry.copies = {digest(stored.content or b""): entry.outgoing} if is_copy else {}
            self._entries[reference.ref] = entry
            if reference.id is None and (message := as_message(value)):
                self._by_fields[of_message(message).exact_digest()].append(entry)
        entry.id = entry.id or reference.id
        known = self._keep(_Known(value, reference, Outgoing(reference.ref), entry))
        self.size += len(stored.content or b"")
        if stored.erased and reference.id and reference.role != "system":
            self._erased[reference.id] = known

    def build(self, reference: Reference) -> Any:
        return copy_of(self._by_reference[reference].value)

    def _find(self, value: Any, used: set[_Entry]) -> _Known | None:
        for known in self._by_name.get(_name_of(value), ()):
            # One with no id stands for its message once in a list, and only until that has an id.
            is_free = known.reference.id or not (known.entry.id or known.entry in used)
            if is_free and is_same(known.value, value):
                return known
        return None

    def _add(self, value: Any, used: set[_Entry], agent: str, serializer: Serializer) -> _Known:
        message = as_message(value)
        assert message is not None
        if message.id in self._erased:  # A run that began before the erasure still has its text.
            return self._erased[message.id]
        item = of_message(message)
        entry = self._entry_for(item, message.id, used, agent)
        reference, outgoing = reference_to(entry.outgoing.ref, value, message), entry.outgoing
        if not (entry.is_readable and is_same(rebuilt := _try_rebuild(reference, item), value)):
            kind, data = serializer.dumps(value)
            if (key := digest(data)) not in entry.copies:
                entry.copies[key] = _copy_of(entry.outgoing, kind, data, item.agent(agent))
                self.size += len(data)
            outgoing = entry.copies[key]
            reference, rebuilt = (
                replace(reference, ref=outgoing.ref),
                serializer.loads((kind, data)),
            )
        return self._by_reference.get(reference) or self._keep(
            _Known(rebuilt, reference, outgoing, entry)
        )

    def _entry_for(self, item: Item, id_: str | None, used: set[_Entry], agent: str) -> _Entry:
        like = self._by_fields[item.exact_digest()]
        free = [entry for entry in like if entry.id is None and entry not in used]
        if id_ and (found := free + [entry for entry in like if entry.id == id_]):
            found[-1].id = id_
            return found[-1]
        if free:
            return free[0]
        ref = uuid4()
        operation = item.operation(SOURCE, agent, ref, needs_exact=True)
        entry = self._entries[ref] = _Entry(Outgoing(ref, operation, item.content), id_)
        like.append(entry)
        self.size += len(item.content)
        return entry

    def _keep(self, known: _Known) -> _Known:
        self._by_reference[known.reference] = known
        self._by_name[_name_of(known.value)].append(known)
        self.size += _OVERHEAD_BYTES
        return known


def _name_of(value: Any) -> object:
    """Return something that equal messages share, and that is quick to hash."""
    name: object
    if isinstance(value, BaseMessage):
        name = value.id or value.content
    elif isinstance(value, dict):
        name = value.get("id") or value.get("content")
    else:
        name = value[1] if isinstance(value, tuple | list) else value
    return name if isinstance(name, str) else None


def _try_rebuild(reference: Reference, item: Item) -> Any:
    try:
        return rebuild(reference, item)
    except (ValueError, TypeError, LookupError):
        return None


def _copy_of(original: Outgoing, kind: str, data: bytes, agent: str) -> Outgoing:
    key = MessageKey(uuid4(), SOURCE)
    operation = partial(AddMessageData, agent, _COPY + kind, message=key, needs=(original.ref,))
    return Outgoing(key.ref, operation, data, original)
