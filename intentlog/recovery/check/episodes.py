"""Postgres against itself: each episode's nodes, audit chain, head and seal tell one story."""

import json
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from uuid import UUID

from intentlog.protocol import roots
from intentlog.protocol.generic.audit import broken_link
from intentlog.protocol.generic.leaf import leaf_hash
from intentlog.protocol.generic.merkle import Frontier
from intentlog.protocol.operations import Append
from intentlog.recovery.check.findings import Finding, Kind
from intentlog.stores.bundle import Stores
from intentlog.stores.postgres import inventory, reads
from intentlog.stores.postgres.database import Database
from intentlog.stores.postgres.inventory import Head
from intentlog.stores.redis import Tip


class _Broken(Exception):
    pass


async def check_episode(stores: Stores, episode_id: UUID) -> list[Finding]:
    """Check an episode as of one reading of its head. Writes may go on meanwhile."""
    database = stores.database
    head = await inventory.head(database, episode_id)
    if head is None:
        return []
    episode, findings = head.episode, []
    found = partial(Finding, subject=f"episode {episode_id}")

    audited_root = None
    try:
        audited_root = await _audited_root(database, head)
    except _Broken as why:
        findings.append(found(Kind.BROKEN_AUDIT_CHAIN, detail=str(why)))

    try:
        if (head.last_sequence_index or 0) >= max(episode.segment_count, 1):
            raise _Broken(f"segment {head.last_sequence_index} lies past the end of the spine")
        frontier = await _frontier(database, episode_id, episode.segment_count)
    except _Broken as why:
        return [*findings, found(Kind.BROKEN_SPINE, detail=str(why))]
    root = frontier.root() if frontier.leaf_count else None
    if audited_root is not None and audited_root != root:
        detail = "its segments do not give the root that its audit chain recorded"
        findings.append(found(Kind.BROKEN_SPINE, detail=detail))
    elif (episode.frontier, episode.spine_root) != (frontier.pack(), root):
        # With the audit chain on the segments' side, it is the head that is wrong.
        mend = partial(inventory.mend_head, database, episode, frontier) if audited_root else None
        findings.append(
            found(Kind.BROKEN_SPINE, detail="its head is not that of its segments", repair=mend)
        )

    if why_not := _seal_fault(head, frontier):
        findings.append(found(Kind.BROKEN_SEAL, detail=why_not))
    return findings


async def _frontier(database: Database, episode_id: UUID, count: int) -> Frontier:
    frontier = Frontier()
    async for page in reads.leaves(database, episode_id):
        leaves = page[: count - frontier.leaf_count]
        for expected, leaf in enumerate(leaves, frontier.leaf_count):
            if leaf.sequence_index != expected or len(leaf.content_hash) != 32:
                raise _Broken(f"segment {expected} is missing or malformed")
        frontier = frontier.extend(map(leaf_hash, leaves))
        if frontier.leaf_count == count:
            break
    if frontier.leaf_count < count:
        raise _Broken(f"segment {frontier.leaf_count} is missing")
    return frontier


async def _audited_root(database: Database, head: Head) -> bytes | None:
    """Verify the audit chain, and return the spine root that it last recorded."""
    episode, prior, last_append = head.episode, None, None
    async for record in inventory.audit_chain(database, episode.id, episode.audit_count):
        try:
            if why := broken_link(prior, record):
                raise _Broken(why)
        except ValueError as error:
            raise _Broken(f"record {record.delta_sequence} is malformed: {error}") from error
        prior = record
        last_append = record if record.delta_type == Append.ledger_name else last_append
    ends_at = (head.last_delta_sequence, prior.record_hash if prior else None)
    if ends_at != (episode.audit_count, episode.audit_head):
        raise _Broken(f"it does not end at record {episode.audit_count}, where the head says")
    try:
        return (
            bytes.fromhex(json.loads(last_append.forward_delta)["post_root"])
            if last_append
            else None
        )
    except (ValueError, KeyError, TypeError):
        raise _Broken("its last segment's record holds no root") from None


def _seal_fault(head: Head, frontier: Frontier) -> str | None:
    episode, seal = head.episode, head.seal
    if seal is None:
        return (
            "it is sealed, but has no seal record (G-40: NO_CRYSTAL)" if episode.sealed_at else None
        )
    if not (frontier.leaf_count and episode.closed_at and episode.sealed_at):
        return f"it has a seal, though it is {episode.status} with {frontier.leaf_count} segments"
    expected = roots.seal_row(episode, frontier.root(), episode.closed_at, episode.sealed_at)
    wrong = [name for name in seal._fields if getattr(seal, name) != getattr(expected, name)]
    return f"its seal's {', '.join(wrong)} cannot be reproduced" if wrong else None


async def check_tips(stores: Stores) -> AsyncIterator[Finding]:
    """A tip may be missing or behind, being a hint. It is wrong if the spine never stood there."""
    async for name, value in stores.queue.tips():
        if not await _once_true(stores.database, name, value):
            detail = "Redis holds a tip that its spine never had"
            yield Finding(Kind.WRONG_TIP, f"episode {name}", detail, partial(_forget, stores, name))


async def _once_true(database: Database, name: str, value: bytes) -> bool:
    with suppress(ValueError, _Broken):
        count = int(value.partition(b":")[0])
        head = await inventory.head(database, UUID(name))
        if head and 0 < count <= head.episode.segment_count:
            episode = head.episode
            if value == Tip(episode.id, episode.segment_count, episode.spine_root or b"").encode():
                return True
            root = (await _frontier(database, episode.id, count)).root()
            return value == Tip(episode.id, count, root).encode()
    return False


async def _forget(stores: Stores, name: str) -> bool:
    await stores.queue.forget_tip(name)
    return True
