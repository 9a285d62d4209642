"""Writes that start inside the service. They skip the queue, and take every other step."""

import asyncio
from collections.abc import Iterator, Sequence
from uuid import UUID, uuid4

from intentlog.coordinator import steps
from intentlog.coordinator.admission import submission
from intentlog.protocol.batch import Submission
from intentlog.protocol.errors import IntentlogError, Problem, Unavailable
from intentlog.protocol.limits import BATCH_INTENTS_MAX
from intentlog.protocol.operations.base import Operation
from intentlog.protocol.operations.erase import AddTombstones
from intentlog.protocol.rows import NodeKey
from intentlog.protocol.wire import WIRE_VERSION, Intent, Receipt
from intentlog.stores.connections import Stores
from intentlog.stores.postgres import nodes

NODES_PER_INTENT = 500


def new_write(
    principal: str,
    workspace_id: int,
    episode_id: UUID,
    op: Operation,
    intent_id: UUID | None = None,
    content: bytes = b"",
) -> Submission:
    intent = Intent(WIRE_VERSION, episode_id, op, intent_id or uuid4())
    return submission(intent, workspace_id, principal, content)


async def submit(stores: Stores, submissions: Sequence[Submission]) -> list[Receipt | Problem]:
    """Return each one's result. An outage is waited out, however long it lasts."""
    results = []
    for batch in _batches(submissions):
        while (written := await steps.write(stores, batch)) is None:
            pass
        results += written
    return results


async def submit_in_time(
    stores: Stores, submissions: Sequence[Submission]
) -> list[Receipt | Problem]:
    """Like `submit`, with a deadline. Recovery finishes or abandons a batch that times out."""
    results = []
    try:
        for batch in _batches(submissions):
            async with asyncio.timeout(2 * stores.timeout_seconds):
                results += await submit(stores, batch)
    except TimeoutError:
        raise Unavailable(
            "A store did not answer in time. Committed writes are safe, and this one may yet "
            "commit. It is safe to repeat. `intentlog status` shows which store it is."
        ) from None
    return results


async def submit_or_raise(stores: Stores, write: Submission) -> Receipt:
    """Like `submit_in_time`, for one write. A refusal is raised."""
    [result] = await submit_in_time(stores, [write])
    if isinstance(result, Problem):
        raise IntentlogError.from_problem(result)
    return result


async def tombstones(
    stores: Stores, principal: str, workspace_id: int, episode_id: UUID, node_ids: Sequence[UUID]
) -> list[Submission]:
    """Return the writes that append the tombstones that these nodes still lack."""
    writes = []
    for start in range(0, len(node_ids), NODES_PER_INTENT):
        keys = [NodeKey(episode_id, id_) for id_ in node_ids[start : start + NODES_PER_INTENT]]
        if missing := await nodes.missing_tombstones(stores.database, keys):
            op = AddTombstones(tuple(key.node_id for key in missing))
            writes.append(new_write(principal, workspace_id, episode_id, op))
    return writes


def _batches(submissions: Sequence[Submission]) -> Iterator[list[Submission]]:
    """An intent that names many nodes counts as that many. A transaction stays whole."""
    batch: list[Submission] = []
    weight = 0
    for submitted in submissions:
        if weight >= BATCH_INTENTS_MAX and not submitted.leader:
            yield batch
            batch, weight = [], 0
        batch.append(submitted)
        weight += max(1, len(list(submitted.intent.op.referenced_nodes(submitted.intent.episode))))
    if batch:
        yield batch
