/** The error classes, and turning the service's problems into them. */

import { type ErrorFields, IntentlogError } from "./base-error.js";
import * as generated from "./generated/errors.js";
import type { Problem } from "./types.js";

export * from "./generated/errors.js";
export { IntentlogError };

const BY_CODE = new Map(Object.values(generated).map((kind) => [kind.code, kind]));

export function isProblem(value: unknown): value is Problem {
  const { code, message } = (value ?? {}) as Partial<Problem>;
  return typeof code === "string" && typeof message === "string";
}

/** A code from a newer service becomes a plain `IntentlogError` with that code. */
export function errorFrom(problem: Problem, more: ErrorFields = {}): IntentlogError {
  const kind = BY_CODE.get(problem.code) ?? IntentlogError;
  return new kind(problem.message, { ...problem, ...more });
}

export function clientClosed(): IntentlogError {
  return new generated.InvalidRequest("This client is closed. Make a new one.");
}
