/** The handle of a submitted write. */

import { errorFrom, type IntentlogError, OutcomeUnknown } from "./errors.js";
import type { EncodedIntent } from "./intent.js";
import { Condition } from "./time.js";
import type { Answer, CallOptions, Receipt } from "./types.js";

export interface Pending {
  readonly intent_id: string;
  readonly episode_id: string;
  /** Whether it has an outcome. */
  readonly done: boolean;
  /** Wait for the receipt, as often as you like. Giving up does not take the write back. */
  result(options?: CallOptions): Promise<Receipt>;
}

export class PendingWrite implements Pending {
  readonly intent_id: string;
  readonly episode_id: string;
  /** Whether a caller has been given an error for it. */
  reported = false;
  readonly #timeoutSeconds: number;
  readonly #whySilent: () => string;
  readonly #answered = new Condition();
  #answer: Answer | undefined;

  constructor(intent: EncodedIntent, timeoutSeconds: number, whySilent: () => string) {
    this.intent_id = intent.intentId;
    this.episode_id = intent.episodeId;
    this.#timeoutSeconds = timeoutSeconds;
    this.#whySilent = whySilent;
  }

  get done(): boolean {
    return this.#answer !== undefined;
  }

  async result({ timeout_seconds = this.#timeoutSeconds, signal }: CallOptions = {}) {
    if (!this.#answer) await this.#answered.wait(timeout_seconds, signal);
    if (this.#answer?.receipt) return this.#answer.receipt;
    this.reported = true;
    throw this.error(`got no answer within ${timeout_seconds} s`);
  }

  settle(answer: Answer): void {
    this.#answer = answer;
    // Now, and not when the waiter runs, or a flush that ran first would throw the error too.
    this.reported ||= this.#answered.hasWaiters;
    this.#answered.notify();
  }

  error(ifUnanswered: string): IntentlogError {
    const { intent_id, episode_id } = this;
    const problem = this.#answer?.problem;
    if (problem) {
      return errorFrom(problem, { intent_id, episode_id: problem.episode_id ?? episode_id });
    }
    return new OutcomeUnknown(
      `Intent ${intent_id} ${ifUnanswered}, so its outcome is unknown: it may have committed, ` +
        `or may yet. A write with a key is safe to repeat. ${this.#whySilent()}`,
      { intent_id, episode_id },
    );
  }
}
