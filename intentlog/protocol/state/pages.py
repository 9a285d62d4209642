"""A folder's slots, in a hash trie whose pages never change once they are stored.

A write copies the pages from the first to the key's own, which is one more page for each
sixteenfold growth of the folder. All others are shared with the revision before.
"""

from hashlib import blake2b

from intentlog.protocol.asking import Asking, together
from intentlog.protocol.errors import CorruptData
from intentlog.protocol.state.cells import Folder, Page, Slot
from intentlog.protocol.state.memory import Memory
from intentlog.protocol.state.rows import PageAt

_FAN = 16
_SLOTS_MAX = 8
CLOCK_SHIFT = 20  # A page's number is its commit's clock, then a count that the steps bound.


def hash_of(key: str) -> str:
    return blake2b(key.encode(), digest_size=16).hexdigest()


def load(memory: Memory, workspace_id: int, number: int) -> Asking[Page]:
    page = (yield from memory.recall(PageAt(workspace_id, number))) if number else {}
    if page is None:
        raise CorruptData(
            f"A page of the state that commit {number >> CLOCK_SHIFT} made is missing. The commit "
            "itself is safe. Run `intentlog check --repair`."
        )
    return page


def find(memory: Memory, folder: Folder, key: str) -> Asking[Slot | None]:
    page = yield from load(memory, folder.workspace_id, folder.page)
    digits = iter(hash_of(key) if isinstance(page, list) else "")
    while isinstance(page, list):
        page = yield from load(memory, folder.workspace_id, page[int(next(digits), _FAN)])
    return page.get(key)


def slots(memory: Memory, workspace_id: int, number: int) -> Asking[dict[str, Slot]]:
    page = yield from load(memory, workspace_id, number)
    if isinstance(page, dict):
        memory.spend(len(page))
        return page
    parts = yield from together(slots(memory, workspace_id, below) for below in page if below)
    return {key: slot for part in parts for key, slot in part.items()}


def slots_after(memory: Memory, folder: Folder, after: str, count: int) -> Asking[dict[str, Slot]]:
    """Return at least the first `count` slots, in the order of their hashes, past a hash."""
    found: dict[str, Slot] = {}
    left = [("", (yield from load(memory, folder.workspace_id, folder.page)))]
    while left and len(found) < count:
        prefix, page = left.pop()
        if isinstance(page, dict):
            found |= {key: slot for key, slot in page.items() if hash_of(key) > after}
            continue
        below = {f"{prefix}{digit:x}": number for digit, number in enumerate(page) if number}
        later = sorted((start for start in below if start >= after[: len(start)]), reverse=True)
        loading = (load(memory, folder.workspace_id, below[start]) for start in later)
        left += zip(later, (yield from together(loading)), strict=True)
    return found


def differing(memory: Memory, one: Folder, other: Folder) -> Asking[set[str]]:
    """Return the keys whose slots differ, without looking into any page that the two share."""

    def compare(a: int, b: int) -> Asking[set[str]]:
        if a == b and (a == 0 or one.workspace_id == other.workspace_id):
            return set()
        sides = ((one.workspace_id, a), (other.workspace_id, b))
        left, right = yield from together(load(memory, *side) for side in sides)
        if isinstance(left, list) and isinstance(right, list):
            return set().union(*(yield from together(map(compare, left, right))))
        ours, theirs = yield from together(slots(memory, *side) for side in sides)
        shared = ours.keys() & theirs.keys()
        return {*ours, *theirs} - {key for key in shared if ours[key].cell == theirs[key].cell}

    return (yield from compare(one.page, other.page))


class NewPages:
    """The pages that one commit makes, which it alone may change. With no clock, a draft's."""

    def __init__(self, memory: Memory, workspace_id: int, clock: int | None) -> None:
        self.made: dict[int, Page] = {}
        self._memory = memory
        self._workspace_id = workspace_id
        self._first = (-1 if clock is None else clock) << CLOCK_SHIFT

    def store(self, number: int, key: str, slot: Slot | None, level: int = 0) -> Asking[int]:
        """Set or remove a slot in the trie that starts at `number`, and return its new start."""
        page = yield from load(self._memory, self._workspace_id, number)
        if number not in self.made:
            number = self._add(page := page.copy())
        if isinstance(page, list):
            digit = int(hash_of(key)[level], _FAN)
            page[digit] = yield from self.store(page[digit], key, slot, level + 1)
        elif slot is None:
            page.pop(key, None)
        else:
            page[key] = slot
            if len(page) > _SLOTS_MAX:
                self._keep(number, [0] * _FAN)
                for moved in sorted(page):
                    yield from self.store(number, moved, page[moved], level)
        return number

    def _add(self, page: Page) -> int:
        self._memory.spend(size=sum(map(len, page)) if isinstance(page, dict) else 0)
        self._keep(number := self._first + len(self.made), page)
        return number

    def _keep(self, number: int, page: Page) -> None:
        self.made[number] = self._memory.known[PageAt(self._workspace_id, number)] = page
