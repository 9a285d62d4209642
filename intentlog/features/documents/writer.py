"""Write a collection's versions. Each subject's go to a chain of episodes of its own."""

from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from uuid import UUID

import msgspec

from intentlog.client.namespace import Namespace
from intentlog.client.session import HasSession
from intentlog.features.documents.content import (
    DOCUMENT_BYTES_MAX,
    Summary,
    Value,
    ValueTooLarge,
    summarize,
)
from intentlog.features.documents.model import THREAD_PREFIX, DocumentHasSubject
from intentlog.features.documents.rules import PutDocument
from intentlog.features.threads.client import ATTEMPTS_MAX, Threads, keeps_moving
from intentlog.features.threads.model import digest
from intentlog.features.threads.writer import About, OpenThread
from intentlog.protocol.errors import (
    BadSetup,
    EpisodeFinished,
    Forbidden,
    IntentlogError,
    NotFound,
    TooLarge,
)
from intentlog.protocol.wire import Receipt, malformed

_CHAINS_MAX = 4096


class VersionWriter(Namespace):
    """For use on one event loop."""

    def __init__(self, client: HasSession) -> None:
        super().__init__(client)
        self._chains: OrderedDict[str, OpenThread] = OrderedDict()

    async def write(
        self,
        target: "Target",
        operation: Callable[[], PutDocument],
        content: bytes,
        timeout: float | None = None,
    ) -> Receipt:
        for _ in range(ATTEMPTS_MAX):
            episode_id = await self.episode_for(target)
            try:
                return await self._write(episode_id, operation, content, timeout=timeout)
            except IntentlogError as error:
                if not self.redirect(target, episode_id, error):
                    raise
        raise keeps_moving()

    async def episode_for(self, target: "Target") -> UUID:
        if (chain := self._chains.get(target.thread)) is None:
            chain = OpenThread(self, target.thread)
            self._chains[target.thread] = chain
            if len(self._chains) > _CHAINS_MAX:
                self._chains.popitem(last=False)
        self._chains.move_to_end(target.thread)
        head = await chain.head(target.about, partial(self._look_up, chain))
        target.episode_id = head.episode_id
        return head.episode_id

    def redirect(self, target: "Target", episode_id: UUID, error: IntentlogError) -> bool:
        """Learn from a refusal where the write belongs. Return whether to try it again."""
        if isinstance(error, EpisodeFinished):  # If its subject is erased too, opening fails.
            if chain := self._chains.get(target.thread):
                chain.forget(episode_id)
            return True
        if isinstance(error, DocumentHasSubject):  # A repeated refusal has no details.
            target.thread = (error.details or {}).get("thread") or target.thread
            return True
        return False

    async def _look_up(self, chain: OpenThread) -> None:
        """A read saves the write that would ask for an episode which is open already."""
        with suppress(NotFound, Forbidden, BadSetup):
            chain.learn(await Threads(self).get(chain.key))


class Target:
    """The chain that one write goes to. With no subject, a document keeps the one that it has."""

    def __init__(self, collection: str, agent: str, subject: str | None) -> None:
        self.about = About(agent, subject)
        self.thread = f"{THREAD_PREFIX}{digest(collection, subject or '')}"
        self.episode_id: UUID | None = None  # The last that was chosen for it.


def encode(value: Value) -> tuple[bytes, Summary]:
    try:
        summary, content = summarize(value), msgspec.json.encode(value)
    except ValueTooLarge as error:
        raise TooLarge(f"It is too large: {error}. Nothing was written. Split it.") from None
    except (ValueError, TypeError) as error:
        raise malformed(error) from None
    if len(content) > DOCUMENT_BYTES_MAX:
        raise TooLarge(
            f"The document is {len(content):,} bytes of JSON, and the limit is "
            f"{DOCUMENT_BYTES_MAX:,}. Nothing was written. Split it."
        )
    return content, summary
