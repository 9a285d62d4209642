/** What a client and its episodes share: connections, the outbox, and typed calls to routes. */

import { InvalidRequest, RateLimited } from "./errors.js";
import { Http } from "./http.js";
import { encodeIntent } from "./intent.js";
import { plainJson } from "./json.js";
import { Outbox } from "./outbox.js";
import type { Pending } from "./pending.js";
import { HttpSender } from "./sender.js";
import type { Settings } from "./settings.js";
import type {
  Arguments,
  CallOptions,
  Content,
  Operation,
  Path,
  Reply,
  WriteOptions,
} from "./types.js";

interface Call extends CallOptions {
  path?: object | undefined;
  query?: object | undefined;
  body?: unknown;
}

export class Session {
  readonly timeoutSeconds: number;
  readonly warn: (message: string) => void;
  readonly http: Http;
  readonly outbox: Outbox;

  constructor(settings: Settings) {
    this.timeoutSeconds = settings.timeoutSeconds;
    this.warn = settings.warn;
    this.http = new Http(settings);
    const sender = new HttpSender(this.http, this.timeoutSeconds);
    this.outbox = new Outbox(sender, this.timeoutSeconds, this.warn);
  }

  submit(episodeId: string, op: Operation, content: Content, how: WriteOptions): Promise<Pending> {
    return this.outbox.submit(encodeIntent(episodeId, op, content, how.key), how);
  }

  get<P extends Path<"get">>(route: P, given: Arguments<"get", P>): Promise<Reply<"get", P>> {
    return this.#call("GET", route, given as Call, true);
  }

  /** One that is not `repeatable` is retried only after a rate limit, when it has done nothing. */
  post<P extends Path<"post">>(
    route: P,
    given: Arguments<"post", P>,
    { repeatable }: { repeatable: boolean },
  ): Promise<Reply<"post", P>> {
    return this.#call("POST", route, given as Call, repeatable);
  }

  async #call<T>(method: "GET" | "POST", route: string, call: Call, repeatable: boolean) {
    const { timeout_seconds = this.timeoutSeconds, signal } = call;
    const path = fillRoute(route, call.path, call.query);
    const body = call.body === undefined ? undefined : plainJson(call.body);
    return this.http.retrying(
      { seconds: timeout_seconds, signal },
      (seconds) => this.http.json<T>({ method, path, body, seconds, signal, pool: "reads" }),
      (error) => repeatable || error instanceof RateLimited,
    );
  }
}

export function fillRoute(route: string, parameters: object = {}, query: object = {}): string {
  const path = route.replace(/\{(\w+)\}/g, (_, name: string) => {
    const value = String((parameters as Record<string, unknown>)[name] ?? "");
    if (/^\.{0,2}$/.test(value)) {
      throw new InvalidRequest(`The path needs a value for ${name}. Nothing was sent.`);
    }
    return encode(value);
  });
  const pairs = Object.entries(query).flatMap(([name, value]) =>
    [value ?? []].flat().map((one) => `${encode(name)}=${encode(String(one))}`),
  );
  return pairs.length > 0 ? `${path}?${pairs.join("&")}` : path;
}

function encode(text: string): string {
  if (text.isWellFormed()) return encodeURIComponent(text);
  throw new InvalidRequest("A parameter has a lone surrogate. Nothing was sent.");
}

/** Yield the items of every page, and hold one page at a time. */
export async function* pages<T, At extends { cursor?: unknown }>(
  read: (at: At) => Promise<{ items: T[]; next: unknown }>,
): AsyncGenerator<T> {
  for (let at = {} as At; ; ) {
    const page = await read(at);
    yield* page.items;
    if (page.next === null) return;
    at = { cursor: page.next } as At;
  }
}

/** Separate the client's own options from the fields that go to the service. */
export function splitOptions<T extends WriteOptions>(
  options: T,
): [WriteOptions, Omit<T, keyof WriteOptions>] {
  const { key, timeout_seconds, signal, ...fields } = options;
  return [{ key, timeout_seconds, signal }, fields];
}
