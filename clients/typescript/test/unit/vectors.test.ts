/** The verifier against ASTP's published vectors and proofs. */

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { InvalidRequest, verifyProof } from "../../src/index.js";
import { anchorCommitment } from "../../src/verify/anchors.js";
import * as field from "../../src/verify/encoding.js";
import { isIncluded, merkleRoot } from "../../src/verify/merkle.js";
import { contextManifestHash, entryHashes, leafOf } from "../../src/verify/roots.js";
import * as schema from "../../src/verify/schema.js";
import { witnessError } from "../../src/verify/signatures.js";
import { fromPytest } from "../support/env.js";

const ASTP = fromPytest("ASTP_SOURCE");
const read = (...path: string[]) => JSON.parse(readFileSync(join(ASTP, ...path), "utf8"));
const seals = read("vectors/5.0.0/seal-constructions.json");
const context = read("vectors/6.0.0/context-commitment.json");
const proofs = readdirSync(join(ASTP, "docs/proofs"))
  .filter((name) => name.endsWith(".json"))
  .map((name) => read("docs/proofs", name));

test("the encoding of each type of field that a proof has", () => {
  const instant = (text: string) => field.timestamp(schema.parse(schema.Instant, text));
  const ours = {
    NULL: field.string(null),
    STRING_segment: field.string("segment"),
    UINT_6: field.uint(6),
    UUID_episode: field.uuid(seals.episode_id),
    "TIMESTAMP_2026-01-01T00:00:00.123Z": instant("2026-01-01T00:00:00.123999Z"),
    "TIMESTAMP_same_instant_at_-08:00": instant("2025-12-31T16:00:00.123-08:00"),
    "HASH_of_leaf-0": field.digest(seals.segments[0].content_hash),
    BOOL_true: field.boolean(true),
    BOOL_false: field.boolean(false),
  };
  for (const [name, bytes] of Object.entries(ours)) {
    assert.equal(bytes.toString("hex"), seals.field_encoding[name], name);
  }
  assert.deepEqual(
    ["\u00e9", "e\u0301"].map((text) => field.string(text).toString("hex")),
    seals.field_encoding.STRING_nfc_e_acute_composed_equals_decomposed,
  );
});

test("leaf hashes and spine roots", () => {
  const leaves = seals.segments.map((segment: { leaf_hash_v2: string }) => {
    assert.equal(leafOf(schema.parse(schema.Segment, segment)).hash, segment.leaf_hash_v2);
    return segment.leaf_hash_v2;
  });
  assert.equal(leaves.length, 7);
  for (const [count, root] of Object.entries(seals.spine_root_sav2)) {
    assert.equal(merkleRoot(leaves.slice(0, Number(count))), root);
  }
});

for (const name of ["leaf_3_of_7", "leaf_6_of_7_unpaired_path", "leaf_0_of_1"]) {
  test(`the inclusion proof ${name} holds at its own index only`, () => {
    const path = seals.inclusion_proofs_v2[name];
    const leaf = seals.segments[path.leaf_index].leaf_hash_v2;
    const holds = (change: object) => isIncluded(leaf, { ...path, ...change }, path.spine_root);
    const indexes = [-1, 0, 1, 2, 3, 4, 5, 6, 7].filter((leaf_index) => holds({ leaf_index }));
    assert.deepEqual(indexes, [path.leaf_index]);
    assert.ok(!holds({ siblings: [...path.siblings, path.spine_root] }));
  });
}

test("context entries and their manifests", () => {
  const entries = context.entries.map((one: object) => schema.parse(schema.ContextEntry, one));
  const hashes = entryHashes(entries);
  const pinned = context.entries.map((one: { entry_hash: string }) => one.entry_hash);
  assert.deepEqual(hashes, pinned);
  const root = merkleRoot(hashes.sort());
  const manifests = context.context_manifest_v1;
  assert.equal(root, context.context_tree_v1.root_seven_entries);
  assert.equal(contextManifestHash("all_external", 7, root), manifests.all_external_seven);
  assert.equal(contextManifestHash("none", 0, null), manifests.empty_none);
});

test("the published seal of version 3 is recomputed from the published members", () => {
  const structural = Object.entries(seals.structural_members)
    .filter(([name]) => /_v2$/.test(name) && !/^hitl_(context|resolution)_v2$/.test(name))
    .map(([, digest]) => digest);
  const proof = {
    format: schema.RECORD_FORMAT,
    profile: "full",
    episode_id: seals.episode_id,
    seal: context.episode_root_v3.seal_record,
    stored: {
      segments: seals.segments,
      signal_content_hashes: [...seals.signals, ...seals.signals].reverse(),
      structural_member_hashes: structural,
      context_entries: context.entries,
    },
  };
  const report = verifyProof(proof, { root: context.episode_root_v3.seven_entries_declared_only });
  assert.deepEqual([report.failures, report.verified, report.recomputed.length], [[], true, 6]);
});

test("witness records and the anchor commitment", () => {
  const { witness_records, anchor_inputs, anchor_commitment_v2 } = seals.witness_and_anchor_v2;
  const sealed = { episodeId: seals.episode_id, root: anchor_inputs.root, version: 2 };
  assert.equal(witness_records.length, 2);
  for (const given of witness_records) {
    const record = schema.parse(schema.Witness, given);
    assert.equal(witnessError(sealed, "author", record), undefined);
    assert.match(String(witnessError(sealed, record.witness_id, record)), /own author/);
  }
  const anchor = { ...anchor_inputs, of: "seal", workspace: anchor_inputs.workspace_id };
  const commitment = anchorCommitment(seals.episode_id, schema.parse(schema.Anchor, anchor));
  assert.equal(commitment, anchor_commitment_v2);
});

test("each published proof is ok, and is verified only against its own root", () => {
  assert.equal(proofs.length, 7);
  for (const proof of proofs) {
    const recorded = Object.keys(proof.seal).filter(
      (k) => proof.seal[k] && /_(hash|root)$/.test(k),
    );
    const { failures, verified, recomputed } = verifyProof(proof);
    assert.deepEqual([failures, verified, recomputed.sort()], [[], false, recorded.sort()]);
    const root = proof.seal.episode_root_hash;
    if (root) assert.ok(verifyProof(proof, { root }).verified);
    assert.ok(!verifyProof(proof, { root: "0".repeat(64) }).ok);
  }
});

test("what the verifier cannot check is never passed over", () => {
  const [proof] = proofs;
  for (const options of [{ authority: "a certificate" }, { witness: "typo" }, { trust: "" }]) {
    assert.throws(() => verifyProof(proof, options as object), InvalidRequest);
  }
  assert.equal(verifyProof(proof, { trust: [] }).verified, false);
  for (const other of [null, 7, JSON.stringify(proof), { ...proof, format: "newer/2" }]) {
    assert.match(verifyProof(other).failures.join(), /^nothing was checked/);
  }
});
