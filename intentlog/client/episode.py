"""One episode, as a client sees it."""

from collections.abc import AsyncIterator
from functools import partial
from typing import Any, Literal, TypedDict, Unpack
from uuid import UUID

from intentlog.client.pending import Pending
from intentlog.client.session import Session, polls
from intentlog.protocol.errors import CorruptData, InvalidRequest, NotSealed
from intentlog.protocol.lifecycle import Status
from intentlog.protocol.operations import Append, Finish
from intentlog.protocol.operations.append import SegmentType
from intentlog.protocol.proof import Profile
from intentlog.protocol.views import EpisodeInfo, Page, Seal, Segment
from intentlog.protocol.wire import Receipt, malformed


class SegmentOptions(TypedDict, total=False):
    type: SegmentType  # CONVERSATION unless given.
    agent: str | None  # The episode's agent unless given.
    media_type: str | None
    metadata: dict[str, Any] | None  # Plain JSON. Stored beside the segment, outside its hash.
    index: bool  # False keeps it out of search.


class Episode:
    def __init__(self, session: Session, episode_id: UUID) -> None:
        self.id = episode_id
        self._session = session
        self._path = f"/v1/episodes/{episode_id}"

    def __repr__(self) -> str:
        return f"Episode({self.id})"

    async def submit(
        self,
        content: str | bytes,
        *,
        key: str | None = None,
        timeout: float | None = None,
        **options: Unpack[SegmentOptions],
    ) -> Pending:
        """Enqueue a segment, and return a handle to await later. This promises nothing yet.

        It waits only if the client already holds as many unanswered writes as it may.
        """
        operation = partial(Append, **options)
        return await self._session.outbox.submit(self.id, operation, _bytes(content), key, timeout)

    async def append(
        self,
        content: str | bytes,
        *,
        key: str | None = None,
        wait: Literal["committed", "complete"] = "committed",
        timeout: float | None = None,
        **options: Unpack[SegmentOptions],
    ) -> Receipt:
        """Add a segment, and return once it is committed or, if asked, searchable too.

        A `key` makes the call repeatable, from any process: a repeat gets the first receipt.
        """
        if wait not in ("committed", "complete"):
            raise InvalidRequest('`wait` is "committed" or "complete". Nothing was written.')
        pending = await self.submit(content, key=key, timeout=timeout, **options)
        receipt = await pending.result(timeout)
        if wait == "complete" and options.get("index", True):
            await self._session.wait_complete(receipt, timeout)
        return receipt

    async def finish(self, *, key: str | None = None, timeout: float | None = None) -> Receipt:
        """Refuse further writes, and have the episode sealed. Finishing twice is harmless."""
        pending = await self._session.outbox.submit(self.id, Finish, b"", key, timeout)
        return await pending.result(timeout)

    async def info(self) -> EpisodeInfo:
        return await self._session.api.read(self._path, EpisodeInfo)

    async def segments(self, start: int = 0) -> AsyncIterator[Segment]:
        """Yield the committed segments in order, from the sequence index `start`."""
        cursor: str | None = str(start)
        while cursor is not None:
            path = f"{self._path}/segments"
            page = await self._session.api.read(path, Page[Segment], cursor=cursor)
            for segment in page.items:
                yield segment
            cursor = page.next

    async def wait_sealed(self, timeout: float | None = None) -> Seal:
        seconds = self._session.timeout if timeout is None else timeout
        async for _ in polls(seconds):
            info = await self.info()
            if info.seal:
                return info.seal
            if info.seal_alarm:
                raise CorruptData(info.seal_alarm, episode_id=self.id)
            if info.status == Status.CLOSED:
                raise NotSealed(
                    f"Episode {self.id} closed with no segments, so there is nothing to seal.",
                    rule="§5.4",
                    episode_id=self.id,
                )
        unfinished = info.status in (Status.CREATED, Status.ACTIVE)
        raise NotSealed(
            f"Episode {self.id} is still {info.status} after {seconds:g} s. Its writes are safe. "
            + ("Call `finish()` first." if unfinished else "Is a sealer running?"),
            episode_id=self.id,
        )

    async def proof(self, profile: Profile = "full") -> dict[str, Any]:
        """Return the sealed episode's proof of record, in the format astp-proof-of-record/1."""
        return await self._session.api.read(f"{self._path}/proof", dict[str, Any], profile=profile)


def _bytes(content: str | bytes) -> bytes:
    if isinstance(content, bytes | bytearray | memoryview):
        return bytes(content)
    if not isinstance(content, str):
        raise malformed(f"content is text or bytes, not {type(content).__name__}")
    try:
        return content.encode()
    except UnicodeEncodeError as error:
        raise malformed(
            f"the text has a lone surrogate at {error.start}; pass bytes to store it as it is"
        ) from None
