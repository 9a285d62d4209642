/** The retry policy for calls that are safe to repeat. It has no I/O and no clock. */

import { RateLimited, Unavailable } from "./errors.js";

const ATTEMPTS_MAX = 4;
const OUTAGE_SECONDS = 1; // An outage that outlasts this much waiting is the caller's to handle.
const BACKOFF_SECONDS = { first: 0.1, max: 1 };
const RETRY_AFTER_SECONDS_MAX = 600;

/** Waits out a rate limit for as long as there is time, and an outage briefly. */
export class Retries {
  #attempts = 0;
  #outages = 0;
  #outageSeconds = 0;

  /** Return how long to wait before the next attempt, or null to give up. */
  next(error: unknown, secondsLeft: number, jitter: number): number | null {
    if (!(error instanceof Unavailable)) return null;
    const seconds = retryDelay(error, this.#attempts++, jitter);
    if (!(error instanceof RateLimited)) {
      if (++this.#outages === ATTEMPTS_MAX || this.#outageSeconds >= OUTAGE_SECONDS) return null;
      this.#outageSeconds += seconds;
    }
    return seconds < secondsLeft ? seconds : null;
  }
}

/** Never less than Retry-After. `jitter` is from 0 to 1. */
export function retryDelay(error: Unavailable, earlierAttempts: number, jitter: number): number {
  const backoff = Math.min(BACKOFF_SECONDS.first * 2 ** earlierAttempts, BACKOFF_SECONDS.max);
  return (error.retry_after_seconds ?? 0) + backoff * jitter;
}

/** Read Retry-After, which is a number of seconds or, from some proxies, a date. */
export function parseRetryAfter(header: string | undefined, nowMs: number): number | null {
  if (!header) return null;
  const seconds = /^\d+$/.test(header) ? Number(header) : (Date.parse(header) - nowMs) / 1000;
  return Number.isNaN(seconds) ? null : Math.max(0, Math.min(seconds, RETRY_AFTER_SECONDS_MAX));
}
