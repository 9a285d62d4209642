/** Encode a write, and refuse one that could make a whole request fail. */

import { randomUUID } from "node:crypto";
import { bytesOf } from "./content.js";
import { InvalidRequest, TooLarge } from "./errors.js";
import { keyedId, NIL_UUID } from "./ids.js";
import { plainJson } from "./json.js";
import { CONTENT_BYTES_MAX, INTENT_BYTES_MAX } from "./limits.js";
import type { Content, Operation } from "./types.js";

const WIRE_VERSION = 1;
const ORDER_BYTES_MAX = 112; // What `order` adds to an intent.

export interface EncodedIntent {
  intentId: string;
  episodeId: string;
  /** Its JSON without `order`, which can differ from one copy to the next. */
  json: string;
  ordered: boolean;
  content: Buffer;
  bytes: number;
}

export function encodeIntent(
  episodeId: string,
  op: Operation,
  given: Content,
  key: string | undefined,
): EncodedIntent {
  if (key !== undefined && typeof key !== "string") {
    throw new InvalidRequest("A key is a string. Nothing was written.");
  }
  const opens = op.kind === "open";
  const intentId = key === undefined ? randomUUID() : keyedId(opens ? NIL_UUID : episodeId, key);
  const name = key === undefined ? { id: intentId } : { key };
  const json = plainJson({ v: WIRE_VERSION, episode: episodeId, op, ...name, time_ms: Date.now() });
  const content = bytesOf(given);
  const jsonBytes = Buffer.byteLength(json);
  checkSize("content", content.length, CONTENT_BYTES_MAX);
  checkSize("intent with its metadata", jsonBytes + ORDER_BYTES_MAX, INTENT_BYTES_MAX);
  return { intentId, episodeId, json, ordered: !opens, content, bytes: jsonBytes + content.length };
}

export function checkSize(what: string, bytes: number, limit: number): void {
  if (bytes > limit) {
    throw new TooLarge(
      `The ${what} is ${bytes} bytes, and the limit is ${limit}. Nothing was written. Split it.`,
    );
  }
}
