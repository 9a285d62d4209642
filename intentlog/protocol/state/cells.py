"""What stands at a path. These are stored for ever, as MessagePack, and hold nobody's value."""

from typing import Any, Literal

import msgspec

from intentlog.protocol.state.paths import Path


class Said(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, tag=0, gc=False):
    """A value that a commit said, or the part of it at `inner`."""

    workspace_id: int
    clock: int
    position: int  # Among the commit's values.
    size: int  # Of the whole value's JSON, so that the cost of reading it is known beforehand.
    inner: Path = ()


class Fact(msgspec.Struct, frozen=True, array_like=True, tag=1):
    """A value that the service made out of ids, names and times. No erasure takes it."""

    clock: int
    value: Any


class Folder(msgspec.Struct, frozen=True, array_like=True, omit_defaults=True, tag=2):
    """A map, list or set that has been written into: its slots lie over the value `under` it.

    So a write names only its own path, and the other keys of that value can still be erased.
    """

    kind: Literal["map", "list", "set"] = "map"
    workspace_id: int = 0
    page: int = 0  # The first of the pages that hold its slots, or 0 if it has none.
    under: Said | Fact | None = None
    length: int = 0  # Of a list or a set, whose keys are positions.


Leaf = Said | Fact
Cell = Said | Fact | Folder


class Slot(msgspec.Struct, frozen=True, array_like=True):
    cell: Cell | None  # None hides a key of the value underneath.
    placed: int  # The clock at which this cell was put here, whole.
    changed: int  # The last clock at which it, or anything in it, was written.


Page = dict[str, Slot] | list[int]  # Slots by key, or further pages by a digit of the key's hash.
Edit = tuple[Path, Cell | None]

encode = msgspec.msgpack.Encoder().encode
page_from = msgspec.msgpack.Decoder(Page).decode
edits_from = msgspec.msgpack.Decoder(list[Edit]).decode


def part_of(leaf: Leaf, key: str) -> Leaf:
    if isinstance(leaf, Said):
        return Said(leaf.workspace_id, leaf.clock, leaf.position, leaf.size, (*leaf.inner, key))
    return Fact(leaf.clock, leaf.value[int(key) if isinstance(leaf.value, list) else key])
