"""Records conversations concurrently. Every message has a ref, so a second run adds nothing."""

import asyncio
import threading
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import UUID

import msgspec

from intentlog import Client, Episode, EpisodeInfo, NotFound, Pending
from intentlog.features.threads.client import ATTEMPTS_MAX, keeps_moving
from intentlog.features.threads.items import JSON
from intentlog.features.threads.model import MessageKey
from intentlog.features.threads.rules import AddMessageData, AppendMessage
from intentlog.protocol.errors import EpisodeFinished, KeyErased, NotComplete, NotSealed, Refused
from intentlog.protocol.lifecycle import PENDING_HITL, UNFINISHED, Status
from intentlog.protocol.messages.reading import MESSAGE_MEDIA_TYPE
from intentlog.protocol.operations.append import Reference
from intentlog.protocol.wire import Receipt
from intentlog.transcripts.conversation import Conversation, Imported, Message, Skip
from intentlog.transcripts.identity import Identity
from intentlog.transcripts.planning import SOURCE, Plan, plan
from intentlog.transcripts.reader import Found
from intentlog.transcripts.span_recording import SpanRecorder
from intentlog.transcripts.spans import Spans

_FIELDS_SOURCE = f"{SOURCE}-fields"
_SECRET_NAME = "intentlog:import"
_IN_FLIGHT_MAX = 256
_REQUESTS_MAX = 4  # Of each kind. httpx's work for one grows with the square of its connections.
_READ_AHEAD = 16
_UNAWAITED_MAX = 4096
_BATCHES_KEPT = 256
_INDEX_WAIT_SECONDS = 60


Task = asyncio.Task[None]
Report = Callable[[Imported | Skip], None]


class Recorder:
    def __init__(self, client: Client, *, keep_open: bool, is_live: bool = False) -> None:
        """The files of an import that `is_live` are still being written, so drafts wait."""
        self._client = client
        self._keep_open = keep_open
        self._is_live = is_live
        self._secret = ""
        self._submitting = asyncio.Lock()  # So that only one message at a time waits for room.
        self._requests = asyncio.Semaphore(_REQUESTS_MAX)
        self._polling = asyncio.Semaphore(_REQUESTS_MAX)
        self._batches: dict[int, Receipt] = {}  # The newest, each with one of its receipts.
        self._writing: dict[str, asyncio.Event] = {}  # By thread. Each is set once it is written.
        self.messages = 0
        self.sealer_is_behind = False

    async def record(self, found: Iterable[Found], report: Report) -> None:
        """Report each conversation once it is recorded, in the order in which they were read."""
        try:
            await self._record_all(found, report)
        except ExceptionGroup as failed:  # The first failure stopped the rest.
            raise failed.exceptions[0] from None

    async def _record_all(self, found: Iterable[Found], report: Report) -> None:
        in_flight: deque[Task] = deque()
        by_key: dict[str, Task] = {}  # Those in flight, by the key that a new thread would get.
        spans = SpanRecorder(self._client)

        async def record_in_order(
            conversation: Conversation, identity: Identity, before: list[Task], last: Task | None
        ) -> None:
            await asyncio.gather(*before)  # It may repeat or continue those.
            result = await self._record(conversation, identity)
            if last:
                await last
            report(result)

        async with asyncio.TaskGroup() as group:
            async for item in _in_thread(found):
                if isinstance(item, Skip):
                    report(item)
                    continue
                # With no service, this fails before anything is queued.
                self._secret = self._secret or await self._workspace_secret()
                if isinstance(item, Spans):
                    if rejected := await spans.send(item):
                        report(rejected)
                    continue
                identity, before, key = Identity(item, self._secret), [], ""
                if self._is_live and not identity.is_settled():
                    item.close()
                    continue
                for key in identity.thread_keys():
                    before += [by_key[key]] if key in by_key else []
                last = in_flight[-1] if in_flight else None
                task = by_key[key] = group.create_task(
                    record_in_order(item, identity, before, last)
                )
                task.add_done_callback(partial(_forget, by_key, key))
                in_flight.append(task)
                if len(in_flight) == _IN_FLIGHT_MAX:
                    await asyncio.wait([in_flight.popleft()])
        if spans.others:
            report(
                Skip("spans", f"{spans.others:,} describe no model, tool or agent", finding=False)
            )
        async for result in spans.threads():
            episode = self._client.episode(result.episode_id)
            status = await self._finish(episode, result.status)
            report(msgspec.structs.replace(result, status=status))

    async def _workspace_secret(self) -> str:
        secret = await self._client.opaque_key(_SECRET_NAME)
        if secret == _SECRET_NAME:
            raise Refused("Importing needs `intentlog upgrade` first. Nothing was written.")
        return secret

    async def searchable(self) -> bool:
        """Wait a while for the index, which takes batches in order."""
        with suppress(NotComplete, TimeoutError):
            async with asyncio.timeout(_INDEX_WAIT_SECONDS):
                for receipt in self._batches.values():
                    await self._client.wait_complete(receipt, _INDEX_WAIT_SECONDS)
                return True
        return False

    async def _record(self, conversation: Conversation, identity: Identity) -> Imported | Skip:
        while True:
            async with self._requests:
                found = await plan(self._client, conversation, identity)
            if not (written := self._writing.get(found.thread)):
                break
            await written.wait()  # Another one continues that thread, which may change the plan.
        self._writing[found.thread] = asyncio.Event()
        try:
            added, episode_id = await self._write_missing(found)
        finally:
            self._writing.pop(found.thread).set()
        count, status = len(conversation), str(Status.ACTIVE)
        conversation.close()
        thread: str | None = found.thread
        title = conversation.title
        if episode_id is None:
            if not (info := await self._newest(found)):
                where = f"{conversation.source}, {conversation.title!r}"
                return Skip(where, "it was imported, and then erased", finding=False)
            episode_id, title, status, thread = (
                info.episode_id,
                info.title,
                info.status,
                info.thread,
            )
        status = await self._finish(self._client.episode(episode_id), status)
        return Imported(str(episode_id), title, conversation.source, count, added, status, thread)

    async def _newest(self, found: Plan) -> EpisodeInfo | None:
        async with self._requests:
            with suppress(NotFound):
                thread = await self._client.threads.get(found.thread)
                return await self._client.episode(thread.episode_id).info()
        return found.earlier if found.earlier and not found.earlier.erased_at else None

    async def _finish(self, episode: Episode, status: str) -> str:
        if status in (*UNFINISHED, PENDING_HITL) and not self._keep_open:
            await episode.finish()
            status = Status.CLOSING
        if status in (Status.CLOSING, Status.CLOSING_PENDING_SEAL):
            return await self._ended(episode) or status
        return status

    async def _write_missing(self, found: Plan) -> tuple[int, UUID | None]:
        """Return how many messages were added, and the episode that was written to, if any."""
        has_messages = next(self._missing(found), None) is not None
        fields_ref = await self._missing_fields(found)
        if found.earlier and found.is_new and not has_messages:
            if fields_ref and not found.earlier.erased_at:  # Its episode lacks only those.
                await self._add_codicil(found.earlier, found.conversation.fields, fields_ref)
            return 0, None
        if not (has_messages or fields_ref):
            return 0, None
        counts = Counter[str]()
        for _ in range(ATTEMPTS_MAX):
            title = found.conversation.title
            head = await self._client.threads.open(found.thread, agent=SOURCE, title=title)
            with suppress(EpisodeFinished):  # It was idle, or another import finished it.
                await self._write(self._client.episode(head.episode_id), found, fields_ref, counts)
                return counts["added"], head.episode_id
        raise keeps_moving()

    def _missing(self, found: Plan) -> Iterator[tuple[UUID, Message]]:
        return (one for one in found.missing() if not (self._is_live and one[1].is_draft))

    async def _missing_fields(self, found: Plan) -> UUID | None:
        if not found.conversation.fields:
            return None
        ref = found.identity.fields_ref()
        if found.is_new:
            return ref
        async with self._requests:
            answer = await self._client.threads._missing(found.thread, _FIELDS_SOURCE, [ref])
        return ref if answer.positions else None

    async def _add_codicil(self, info: EpisodeInfo, fields: bytes, ref: UUID) -> None:
        episode = self._client.episode(info.episode_id)
        await episode.finish()
        with suppress(KeyErased):
            await episode.add_codicil(fields, key=str(ref), media_type=JSON, source="fields")

    async def _write(
        self, episode: Episode, found: Plan, fields_ref: UUID | None, counts: Counter[str]
    ) -> None:
        unawaited, link = deque[Pending](), await self._link_to_earlier(found)
        try:
            async with self._submitting:
                for ref, message in self._missing(found):
                    fields: dict[str, Any] = {
                        "type": message.type,
                        "agent": message.role,
                        "references": link,
                    }
                    fields |= {"message": MessageKey(ref, SOURCE), "media_type": MESSAGE_MEDIA_TYPE}
                    unawaited.append(await episode._submit(AppendMessage, message.content, fields))
                    link = ()
                    while unawaited and (unawaited[0].done() or len(unawaited) > _UNAWAITED_MAX):
                        counts["added"] += await self._is_added(unawaited.popleft())
            while unawaited:
                counts["added"] += await self._is_added(unawaited.popleft())
        finally:
            for pending in unawaited:
                pending.reported = True  # The first failure stands for them.
        if fields_ref:
            about = {"message": MessageKey(fields_ref, _FIELDS_SOURCE), "source": "fields"}
            await episode._write(
                AddMessageData, found.conversation.fields, media_type=JSON, **about
            )

    async def _link_to_earlier(self, found: Plan) -> tuple[Reference, ...]:
        if not (found.earlier and found.is_new and found.earlier.segment_count):
            return ()
        async with self._requests:
            [last] = await self._client.episode(found.earlier.episode_id).tail(1)
        return () if last.erased else (Reference("CONTINUES", last.episode_id, last.node_id),)

    async def _is_added(self, pending: Pending) -> bool:
        receipt = await pending
        self.messages += 1
        self._batches[receipt.batch_id] = receipt
        if len(self._batches) > _BATCHES_KEPT:
            del self._batches[next(iter(self._batches))]
        return receipt.sequence_index is not None

    async def _ended(self, episode: Episode) -> str | None:
        """Wait for its seal, and return its status. One with no segment is closed unsealed."""
        async with self._polling:
            if not self.sealer_is_behind:
                with suppress(NotSealed):
                    return (await episode._wait_ended(None)).status
        self.sealer_is_behind = True
        return None


def _forget(by_key: dict[str, Task], key: str, task: Task) -> None:
    if by_key.get(key) is task:
        del by_key[key]


async def _in_thread(found: Iterable[Found]) -> AsyncIterator[Found]:
    """Read in a daemon thread. An executor's would hold up Ctrl-C while it waits on a pipe."""
    loop, room = asyncio.get_running_loop(), threading.Semaphore(_READ_AHEAD)
    ready = asyncio.Queue[Found | Exception | None]()

    def put(item: Found | Exception | None) -> None:
        room.acquire()
        loop.call_soon_threadsafe(ready.put_nowait, item)

    def run() -> None:
        with suppress(RuntimeError):  # The loop has closed.
            try:
                for item in found:
                    put(item)
            except Exception as error:
                put(error)
            else:
                put(None)

    threading.Thread(target=run, daemon=True).start()
    while (item := await ready.get()) is not None:
        if isinstance(item, Exception):
            raise item
        room.release()
        yield item
