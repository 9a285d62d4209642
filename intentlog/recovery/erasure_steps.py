"""The type of an erasure step, helpers for writing one, and the core's own steps."""

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import NamedTuple
from uuid import UUID

from intentlog.coordinator import internal_writes
from intentlog.protocol.batch import RECOVERY
from intentlog.protocol.errors import IntentlogError, Problem, WriteFailed
from intentlog.protocol.named_nodes import NamedNodes
from intentlog.protocol.node_types import ERASABLE_TYPES
from intentlog.protocol.nodes import Erasure, payload_of
from intentlog.protocol.operations.erase import Erase
from intentlog.protocol.queue import partition_of
from intentlog.protocol.rows import NodeKey
from intentlog.recovery.queued import has_transaction_for
from intentlog.recovery.report import Report
from intentlog.stores.connections import Stores
from intentlog.stores.postgres import (
    apply_erasure,
    erasure_progress,
    nodes,
    retrieval_records,
    segments,
)
from intentlog.stores.postgres.database import Database
from intentlog.stores.postgres.erasure_progress import WAITS_FOR_COPY, ErasureGroup


class ErasureStep(NamedTuple):
    """Removes erased content from one place that keeps it, or something derived from it.

    `run` removes what `work` covers: all of `work.episode_id` if `work.whole`, and otherwise its
    nodes `work.subject_ids`. It returns None when nothing is left, or else says what it waits for,
    and is then run again. It may run any number of times, and in several processes at once. An
    erasure completes only when all steps have. A step with a new name needs no migration.
    """

    name: str  # Stored as `erasure_debts.holder`, so it never changes.
    run: Callable[[Stores, ErasureGroup, Report], Awaitable[str | None]]
    # Whether it runs in the release phase, which ends before any pack is blanked. It may not wait.
    at_release: bool = False
    deletes: bool = True  # If it only reads, a dry run runs it too.
    after: tuple[str, ...] = ()  # Steps that must finish first, since they can give it more work.


async def erased_node_ids(database: Database, work: ErasureGroup) -> AsyncIterator[list[UUID]]:
    """Yield the ids of the erased nodes, a page at a time."""
    if not work.whole:
        yield work.subject_ids
        return
    async for page in segments.every(database, work.episode_id):
        yield [segment.node_id for segment in page]
    async for others in nodes.every(database, work.episode_id):
        if node_ids := [node.node_id for node in others if node.type in ERASABLE_TYPES]:
            yield node_ids


async def erase_copy(stores: Stores, work: ErasureGroup, erased_id: UUID, copy: NodeKey) -> None:
    """Erase a node that holds an erased one's content, for the same request."""
    key = NodeKey(work.episode_id, erased_id)
    if erasure := NamedNodes(await nodes.all_about(stores.database, [key])).erasure(key):
        why = payload_of(erasure, Erasure)
        erase = Erase(why.authority, why.request_id, copy.node_id, erasure.agent)
        write = internal_writes.new_write(RECOVERY, work.workspace_id, copy.episode_id, erase)
        await internal_writes.submit_or_raise(stores, write)


async def release_record(stores: Stores, work: ErasureGroup, report: Report) -> None:
    """Empty the record's erasable columns, mark the frames unused, and append the tombstones."""
    database = stores.database
    async for node_ids in erased_node_ids(database, work):
        await apply_erasure.release_nodes(database, work.episode_id, work.workspace_id, node_ids)
        tombstones = await internal_writes.tombstones(
            stores, RECOVERY, work.workspace_id, work.episode_id, node_ids
        )
        for result in await internal_writes.submit_in_time(stores, tombstones):
            if isinstance(result, Problem) and result.code == WriteFailed.code:
                raise IntentlogError.from_problem(result)
    if work.whole:
        await apply_erasure.release_rest(database, work.episode_id, work.workspace_id)


async def erase_entries_of_files(stores: Stores, work: ErasureGroup, report: Report) -> str | None:
    """A context entry that was made from an attachment is what an agent was shown of that file."""
    if work.whole:
        return None
    left = await erasure_progress.entries_left(stores.database, work)
    for entry_id, attachment_id, is_erased in left:
        if not is_erased:
            await erase_copy(stores, work, attachment_id, NodeKey(work.episode_id, entry_id))
    return f"{WAITS_FOR_COPY} context entry {left[0][0]}, which was made from it" if left else None


async def wait_for_packs(stores: Stores, work: ErasureGroup, report: Report) -> str | None:
    """The ordinary clean-up blanks the frames, and deletes the old objects."""
    if not (batch_id := await erasure_progress.batch_with_leftovers(stores.database, work)):
        return None
    ours = (f"batch {batch_id} ", f"object {batch_id}/")
    failures = (
        f" ({line.detail})"
        for line in report.lines
        if line.action == "failed" and f"{line.subject} ".startswith(ours)
    )
    return f"S3, which may still hold it in batch {batch_id}{next(failures, '')}"


async def wait_for_queue(stores: Stores, work: ErasureGroup, report: Report) -> str | None:
    # Ages, not times, since the two stores' clocks need not agree.
    queued = await stores.queue.backlog([partition_of(work.episode_id)])
    is_older = (queued.oldest_seconds or 0) > work.age_seconds
    if is_older or await has_transaction_for(stores.queue, work.episode_id, work.age_seconds):
        return "a worker, to answer older entries in the queue, which may be copies of it"
    if not report.dry_run:  # Those entries may have been stored in packs since the release.
        await erasure_progress.advance_horizon(stores.database, work)
    return None


async def drop_refusals(stores: Stores, work: ErasureGroup, report: Report) -> None:
    """A refusal that nobody has read may quote the write that it refused."""
    await stores.queue.drop_problems(work.episode_id)


async def forget_retrievals(stores: Stores, work: ErasureGroup, report: Report) -> None:
    if work.whole:
        await retrieval_records.clear_parameters(stores.database, work.episode_id)


async def wait_for_index(stores: Stores, work: ErasureGroup, report: Report) -> str | None:
    if work.points_gone:
        return None
    return "the index. The indexer role deletes its points, and so does `intentlog sweep`"
