"""Send a file's spans to the service, and find the threads that they went to."""

from collections.abc import AsyncIterator
from typing import Any

import msgspec

from intentlog import Client, EpisodeInfo, TooLarge
from intentlog.features.traces import json_spans
from intentlog.features.traces.grouping import by_thread
from intentlog.features.traces.steps import read_request
from intentlog.protocol.read_spec import Call
from intentlog.transcripts.conversation import Imported, Skip
from intentlog.transcripts.spans import Spans

_REQUEST_SECONDS = 120


class SpanRecorder:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._threads: dict[
            str, tuple[str, int]
        ] = {}  # By key: its source, and its segments before.
        self.others = 0  # Spans that describe no model, tool or agent.

    async def send(self, spans: Spans) -> Skip | None:
        """Return a notice if some were rejected."""
        try:
            steps = read_request(json_spans.decode(spans.body), keep_others=False).steps
        except (ValueError, RecursionError, TooLarge):
            return Skip(spans.source, "some of its spans are not in OTLP's JSON")
        for key in by_thread(steps, {}):
            if key not in self._threads:
                self._threads[key] = (
                    spans.source,
                    sum(e.segment_count for e in await self._episodes(key)),
                )
        self.others += sum(step.kind == "other" for step in steps)
        call = Call("/v1/traces", dict[str, Any], body=msgspec.Raw(spans.body))
        reply = await self._client._session.api.read(call, seconds=_REQUEST_SECONDS)
        if why := reply.get("partialSuccess", {}).get("errorMessage"):
            return Skip(spans.source, why.removesuffix("."))
        return None

    async def threads(self) -> AsyncIterator[Imported]:
        for key, (source, before) in self._threads.items():
            if episodes := await self._episodes(key):
                newest, count = episodes[0], sum(episode.segment_count for episode in episodes)
                about = (count, count - before, newest.status, key)
                yield Imported(str(newest.episode_id), newest.title, source, *about)

    async def _episodes(self, thread: str) -> list[EpisodeInfo]:
        return [episode async for episode in self._client.episodes(thread=thread)]
