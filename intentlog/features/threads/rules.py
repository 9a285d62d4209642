"""Write a thread's message, unless it has it already: as a segment, a context entry or data."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any, Self, cast
from uuid import UUID

import msgspec
from msgspec.structs import replace

from intentlog.features.threads.matching import same_message
from intentlog.features.threads.model import REFS_MAX, MessageData, MessageKey, MessageRow
from intentlog.protocol.errors import RuleViolation, UnknownNode
from intentlog.protocol.operations.append import Append
from intentlog.protocol.operations.base import BatchContext, Change, RuleContext, Write
from intentlog.protocol.operations.context import AddContext
from intentlog.protocol.operations.node_helpers import NodeWrite, add_nodes, hash_with_new_salt
from intentlog.protocol.queries import Lookup, Query
from intentlog.protocol.rows import NodeKey

Refs = Annotated[tuple[UUID, ...], msgspec.Meta(max_length=REFS_MAX)]


class StoredMessages(Lookup[list[MessageRow]], frozen=True):
    """The row with this ref, and the unerased ones with this text that could be the same."""

    thread_id: UUID
    ref: UUID
    text_digest: UUID | None = None
    id_digest: UUID | None = None


class Messages(BatchContext):
    """The rows that a batch's writes need. An operation names them in `message` and `needs`."""

    lock_order = 20

    def prepare(self, writes: Sequence[Write]) -> Query[None]:
        self._by_ref: dict[tuple[UUID, UUID], MessageRow] = {}
        self._by_text = defaultdict[tuple[UUID, UUID | None], list[MessageRow]](list)
        lookups: list[Lookup[Any]] = []
        for workspace_id, op, _, episode in writes:
            if episode and episode.thread_id and episode.workspace_id == workspace_id:
                if key := getattr(op, "message", None):
                    lookups.append(
                        StoredMessages(episode.thread_id, key.ref, key.text_digest, key.id_digest)
                    )
                lookups += (StoredMessages(episode.thread_id, r) for r in getattr(op, "needs", ()))
        found = yield lookups
        rows = {row for lookup in lookups for row in found[lookup] or ()}
        for row in sorted(rows, key=lambda row: (row.created_at, row.ref)):
            self._add(row)

    @classmethod
    def of(cls, ctx: RuleContext) -> Self:
        return cast(Self, ctx.batch_context)

    def require(self, ctx: RuleContext, refs: Iterable[UUID]) -> list[MessageRow]:
        """Refuse a write that names a message which was not stored."""
        thread_id = thread_of(ctx)
        try:
            return [self._by_ref[thread_id, ref] for ref in refs]
        except KeyError:
            raise UnknownNode(
                "This names a message that its thread does not have. Nothing was written."
            ) from None

    def record(
        self,
        ctx: RuleContext,
        key: MessageKey,
        write: Callable[[], Change],
        copy: "AddMessageData | None" = None,
        given_to: str | None = None,
        original: NodeKey | None = None,
    ) -> Change:
        """Run `write` if the message is new. If only its details are, store `copy`."""
        thread_id = thread_of(ctx)
        if repeated := self._by_ref.get((thread_id, key.ref)):
            return _pointing_to(ctx, repeated.node)
        like = self._by_text[thread_id, key.text_digest] if key.text_digest else []
        same, exact = same_message(key, given_to, like, ctx.now), key.exact_digest
        original = same[0].message if same else original
        usable = [row.node for row in same if exact and row.exact_digest == exact]
        if same and not key.needs_exact:
            node, exact = same[0].message, None
            change = _pointing_to(ctx, node)
        elif usable:
            change = _pointing_to(ctx, node := usable[0])
        else:
            change = copy.write(ctx, original) if same and copy else write()
            node = NodeKey(ctx.episode_id, change.node_id)
        copied = original if original != node else None
        row = MessageRow(
            thread_id=thread_id,
            ref=key.ref,
            episode_id=node.episode_id,
            node_id=node.node_id,
            original_episode=copied and copied.episode_id,
            original_node=copied and copied.node_id,
            source=key.source,
            given_to=given_to,
            id_digest=key.id_digest,
            text_digest=key.text_digest,
            exact_digest=exact,
            created_at=ctx.now,
        )
        self._add(row)
        return replace(change, rows=(*change.rows, row))

    def _add(self, row: MessageRow) -> None:
        self._by_ref[row.thread_id, row.ref] = row
        self._by_text[row.thread_id, row.text_digest].append(row)


def thread_of(ctx: RuleContext) -> UUID:
    """Return the thread of the intent's episode, which must take writes."""
    if thread_id := ctx.open_episode().thread_id:
        return thread_id
    raise RuleViolation(
        f"Episode {ctx.episode_id} is in no thread. Nothing was written. Open it with `thread`."
    )


def _pointing_to(ctx: RuleContext, node: NodeKey) -> Change:
    episode, details = ctx.episode(), {"episode_id": str(node.episode_id)}
    return Change(episode, None, node.node_id, episode.agent, keeps_frame=False, details=details)


class _ComparedByKey:
    """A repeat is the same message whatever it holds, so no digest of it outlives an erasure."""

    __slots__ = ()

    def fingerprint_fields(self) -> Any:
        return "message"

    def fingerprint_content(self, content: bytes) -> bytes:
        return b""


class AddMessageData(_ComparedByKey, NodeWrite, frozen=True, tag="message_data", kw_only=True):
    ledger_name = "intentlog:MESSAGE_DATA"
    batch_context = Messages

    message: MessageKey
    needs: Annotated[tuple[UUID, ...], msgspec.Meta(max_length=1)] = ()  # What it is a copy of.

    def decide(self, ctx: RuleContext) -> Change:
        messages = Messages.of(ctx)
        original = next((row.message for row in messages.require(ctx, self.needs)), None)
        return messages.record(
            ctx, self.message, lambda: self.write(ctx, original), self, original=original
        )

    def write(self, ctx: RuleContext, original: NodeKey | None) -> Change:
        content_hash, salt = hash_with_new_salt(ctx)
        node = self.node(ctx, MessageData(original), content_hash, hash_salt=salt)
        return replace(add_nodes(ctx.episode(), node), delta_type=self.ledger_name)


class AppendMessage(_ComparedByKey, Append, frozen=True, tag="message", kw_only=True):
    in_transactions = False
    batch_context = Messages

    message: MessageKey

    def decide(self, ctx: RuleContext) -> Change:
        copy = AddMessageData(
            self.agent, self.media_type, None, self.metadata, message=self.message
        )
        return Messages.of(ctx).record(ctx, self.message, lambda: Append.decide(self, ctx), copy)


class AddMessageContext(
    _ComparedByKey, AddContext, frozen=True, tag="message_context", kw_only=True
):
    """A tool's result, or other content from outside. Each agent that is given it has an entry."""

    batch_context = Messages

    message: MessageKey

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.captured and self.retain):
            raise ValueError("a message is always captured and retained")

    def decide(self, ctx: RuleContext) -> Change:
        about = (self.agent, self.media_type, self.source, self.metadata)
        copy, given_to = AddMessageData(*about, message=self.message), self.agent or ""
        return Messages.of(ctx).record(
            ctx, self.message, lambda: AddContext.decide(self, ctx), copy, given_to
        )
