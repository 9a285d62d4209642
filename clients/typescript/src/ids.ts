/** Parse and derive ids. */

import { createHash } from "node:crypto";
import { InvalidRequest } from "./errors.js";
import { PARTITIONS } from "./limits.js";
import type { NodeRef } from "./types.js";

export const NIL_UUID = "00000000-0000-0000-0000-000000000000";

const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/i;

export function parseId(value: unknown, what: string): string {
  if (typeof value !== "string" || !UUID.test(value)) {
    throw new InvalidRequest(`That is not ${what} id, which is a UUID. Nothing was done.`);
  }
  return value.toLowerCase();
}

export function nodeId(node: NodeRef): string {
  return parseId(typeof node === "string" ? node : node?.node_id, "a node");
}

export function partitionOf(episodeId: string): number {
  return Number(BigInt(`0x${episodeId.replaceAll("-", "")}`) % BigInt(PARTITIONS));
}

/** The id that the service gives to an intent with a key (RFC 9562, version 5). */
export function keyedId(namespace: string, key: string): string {
  const bytes = createHash("sha1")
    .update(namespace.replaceAll("-", ""), "hex")
    .update(key)
    .digest();
  bytes.writeUInt8((bytes.readUInt8(6) & 0x0f) | 0x50, 6);
  bytes.writeUInt8((bytes.readUInt8(8) & 0x3f) | 0x80, 8);
  return formatId(bytes);
}

/** Write the first 16 bytes as a UUID. */
export function formatId(bytes: Buffer): string {
  return bytes.toString("hex", 0, 16).replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}
