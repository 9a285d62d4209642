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
) -> dict[str, list[Step]]:
    """Leave out a call that another thread has, from a time when less was known of its trace."""
    earlier = await sql.threads_of(database, workspace_id, {step.span.trace_id for step in steps})
    threads = by_thread(steps, {trace_id: its[0].key for trace_id, its in earlier.items()})
    if not earlier:
        return threads
    elsewhere = await in_thread(lambda: _refs_elsewhere(threads, earlier, secret))
    known = await sql.known_refs(database, list(elsewhere))
    recorded = {id(step) for (_, ref), step in elsewhere.items() if ref in known}
    left = {key: [s for s in its if id(s) not in recorded] for key, its in threads.items()}
    return {key: its for key, its in left.items() if its}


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
