"""The Merkle tree (ASTP §5.4) and its inclusion proofs (§9.2).

Nodes pair up from the left, and an odd one is carried up unchanged. A tree of n leaves is
therefore one perfect subtree for each set bit of n, and the roots of those subtrees, its
*frontier*, are all that an append needs.
"""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha3_256
from typing import NamedTuple, Self

from intentlog.protocol.generic.encoding import DIGEST_BYTES

_LEAF = b"TREE_LEAF:v2:"
_NODE = b"TREE_NODE:v2:"


def _leaf(leaf_hash: bytes) -> bytes:
    return sha3_256(_LEAF + leaf_hash).digest()


def _node(left: bytes, right: bytes) -> bytes:
    return sha3_256(_NODE + left + right).digest()


class Frontier(NamedTuple):
    leaf_count: int = 0
    peaks: tuple[bytes, ...] = ()  # Tallest first.

    def pack(self) -> bytes:
        return b"".join(self.peaks)

    def extend(self, leaf_hashes: Iterable[bytes]) -> "Frontier":
        count, peaks = self.leaf_count, list(self.peaks)
        for leaf_hash in leaf_hashes:
            # As in binary addition: each trailing 1 in the count is a peak to merge with.
            # `_leaf` and `_node` are written out, since a seal runs this loop for every segment.
            node, carry = sha3_256(_LEAF + leaf_hash).digest(), count
            while carry & 1:
                node = sha3_256(_NODE + peaks.pop() + node).digest()
                carry >>= 1
            peaks.append(node)
            count += 1
        return Frontier(count, tuple(peaks))

    def root(self) -> bytes:
        if not self.peaks:
            raise ValueError("a tree with no leaves has no root")
        node = self.peaks[-1]
        for peak in self.peaks[-2::-1]:
            node = _node(peak, node)
        return node


def append_leaf(leaf_count: int, packed: bytes, leaf_hash: bytes) -> tuple[bytes, bytes]:
    """Return a packed frontier with one more leaf, and its root. This is every append's work."""
    if len(packed) != leaf_count.bit_count() * DIGEST_BYTES:
        raise ValueError(f"{len(packed)} bytes are not the frontier of {leaf_count} leaves")
    # Climbing through the peaks both merges those that the new leaf completes, and finds the root.
    node, end = _leaf(leaf_hash), len(packed)
    while leaf_count & 1:
        node = sha3_256(_NODE + packed[end - DIGEST_BYTES : end] + node).digest()
        end -= DIGEST_BYTES
        leaf_count >>= 1
    frontier = packed[:end] + node
    while end:
        node = sha3_256(_NODE + packed[end - DIGEST_BYTES : end] + node).digest()
        end -= DIGEST_BYTES
    return frontier, node


def merkle_root(leaf_hashes: Iterable[bytes]) -> bytes:
    return Frontier().extend(leaf_hashes).root()


class InclusionProof(NamedTuple):
    leaf_index: int
    leaf_count: int
    leaf_hash: bytes
    siblings: tuple[bytes, ...]  # Leaf level first.
    root: bytes


def _sibling_spans(leaf_index: int, leaf_count: int) -> Iterator[range]:
    """Yield the leaves under each sibling on the way from a leaf to the root."""
    width = 1
    while width < leaf_count:
        start = ((leaf_index // width) ^ 1) * width
        if start < leaf_count:
            yield range(start, min(start + width, leaf_count))
        width *= 2


class Prover:
    """Make one leaf's inclusion proof from all the leaves in order, holding none of them."""

    def __init__(self, leaf_index: int, leaf_count: int) -> None:
        if not 0 <= leaf_index < leaf_count:
            raise ValueError(f"a tree of {leaf_count} leaves has no leaf {leaf_index}")
        self._leaf_index = leaf_index
        self._leaf_hash = b""
        self._whole = Frontier()
        self._siblings = dict.fromkeys(_sibling_spans(leaf_index, leaf_count), Frontier())

    def extend(self, leaf_hashes: Sequence[bytes]) -> Self:
        seen = self._whole.leaf_count
        if 0 <= self._leaf_index - seen < len(leaf_hashes):
            self._leaf_hash = leaf_hashes[self._leaf_index - seen]
        for span, frontier in self._siblings.items():
            within = leaf_hashes[max(span.start - seen, 0) : max(span.stop - seen, 0)]
            self._siblings[span] = frontier.extend(within)
        self._whole = self._whole.extend(leaf_hashes)
        return self

    def proof(self) -> InclusionProof:
        siblings = tuple(frontier.root() for frontier in self._siblings.values())
        count, root = self._whole.leaf_count, self._whole.root()
        return InclusionProof(self._leaf_index, count, self._leaf_hash, siblings, root)


def verify_inclusion(proof: InclusionProof) -> bool:
    """The path's shape comes from the index and the count, never from the prover."""
    if not 0 <= proof.leaf_index < proof.leaf_count:
        return False
    spans = list(_sibling_spans(proof.leaf_index, proof.leaf_count))
    if len(spans) != len(proof.siblings):
        return False
    node = _leaf(proof.leaf_hash)
    for span, sibling in zip(spans, proof.siblings, strict=True):
        node = _node(sibling, node) if span.start < proof.leaf_index else _node(node, sibling)
    return node == proof.root
