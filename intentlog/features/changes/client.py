"""`log.changes`, async and blocking."""

import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

from intentlog.client.blocking import blocking
from intentlog.client.event_stream import read_events
from intentlog.client.namespace import Namespace, SyncNamespace
from intentlog.features.changes.cursor import CURSOR_PATTERN
from intentlog.features.changes.model import Change
from intentlog.features.changes.reads import FOLLOW_PATH, LIST_CHANGES
from intentlog.protocol.errors import InvalidRequest


class Changes(Namespace):
    attribute = "changes"

    async def __call__(
        self, since: str | None = None, *, follow: bool = False, timeout: float | None = None
    ) -> AsyncIterator[Change]:
        """Yield the workspace's changes after the cursor `since`, or else from its first.

        With `follow`, wait for more. Once the service has answered, an outage is then waited out:
        for ever, or for `timeout` seconds.
        """
        if since is not None and not (
            isinstance(since, str) and re.fullmatch(CURSOR_PATTERN, since)
        ):
            raise InvalidRequest(
                "`since` is a change's `cursor`. Leave it out to read every change."
            )
        api = self._session.api
        changes: AsyncGenerator[Change, None]
        if follow:
            params = {"cursor": since, "forever": True}
            changes = read_events(api, FOLLOW_PATH, params, Change, timeout)
        else:
            changes = api.pages(LIST_CHANGES(since))
        async with aclosing(changes):
            async for change in changes:
                yield change


class SyncChanges(SyncNamespace):
    async_class = Changes
    __call__ = blocking(Changes.__call__)
