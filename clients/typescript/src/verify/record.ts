/** Recompute the roots of a proof of record. */

import { type Digest, Malformed } from "./encoding.js";
import * as legacy from "./legacy-roots.js";
import type { Verification } from "./report.js";
import { type Component, components, episodeRoot, sealedComponents } from "./roots.js";
import { type Members, parse, type RecordProof, type Seal, Uuid } from "./schema.js";

export function checkRecord(proof: RecordProof, report: Verification): void {
  const { seal } = proof;
  const version = seal.spine_algorithm_version;
  report.profile = proof.profile;
  report.episode_root_hash = seal.episode_root_hash;
  if (seal.sealed_at !== null && seal.closed_at !== null && seal.sealed_at < seal.closed_at) {
    report.failures.push("sealed_at is before closed_at (G-40)");
  }

  const names = version < 2 ? legacy.COMPONENTS : [...sealedComponents(seal).keys()];
  const source = proof.profile === "full" ? recompute(proof, report) : seal;
  const parts = names.flatMap((name) => source[name] ?? []);
  for (const name of names) {
    const value = source[name];
    if (value && proof.profile === "full") compare(name, value, seal, report);
    else if (value) report.not_checked.push(`${name}, whose members this profile withholds`);
  }
  if (proof.profile === "attested") {
    report.not_checked.push("the capture posture and the counts, which take the members");
  }
  if (parts.length === names.length) {
    const root =
      version < 2
        ? legacy.episodeRoot(parts)
        : episodeRoot(parse(Uuid, proof.episode_id, "episode_id"), version, parts);
    compare("episode_root_hash", root, seal, report);
  }
  report.not_checked.push("the title and the times, which no root binds");
}

function recompute(proof: RecordProof, report: Verification): Partial<Record<Component, Digest>> {
  const { seal, stored } = proof;
  if (!stored) throw new Malformed("a full proof needs `stored`");
  const found =
    seal.spine_algorithm_version < 2
      ? legacy.components(proof, stored, report.not_checked)
      : components(stored, seal.capture_posture ?? "");
  checkLists(seal, stored, report);
  return found;
}

function compare(
  name: Component | "episode_root_hash",
  found: Digest,
  seal: Seal,
  report: Verification,
): void {
  const sealed = seal[name];
  if (sealed === null) report.not_checked.push(`${name}, which this seal is too old to record`);
  else if (sealed === found) report.recomputed.push(name);
  else report.failures.push(`${name} is sealed as ${sealed} but comes to ${found}`);
}

function checkLists(seal: Seal, members: Members, report: Verification): void {
  const { segments, context_entries: entries, structural_member_hashes: structural } = members;
  const version = seal.spine_algorithm_version;
  for (const [name, listed] of [
    ["leaf_count", segments.length],
    ["context_entry_count", entries.length],
  ] as const) {
    if (seal[name] !== null && seal[name] !== listed) {
      report.failures.push(`${name} is ${seal[name]}, but the proof lists ${listed}`);
    }
  }
  report.not_checked.push("content, of which a proof holds only the hashes");
  const attested = entries.filter((entry) => entry.verifiability_at_seal === "attested").length;
  if (attested) report.not_checked.push(`attested context entries (${attested}): no copy was kept`);
  for (const [what, count, boundSince] of [
    ["the segments' identities", segments.length, 2],
    ["the structural members", structural.length, 2],
    ["the context entries", entries.length, 3],
  ] as const) {
    if (count > 0 && version < boundSince) {
      report.not_checked.push(`${what}, which a version ${version} seal does not bind`);
    }
  }
}
