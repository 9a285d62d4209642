/** Send the outbox's batches to `POST /v1/intents`. */

import { BadSetup, TooLarge, Unavailable } from "./errors.js";
import type { Http } from "./http.js";
import { ANSWER_WAIT_SECONDS } from "./limits.js";
import type { Sender } from "./outbox.js";
import { answersTo, type Entry } from "./outbox-core.js";
import { after, now } from "./time.js";
import type { Answer, Schemas } from "./types.js";

export class HttpSender implements Sender {
  readonly #http: Http;
  readonly #timeoutSeconds: number;
  #resumeAt = 0;

  constructor(http: Http, timeoutSeconds: number) {
    this.#http = http;
    this.#timeoutSeconds = timeoutSeconds;
  }

  /** Send entries once any Retry-After has passed. The outbox resends those that fail. */
  async send(entries: Entry[]): Promise<Answer[]> {
    while (now() < this.#resumeAt) {
      await new Promise<void>((resolve) => after(this.#resumeAt - now(), resolve).unref());
    }
    try {
      return await this.#post(entries);
    } catch (error) {
      if (error instanceof TooLarge) return this.#sendInHalves(entries, error);
      if (error instanceof Unavailable) {
        // Jitter keeps clients with the same Retry-After from all coming back at once.
        const seconds = (error.retry_after_seconds ?? 0) * (1 + Math.random() / 2);
        this.#resumeAt = Math.max(this.#resumeAt, now() + seconds);
      }
      throw error;
    }
  }

  async #post(entries: Entry[]): Promise<Answer[]> {
    const encoded = entries.map(
      ({ intent, content, tag }) =>
        `{"intent":${intent},"content":"${content.toString("base64")}","tag":"${tag}"}`,
    );
    // Without `early`, a stalled partition would hold back the answers of the others.
    const shared = entries.some(({ lane }) => lane !== entries[0]?.lane);
    const { answers } = await this.#http.json<Schemas["WriteResponse"]>({
      method: "POST",
      path: shared ? "/v1/intents?early=true" : "/v1/intents",
      body: `{"entries":[${encoded.join(",")}]}`,
      seconds: ANSWER_WAIT_SECONDS + this.#timeoutSeconds,
      pool: "writes",
    });
    if (!Array.isArray(answers) || !answers.every(Boolean)) {
      throw new BadSetup("The reply to a write has no answers. Check INTENTLOG_URL.");
    }
    return answers;
  }

  /** A proxy's limit on a request may be lower than the service's. */
  async #sendInHalves(entries: Entry[], { code, message }: TooLarge): Promise<Answer[]> {
    if (entries.length === 1)
      return entries.map(({ tag }) => ({ tag, problem: { code, message } }));
    const half = entries.length >> 1;
    const answers = await this.send(entries.slice(0, half));
    const rest = entries.slice(half);
    // Keep the first answers, or a rate limit could bar all progress.
    return answers.concat(await this.send(rest).catch((error) => answersTo(rest, error)));
  }
}
