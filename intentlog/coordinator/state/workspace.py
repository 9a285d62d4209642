"""One workspace's state, as reads reach it.

They take no lock and no snapshot. Once a ref is resolved, all that it leads to is immutable.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar

from intentlog.protocol.asking import Asking
from intentlog.protocol.errors import InvalidRequest
from intentlog.protocol.limits import PAGE_BYTES_MAX
from intentlog.protocol.state.memory import Memory
from intentlog.protocol.state.rows import CommitRow
from intentlog.stores.bundle import Stores
from intentlog.stores.postgres.answers import answered
from intentlog.stores.postgres.database import Database
from intentlog.stores.postgres.state.answerers import ANSWERERS

P = ParamSpec("P")
T = TypeVar("T")

SCANNED_MAX = 1000  # Commits that one page looks at. With a filter, a page can so be empty.


class Workspace(NamedTuple):
    stores: Stores
    id: int

    @property
    def database(self) -> Database:
        return self.stores.database

    async def ask(
        self,
        read: Callable[Concatenate[Memory, int, P], Asking[T]],
        *args: P.args,
        **more: P.kwargs,
    ) -> T:
        memory = Memory()
        asking = memory.metered(read(memory, self.id, *args, **more))
        return await answered(self.database, ANSWERERS, asking)


def fitting(rows: Sequence[CommitRow]) -> Sequence[CommitRow]:
    """Return as many of the first rows as one page has room for, with what they said."""
    before = accumulate((row.size for row in rows[:-1]), initial=0)
    return rows[: sum(size < PAGE_BYTES_MAX for size in before)]


def clock_in(cursor: str) -> int:
    if not (cursor.isascii() and cursor.isdigit() and len(cursor) < 16):
        raise bad_cursor()
    return int(cursor)


def bad_cursor() -> InvalidRequest:
    return InvalidRequest("The `cursor` is not the `next` of any page. Start again without it.")
