/** What the chaos client writes. After a restart it gets the same keys and contents again. */

import { createHash } from "node:crypto";

export const SHARED_TRACK = "shared";

const LENGTH_MAX = 200;
const WORDS = ["price", "margin", "refund", "ticket", "deploy", "naïve", "雪", "ledger", "quota"];

export interface Write {
  /** No two different writes have the same, which is how the checker knows them. */
  content: string | Uint8Array;
  key?: string;
  indexed?: boolean;
  /** With this code. */
  mustBeRefused?: string;
  /** Sent with another workspace's token. */
  byStranger?: boolean;
}

export class Random {
  readonly #seed: string;
  #draws = 0;

  constructor(seed: string) {
    this.#seed = seed;
  }

  bytes(outputLength: number): Buffer {
    return createHash("shake128", { outputLength })
      .update(`${this.#seed} ${this.#draws++}`)
      .digest();
  }

  fraction(): number {
    return this.bytes(4).readUInt32BE() / 2 ** 32;
  }

  integer(min: number, max: number): number {
    return min + Math.floor(this.fraction() * (max - min + 1));
  }
}

/** A track is a series of episodes, whose keys are `<track>.0`, `<track>.1` and so on. */
export function tracks(client: string): string[] {
  return [SHARED_TRACK, `${client}-0`, `${client}-1`];
}

/** Yield the appends that come before the episode's finish. */
export function* writes(
  seed: string,
  episodeKey: string,
  client: string,
  run: string,
): Generator<Write> {
  const random = new Random(`${seed} ${episodeKey} ${client}`);
  const ownLength = random.fraction() < 0.05 ? 0 : random.integer(1, LENGTH_MAX);
  // Fewer writes to a shared episode would finish it early for all the other clients.
  const length = episodeKey.startsWith(SHARED_TRACK) ? LENGTH_MAX : ownLength;
  const indexed = random.fraction() < 0.25;
  for (let step = 0; step < length; step++) {
    const key = `${client}/${step}`;
    const name = `${episodeKey} ${key}`;
    const words = [...random.bytes(random.integer(1, 80))].map((n) => WORDS[n % WORDS.length]);
    const write = { content: `${name} ${words.join(" ")}`, key, indexed };
    const roll = random.fraction();
    if (step % 10 === 9) {
      // In a shared episode, the Python clients race to make this same write.
      yield { content: `${episodeKey} common ${step}`, key: `common/${step}` };
    } else if (roll < 0.15) {
      yield { content: `${write.content} run ${run}`, indexed };
    } else if (roll < 0.17) {
      const noise = random.bytes(random.integer(1, 32_768));
      yield { content: Buffer.concat([Buffer.from(name), Buffer.of(0, 255), noise]), key };
    } else if (roll < 0.18) {
      yield* [write, write];
    } else if (roll < 0.19) {
      yield* [write, { ...write, content: `${name} other`, mustBeRefused: "key_conflict" }];
    } else if (roll < 0.195) {
      yield { ...write, mustBeRefused: "unknown_episode", byStranger: true };
    } else {
      yield write;
    }
  }
}

export function writeAfterFinish(episodeKey: string, client: string): Write {
  const content = `${episodeKey} ${client} too late`;
  return { content, key: `${client}/too-late`, mustBeRefused: "episode_finished" };
}
