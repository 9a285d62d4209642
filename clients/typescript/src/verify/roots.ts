/** The hashes under a seal of version 2 or 3 (ASTP §4.8, §5.2, §5.7). */

import * as field from "./encoding.js";
import { type Digest, hash, hashSet, Malformed } from "./encoding.js";
import { merkleRoot } from "./merkle.js";
import type { ContextEntry, Members, Seal, Segment } from "./schema.js";

/** What an episode root binds, in the order in which it is hashed. Version 2 lacks the last. */
const COMPONENTS = [
  "spine_root",
  "signal_manifest_hash",
  "structural_manifest_hash",
  "exclusion_hash",
  "context_manifest_hash",
] as const;

export type Component = (typeof COMPONENTS)[number];

/** Return what this seal's episode root binds, having checked that the seal holds all of it. */
export function sealedComponents(seal: Seal): Map<Component, Digest> {
  const version = seal.spine_algorithm_version;
  if (seal.ordering_version !== 2 || seal.hash_version === 1) {
    throw new Malformed(`a version ${version} seal has ordering_version 2 and hash_version 2`);
  }
  const required = (name: Component | "episode_root_hash" | "capture_posture") => {
    const value = seal[name];
    if (value === null) throw new Malformed(`a version ${version} seal needs ${name}`);
    return value;
  };
  required("episode_root_hash");
  if (version === 3) required("capture_posture");
  const names = version === 3 ? COMPONENTS : COMPONENTS.slice(0, -1);
  return new Map(names.map((name) => [name, required(name)]));
}

export function components(members: Members, posture: string): Record<Component, Digest> {
  const entries = entryHashes(members.context_entries).sort();
  const contextRoot = entries.length > 0 ? merkleRoot(entries) : null;
  return {
    spine_root: merkleRoot(leavesInOrder(members.segments).map((leaf) => leaf.hash)),
    signal_manifest_hash: hashSet("SIGNAL_MANIFEST:v2:", members.signal_content_hashes),
    structural_manifest_hash: hashSet("STRUCTURAL_MANIFEST:v1:", members.structural_member_hashes),
    exclusion_hash: hashSet("EXCLUSION:v2:", members.excluded_content_hashes),
    context_manifest_hash: contextManifestHash(posture, entries.length, contextRoot),
  };
}

export function episodeRoot(episodeId: string, version: number, parts: Iterable<Digest>): Digest {
  return hash(`EPISODE_ROOT:v${version}:`, field.uuid(episodeId), ...[...parts].map(field.digest));
}

export function leafOf(segment: Segment): { index: number; hash: Digest } {
  const { node_id, schema_version, sequence_index: index } = segment;
  if (node_id === null || schema_version === null || index === null) {
    throw new Malformed("a segment needs its node_id, schema_version and sequence_index");
  }
  const leaf = hash(
    "LEAF_HASH:v2:",
    field.uuid(node_id),
    field.string(segment.node_type),
    field.string(schema_version),
    field.uint(index),
    field.digest(segment.content_hash),
    field.uuid(segment.parent_node_id),
  );
  return { index, hash: leaf };
}

export function leavesInOrder(segments: Segment[]): { index: number; hash: Digest }[] {
  const leaves = segments.map(leafOf).sort((a, b) => a.index - b.index);
  if (leaves.some((leaf, at) => leaf.index === leaves[at + 1]?.index)) {
    throw new Malformed("two segments have the same sequence index (G-3)");
  }
  return leaves;
}

export function entryHash(entry: ContextEntry, resolvesHash: Digest | null): Digest {
  const claims = [entry.content_hash, entry.verifiability_at_seal];
  const captured = entry.capture_state === "captured" && !claims.includes(null);
  const declared = isGap(entry) && !entry.salted && claims.every((claim) => claim === null);
  if (!captured && !declared) {
    throw new Malformed(
      `context entry ${entry.entry_id} is neither captured nor declared incomplete (G-41)`,
    );
  }
  return hash(
    "CONTEXT_ENTRY:v1:",
    field.uuid(entry.entry_id),
    field.uuid(entry.episode_id),
    field.string(entry.entry_type),
    field.string(entry.provided_to),
    field.timestamp(entry.provided_at),
    field.uint(entry.provided_before_sequence_index),
    field.string(entry.capture_state),
    field.digest(entry.content_hash),
    field.boolean(entry.salted),
    field.string(entry.verifiability_at_seal),
    field.string(entry.media_type),
    field.digest(entry.source_version_hash),
    field.digest(resolvesHash),
  );
}

/** An entry that fills a declared gap binds the hash of the entry that declared it. */
export function entryHashes(entries: ContextEntry[]): Digest[] {
  const declared = entries.filter((entry) => isGap(entry) && entry.resolves === null);
  const gaps = new Map(declared.map((entry) => [entry.entry_id, entryHash(entry, null)]));
  return entries.map((entry) => {
    const gap = entry.resolves === null ? null : gaps.get(entry.resolves);
    if (gap !== undefined) return entryHash(entry, gap);
    throw new Malformed(`context entry ${entry.entry_id} resolves no gap of its episode`);
  });
}

export function contextManifestHash(posture: string, count: number, root: Digest | null): Digest {
  return hash("CONTEXT_MANIFEST:v1:", field.string(posture), field.uint(count), field.digest(root));
}

function isGap(entry: ContextEntry): boolean {
  return entry.capture_state === "declared_incomplete";
}
