"""Ask a person about a paused run's interrupts, through gates in the run's own thread."""

import asyncio
import json
from contextlib import suppress
from typing import Any
from uuid import UUID, uuid5

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.checkpoint.serde.types import INTERRUPT, RESUME

from intentlog import Client, GateInfo, InvalidRequest, NotFound, Receipt
from intentlog.features.threads.items import encode
from intentlog.features.threads.model import ThreadHead, digest
from intentlog.features.threads.writer import About, OpenThread
from intentlog.integrations.recording.backlog import Backlog
from intentlog.protocol.reads import GET_INTENT

_EPISODES_MAX = 8  # How far back an earlier gate for the same interrupt is looked for.


async def raise_gates(
    client: Client, key: str, about: About, paused: CheckpointTuple | None, expires_in: float
) -> dict[str, GateInfo]:
    """Return a gate for each interrupt, by its id. One that has a gate gets no second."""
    if not (paused and (questions := _questions(paused))):
        raise InvalidRequest("This thread is not waiting at an interrupt. No gate was raised.")
    # A gate can be approved only while its episode has no later segment.
    await asyncio.to_thread(Backlog.wait_for_thread, key, client._session.timeout)
    episode_ids = []
    async for info in client.episodes(thread=key):
        episode_ids.append(info.episode_id)
        if len(episode_ids) == _EPISODES_MAX:
            break
    thread, gates = OpenThread(client, key), {}
    thread.learn(await client.threads.get(key))
    for interrupt_id, (gate_key, value) in questions.items():

        async def attempt(head: ThreadHead, value: Any = value, key: str = gate_key) -> Receipt:
            return await client.episode(head.episode_id).raise_gate(
                json.loads(encode(value)), expires_in=expires_in, agent=about.agent, key=key
            )

        raised = await _earlier(client, episode_ids, gate_key) or await thread.write(about, attempt)
        gates[interrupt_id] = await client.episode(raised.episode_id).gate(raised)
    return gates


def _questions(paused: CheckpointTuple) -> dict[str, tuple[str, Any]]:
    """Return the key of each open interrupt's gate, and what it asks."""
    writes = paused.pending_writes or []
    finished = {task for task, channel, _ in writes if channel not in (INTERRUPT, RESUME)}
    answered = {task: value for task, channel, value in writes if channel == RESUME}
    questions = {}
    for task, channel, asks in writes:
        for ask in asks if channel == INTERRUPT and task not in finished else ():
            # One node may ask several times, under one id.
            turn = str(len(answered.get(task, ())))
            key = f"interrupt/{digest(paused.checkpoint['id'], ask.id, turn)}"
            questions[ask.id] = key, ask.value
    return questions


async def _earlier(client: Client, episode_ids: list[UUID], key: str) -> Receipt | None:
    for episode_id in episode_ids:
        with suppress(NotFound):
            call = GET_INTENT(episode_id, uuid5(episode_id, key))
            if receipt := (await client._session.api.read(call)).receipt:
                return receipt
    return None
