/**
 * The Merkle tree (ASTP §5.4) and its inclusion proofs (§9.2). Nodes pair up from the left, and an
 * odd one is carried up unchanged.
 */

import { type Digest, hash, Malformed, raw } from "./encoding.js";

export interface TreeHashes {
  leaf(value: Digest): Digest;
  node(left: Digest, right: Digest): Digest;
}

const VERSION_2: TreeHashes = {
  leaf: (value) => hash("TREE_LEAF:v2:", raw(value)),
  node: (left, right) => hash("TREE_NODE:v2:", raw(left + right)),
};

/** A tree that grows. It holds only the roots of its perfect subtrees, tallest first. */
export class Tree {
  readonly #hashes: TreeHashes;
  readonly #peaks: { root: Digest; leaves: number }[] = [];

  constructor(hashes = VERSION_2) {
    this.#hashes = hashes;
  }

  add(value: Digest): void {
    let peak = { root: this.#hashes.leaf(value), leaves: 1 };
    for (let last = this.#peaks.at(-1); last?.leaves === peak.leaves; last = this.#peaks.at(-1)) {
      this.#peaks.pop();
      peak = { root: this.#hashes.node(last.root, peak.root), leaves: 2 * peak.leaves };
    }
    this.#peaks.push(peak);
  }

  root(): Digest {
    if (this.#peaks.length === 0) throw new Malformed("a tree with no leaves has no root");
    const roots = this.#peaks.map((peak) => peak.root);
    return roots.reduceRight((right, left) => this.#hashes.node(left, right));
  }
}

export function merkleRoot(values: Digest[], hashes = VERSION_2): Digest {
  const tree = new Tree(hashes);
  for (const value of values) tree.add(value);
  return tree.root();
}

export interface MerklePath {
  leaf_index: number;
  leaf_count: number;
  /** Leaf level first. */
  siblings: Digest[];
}

/** The path's shape comes from the index and the count, never from the prover. */
export function isIncluded(leaf: Digest, path: MerklePath, root: Digest): boolean {
  let { leaf_index: index, leaf_count: width } = path;
  if (index < 0 || index >= width) return false;
  let node = VERSION_2.leaf(leaf);
  let used = 0;
  for (; width > 1; index = Math.floor(index / 2), width = Math.ceil(width / 2)) {
    const isRight = index % 2 === 1;
    if (!isRight && index === width - 1) continue;
    const sibling = path.siblings[used++];
    if (sibling === undefined) return false;
    node = isRight ? VERSION_2.node(sibling, node) : VERSION_2.node(node, sibling);
  }
  return used === path.siblings.length && node === root;
}
