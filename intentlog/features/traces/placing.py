"""Find each step's thread, given what earlier requests have recorded of its trace."""

from collections.abc import Mapping, Sequence
from uuid import UUID

from intentlog.features.traces import sql
from intentlog.features.traces.grouping import by_thread
from intentlog.features.traces.matching import Refs
from intentlog.features.traces.model import Step
from intentlog.stores.postgres.database import Database
from intentlog.stores.thread_pool import in_thread


async def place(
    database: Database, workspace_id: int, secret: bytes, steps: Sequence[Step]
) -> tuple[dict[str, list[Step]], int]:
    """Return each thread's steps, and how many are left out because their trace was erased.

    Also leave out a call that another thread has, from a time when less was known of its trace.
    """
    trace_ids = {step.span.trace_id for step in steps}
    earlier = await sql.threads_of(database, workspace_id, trace_ids)
    erased = await sql.erased(database, workspace_id, trace_ids)
    kept = [step for step in steps if step.span.trace_id not in erased]
    threads = by_thread(kept, {trace_id: its[0].key for trace_id, its in earlier.items()})
    if not earlier:
        return threads, len(steps) - len(kept)
    elsewhere = await in_thread(lambda: _refs_elsewhere(threads, earlier, secret))
    known = await sql.known_refs(database, list(elsewhere))
    recorded = {id(step) for (_, ref), step in elsewhere.items() if ref in known}
    left = {key: [s for s in its if id(s) not in recorded] for key, its in threads.items()}
    return {key: its for key, its in left.items() if its}, len(steps) - len(kept)


def _refs_elsewhere(
    threads: Mapping[str, list[Step]], earlier: Mapping[str, list[sql.Thread]], secret: bytes
) -> dict[tuple[UUID, UUID], Step]:
    """Return the ref that each call would have in its trace's other threads, with their ids."""
    return {
        (other.id, Refs(secret, other.id).of_call(step)): step
        for key, steps in threads.items()
        for step in steps
        for other in earlier.get(step.span.trace_id, ())
        if step.call and other.key != key
    }
