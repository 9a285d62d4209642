/** Make calls on one episode, and journal them. `tests/chaos/checker/journal.py` has the format. */

import { createHash } from "node:crypto";
import { appendFileSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import {
  type Client,
  type Episode,
  IntentlogError,
  NotSealed,
  type Receipt,
  Unavailable,
} from "../../src/index.js";
import type { Write } from "./chaos-workload.js";

export class Recorder {
  readonly #path: string;
  #calls = 0;

  constructor(folder: string, file: string) {
    mkdirSync(folder, { recursive: true });
    this.#path = join(folder, file);
  }

  async open(log: Client, key: string): Promise<Episode> {
    const call = this.#recordCall("open");
    const episode = await log.openEpisode({ agent: "chaos", title: key, key });
    this.#note("told", { call, receipt: { episode_id: episode.id } });
    return episode;
  }

  /** `refusal` comes to the code of the write's refusal, or to null. */
  async submit(episode: Episode, { content, key, indexed = false, mustBeRefused }: Write) {
    const call = this.#recordCall("append", {
      key,
      content_hash: createHash("sha3-256").update(content).digest("hex"),
      indexed,
      must_be_refused: mustBeRefused,
    });
    const pending = await episode.submit(content, { key, index: indexed });
    return { refusal: this.#recordAnswer(call, pending.result()) };
  }

  finish(episode: Episode): Promise<string | null> {
    return this.#recordAnswer(this.#recordCall("finish"), episode.finish());
  }

  async waitSealed(episode: Episode): Promise<void> {
    for (;;) {
      try {
        return this.#note("sealed", { root: (await episode.waitSealed()).episode_root_hash });
      } catch (error) {
        if (error instanceof NotSealed) return this.#note("sealed", { root: null }); // It is empty.
        if (!(error instanceof Unavailable)) throw error;
        await sleep(1000);
      }
    }
  }

  #recordCall(op: string, fields: object = {}): number {
    this.#note("sent", { call: this.#calls, op, ...fields });
    return this.#calls++;
  }

  async #recordAnswer(call: number, answer: Promise<Receipt>): Promise<string | null> {
    try {
      this.#note("told", { call, receipt: await answer });
      return null;
    } catch (error) {
      if (!(error instanceof IntentlogError)) throw error;
      this.#note("told", { call, refusal: error.code });
      return error.code;
    }
  }

  /** Nothing stays in a buffer, so kill -9 cannot take back what was sent or told. */
  #note(event: string, fields: object): void {
    appendFileSync(this.#path, `${JSON.stringify({ event, ...fields })}\n`);
  }
}
