"""What each family of operations adds to recovery. This is all that its core knows of them."""

from collections.abc import Awaitable, Callable, Sequence
from uuid import UUID

from intentlog.recovery.findings import Checker
from intentlog.recovery.report import Report
from intentlog.recovery.state import erasure, holds
from intentlog.recovery.state.check import StateCheck
from intentlog.stores.bundle import Stores
from intentlog.stores.postgres.database import Database
from intentlog.stores.postgres.erasures import Work
from intentlog.stores.postgres.state.holds import any_due, unended_in

Chore = Callable[[Stores, Report], Awaitable[None]]
IsDue = Callable[[Database], Awaitable[bool]]

# Chores that somebody waits for, each with a cheap way to tell that it has work.
URGENT: dict[Chore, IsDue] = {holds.see_to_holds: any_due}

# Each of these says which of some idle episodes it has yet to write to, so that they stay open.
IN_USE: Sequence[Callable[[Database, Sequence[UUID]], Awaitable[set[UUID]]]] = [unended_in]

# These delete what was derived from erased nodes: in Postgres a page at a time, and then elsewhere.
FORGETTERS: Sequence[Callable[[Stores, Work, Sequence[UUID]], Awaitable[None]]] = [
    erasure.forget,
    erasure.erase_held,
]
PURGERS: Sequence[Callable[[Stores, Work], Awaitable[None]]] = [erasure.purge_drafts]
# Each of these says what else an erasure waits for, if anything.
AWAITED: Sequence[Callable[[Stores, Work], Awaitable[str | None]]] = [erasure.held_remains]

# `check` makes one of each for a run.
CHECKERS: Sequence[Callable[[Database], Checker]] = [StateCheck]
