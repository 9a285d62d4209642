/** The outbox's core against the Python client's traces. docs/reference/queue.md has the format. */

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { test } from "node:test";
import { errorFrom } from "../../src/errors.js";
import { type Entry, LIMITS, OutboxCore, type Send, type Write } from "../../src/outbox-core.js";
import type { Answer } from "../../src/types.js";

const TRACES = new URL("../../../../../tests/client/traces/", import.meta.url);
const WRITER = "00000000-0000-0000-0000-000000000007";
const RECEIPT = { intent_id: "1", episode_id: "2", node_id: "3", batch_id: 4 };
const LIMIT_NAMES = {
  unanswered_writes: "unansweredWrites",
  unanswered_bytes: "unansweredBytes",
  entries_per_send: "entriesPerSend",
  sends: "sends",
} as const;
const NOT_IN_THIS_CLIENT = {
  may_group: "Groups are entries of the queue, which this client does not write to.",
  urgent: "Only a declared gap in context is urgent, and this client declares none by itself.",
};

interface Step {
  submit?: string[];
  bytes?: number;
  opens?: true;
  answers?: string[];
  response?: string;
  error?: string;
  with?: string[] | string;
  time?: number;
  time_out?: string;
  cancel?: string;
  restart?: true;
  expect?: object;
}

interface Trace {
  about: string;
  transport: "http" | "queue";
  limits?: Record<keyof typeof LIMIT_NAMES, number>;
  steps: Step[];
}

type NamedWrite = Write & { name: string };

/** Gives a trace's events to a core, and returns its actions as a trace writes them. */
class Player {
  readonly #queue: boolean;
  readonly #core: OutboxCore<NamedWrite>;
  readonly #writes = new Map<string, NamedWrite>();
  readonly #sends = new Map<string, Send>();
  readonly #tags = new Map<string, string>();
  readonly #copies = new Map<string, number>();
  #now = 0;

  constructor(trace: Trace) {
    this.#queue = trace.transport === "queue";
    const limits = { ...LIMITS, lanes: this.#queue ? 1 : LIMITS.lanes };
    for (const [name, value] of Object.entries(trace.limits ?? {})) {
      limits[LIMIT_NAMES[name as keyof typeof LIMIT_NAMES]] = value;
    }
    this.#core = new OutboxCore(WRITER, limits);
  }

  play(step: Step): object {
    const actions = Object.entries({ ...this.#apply(step), send: this.#send() });
    return Object.fromEntries(actions.filter(([, v]) => (Array.isArray(v) ? v.length > 0 : v)));
  }

  #apply(step: Step): object {
    const core = this.#core;
    if (step.submit) return { wait: step.submit.filter((name) => !this.#submit(name, step)) };
    if (step.time !== undefined) {
      this.#now = step.time;
      return { warn: core.tick(step.time) };
    }
    if (step.time_out) {
      return { give_up: core.timeOut(found(this.#writes, step.time_out)) && [step.time_out] };
    }
    if (step.cancel || step.restart) {
      if (step.cancel) core.withdraw(found(this.#writes, step.cancel));
      else core.restart();
      return {};
    }
    const result =
      typeof step.with === "string"
        ? errorFrom({ code: step.with, message: "" })
        : this.#answers(step.with ?? []);
    const { settled, admitted } = step.answers
      ? core.receive(this.#answers(step.answers), this.#now)
      : core.endSend(found(this.#sends, step.response ?? step.error), result, this.#now);
    return {
      done: settled.map(([{ name }, { problem }]) => `${name} ${problem?.code ?? "receipt"}`),
      admit: admitted.map(({ name }) => name),
    };
  }

  #submit(name: string, { bytes = 0, opens }: Step): boolean {
    const episodeId = (name.charCodeAt(0) - "a".charCodeAt(0)).toString(16).padStart(32, "0");
    const json = JSON.stringify({ key: name });
    const write = { name, episodeId, json, ordered: !opens, content: Buffer.of(), bytes };
    this.#writes.set(name, write);
    return this.#core.submit(write, this.#now);
  }

  #answers(lines: string[]): Answer[] {
    return lines.map((line) => {
      const [copy = "", code = ""] = line.split(" ");
      const outcome =
        code === "receipt" ? { receipt: RECEIPT } : { problem: { code, message: "" } };
      return { tag: this.#tags.get(copy) ?? copy, ...outcome };
    });
  }

  #send(): string[][] {
    const send = this.#core.nextSend(this.#now);
    if (!send) return [];
    const lines = send.map((entry) => this.#describe(entry));
    this.#sends.set(String(lines[0]?.split(" ")[0]), send);
    if (this.#queue) this.#core.endSend(send, [], this.#now);
    return [lines, ...this.#send()];
  }

  #describe(entry: Entry): string {
    const { key, order } = JSON.parse(entry.intent);
    this.#copies.set(key, (this.#copies.get(key) ?? 0) + 1);
    const copy = `${key}#${this.#copies.get(key)}`;
    this.#tags.set(copy, entry.tag);
    if (!order) return copy;
    assert.equal(order.writer, WRITER);
    return `${copy} n=${order.n} lowest=${order.lowest}`;
  }
}

function found<T>(items: Map<string, T>, name: string | undefined): T {
  return items.get(String(name)) ?? assert.fail(`The trace names ${name}, which is not known.`);
}

for (const file of readdirSync(TRACES)) {
  const trace: Trace = JSON.parse(readFileSync(new URL(file, TRACES), "utf8"));
  const lacking = Object.entries(NOT_IN_THIS_CLIENT).find(([name]) =>
    trace.steps.some((step) => name in step),
  );
  test(`${file}: ${trace.about}`, { skip: lacking?.[1] ?? false }, () => {
    const player = new Player(trace);
    for (const step of trace.steps) {
      assert.deepEqual(player.play(step), step.expect ?? {}, JSON.stringify(step));
    }
  });
}
