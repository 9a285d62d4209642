/**
 * Check that time anchors (ASTP §16.3) are about this proof. Their RFC 3161 stamps are not
 * verified, so an anchor can fail a proof here, and never vouches for one.
 */

import { createHash } from "node:crypto";
import * as field from "./encoding.js";
import { type Digest, hash, raw } from "./encoding.js";
import { Tree } from "./merkle.js";
import type { Verification } from "./report.js";
import { leavesInOrder } from "./roots.js";
import { type Anchor, type InclusionProof, parse, type RecordProof, Uuid } from "./schema.js";

export function checkAnchors(proof: RecordProof | InclusionProof, report: Verification): void {
  const { seal } = proof;
  const members = "stored" in proof && proof.profile === "full" ? proof.stored : null;
  const ofSpine = members?.crystallization_anchors ?? [];
  if (proof.anchors.length + ofSpine.length === 0) return;

  for (const anchor of proof.anchors) {
    const matches =
      anchor.of === "seal" &&
      anchor.root === seal.episode_root_hash &&
      anchor.root_version === seal.spine_algorithm_version &&
      anchor.anchored_at === seal.sealed_at;
    if (!matches) report.failures.push("an anchor is for another root or time than this seal's");
  }

  const unseen = members && ofSpine.length > 0 ? leavesInOrder(members.segments).reverse() : [];
  const tree = new Tree();
  const bySequence = (a: Anchor, b: Anchor) =>
    a.crystallization_sequence - b.crystallization_sequence;
  for (const { of, root, crystallization_sequence: last } of ofSpine.toSorted(bySequence)) {
    for (let leaf = unseen.at(-1); leaf && leaf.index <= last; leaf = unseen.at(-1)) {
      tree.add(leaf.hash);
      unseen.pop();
    }
    if (of !== "crystallization" || root !== tree.root()) {
      report.failures.push(`the segments up to ${last} are not those that were anchored`);
    }
  }

  const episodeId = parse(Uuid, proof.episode_id, "episode_id");
  for (const anchor of [...proof.anchors, ...ofSpine]) {
    const imprint = createHash("sha256")
      .update(raw(anchorCommitment(episodeId, anchor)))
      .digest();
    if (!Buffer.from(anchor.receipt, "base64").includes(imprint)) {
      report.failures.push("an anchor's stamp is damaged, or is for something else");
    }
  }
  report.not_checked.push(
    "the anchors' time stamps: whether they are whole, who made them and when. " +
      "`intentlog verify --tsa-cert` checks those",
  );
}

export function anchorCommitment(episodeId: string, anchor: Anchor): Digest {
  return hash(
    "ANCHOR_COMMITMENT:v2:",
    field.uuid(episodeId),
    field.string("episode"),
    field.string(anchor.workspace),
    field.digest(anchor.root),
    field.uint(anchor.root_version),
    field.uint(anchor.crystallization_sequence),
    field.uint(anchor.logical_clock),
    field.timestamp(anchor.anchored_at),
  );
}
