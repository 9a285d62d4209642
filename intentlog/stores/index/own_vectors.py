"""The sizes of the collections that hold writers' own vectors.

A collection takes vectors of one size. Padding with zeros changes no cosine, so a few sizes serve
every model, and no workspace can make the index grow a collection for each.
"""

from array import array
from collections.abc import Sequence

from intentlog.protocol.limits import DIMENSIONS_MAX

_SIZES = (64, 128, 256, 384, 512, 768, 1024, 1536, 2048, 3072, DIMENSIONS_MAX)


def size_for(vector: Sequence[float]) -> int:
    return next(size for size in _SIZES if size >= len(vector))


def padded(vector: Sequence[float]) -> Sequence[float]:
    return array("f", vector) + array("f", bytes(4 * (size_for(vector) - len(vector))))
