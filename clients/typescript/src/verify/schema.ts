/**
 * The shapes of proofs, for every seal version that ASTP has had. They are wider than the API's,
 * since a proof may come from another implementation. Hex and UUIDs come out in lowercase.
 */

import * as v from "valibot";
import { Malformed } from "./encoding.js";

export const RECORD_FORMAT = "astp-proof-of-record/1";
export const INCLUSION_FORMAT = "intentlog-inclusion-proof/1";

const WITNESSES_MAX = 64;
const RECEIPT_BYTES_MAX = 32 << 10;
const UUID = /^(?:[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-f]{32})$/i;
const INSTANT = /^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:\.(\d+))?(Z|[+-]\d\d:?\d\d)$/i;

/** UTF-8 would turn every lone surrogate into the same bytes, so two texts would hash alike. */
const text = (charsMax: number) =>
  v.pipe(
    v.string(),
    v.check((s) => s.length <= 2 * charsMax && [...s].length <= charsMax && s.isWellFormed()),
  );
const hex = (pattern: RegExp) => v.pipe(v.string(), v.regex(pattern), v.toLowerCase());
const orNull = <S extends v.GenericSchema>(schema: S) => v.optional(v.nullable(schema), null);
const listOf = <S extends v.GenericSchema>(schema: S) => v.optional(v.array(schema), () => []);

const Text = text(1024);
const Name = v.pipe(text(256), v.nonEmpty(), v.excludes("\0"));
const Hex = hex(/^[0-9a-f]{64}$/i);
const SignatureHex = hex(/^[0-9a-f]{128}$/i);
// Any short hex, so that a bad signature is named as that, and not as a malformed record.
const ClaimedHex = v.optional(hex(/^[0-9a-f]{0,256}$/i), "");
const Integer = v.pipe(v.number(), v.safeInteger());
const Count = v.pipe(Integer, v.minValue(0));

export const Uuid = v.pipe(
  hex(UUID),
  v.transform((id) => id.replace(/^(\w{8})(\w{4})(\w{4})(\w{4})/, "$1-$2-$3-$4-")),
);

/** In microseconds since 1970. */
export const Instant = v.pipe(v.string(), v.transform(microseconds), v.bigint());

function microseconds(instant: string): bigint | undefined {
  const [, date, time, fraction = "", zone = ""] = INSTANT.exec(instant) ?? [];
  const local = Date.parse(`${date}T${time}Z`);
  // `Date.parse` takes February 30 for a day in March.
  if (Number.isNaN(local) || !new Date(local).toISOString().startsWith(`${date}T${time}`)) {
    return undefined;
  }
  const ms = Date.parse(`${date}T${time}${zone.toUpperCase()}`);
  if (Number.isNaN(ms)) return undefined;
  return BigInt(ms) * 1000n + (BigInt(fraction.slice(0, 7).padEnd(7, "0")) + 5n) / 10n;
}

const Seal = v.object({
  spine_root: Hex,
  // A record from before these identifiers existed is version 1 (§5.8).
  spine_algorithm_version: v.optional(v.picklist([0, 1, 2, 3]), 1),
  ordering_version: v.optional(v.picklist([1, 2]), 1),
  hash_version: orNull(v.picklist([1, 2])),
  signal_manifest_hash: orNull(Hex),
  structural_manifest_hash: orNull(Hex),
  exclusion_hash: orNull(Hex),
  context_manifest_hash: orNull(Hex),
  episode_root_hash: orNull(Hex),
  capture_posture: orNull(Text),
  leaf_count: orNull(Integer),
  context_entry_count: orNull(Integer),
  closed_at: orNull(Instant),
  sealed_at: orNull(Instant),
});

export const Segment = v.object({
  content_hash: Hex,
  sequence_index: orNull(Integer),
  leaf_index: orNull(Integer),
  node_id: orNull(Uuid),
  schema_version: orNull(Text),
  node_type: v.optional(Text, "segment"),
  parent_node_id: orNull(Uuid),
});

export const ContextEntry = v.object({
  entry_id: Uuid,
  episode_id: Uuid,
  entry_type: Text,
  provided_to: Text,
  provided_at: Instant,
  capture_state: Text,
  salted: v.optional(v.boolean(), false),
  provided_before_sequence_index: orNull(Integer),
  content_hash: orNull(Hex),
  verifiability_at_seal: orNull(Text),
  media_type: orNull(Text),
  source_version_hash: orNull(Hex),
  resolves: orNull(Uuid),
  resolves_entry_hash: orNull(Hex), // Only where the resolved entry is not shown.
});

const Signature = v.object({
  workspace: Name,
  predecessor_id: v.nullable(Uuid),
  predecessor_root: v.nullable(Hex),
  signed_at: Instant,
  key_version: Count,
  derivation_version: Count,
  scheme: v.literal("ed25519"),
  public_key: Hex,
  seal_public_key: Hex,
  signature: SignatureHex,
  seal_signature: SignatureHex,
  audit: orNull(v.object({ record_count: Count, record_hash: Hex, signature: SignatureHex })),
});

export const Witness = v.object({
  witness_id: Name,
  node_id: Uuid,
  node_type: Name,
  root: Hex,
  root_version: Count,
  sequence_index: Count,
  logical_clock: Count,
  witnessed_at: Instant,
  role: v.picklist(["REVIEWER", "AUDITOR", "SEAL_WITNESS", "CHAIN_ANCHOR", "CUSTOM"]),
  role_detail: orNull(Name),
  commitment_hash: ClaimedHex,
  signature_scheme: v.optional(Name, "ed25519"),
  signature: ClaimedHex,
  public_key: ClaimedHex,
  public_key_fingerprint: ClaimedHex,
});

export const Anchor = v.object({
  of: v.picklist(["seal", "crystallization"]),
  workspace: Name,
  root: Hex,
  root_version: Count,
  crystallization_sequence: Count,
  logical_clock: Count,
  anchored_at: Instant,
  receipt: v.pipe(
    v.optional(v.string(), ""),
    v.maxLength(4 * Math.ceil(RECEIPT_BYTES_MAX / 3)),
    v.base64(),
  ),
});

const Members = v.object({
  segments: v.array(Segment),
  signal_content_hashes: listOf(Hex),
  excluded_content_hashes: listOf(Hex),
  structural_member_hashes: listOf(Hex),
  context_entries: listOf(ContextEntry),
  resolved_signal_order: orNull(v.array(Hex)),
  crystallization_anchors: listOf(Anchor),
});

/** The seal, and what intentlog adds to it. */
const evidence = {
  seal: Seal,
  agent: orNull(Text),
  predecessor_id: orNull(Uuid),
  signature: orNull(Signature),
  witnesses: v.pipe(listOf(Witness), v.maxLength(WITNESSES_MAX)),
  anchors: listOf(Anchor),
};

export const RecordProof = v.object({
  format: v.literal(RECORD_FORMAT),
  profile: v.picklist(["full", "attested"]),
  episode_id: Text, // Before version 2, it need not be a UUID.
  stored: orNull(Members),
  ...evidence,
});

export const InclusionProof = v.object({
  episode_id: Uuid,
  proof: v.object({
    leaf_index: Integer,
    leaf_count: Integer,
    leaf_hash: Hex,
    siblings: v.array(Hex),
    spine_root: orNull(Hex),
    context_tree_root: orNull(Hex),
  }),
  segment: orNull(Segment),
  context_entry: orNull(ContextEntry),
  ...evidence,
});

export type Anchor = v.InferOutput<typeof Anchor>;
export type ContextEntry = v.InferOutput<typeof ContextEntry>;
export type InclusionProof = v.InferOutput<typeof InclusionProof>;
export type Members = v.InferOutput<typeof Members>;
export type RecordProof = v.InferOutput<typeof RecordProof>;
export type Seal = v.InferOutput<typeof Seal>;
export type Segment = v.InferOutput<typeof Segment>;
export type Signature = v.InferOutput<typeof Signature>;
export type Witness = v.InferOutput<typeof Witness>;

export function parse<S extends v.GenericSchema>(
  schema: S,
  value: unknown,
  name = "the document",
): v.InferOutput<S> {
  const result = v.safeParse(schema, value, { abortEarly: true });
  if (result.success) return result.output;
  throw new Malformed(`${v.getDotPath(result.issues[0]) ?? name} is missing or not valid`);
}
