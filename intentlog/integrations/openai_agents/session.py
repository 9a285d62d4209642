"""`IntentlogSession`: the SDK's session protocol, on a thread of the record."""

import json
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, cast
from uuid import UUID, uuid4

from agents import TResponseInputItem
from agents.memory import SessionABC, SessionSettings
from agents.tracing import get_current_trace

from intentlog import Client, EpisodeErased, SyncClient, UnknownNode
from intentlog.features.sessions.model import Item
from intentlog.features.sessions.reads import READ_ITEMS
from intentlog.features.sessions.rules import AddItems, RemoveItem
from intentlog.features.threads.client import ATTEMPTS_MAX, keeps_moving
from intentlog.features.threads.items import ERASED_TEXT, JSON, encode, of_body
from intentlog.features.threads.model import ThreadHead
from intentlog.features.threads.writer import About, OpenThread, Outgoing
from intentlog.integrations import run_metadata
from intentlog.integrations.client_loop import OnClientLoop, default_client
from intentlog.integrations.openai_agents.session_links import link_current_run
from intentlog.integrations.thread_deletion import erase_thread
from intentlog.protocol.limits import PAGE_ITEMS_MAX

SOURCE = "session"
_POPS_MAX = 8 * ATTEMPTS_MAX  # Each attempt that fails means that another writer's has succeeded.


class IntentlogSession(SessionABC):
    """A conversation's history, of which each item is a segment or context entry of its thread.

    `agent` is who the model's items are by. The thread is about `subject` or, failing that, whom
    the trace's metadata names under `subject_key`. `client` is made from the environment unless
    given.
    """

    def __init__(
        self,
        session_id: str,
        *,
        client: SyncClient | None = None,
        agent: str = "assistant",
        subject: str | None = None,
        subject_key: str | None = run_metadata.SUBJECT_KEY,
        labels: Mapping[str, str] | None = None,
        session_settings: SessionSettings | None = None,
    ) -> None:
        self.session_id = session_id
        self.session_settings = session_settings
        self._key = run_metadata.thread_key(session_id)
        self._given = About(run_metadata.check_agent(agent), subject, labels)
        self._subject_key = subject_key
        self.client = client or default_client()
        self._loop = OnClientLoop(self.client, partial(_Items, key=self._key))

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """Return the last `limit` items, oldest first. An erased one comes as a placeholder."""
        if limit is None and self.session_settings:
            limit = self.session_settings.limit
        found = await self._loop.acall(lambda items: items.newest(limit))
        return [cast(TResponseInputItem, item) for _, item in reversed(found)]

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        """All of them join the history, or none does."""
        about = self._about()
        link_current_run(self._key, about)
        if bodies := [json.loads(encode(item)) for item in items]:
            await self._loop.acall(lambda stored: stored.add(bodies, about))

    async def pop_item(self) -> TResponseInputItem | None:
        """Take the newest item out of the history. The record keeps it."""
        about = self._about()
        return cast(TResponseInputItem, await self._loop.acall(lambda items: items.pop(about)))

    async def clear_session(self) -> None:
        """Erase the thread, for good. It needs the scope `erase`."""
        await self._loop.acall(_Items.erase)

    def _about(self) -> About:
        metadata = getattr(get_current_trace(), "metadata", None) or {}
        subject = self._given.subject or run_metadata.subject_in(metadata, self._subject_key)
        return self._given._replace(subject=subject)


class _Items:
    def __init__(self, client: Client, key: str) -> None:
        self._client = client
        self._thread = OpenThread(client, key)

    async def newest(self, limit: int | None) -> list[tuple[UUID, dict[str, Any]]]:
        """Return items with their refs, newest first."""
        listed: list[Item] = []
        cursor, left = None, PAGE_ITEMS_MAX if limit is None or limit < 0 else limit
        while left:
            call = READ_ITEMS(self._thread.key, cursor, min(left, PAGE_ITEMS_MAX))
            page = await self._client._session.api.read(call)
            self._thread.learn(page.thread)
            if page.thread is None:
                return []
            listed, cursor, thread_id = listed + page.items, page.next, page.thread.thread_id
            left = (
                0 if cursor is None else left if limit is None or limit < 0 else limit - len(listed)
            )
        if not listed:
            return []
        messages = await self._client.threads._by_ref(thread_id, [item.ref for item in listed])
        return [
            (item.ref, item.placeholder if message.content is None else json.loads(message.content))
            for item, message in zip(listed, messages, strict=True)
        ]

    async def add(self, bodies: list[dict[str, Any]], about: About) -> None:
        messages, items = [], []
        for body in bodies:
            ref, item = uuid4(), of_body(body)
            operation = item.operation(SOURCE, about.agent, ref, needs_exact=True)
            messages.append(Outgoing(ref, operation, item.content))
            items.append(Item(ref, _placeholder(body)))
        adding = partial(AddItems, about.agent, JSON)

        async def attempt(head: ThreadHead) -> None:
            await self._thread.commit(head.episode_id, adding, encode(items), messages)

        await self._thread.write(about, attempt)

    async def pop(self, about: About) -> dict[str, Any] | None:
        for _ in range(_POPS_MAX):
            if not (found := await self.newest(1)):
                return None
            [(ref, item)] = found
            with suppress(UnknownNode, EpisodeErased):  # Another writer was quicker.
                await self._thread.write(about, partial(self._remove, ref))
                return item
        raise keeps_moving()

    async def erase(self) -> None:
        await erase_thread(self._client, self._thread.key, "clear_session")
        self._thread.learn(None)

    async def _remove(self, ref: UUID, head: ThreadHead) -> None:
        await self._client.episode(head.episode_id)._write(RemoveItem, ref=ref)


def _placeholder(body: Mapping[str, Any]) -> dict[str, Any]:
    """Return an item that a model accepts in this one's place, with calls and results paired."""
    match body.get("type"):
        case "function_call":
            call = {"name": "erased", "arguments": "{}"}
            return {"type": "function_call", "call_id": body.get("call_id"), **call}
        case "function_call_output":
            return {"type": body["type"], "call_id": body.get("call_id"), "output": ERASED_TEXT}
    return {"role": body.get("role", "assistant"), "content": ERASED_TEXT}
