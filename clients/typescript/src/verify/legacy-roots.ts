/**
 * The hashes under a seal of version 0 or 1 (ASTP §5.3, §5.7.2). They are taken over hex text, and
 * the spine is a tree of bare content hashes.
 */

import { type Digest, hash, Malformed } from "./encoding.js";
import { merkleRoot } from "./merkle.js";
import type { Members, RecordProof } from "./schema.js";

export const COMPONENTS = ["spine_root", "signal_manifest_hash", "exclusion_hash"] as const;

const SEARCH_LEAVES_MAX = 200_000; // Over all the orders that are tried.

export function components(proof: RecordProof, members: Members, notChecked: string[]) {
  return {
    spine_root: spineRoot(proof, members, notChecked),
    signal_manifest_hash: hashSet("SIGNAL_MANIFEST:v1:", members.signal_content_hashes),
    exclusion_hash: hashSet("EXCLUSION:v1:", members.excluded_content_hashes),
  };
}

export function episodeRoot(parts: Iterable<Digest>): Digest {
  return hash("NODE:", ...parts);
}

function hashSet(prefix: string, members: Digest[]): Digest {
  return hash(prefix, [...new Set(members)].sort().join("|") || "EMPTY");
}

function treeRoot(values: Digest[]): Digest {
  return merkleRoot(values, {
    leaf: (value) => hash("LEAF:", value),
    node: (left, right) => hash("NODE:", left, right),
  });
}

function spineRoot(proof: RecordProof, members: Members, notChecked: string[]): Digest {
  const { spine_algorithm_version, ordering_version, spine_root: sealed } = proof.seal;
  const first = spine_algorithm_version === 1 ? [hash(proof.episode_id)] : [];
  const leaves = [...first, ...contentInOrder(members)];
  if (ordering_version === 2) return treeRoot(leaves);

  // Under ordering_version 1 the signals follow, in an order that no node records (§5.8.1).
  const { signal_content_hashes: signals, resolved_signal_order: claimed } = members;
  const reproduces = (order: Digest[]) => treeRoot([...leaves, ...order]) === sealed;
  if (claimed) {
    if (claimed.toSorted().join() === signals.toSorted().join() && reproduces(claimed)) {
      return sealed;
    }
    notChecked.push("resolved_signal_order, which does not reproduce the seal and was ignored");
  }
  if (reproduces(signals)) return sealed;
  const orders = signals.reduce((product, _, at) => product * (at + 1), 1);
  if (orders * (signals.length + leaves.length) > SEARCH_LEAVES_MAX) {
    notChecked.push("other orders of the signals, of which there are too many to try");
  } else if (permutations(signals).some(reproduces)) {
    return sealed;
  }
  return treeRoot([...leaves, ...signals]);
}

function contentInOrder({ segments }: Members): Digest[] {
  const byPosition = new Map<number, Digest>();
  for (const { sequence_index, leaf_index, content_hash } of segments) {
    const position = sequence_index ?? leaf_index;
    if (position !== null) byPosition.set(position, content_hash);
  }
  if (segments.length === 0 || byPosition.size !== segments.length) {
    throw new Malformed("a seal needs segments, each with a position of its own");
  }
  return [...byPosition].sort(([a], [b]) => a - b).map(([, digest]) => digest);
}

function permutations(items: Digest[]): Digest[][] {
  if (items.length === 0) return [[]];
  return items.flatMap((item, at) =>
    permutations(items.toSpliced(at, 1)).map((rest) => [item, ...rest]),
  );
}
