"""What a check can find, and how a family of operations adds to it."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol

from intentlog.recovery.frames import Frame
from intentlog.stores.postgres.inventory import BatchRecord


class Kind(StrEnum):
    MISSING_OBJECT = "missing_object"
    CORRUPT_OBJECT = "corrupt_object"
    STRAY_OBJECT = "stray_object"
    STRAY_FRAME = "stray_frame"
    LOST_WRITE = "lost_write"
    UNDONE_ERASURE = "undone_erasure"
    BROKEN_SPINE = "broken_spine"
    BROKEN_AUDIT_CHAIN = "broken_audit_chain"
    BROKEN_SEAL = "broken_seal"
    BROKEN_COMMIT = "broken_commit"
    WRONG_ROW = "wrong_row"
    WRONG_STATE = "wrong_state"
    WRONG_TIP = "wrong_tip"
    MISSING_POINT = "missing_point"
    EXTRA_POINT = "extra_point"


@dataclass(frozen=True)
class Finding:
    kind: Kind
    subject: str
    detail: str
    # Given only where the fault can be derived away, without destroying the only copy of
    # anything. It returns False if it turns out not to be possible.
    repair: Callable[[], Awaitable[bool]] | None = field(default=None, compare=False)
    test: str | None = None  # The one of ASTP's five (§9.1) that it fails.


class Checker(Protocol):
    """One run over a family's own tables. A finding is repaired before the next is asked for."""

    def first(self) -> AsyncIterator[Finding]: ...

    async def batch(self, batch: BatchRecord, frames: Mapping[int, Frame]) -> list[Finding]:
        """Compare with a batch's intact frames. It is asked again, to confirm what it finds."""

    def last(self) -> AsyncIterator[Finding]: ...
