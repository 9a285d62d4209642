/** Encode JSON, refusing whatever `JSON.stringify` would change silently. */

import { InvalidRequest } from "./errors.js";
import { METADATA_DEPTH_MAX } from "./limits.js";

// An intent and its operation enclose the metadata.
const DEPTH_MAX = METADATA_DEPTH_MAX + 2;

/** A property that is `undefined` is left out, as it is everywhere in JavaScript. */
export function plainJson(value: unknown): string {
  check(value, DEPTH_MAX);
  return JSON.stringify(value);
}

function check(value: unknown, levelsLeft: number): void {
  if (value === null || typeof value === "boolean") return;
  if (typeof value === "string") {
    if (!value.isWellFormed()) refuse("a string with a lone surrogate");
  } else if (typeof value === "number") {
    if (!Number.isFinite(value)) refuse("NaN or an infinity");
  } else if (typeof value !== "object") {
    refuse(`a value of the type ${typeof value}`);
  } else if (levelsLeft === 0) {
    refuse(`values that are nested more than ${METADATA_DEPTH_MAX} deep`);
  } else if (Array.isArray(value)) {
    for (const item of value) check(item, levelsLeft - 1);
  } else if (isPlainObject(value)) {
    for (const [key, item] of Object.entries(value)) {
      check(key, levelsLeft);
      if (item !== undefined) check(item, levelsLeft - 1);
    }
  } else {
    refuse("an instance of a class, such as a Date or a Map");
  }
}

/** It may come from another realm, as it does under Jest, and so have another `Object`. */
function isPlainObject(value: object): boolean {
  const prototype = Object.getPrototypeOf(value);
  return prototype === null || Object.getPrototypeOf(prototype) === null;
}

function refuse(what: string): never {
  throw new InvalidRequest(`A request is plain JSON, and cannot hold ${what}. Nothing was sent.`);
}

/** Return `undefined` for text that is not JSON. The parser's own error would quote content. */
export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}
