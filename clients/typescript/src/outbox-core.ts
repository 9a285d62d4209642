/**
 * The outbox's protocol: ordering, batching and resending, with no I/O and no clock.
 *
 * Events and the time go in, and what to do comes out. It follows the same traces as the Python
 * client, which are in `tests/client/traces`.
 *
 * Each write has a number within its episode, and the service answers `resend` to one that comes
 * after a gap. After a silence only the newest write goes again, so an outage adds few copies to
 * the queue. Its answer shows whether earlier ones went missing.
 */

import { QueueFull, Resend, Unauthorized, Unavailable } from "./errors.js";
import { partitionOf } from "./ids.js";
import type { EncodedIntent } from "./intent.js";
import { BATCH_BYTES_MAX, MIB, PARTITIONS, REQUEST_ENTRIES_MAX } from "./limits.js";
import type { Answer } from "./types.js";

export const WARN_SECONDS = 5;

const SILENCE_SECONDS = { first: 2, max: 10 }; // Before the newest write goes again.
const BACKOFF_SECONDS = { first: 0.05, max: 2 }; // After a failed send, or a full queue.
const SLOW_SEND_SECONDS = 1;

export const LIMITS = {
  unansweredWrites: 4096,
  unansweredBytes: 64 * MIB,
  entriesPerSend: REQUEST_ENTRIES_MAX,
  /** At once, not counting the slow ones. */
  sends: 4,
  /** A lane has at most one send under way, and an episode always uses the same lane. */
  lanes: PARTITIONS,
};

export type Write = Omit<EncodedIntent, "intentId">;

export interface Entry {
  lane: number;
  intent: string;
  content: Buffer;
  tag: string;
}

export type Send = [Entry, ...Entry[]];

export interface Progress<W> {
  settled: [W, Answer][];
  /** Those that waited for room, and now have it. */
  admitted: W[];
}

interface Admitted<W> {
  write: W;
  stream: Stream<W>;
  /** Its place among all writes. */
  serial: number;
  /** Its place within its episode. */
  n: number;
}

/** The unanswered writes to one episode. It is dropped once there are none. */
interface Stream<W> {
  lane: number;
  nextN: number;
  writes: Map<number, Admitted<W>>;
  unsent: Admitted<W>[];
  /** Counts fresh starts, so that one gap causes one resend. */
  round: number;
  wakeAt: number;
  silence: number;
  backoff: number;
  /** Backing off until `wakeAt`. */
  paused: boolean;
}

/** After any event, call `nextSend` until it returns nothing. */
export class OutboxCore<W extends Write> {
  readonly #writer: string;
  readonly #limits: typeof LIMITS;
  readonly #unanswered = new Map<number, Admitted<W>>(); // By serial.
  readonly #waiting = new Map<W, number>(); // For room, each with `#answered` at its last check.
  readonly #streams = new Map<string, Stream<W>>();
  readonly #ready = new Map<number, Set<Stream<W>>>(); // By lane. Both levels take turns.
  readonly #sending = new Map<number, number>(); // Busy lanes, each with its send's first lane.
  readonly #slowAt = new Map<number, number>(); // For each send that is not slow yet, by the same.
  readonly #stalled = new Set<number>(); // A lane whose last send lacked answers goes alone.
  #nextSerial = 0;
  #answered = 0;
  #unansweredBytes = 0;
  #warnAt = Infinity;

  constructor(writer: string, limits = LIMITS) {
    this.#writer = writer;
    this.#limits = limits;
  }

  get unansweredCount(): number {
    return this.#unanswered.size;
  }

  /** Admit a write, or return false and let it wait for room. */
  submit(write: W, now: number): boolean {
    const fits = this.#hasRoom() && this.#waiting.size === 0;
    if (fits) this.#admit(write, now);
    else this.#waiting.set(write, this.#answered);
    return fits;
  }

  /** Give up a waiting write and return true, unless an answer came since the last check. */
  timeOut(write: W): boolean {
    if (this.#waiting.get(write) === this.#answered) return this.withdraw(write);
    if (this.#waiting.has(write)) this.#waiting.set(write, this.#answered);
    return false;
  }

  /** Drop a write, and return true, if it still waits for room. */
  withdraw(write: W): boolean {
    return this.#waiting.delete(write);
  }

  /** Start a send. Lanes share it where they can, so that a client needs few connections. */
  nextSend(now: number): Send | undefined {
    if (this.#slowAt.size >= this.#limits.sends) return undefined;
    const batch = { entries: [] as Entry[], room: BATCH_BYTES_MAX };
    for (const [lane, streams] of [...this.#ready]) {
      const before = batch.entries.length;
      if (this.#sending.has(lane) || (before > 0 && this.#stalled.has(lane))) continue;
      this.#addEntries(streams, batch, now);
      const [first] = batch.entries;
      if (first && batch.entries.length > before) {
        this.#sending.set(lane, first.lane);
        this.#ready.delete(lane); // It has had its turn.
        this.#ready.set(lane, streams);
      }
      if (streams.size === 0) this.#ready.delete(lane);
      if (streams.size > 0 || (first && this.#stalled.has(lane))) break;
    }
    const [first, ...rest] = batch.entries;
    if (!first) return undefined;
    this.#slowAt.set(first.lane, now + SLOW_SEND_SECONDS);
    return [first, ...rest];
  }

  endSend(send: Send, result: Answer[] | Error, now: number): Progress<W> {
    const answers = Array.isArray(result) ? result : answersTo(send, result);
    const answered = new Set(answers.map((answer) => answer.tag));
    this.#slowAt.delete(send[0].lane);
    for (const [lane, first] of this.#sending) {
      if (first !== send[0].lane) continue;
      this.#sending.delete(lane);
      this.#stalled.delete(lane);
    }
    for (const entry of send) if (!answered.has(entry.tag)) this.#stalled.add(entry.lane);
    return this.receive(answers, now);
  }

  receive(answers: Answer[], now: number): Progress<W> {
    const progress: Progress<W> = { settled: [], admitted: [] };
    const newestAnswered = new Map<Stream<W>, number>();
    for (const answer of answers) {
      const [, serial, round] = /^(\d+)\.(\d+)$/.exec(answer.tag ?? "") ?? [];
      const admitted = this.#unanswered.get(Number(serial));
      if (!admitted || !(answer.receipt ?? answer.problem)) continue; // The answer to a copy.
      const { stream, n } = admitted;
      const current = Number(round) === stream.round;
      const code = answer.problem?.code;
      if (code === QueueFull.code || code === Unavailable.code) {
        this.#backOff(stream, n, now);
      } else if (code !== Resend.code) {
        this.#remove(admitted, now);
        progress.settled.push([admitted.write, answer]);
        if (current) newestAnswered.set(stream, n);
      } else if (current) {
        this.#startOver(stream);
      }
    }
    for (const [stream, n] of newestAnswered) {
      if (lowest(stream) < n) this.#startOver(stream); // Earlier answers were lost on their way.
    }
    for (const write of this.#waiting.keys()) {
      if (!this.#hasRoom()) break;
      this.#waiting.delete(write);
      this.#admit(write, now);
      progress.admitted.push(write);
    }
    return progress;
  }

  /** End back-offs, and probe silent episodes. Return whether to warn of a long silence. */
  tick(now: number): boolean {
    for (const [send, at] of this.#slowAt) if (at <= now) this.#slowAt.delete(send);
    for (const stream of this.#streams.values()) {
      if (stream.wakeAt > now || (!stream.paused && stream.unsent.length > 0)) continue;
      stream.paused = false;
      if (stream.unsent.length === 0) {
        stream.silence = Math.min(stream.silence * 2, SILENCE_SECONDS.max);
        stream.unsent = [...stream.writes.values()].slice(-1);
      }
      this.#makeReady(stream);
    }
    const warn = now > this.#warnAt;
    if (warn) this.#warnAt = Infinity;
    return warn;
  }

  /** Send everything again, because the sends and answers that were under way are lost. */
  restart(): void {
    this.#sending.clear();
    this.#stalled.clear();
    this.#slowAt.clear();
    for (const stream of this.#streams.values()) this.#startOver(stream);
  }

  #hasRoom(): boolean {
    return (
      this.#unanswered.size < this.#limits.unansweredWrites &&
      this.#unansweredBytes < this.#limits.unansweredBytes
    );
  }

  #admit(write: W, now: number): void {
    const stream = this.#streams.get(write.episodeId) ?? {
      lane: partitionOf(write.episodeId) % this.#limits.lanes,
      // The serial is above any number used before, and `lowest` makes the service skip to it.
      nextN: this.#nextSerial,
      writes: new Map(),
      unsent: [] as Admitted<W>[],
      round: 0,
      wakeAt: 0,
      silence: SILENCE_SECONDS.first,
      backoff: 0,
      paused: false,
    };
    if (this.#unanswered.size === 0) this.#warnAt = now + WARN_SECONDS;
    const admitted = { write, stream, serial: this.#nextSerial++, n: stream.nextN++ };
    this.#streams.set(write.episodeId, stream);
    this.#unanswered.set(admitted.serial, admitted);
    this.#unansweredBytes += write.bytes;
    stream.writes.set(admitted.n, admitted);
    stream.unsent.push(admitted);
    this.#makeReady(stream);
  }

  #remove({ write, stream, serial, n }: Admitted<W>, now: number): void {
    this.#unanswered.delete(serial);
    this.#unansweredBytes -= write.bytes;
    this.#answered++;
    stream.writes.delete(n);
    stream.silence = SILENCE_SECONDS.first;
    stream.backoff = 0;
    if (stream.writes.size === 0) {
      this.#streams.delete(write.episodeId);
      stream.unsent = [];
    } else if (!stream.paused) {
      stream.wakeAt = now + stream.silence;
    }
    this.#warnAt = this.#unanswered.size > 0 ? now + WARN_SECONDS : Infinity;
  }

  #makeReady(stream: Stream<W>): void {
    if (stream.paused) return;
    this.#ready.set(
      stream.lane,
      (this.#ready.get(stream.lane) ?? new Set<Stream<W>>()).add(stream),
    );
  }

  /** Move as many of a lane's writes into the batch as fit. */
  #addEntries(streams: Set<Stream<W>>, batch: { entries: Entry[]; room: number }, now: number) {
    const { entries } = batch;
    for (const stream of streams) {
      const before = entries.length;
      for (let next = stream.unsent[0]; next && !stream.paused; next = stream.unsent[0]) {
        const { write, n } = next;
        const full = write.bytes > batch.room || entries.length === this.#limits.entriesPerSend;
        if (entries.length > 0 && full) {
          // One that added nothing keeps its turn, or small writes could pass it for ever.
          if (entries.length > before && streams.delete(stream)) streams.add(stream);
          return;
        }
        stream.unsent.shift();
        if (!stream.writes.has(n)) continue;
        entries.push(this.#entryOf(next));
        batch.room -= write.bytes;
        // A copy of a large write takes up much of the queue, so it waits longer.
        stream.wakeAt = now + stream.silence * (1 + write.bytes / (2 * MIB));
      }
      streams.delete(stream);
    }
  }

  #entryOf({ write, stream, serial, n }: Admitted<W>): Entry {
    const order = JSON.stringify({ writer: this.#writer, n, lowest: lowest(stream) });
    const intent = write.ordered ? `${write.json.slice(0, -1)},"order":${order}}` : write.json;
    return { lane: stream.lane, intent, content: write.content, tag: `${serial}.${stream.round}` };
  }

  #startOver(stream: Stream<W>): void {
    stream.round++;
    stream.unsent = [...stream.writes.values()];
    this.#makeReady(stream);
  }

  /** Send a stream again from `fromN`, after a wait that holds up no other episode. */
  #backOff(stream: Stream<W>, fromN: number, now: number): void {
    if (fromN < (stream.unsent[0]?.n ?? Infinity)) {
      stream.unsent = [...stream.writes.values()].filter(({ n }) => n >= fromN);
    }
    if (stream.paused) return;
    stream.paused = true;
    stream.backoff = Math.min(stream.backoff * 2 || BACKOFF_SECONDS.first, BACKOFF_SECONDS.max);
    stream.wakeAt = now + stream.backoff;
  }
}

function lowest<W>(stream: Stream<W>): number {
  return stream.writes.keys().next().value ?? Infinity;
}

/** Only a refused token is final. Any other error says nothing of these writes or their copies. */
export function answersTo(entries: Entry[], error: Error): Answer[] {
  const code = error instanceof Unauthorized ? error.code : Unavailable.code;
  return entries.map(({ tag }) => ({ tag, problem: { code, message: error.message } }));
}
