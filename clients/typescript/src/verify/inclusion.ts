/** Check that one segment or context entry is under a seal (ASTP §9.2). */

import { type Digest, Malformed } from "./encoding.js";
import { isIncluded } from "./merkle.js";
import type { Verification } from "./report.js";
import {
  type Component,
  contextManifestHash,
  entryHash,
  episodeRoot,
  leafOf,
  sealedComponents,
} from "./roots.js";
import type { InclusionProof } from "./schema.js";

interface Member {
  leaf: Digest;
  episodeId: string;
  treeRoot: Digest;
  sealedCount: number | null;
  /** The part of the episode root that binds its tree, and what that part comes to. */
  component: [Component, Digest];
}

export function checkInclusion(document: InclusionProof, report: Verification): void {
  const { seal, proof: path, episode_id } = document;
  const version = seal.spine_algorithm_version;
  report.profile = "inclusion";
  report.episode_root_hash = seal.episode_root_hash;
  if (version < (document.context_entry ? 3 : 2)) {
    throw new Malformed(`a version ${version} seal has no such proofs`);
  }
  const parts = sealedComponents(seal);
  const { leaf, episodeId, treeRoot, sealedCount, component } = memberOf(document, report);
  const countAgrees = sealedCount === null || sealedCount === path.leaf_count;
  const checks = {
    leaf_hash: leaf === path.leaf_hash && episodeId === episode_id,
    "the path": countAgrees && isIncluded(leaf, path, treeRoot),
    [component[0]]: component[1] === parts.get(component[0]),
    episode_root_hash: episodeRoot(episode_id, version, parts.values()) === seal.episode_root_hash,
  };
  for (const [name, holds] of Object.entries(checks)) {
    if (holds) report.recomputed.push(name);
    else report.failures.push(`${name} does not come to what the proof says`);
  }
  report.not_checked.push(
    "the episode's other members, which this proof withholds",
    "content, of which a proof holds only the hash",
    "the times, and the seal's counts and capture posture where this path does not use them",
  );
}

function memberOf(document: InclusionProof, report: Verification): Member {
  const { seal, segment, context_entry: entry, proof: path } = document;
  if (segment && !entry && path.spine_root) {
    report.not_checked.push("leaf_count, which only a full proof shows");
    return {
      leaf: leafOf(segment).hash,
      episodeId: segment.parent_node_id ?? document.episode_id,
      treeRoot: path.spine_root,
      sealedCount: seal.leaf_count,
      component: ["spine_root", path.spine_root],
    };
  }
  if (!entry || segment || !path.context_tree_root) {
    throw new Malformed("it needs one segment or one context entry, with the root of its tree");
  }
  if ((entry.resolves === null) !== (entry.resolves_entry_hash === null)) {
    throw new Malformed("an entry that resolves another needs that one's hash");
  }
  if (entry.resolves) {
    report.not_checked.push("the id of the entry that it resolves; its hash is bound");
  }
  const treeRoot = path.context_tree_root;
  const manifest = contextManifestHash(seal.capture_posture ?? "", path.leaf_count, treeRoot);
  return {
    leaf: entryHash(entry, entry.resolves_entry_hash),
    episodeId: entry.episode_id,
    treeRoot,
    sealedCount: seal.context_entry_count,
    component: ["context_manifest_hash", manifest],
  };
}
