/** The Ed25519 signatures of a deployment, and of a witness (ASTP §16.4). */

import { createPublicKey, verify } from "node:crypto";
import * as field from "./encoding.js";
import { type Digest, hash, raw } from "./encoding.js";
import type { Signature, Witness } from "./schema.js";

// Added to `derivation_version` if the audit chain was signed too, so that removing that shows.
const WITH_AUDIT = 1000;

export interface SealedRoot {
  episodeId: string;
  root: Digest;
  version: number;
}

/** Return why a seal's signature is not valid, if it is not. */
export function signatureError(
  { episodeId, root, version }: SealedRoot,
  sealed: { agent: string; leafCount: number; closedAt: bigint },
  signed: Signature,
): string | undefined {
  const statement = hash(
    "INTENTLOG_SEAL:v1:",
    field.uuid(episodeId),
    field.string(sealed.agent),
    field.digest(root),
    field.uint(version),
    field.uint(sealed.leafCount),
    field.timestamp(sealed.closedAt),
    field.string(signed.workspace),
    field.uuid(signed.predecessor_id),
    field.digest(signed.predecessor_root),
    field.timestamp(signed.signed_at),
    field.uint(signed.key_version),
    field.uint(signed.derivation_version),
    field.digest(signed.public_key),
    field.digest(signed.seal_public_key),
  );
  for (const [whose, key, signature] of [
    ["deployment's", signed.public_key, signed.signature],
    ["seal key's", signed.seal_public_key, signed.seal_signature],
  ] as const) {
    if (!isSignedBy(key, statement, signature)) {
      return (
        `the ${whose} signature does not verify under the key ${key}: the signature was ` +
        "changed, or the root, or something else that it covers"
      );
    }
  }
  const { audit } = signed;
  if (!audit) {
    return signed.derivation_version >= WITH_AUDIT
      ? "this seal was signed together with its audit chain, and that part was removed"
      : undefined;
  }
  const auditStatement = hash(
    "INTENTLOG_SEAL_AUDIT:v1:",
    field.digest(statement),
    field.uint(audit.record_count),
    field.digest(audit.record_hash),
  );
  return isSignedBy(signed.public_key, auditStatement, audit.signature)
    ? undefined
    : `the audit chain's signature does not verify under the key ${signed.public_key}`;
}

/** Return the first condition of G-12 that a witness's record fails. */
export function witnessError(
  { episodeId, root, version }: SealedRoot,
  author: string | null,
  record: Witness,
): string | undefined {
  const commitment = hash(
    "WITNESS_COMMITMENT:v2:",
    field.string(record.witness_id),
    field.uuid(record.node_id),
    field.string(record.node_type),
    field.digest(record.root),
    field.uint(record.root_version),
    field.uint(record.sequence_index),
    field.uint(record.logical_clock),
    field.timestamp(record.witnessed_at),
    field.string(record.role),
    field.string(record.role_detail),
  );
  const { public_key: key } = record;
  const conditions: [boolean, string][] = [
    [commitment === record.commitment_hash, "its commitment does not recompute from its fields"],
    [key.length === 64, "its public key is not 32 bytes in hex"],
    [hash(raw(key)) === record.public_key_fingerprint, "its fingerprint is not its public key's"],
    [record.signature_scheme === "ed25519", "its signature scheme is not ed25519"],
    [isSignedBy(key, commitment, record.signature), "its signature does not verify"],
    [record.witness_id.normalize() !== author?.normalize(), "it is the episode's own author"],
    [record.node_id === episodeId && record.node_type === "episode", "it witnesses another node"],
    [record.root === root && record.root_version === version, "it witnesses another root"],
  ];
  return conditions.find(([holds]) => !holds)?.[1];
}

function isSignedBy(publicKey: string, digest: Digest, signature: string): boolean {
  // Node drops an odd last digit of hex without a word.
  if (publicKey.length !== 64 || signature.length !== 128) return false;
  const jwk = { kty: "OKP", crv: "Ed25519", x: raw(publicKey).toString("base64url") };
  return verify(null, raw(digest), createPublicKey({ key: jwk, format: "jwk" }), raw(signature));
}
