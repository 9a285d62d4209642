/** The canonical field encoding (ASTP §5.1.1): a one-byte type tag, then the value. */

import { createHash } from "node:crypto";

/** The document is not a well-formed proof. The message is a clause that says why. */
export class Malformed extends Error {}

/** 32 bytes, in lowercase hex. */
export type Digest = string;

const NULL = Buffer.of(0);

export function hash(...parts: (string | Uint8Array)[]): Digest {
  return parts.reduce((sum, part) => sum.update(part), createHash("sha3-256")).digest("hex");
}

export function raw(hex: string): Buffer {
  return Buffer.from(hex, "hex");
}

/** Hash a set of digests, in which neither order nor repeats count. */
export function hashSet(prefix: string, members: Digest[]): Digest {
  const distinct = [...new Set(members)].sort();
  return hash(prefix, length(distinct.length), raw(distinct.join("")));
}

export function string(value: string | null): Buffer {
  if (value === null) return NULL;
  const bytes = Buffer.from(value.normalize("NFC"));
  return tagged(2, length(bytes.length), bytes);
}

export function uint(value: number | null): Buffer {
  return value === null ? NULL : tagged(3, uint64(BigInt(value)));
}

export function uuid(value: string | null): Buffer {
  return value === null ? NULL : tagged(4, raw(value.replaceAll("-", "")));
}

/** It binds only whole milliseconds. */
export function timestamp(microseconds: bigint): Buffer {
  if (microseconds < 0n) throw new Malformed("a timestamp cannot be before 1970");
  return tagged(5, uint64(microseconds / 1000n));
}

export function digest(value: Digest | null): Buffer {
  return value === null ? NULL : tagged(6, raw(value));
}

export function boolean(value: boolean): Buffer {
  return Buffer.of(8, value ? 1 : 0);
}

function tagged(tag: number, ...parts: Buffer[]): Buffer {
  return Buffer.concat([Buffer.of(tag), ...parts]);
}

function length(value: number): Buffer {
  return uint64(BigInt(value)).subarray(4);
}

function uint64(value: bigint): Buffer {
  if (value < 0n) throw new Malformed("an unsigned field cannot be negative");
  const bytes = Buffer.alloc(8);
  bytes.writeBigUInt64BE(value);
  return bytes;
}
