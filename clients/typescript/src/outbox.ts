/** The outbox, which keeps each write until it is answered: `OutboxCore`, run on the event loop. */

import { randomUUID } from "node:crypto";
import { clientClosed, QueueFull } from "./errors.js";
import type { EncodedIntent } from "./intent.js";
import { OutboxCore, type Send, WARN_SECONDS } from "./outbox-core.js";
import { type Pending, PendingWrite } from "./pending.js";
import { Condition, now } from "./time.js";
import type { Answer, CallOptions } from "./types.js";

const TICK_MS = 50;
const FAILURES_KEPT = 1000;

interface Write extends EncodedIntent {
  pending: PendingWrite;
  /** Its place among the calls to `submit`. */
  number: number;
  /** Set while it waits for room. */
  room?: Condition | undefined;
}

export interface Sender {
  send(entries: Send): Promise<Answer[]>;
}

export class Outbox {
  /** Those with a write that is unanswered, or that failed. Only they have something to report. */
  static readonly #unfinished = new Set<Outbox>();

  static {
    process.once("exit", () => {
      for (const outbox of Outbox.#unfinished) outbox.#reportAtExit();
    });
  }

  readonly #sender: Sender;
  readonly #timeoutSeconds: number;
  readonly #warn: (message: string) => void;
  readonly #core = new OutboxCore<Write>(randomUUID());
  readonly #unsettled = new Set<Write>(); // In the order of their numbers.
  readonly #progress = new Condition();
  #failures: PendingWrite[] = [];
  #submitted = 0;
  #progressAt = 0;
  #lastError: Error | undefined;
  #ticker: NodeJS.Timeout | undefined;
  #sendScheduled = false;
  #refusesWrites = false;
  #stopped = false;

  constructor(sender: Sender, timeoutSeconds: number, warn: (message: string) => void) {
    this.#sender = sender;
    this.#timeoutSeconds = timeoutSeconds;
    this.#warn = warn;
  }

  /** Accept a write. Its place in the order is fixed before this first waits. */
  async submit(intent: EncodedIntent, options: CallOptions): Promise<Pending> {
    if (this.#refusesWrites) throw clientClosed();
    options.signal?.throwIfAborted();
    const pending = new PendingWrite(intent, this.#timeoutSeconds, this.#whySilent);
    const write: Write = { ...intent, pending, number: this.#submitted++ };
    this.#unsettled.add(write);
    this.#keepRunning();
    if (this.#core.submit(write, now())) this.#scheduleSend();
    else await this.#waitForRoom(write, options);
    return pending;
  }

  /** Wait for the writes submitted so far, or until none has been answered for a time-out. */
  async flush(): Promise<void> {
    const end = this.#submitted;
    while ((this.#unsettled.values().next().value?.number ?? end) < end) {
      if (!(await this.#progress.wait(this.#timeoutSeconds))) break;
    }
    const unreported = this.#takeUnreported(end);
    const error = unreported[0]?.error(`got no answer within ${this.#timeoutSeconds} s`);
    if (!error) return;
    error.message += ` Nobody awaited it. Such writes, failed or unanswered: ${unreported.length}.`;
    throw error;
  }

  /** Wait for the earlier writes to these episodes. Throw if one stays unanswered. */
  async drainEpisodes(episodeIds: string[], options: CallOptions): Promise<void> {
    const { timeout_seconds = this.#timeoutSeconds, signal } = options;
    const earlier = [...this.#unsettled].filter((write) => episodeIds.includes(write.episodeId));
    while (earlier.some((write) => this.#unsettled.has(write))) {
      if (await this.#progress.wait(timeout_seconds, signal)) continue;
      throw new QueueFull(
        `Earlier writes have no answer, so this was not sent. ${this.#whySilent()}`,
      );
    }
  }

  async close(): Promise<void> {
    this.#refusesWrites = true;
    try {
      await this.flush();
    } finally {
      this.#stopped = true;
      for (const write of this.#unsettled) {
        const { code, message } = write.room
          ? new QueueFull("The client closed before this write was sent.")
          : write.pending.error("outlived its client");
        write.pending.settle({ problem: { code, message } });
        admit(write);
      }
      this.#unsettled.clear();
      this.#progress.notify();
      this.#stopIfIdle();
    }
  }

  async #waitForRoom(write: Write, options: CallOptions): Promise<void> {
    const { timeout_seconds = this.#timeoutSeconds, signal } = options;
    write.room = new Condition();
    try {
      while (write.room) {
        if (!(await write.room.wait(timeout_seconds, signal)) && this.#core.timeOut(write)) {
          throw new QueueFull(
            `This client has ${this.#core.unansweredCount} writes unanswered, and none was ` +
              `answered for ${timeout_seconds} s. This one was not sent. ${this.#whySilent()}`,
          );
        }
      }
    } catch (error) {
      if (write.room) {
        this.#core.withdraw(write);
        this.#unsettled.delete(write);
      }
      throw error;
    }
  }

  /** Writes that are submitted in one turn of the event loop share a request. */
  #scheduleSend(): void {
    if (this.#sendScheduled) return;
    this.#sendScheduled = true;
    setImmediate(() => {
      this.#sendScheduled = false;
      this.#startSends();
    });
  }

  #startSends(): void {
    while (!this.#stopped) {
      const send = this.#core.nextSend(now());
      if (!send) return;
      this.#sender.send(send).then(
        (answers) => this.#endSend(send, answers),
        (error: Error) => this.#endSend(send, error),
      );
    }
  }

  #endSend(send: Send, result: Answer[] | Error): void {
    if (this.#stopped) return;
    this.#lastError = Array.isArray(result) ? undefined : result;
    const { settled, admitted } = this.#core.endSend(send, result, now());
    for (const [write, answer] of settled) {
      this.#unsettled.delete(write);
      write.pending.settle(answer);
      if (!answer.receipt && !write.pending.reported) this.#keepFailure(write.pending);
    }
    admitted.forEach(admit);
    if (settled.length > 0) {
      this.#progressAt = now();
      this.#progress.notify();
    }
    this.#scheduleSend();
    this.#stopIfIdle();
  }

  #keepFailure(pending: PendingWrite): void {
    if (this.#failures.length === 2 * FAILURES_KEPT) {
      this.#failures = this.#failures.filter((one) => !one.reported).slice(0, FAILURES_KEPT);
    }
    this.#failures.push(pending);
  }

  /** Only this timer keeps the process alive for writes that nobody awaits, and not for ever. */
  #keepRunning(): void {
    this.#progressAt = now();
    this.#ticker ??= setInterval(() => this.#tick(), TICK_MS);
    this.#ticker.ref();
    Outbox.#unfinished.add(this);
  }

  #tick(): void {
    if (this.#core.tick(now())) {
      this.#warn(`Writes have had no answer for ${WARN_SECONDS} s. ${this.#whySilent()}`);
    }
    if (now() - this.#progressAt > this.#timeoutSeconds) this.#ticker?.unref();
    else this.#ticker?.ref();
    this.#startSends();
  }

  #stopIfIdle(): void {
    if (this.#unsettled.size > 0) return;
    clearInterval(this.#ticker);
    this.#ticker = undefined;
    if (this.#failures.length === 0) Outbox.#unfinished.delete(this);
  }

  /** Return the failed and unanswered writes for which no caller has had an error. */
  #takeUnreported(end: number): PendingWrite[] {
    const unanswered = [...this.#unsettled].filter((write) => write.number < end && !write.room);
    const all = [...this.#failures, ...unanswered.map((write) => write.pending)];
    const unreported = all.filter((pending) => !pending.reported);
    for (const pending of unreported) pending.reported = true;
    this.#failures = [];
    this.#stopIfIdle();
    return unreported;
  }

  #reportAtExit(): void {
    const unreported = this.#takeUnreported(Infinity);
    if (!unreported[0]) return;
    this.#warn(
      `The process is exiting. Writes that failed, or may be lost: ${unreported.length}. ` +
        `The first: ${unreported[0].error("got no answer").message}`,
    );
  }

  readonly #whySilent = (): string =>
    this.#lastError?.message ?? "Is a worker running? `intentlog status` shows what waits.";
}

function admit(write: Write): void {
  write.room?.notify();
  write.room = undefined;
}
