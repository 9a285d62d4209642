/** Check a root, its signature and its witnesses against what the caller trusts. */

import { InvalidRequest } from "../generated/errors.js";
import { Malformed } from "./encoding.js";
import type { Verification } from "./report.js";
import { type InclusionProof, parse, type RecordProof, Uuid } from "./schema.js";
import { type SealedRoot, signatureError, witnessError } from "./signatures.js";

type Proof = RecordProof | InclusionProof;
type Given = string | readonly string[] | undefined;

export interface TrustOptions {
  /** Public keys, in hex. One of them must have signed the seal. */
  trust?: Given;
  /** Public keys, in hex. Each of them must have witnessed the root. */
  witnesses?: Given;
  /** The episode root must be one of these. */
  root?: Given;
}

export class Trust {
  readonly #signers: Set<string>;
  readonly #witnesses: Set<string>;
  readonly #roots: Set<string>;

  /** A bad option is the caller's mistake, and not the proof's, so this throws. */
  constructor({ trust, witnesses, root, ...others }: TrustOptions) {
    const [unknown] = Object.keys(others);
    if (unknown !== undefined) {
      throw new InvalidRequest(
        `This verifier takes trust, witnesses and root, and cannot check \`${unknown}\`. Nothing ` +
          "was checked. For a time-stamp authority, use `intentlog verify --tsa-cert`.",
      );
    }
    this.#signers = hexValues("trust", trust);
    this.#witnesses = hexValues("witnesses", witnesses);
    this.#roots = hexValues("root", root);
  }

  get isEmpty(): boolean {
    return this.#signers.size + this.#witnesses.size + this.#roots.size === 0;
  }

  /** Call it once the proof's hashes have been checked. */
  check(proof: Proof, report: Verification): void {
    this.#checkRoot(proof, report);
    this.#checkSignature(proof, report);
    this.#checkWitnesses(proof, report);
  }

  #checkRoot({ seal }: Proof, { failures, recomputed, vouched }: Verification): void {
    const root = seal.episode_root_hash ?? "missing";
    if (this.#roots.size > 0 && !this.#roots.has(root)) {
      failures.push(`its episode root is ${root}, which is not the expected one`);
    } else if (
      !this.isEmpty &&
      failures.length === 0 &&
      !recomputed.includes("episode_root_hash")
    ) {
      // Otherwise a real root, and whoever signed it, would stand for made-up components.
      failures.push("the seal lacks a part of its episode root, so nothing ties the two");
    } else if (this.#roots.size > 0) {
      vouched.push("its episode root is the expected one");
    }
  }

  #checkSignature(proof: Proof, report: Verification): void {
    const { signature: signed, agent } = proof;
    const { failures, not_checked } = report;
    if (!signed) {
      if (this.#signers.size === 0) not_checked.push("the signer, since the seal is not signed");
      else failures.push("the seal is not signed, so no trusted key signed this root");
      if (agent || proof.predecessor_id) {
        not_checked.push("the agent and predecessor, which only a signature binds");
      }
      return;
    }
    const { leaf_count: leafCount, closed_at: closedAt } = proof.seal;
    if (agent === null || leafCount === null || closedAt === null) {
      throw new Malformed("a signed proof needs its agent, leaf_count and closed_at");
    }
    const { public_key: key, audit } = signed;
    const why = signatureError(sealedRoot(proof), { agent, leafCount, closedAt }, signed);
    if (why) {
      failures.push(why);
    } else if (proof.predecessor_id !== signed.predecessor_id) {
      failures.push("predecessor_id is not the one that was signed");
    } else if (this.#signers.size === 0) {
      not_checked.push(`the signer: the key ${key} signed, but none was given to trust`);
    } else if (!this.#signers.has(key)) {
      failures.push(`this root is signed by the key ${key}, which is not a trusted one`);
    } else {
      const what = audit ? "this root and its audit chain" : "this root";
      const when = new Date(Number(signed.signed_at / 1000n)).toISOString();
      report.vouched.push(`the trusted key ${key} signed ${what} at ${when}`);
      report.signed_audit_records = audit?.record_count ?? 0;
      if (audit) return;
      not_checked.push(
        "speakers, metadata and the audit chain: this seal was signed at format level 1, " +
          "which covers none of them",
      );
    }
  }

  #checkWitnesses(proof: Proof, { failures, vouched, not_checked }: Verification): void {
    const names = new Map<string, string>(); // Of the valid ones, by key.
    for (const record of proof.witnesses) {
      const name = JSON.stringify(record.witness_id);
      const why = witnessError(sealedRoot(proof), proof.agent, record);
      if (why) failures.push(`the witness ${name} is not valid: ${why} (G-12)`);
      else names.set(record.public_key, name);
    }
    for (const key of this.#witnesses) {
      if (names.has(key)) vouched.push(`the key ${key} witnessed it, as ${names.get(key)}`);
      else failures.push(`the key ${key} is not among this root's valid witnesses`);
    }
    if ([...names.keys()].some((key) => !this.#witnesses.has(key))) {
      not_checked.push("who holds the keys of the valid witnesses that were not given to trust");
    }
  }
}

function sealedRoot({ episode_id, seal }: Proof): SealedRoot {
  const { episode_root_hash: root, spine_algorithm_version: version } = seal;
  if (root === null) throw new Malformed("signatures and witnesses need an episode_root_hash");
  return { episodeId: parse(Uuid, episode_id, "episode_id"), root, version };
}

function hexValues(option: string, given: Given = []): Set<string> {
  const values = [given].flat().map((value) => String(value).trim().toLowerCase());
  if (values.every((value) => /^[0-9a-f]{64}$/.test(value))) return new Set(values);
  throw new InvalidRequest(`Each value of \`${option}\` is 64 hex digits. Nothing was checked.`);
}
