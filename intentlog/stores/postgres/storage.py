"""The tables, loaders and savers of the commit transaction: the core's, and each feature's."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from uuid import UUID

from intentlog import registry
from intentlog.protocol.operations.attest import WitnessesOf
from intentlog.protocol.operations.base import BatchContext
from intentlog.protocol.operations.retention import ThreadWrittenSince, WrittenSince
from intentlog.protocol.operations.seal import SealPolicyOf
from intentlog.protocol.operations.transaction import TransactionRow, UsedKey
from intentlog.protocol.threads import OpeningOf
from intentlog.stores.postgres import openings, retention, transaction_keys, trust
from intentlog.stores.postgres.database import Database
from intentlog.stores.postgres.query_runner import Loader
from intentlog.stores.postgres.tables import TABLES, Writes

Saver = Callable[[Writes, Any], Awaitable[None]]
Reserve = Callable[[Database, int, UUID, float], Awaitable[bool]]


@dataclass(frozen=True)
class Storage:
    """What one feature adds. Most need only `tables`, and perhaps `loaders`."""

    # The table for each type of row that its rules return in `Change.rows`. A row is a
    # `NamedTuple`, whose fields are the table's columns.
    tables: dict[type, str] = field(default_factory=dict)
    loaders: dict[type, Loader] = field(default_factory=dict)  # By the type of `Lookup`.
    savers: dict[type[BatchContext], Saver] = field(default_factory=dict)
    # For `status` and the gauges, by name: a query for a count, and the time of the oldest item.
    backlogs: dict[str, str] = field(default_factory=dict)

    # For lookups that take a lock: the loaders that replace the usual ones in a commit that must
    # not wait, in a plan made under no lock, and in a commit by the holder of a reservation.
    skip_locked: dict[type, Loader] = field(default_factory=dict)
    unlocked: dict[type, Loader] = field(default_factory=dict)
    reserved: dict[type, Loader] = field(default_factory=dict)
    # Lookups that a plan need not repeat under the locks before it commits.
    stable_lookups: set[type] = field(default_factory=set)
    # By name: how to reserve a workspace for a plan. See `reserve`.
    reservations: dict[str, Reserve] = field(default_factory=dict)


@cache
def storage() -> Storage:
    """Return the core's storage, merged with every feature's."""
    merged = Storage(
        tables=TABLES | {TransactionRow: transaction_keys.TABLE},
        loaders={
            OpeningOf: openings.load,
            ThreadWrittenSince: retention.thread_written_since,
            SealPolicyOf: trust.seal_policies,
            UsedKey: transaction_keys.load,
            WitnessesOf: trust.witnesses_of,
            WrittenSince: retention.written_since,
        },
    )
    for part in registry.load(lambda feature: feature.storage):
        for name, entries in vars(part).items():
            getattr(merged, name).update(entries)
    return merged


async def reserve(database: Database, workspace_id: int, holder: UUID, seconds: float) -> bool:
    """Take, renew or, with no seconds, end a workspace's reservations. False if another has one."""
    for take in storage().reservations.values():
        if not await take(database, workspace_id, holder, seconds):
            return False
    return True
