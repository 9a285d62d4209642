"""The client: one workspace's record."""

import os
from collections.abc import AsyncIterator, Mapping
from functools import partial
from typing import Self
from uuid import UUID, uuid4

from intentlog.client.episode import Episode
from intentlog.client.session import Session
from intentlog.protocol.errors import InvalidRequest, OutcomeUnknown
from intentlog.protocol.operations import Open
from intentlog.protocol.views import EpisodeInfo, Hit, Page, SearchRequest
from intentlog.protocol.wire import Receipt

TIMEOUT_SECONDS = 30.0


class Client:
    """Use it with `async with`, on one event loop. Leaving waits for unanswered writes.

    Reads go to the HTTP API at `url`. So do writes, unless `queue_url` names the service's Redis.
    `timeout` is how many seconds any one wait may last.
    """

    def __init__(
        self,
        url: str | None,
        token: str,
        *,
        queue_url: str | None = None,
        timeout: float = TIMEOUT_SECONDS,
    ) -> None:
        self._session = Session(url, token, queue_url, timeout)

    @classmethod
    def from_env(
        cls, env: Mapping[str, str] = os.environ, *, timeout: float = TIMEOUT_SECONDS
    ) -> Self:
        """Read INTENTLOG_URL, INTENTLOG_TOKEN and, if it is set, INTENTLOG_QUEUE_URL."""
        token = env.get("INTENTLOG_TOKEN", "").strip()
        queue_url = env.get("INTENTLOG_QUEUE_URL")
        return cls(env.get("INTENTLOG_URL"), token, queue_url=queue_url, timeout=timeout)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            if error is None:
                await self.flush()
            elif isinstance(error, Exception) and not isinstance(error, OutcomeUnknown):
                await self._session.outbox.drain()  # The caller's own error is the one to see.
        finally:
            await self._session.close()

    async def close(self) -> None:
        await self.__aexit__(None, None, None)

    async def flush(self) -> None:
        """Wait for every submitted write. Raise the first failure that nobody has awaited."""
        await self._session.outbox.flush()

    async def open_episode(
        self, *, agent: str, title: str = "", key: str | None = None, timeout: float | None = None
    ) -> Episode:
        """Open an episode. With a `key` that this workspace has used, return that episode."""
        operation = partial(Open, agent, title)
        pending = await self._session.outbox.submit(uuid4(), operation, b"", key, timeout)
        return self.episode((await pending.result(timeout)).episode_id)

    def episode(self, episode_id: UUID | str) -> Episode:
        """Name an episode. Whether it exists shows when it is first used."""
        return Episode(self._session, _uuid(episode_id))

    async def episodes(self) -> AsyncIterator[EpisodeInfo]:
        """Yield the workspace's episodes, newest first."""
        cursor = None
        while True:
            page = await self._session.api.read("/v1/episodes", Page[EpisodeInfo], cursor=cursor)
            for info in page.items:
                yield info
            if (cursor := page.next) is None:
                return

    async def search(
        self, query: str, *, episode_id: UUID | str | None = None, limit: int = 10
    ) -> list[Hit]:
        """Return the segments that best match `query`, best first."""
        request = SearchRequest(query, None if episode_id is None else _uuid(episode_id), limit)
        return (await self._session.api.read("/v1/search", Page[Hit], body=request)).items

    async def wait_complete(self, receipt: Receipt, timeout: float | None = None) -> None:
        """Wait until a committed write is searchable."""
        await self._session.wait_complete(receipt, timeout)


def _uuid(value: UUID | str) -> UUID:
    try:
        return UUID(str(value))
    except ValueError:
        raise InvalidRequest(f"{value!r:.60} is not an episode id, which is a UUID.") from None
