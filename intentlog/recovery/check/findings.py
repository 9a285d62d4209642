"""What a check can find."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from enum import StrEnum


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
    WRONG_ROW = "wrong_row"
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
