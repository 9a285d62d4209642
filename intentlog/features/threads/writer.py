"""Write to whichever episode of a thread is open, and follow the thread when that is finished."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar
from uuid import UUID

from intentlog.client.pending import Pending
from intentlog.client.session import HasSession
from intentlog.features.threads.client import ATTEMPTS_MAX, Threads, keeps_moving
from intentlog.features.threads.model import REFS_MAX, ThreadHead, ThreadInfo
from intentlog.protocol.errors import (
    EpisodeErased,
    EpisodeFinished,
    IntentlogError,
    OutcomeUnknown,
    Unavailable,
)
from intentlog.protocol.operations.base import Operation
from intentlog.protocol.threads import covers
from intentlog.protocol.wire import Receipt

T = TypeVar("T")
Check = Callable[[], Awaitable[None]]


class About(NamedTuple):
    """What a write asks of its episode."""

    agent: str
    subject: str | None = None
    labels: Mapping[str, str] | None = None


@dataclass(eq=False, slots=True)
class Outgoing:
    """A message that several writes may name. Whichever needs it first sends it."""

    ref: UUID
    operation: Callable[[], Operation] | None = None  # None once it is stored.
    content: bytes = b""
    original: "Outgoing | None" = None  # What it is a copy of.
    pending: Pending | None = None


class OpenThread:
    """One thread, for use on one event loop."""

    def __init__(self, client: HasSession, key: str) -> None:
        self.key = key
        self._session = client._session
        self._threads = Threads(client)
        self._head: ThreadHead | None = None
        self._subject: str | None = None  # What its episode is known to have.
        self._labels: dict[str, str] = {}
        self._opening = asyncio.Lock()
        self._outage: IntentlogError | None = None  # What the last opening to time out raised.

    def learn(self, info: ThreadInfo | None) -> None:
        """Take a read's word for which episode is open, which saves a write to ask."""
        self._head = info if info and info.is_open else None
        self._subject, self._labels = (info.subject, info.labels) if info else (None, {})

    def forget(self, episode_id: UUID) -> None:
        """This episode takes no more writes."""
        if self._head and self._head.episode_id == episode_id:
            self._head = None

    async def write(
        self,
        about: About,
        attempt: Callable[[ThreadHead], Awaitable[T]],
        before_opening: Check | None = None,
    ) -> T:
        """Run `attempt` until it finds its episode open. `EpisodeErased` is not retried."""
        for _ in range(ATTEMPTS_MAX):
            head = await self.head(about, before_opening)
            try:
                return await attempt(head)
            except EpisodeFinished as error:
                self.forget(head.episode_id)
                if isinstance(error, EpisodeErased):
                    raise
        raise keeps_moving()

    async def commit(
        self,
        episode_id: UUID,
        operation: Callable[..., Operation],
        content: bytes,
        messages: Iterable[Outgoing],
    ) -> Receipt:
        """Send the messages that are not stored yet, and then an operation that `needs` them."""
        unsent = dict.fromkeys(
            one for m in messages if m.operation for one in (m.original, m) if one and one.operation
        )
        sent = [(message, await self._send(episode_id, message)) for message in unsent]
        if len(sent) > REFS_MAX:
            await _settle(sent)
            sent = []
        last = partial(operation, needs=tuple(message.ref for message, _ in sent))
        pending = await self._session.outbox.submit(episode_id, last, content, None, None)
        await _settle([*sent, (Outgoing(episode_id), pending)])
        return pending.outcome()

    async def _send(self, episode_id: UUID, message: Outgoing) -> Pending | None:
        """Sending one twice is harmless, since its ref is stored once."""
        pending = message.pending
        if message.operation and not (pending and pending.episode_id == episode_id):
            submit = self._session.outbox.submit
            pending = await submit(episode_id, message.operation, message.content, None, None)
            message.pending = pending
        return pending

    async def head(self, about: About, before_opening: Check | None) -> ThreadHead:
        """Return the episode that takes such writes, opening one if need be."""
        (agent, subject, labels), earlier = about, self._outage
        async with self._opening:
            if self._outage and self._outage is not earlier:  # It has waited as long as that one.
                raise self._outage
            if not (self._head and covers(self._subject, self._labels, subject, labels)):
                try:
                    if before_opening:
                        await before_opening()
                        if self._head and covers(self._subject, self._labels, subject, labels):
                            return self._head
                    head = await self._threads.open(
                        self.key, agent=agent, subject=subject, labels=labels
                    )
                except (Unavailable, OutcomeUnknown) as error:
                    self._outage = error
                    raise
                self._head, self._subject, self._labels = head, subject, dict(labels or {})
            return self._head


async def _settle(sent: list[tuple[Outgoing, Pending | None]]) -> None:
    """Wait for them all, and raise the first failure, which stands for the later ones too."""
    try:
        for message, pending in sent:
            if pending:
                await pending
                message.operation, message.content, message.pending = None, b"", None
    except IntentlogError:
        for message, pending in sent:
            if pending:
                pending.reported = True
                message.pending = None if message.pending is pending else message.pending
        raise
