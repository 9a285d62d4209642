"""A transaction: the operation that leads some writes, which then commit all or not at all."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple, cast
from uuid import UUID, uuid5

import msgspec

from intentlog.protocol.fields import Count, Label
from intentlog.protocol.limits import TRANSACTION_WRITES_MAX
from intentlog.protocol.operations.base import BatchContext, Operation, Write
from intentlog.protocol.queries import Lookup, Query

_KEYS = UUID("6f0d1b0e-52b7-4c57-9a53-7d1c5e0c8a11")  # So that no other write has the same ids.


class TransactionWrite(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    episode: UUID
    op: msgspec.Raw
    content: bytes = b""


Content = Annotated[
    list[TransactionWrite], msgspec.Meta(min_length=1, max_length=TRANSACTION_WRITES_MAX)
]


class TransactionRow(NamedTuple):
    """A key that a committed transaction has used."""

    workspace_id: int
    key_id: UUID
    shape: UUID  # A digest of its writes' kinds and episodes, and of none of their content.
    receipts: str  # JSON text.


class UsedKey(Lookup[TransactionRow], frozen=True):
    workspace_id: int
    key_id: UUID


class UsedKeys(BatchContext):
    """It takes no lock. The table's primary key fails the slower of two that race."""

    lock_order = 5

    def prepare(self, writes: Sequence[Write]) -> Query[None]:
        ids = ((write.workspace_id, cast(Transaction, write.op).key_id()) for write in writes)
        wanted = [UsedKey(workspace_id, key_id) for workspace_id, key_id in ids if key_id]
        found = yield list(wanted)
        self.rows: dict[UsedKey, TransactionRow | None] = {key: found[key] for key in wanted}


class Transaction(Operation, frozen=True, tag="transaction"):
    """The content is a JSON list of `TransactionWrite`. `protocol.decide` has the rule."""

    ledger_name = "intentlog:TRANSACTION"
    takes_content = True
    batch_context = UsedKeys

    key: Annotated[Label, msgspec.Meta(min_length=1)] | None = None  # In the whole workspace.
    count: Count = 0  # The service sets it, as it gives each write a frame of its own.

    def key_id(self) -> UUID | None:
        return uuid5(_KEYS, self.key) if self.key else None
