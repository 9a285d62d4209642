/** Convert content between what callers use and what crosses the wire. */

import { types } from "node:util";
import { InvalidRequest } from "./errors.js";
import type { Content } from "./types.js";

/** Return a copy, so that a caller who reuses a buffer cannot change a write that is resent. */
export function bytesOf(content: Content): Buffer {
  if (types.isUint8Array(content)) return Buffer.from(content);
  if (typeof content !== "string") {
    throw new InvalidRequest("Content is a string or a Uint8Array. Nothing was written.");
  }
  if (!content.isWellFormed()) {
    throw new InvalidRequest(
      "The text has a lone surrogate. Nothing was written. Pass bytes, or use `toWellFormed`.",
    );
  }
  return Buffer.from(content);
}

export function withContent<T extends { content: string | null; media_type: string | null }>(
  item: T,
): Omit<T, "content"> & { content: Uint8Array | null; text: string | null } {
  const content = item.content === null ? null : Buffer.from(item.content, "base64");
  return { ...item, content, text: content && textOf(content, item.media_type) };
}

function textOf(content: Uint8Array, mediaType: string | null): string {
  const charset = /;\s*charset\s*=\s*"?([^";]+)/i.exec(mediaType ?? "")?.[1];
  try {
    if (charset) return new TextDecoder(charset, { fatal: true }).decode(content);
  } catch {
    // The charset is unknown, or does not fit the bytes.
  }
  return new TextDecoder("utf-8", { ignoreBOM: true }).decode(content);
}
