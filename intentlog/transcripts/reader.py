"""Finds the conversations in a source. Any value may be a message, a list of them, or hold one."""

import sqlite3
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from pathlib import PurePath
from typing import Any

from intentlog.protocol.charsets import encodable
from intentlog.protocol.errors import BadSetup
from intentlog.protocol.json_keys import repeated
from intentlog.protocol.limits import NAME_CHARS_MAX
from intentlog.protocol.messages.model import Bookkeeping, ChatMessage, Said
from intentlog.protocol.messages.parts import parts_of
from intentlog.protocol.messages.reading import recognize
from intentlog.transcripts import containers, first_release
from intentlog.transcripts.containers import LISTS, Fields
from intentlog.transcripts.conversation import (
    MESSAGE_CHARS_MAX,
    Conversation,
    Message,
    Skip,
    canonical,
)
from intentlog.transcripts.grouping import OPEN_MAX, Grouper, id_in
from intentlog.transcripts.identity import count_again, prefix_digests
from intentlog.transcripts.json_stream import CUT_SHORT, InvalidJson, JsonStream, UnusableValue
from intentlog.transcripts.skipped_counts import BOOKKEEPING, EMPTY, FIELDS, UNKNOWN, SkipCounter
from intentlog.transcripts.sources import Source, Unreadable
from intentlog.transcripts.spans import SPANS_FIELD, Spans, read_spans
from intentlog.transcripts.trees import Tree

Found = Conversation | Spans | Skip

_DEPTH_MAX = 4
_FIELDS_MAX = 10_000
_NAMED_MAX = 20
_CONTAINER = object()  # In place of a value that held conversations.


def read(sources: Iterable[Source | Skip]) -> Iterator[Found]:
    try:
        # With no name, SQLite keeps a small cache, and the rest in a file that is already deleted.
        with closing(sqlite3.connect("", check_same_thread=False)) as scratch:
            scratch.execute("CREATE TABLE seen (digest PRIMARY KEY, times) WITHOUT ROWID")
            tree = Tree(scratch)
            for source in sources:
                if isinstance(source, Skip):
                    yield source
                    continue
                scratch.execute("DELETE FROM seen")
                try:
                    yield from _Reader(source, scratch, tree).read()
                except Unreadable as error:
                    yield Skip(source.name, f"{error}, from some point on")
    except (OSError, sqlite3.OperationalError) as error:
        raise BadSetup(
            f"Cannot keep a conversation in the temporary folder: {error}. Make room there, or set "
            "TMPDIR, and import again. Nothing will be doubled."
        ) from None


class _Reader:
    def __init__(self, source: Source, scratch: sqlite3.Connection, tree: Tree) -> None:
        self._name = source.name
        self._stream = JsonStream(source.read)
        self._skipped = SkipCounter(source)
        self._scratch = scratch
        self._tree = tree
        self._count = 0
        self._last: Said | None = None

    def read(self) -> Iterator[Found]:
        stream, grouper, in_lines = self._stream, Grouper(), False
        while stream.peek():
            line, count = stream.line, self._count
            stream.mark()
            try:
                yield from self._item(grouper, f"line {line}", 0)
                in_lines = stream.line == line
            except InvalidJson as error:
                last = stream.resume(in_lines=in_lines)
                yield self._invalid(error, line, last, partly_read=self._count > count)
        yield from self._end_all(grouper)
        yield from self._skipped.report()

    def _invalid(self, error: InvalidJson, first: int, last: int, *, partly_read: bool) -> Skip:
        where, why = f"line {error.line}, column {error.column}", error.why
        if error.line > first and (first == last or (error.line > last and self._stream.peek())):
            where, why = f"line {first}", CUT_SHORT  # The damage only showed in a later line.
        elif partly_read:
            why += f". All from the last whole conversation to the end of line {last} is left out"
        elif first != last:
            why += f". Lines {first} to {last} are left out"
        return self._skipped.damage(where, why)

    def _item(self, grouper: Grouper, where: str, depth: int) -> Iterator[Found]:
        """Read one value. If it is a message, it joins `grouper`."""
        try:
            value = yield from self._value(depth)
            if value is _CONTAINER:
                return
            if isinstance(said := recognize(value), Bookkeeping):
                self._skipped.count(BOOKKEEPING, [said.name])
                grouper.name(said.conversation_id)
                return
            if said and said.may_be_copy and _repeats(said, self._last):
                self._skipped.count(BOOKKEEPING, ["result"])
                return
            self._last = said
            self._skipped.is_transcript |= bool(said)
            if oldest := grouper.add(value, Message.of(said, value), said):
                yield from self._end(oldest, {})
        except RecursionError:
            yield self._skipped.damage(where, "it is nested too deeply")
        except UnusableValue as error:
            yield self._skipped.damage(where, str(error))

    def _value(self, depth: int) -> Generator[Found, None, Any]:
        stream = self._stream
        opening = stream.peek() if depth < _DEPTH_MAX else ""
        if opening == "[":
            yield from self._end_all((yield from self._list(Grouper(), depth)))
            return _CONTAINER
        if opening != "{":
            return stream.value(MESSAGE_CHARS_MAX)
        value: Any = stream.preview()
        if _is_message(value) and ("content" in value or value.keys().isdisjoint(LISTS)):
            stream.accept()
            return value
        return (yield from self._object(depth))

    def _list(self, grouper: Grouper, depth: int) -> Generator[Found, None, Grouper]:
        number = 0
        for number in self._stream.items():
            yield from self._item(grouper, f"line {self._stream.line}, item {number}", depth + 1)
        if not number:
            self._skipped.count(EMPTY, ["conversations"])
        return grouper

    def _object(self, depth: int) -> Generator[Found, None, Any]:
        """Walk an object, which turns out to be a conversation, or else a value like any other."""
        stream, room, spans = self._stream, MESSAGE_CHARS_MAX, False
        fields: Fields = {}
        unusable: dict[str, UnusableValue] = {}
        lists: dict[str, Grouper | None] = {}  # None for a tree.
        for name in stream.members():
            start = stream.offset
            try:
                if name in fields or name in lists or len(fields) == _FIELDS_MAX:
                    stream.skip()
                    raise UnusableValue(
                        "it is too large" if len(fields) == _FIELDS_MAX else repeated(name)
                    )
                if name in LISTS and stream.peek() == "[":
                    lists[name] = yield from self._list(Grouper(declared=True), depth)
                elif name == "mapping" and stream.peek() == "{":
                    lists[name] = None
                    yield from self._nodes(self._streamed_nodes())
                elif name == SPANS_FIELD and stream.peek() == "[":
                    spans = self._skipped.is_transcript = True
                    yield from read_spans(stream, self._name, self._skipped)
                else:
                    fields[name] = stream.value(room - len(name))
                    room -= stream.offset - start + len(name)
            except UnusableValue as error:
                unusable.setdefault(name if len(unusable) < _NAMED_MAX else "others", error)
        if "mapping" not in lists and (tree := containers.open_webui_tree(fields)):
            lists["mapping"] = None
            yield from self._nodes((name, partial(tree.get, name)) for name in tree)
        if not (lists or spans) or ("content" in fields and _is_message(fields)):
            if unusable or lists:
                also_lists = UnusableValue("it is a long message that also lists messages")
                raise next(iter(unusable.values()), also_lists)
            return fields
        for name, why in unusable.items():
            yield self._skipped.damage(f"line {stream.line}, {name:.60}", str(why))
        for grouper in lists.values():
            conversation = (grouper.open.get(None) if grouper else None) or Conversation()
            if grouper is None:
                conversation.is_tree = True
                for message in self._tree.messages(fields.pop("current_node", None)):
                    conversation.add(message)
            yield from self._end(conversation, fields)
        return _CONTAINER

    def _streamed_nodes(self) -> Iterator[tuple[str, Callable[[], object]]]:
        for name in self._stream.members():
            yield name, partial(self._stream.value, MESSAGE_CHARS_MAX)

    def _nodes(self, nodes: Iterable[tuple[str, Callable[[], object]]]) -> Iterator[Skip]:
        self._tree.clear()
        for name, read_node in nodes:
            where = f"line {self._stream.line}, node {name:.60}"
            try:
                if not isinstance(node := read_node(), dict):
                    yield from self._skipped.stray(where)
                elif self._tree.add(name, node):
                    self._skipped.is_transcript = True
                else:
                    self._skipped.count(EMPTY, ["nodes with no message"])
            except UnusableValue as error:
                yield self._skipped.damage(where, str(error))

    def _end_all(self, grouper: Grouper) -> Iterator[Found]:
        for conversation in grouper.open.values():
            yield from self._end(conversation, {})
        if grouper.splits:
            yield Skip(
                self._name,
                f"over {OPEN_MAX} conversations are interleaved, so {grouper.splits:,} of the "
                "episodes continue an earlier one. Sort the messages by conversation to keep each "
                "whole",
            )

    def _end(self, conversation: Conversation, fields: Fields) -> Iterator[Found]:
        """Give a conversation what lay beside its messages."""
        where, beside = f"line {self._stream.line}", containers.split_fields(fields)
        if not conversation.understood:
            if conversation or (beside.may_hold_messages() and not conversation.is_tree):
                why = "what ends here holds no message in a known format"
                yield from self._skipped.stray(where, why)
            return
        try:
            conversation.fields = canonical(beside.rest) if beside.rest else b""
            self._skipped.count(FIELDS, beside.rest)
        except UnusableValue as error:
            yield self._skipped.damage(f"{where}, the fields beside the messages", str(error))
        if beside.system:
            try:
                prompt = {"role": "system", "content": beside.system}
                conversation.system = Message.of(Said("system", prompt), prompt)
            except UnusableValue as error:
                yield self._skipped.damage(f"{where}, system", str(error))
        if conversation.understood < len(conversation):
            self._skipped.count(UNKNOWN, containers.unknown_kinds(conversation))
        conversation.id = conversation.id if beside.id is None else beside.id
        conversation.first_release_id = id_in(fields, first_release.ID_FIELDS)
        self._count += 1
        self._compare_with_earlier(conversation)
        title = beside.title or PurePath(self._name).name + f" #{self._count}" * (self._count > 1)
        conversation.source = _storable(self._name)
        conversation.title = _storable(title[:NAME_CHARS_MAX])
        self._stream.mark()
        yield conversation

    def _compare_with_earlier(self, conversation: Conversation) -> None:
        """Two conversations of one source are two threads, even if one starts with the other."""
        seen, digest = "SELECT 1 FROM seen WHERE digest = ?", b""
        for length, digest in enumerate(prefix_digests(conversation), 1):
            is_start = self._count > 1 and length < len(conversation)
            if is_start and self._scratch.execute(seen, (digest,)).fetchone():
                conversation.repeats = length
        conversation.copy_number = count_again(self._scratch, digest)


def _repeats(said: Said, last: Said | None) -> bool:
    if last is None or last.role != said.role:
        return False
    new, old = (ChatMessage(one.role, list(parts_of(one.content))).text for one in (said, last))
    return f"\n{old.strip()}".endswith(f"\n{new.strip()}")


def _is_message(value: object) -> bool:
    return isinstance(recognize(value), Said)


def _storable(text: str) -> str:
    return encodable(text.replace("\0", " "))
