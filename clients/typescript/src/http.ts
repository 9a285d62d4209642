/**
 * HTTP requests with deadlines, whose failures are all `IntentlogError`s.
 *
 * This uses `node:http` because `fetch` cannot trust a private authority, bound its connections or
 * let the process exit during a request.
 */

import { constants } from "node:buffer";
import http, { type IncomingMessage } from "node:http";
import https from "node:https";
import { pipeline } from "node:stream";
import {
  BadSetup,
  clientClosed,
  errorFrom,
  IntentlogError,
  isProblem,
  RateLimited,
  TooLarge,
  Unavailable,
} from "./errors.js";
import { parseJson } from "./json.js";
import { MIB } from "./limits.js";
import { parseRetryAfter, Retries } from "./retries.js";
import type { Settings } from "./settings.js";
import { after, Condition, now } from "./time.js";

const READS_MAX = 12; // At once. The rest wait in the agent, within their deadlines.
const IDLE_CONNECTIONS_MAX = 16;
const PROBLEM_BYTES_MAX = MIB;

export interface Request {
  method: "GET" | "POST";
  path: string;
  headers?: Record<string, string>;
  body?: string | AsyncIterable<Uint8Array> | undefined;
  /** Bounds the whole exchange, except that it bounds each silence in a stream. */
  seconds: number;
  signal?: AbortSignal | undefined;
  /** Each has its own connections, so that none waits behind another. */
  pool: "reads" | "writes" | "streams";
}

export class Http {
  readonly #settings: Settings;
  readonly #protocol: typeof http | typeof https;
  readonly #agents: Record<Request["pool"], http.Agent>;
  readonly #requests = new Set<http.ClientRequest>();
  readonly #closing = new Condition();
  #closed = false;

  constructor(settings: Settings) {
    this.#settings = settings;
    this.#protocol = settings.url.protocol === "https:" ? https : http;
    const agent = (maxSockets: number) =>
      new this.#protocol.Agent({
        keepAlive: true,
        maxSockets,
        maxFreeSockets: IDLE_CONNECTIONS_MAX,
        ca: settings.ca,
      });
    // The outbox bounds the writes, and each stream is a call that the program has under way.
    this.#agents = { reads: agent(READS_MAX), writes: agent(Infinity), streams: agent(Infinity) };
  }

  get closed(): boolean {
    return this.#closed;
  }

  async json<T>(request: Request): Promise<T> {
    const started = now();
    const response = await this.open(request);
    const deadline = (typeof request.body === "object" ? now() : started) + request.seconds;
    const value = await this.#parse(request, response, deadline, constants.MAX_STRING_LENGTH);
    if (typeof value !== "object" || value === null) throw this.unexpected(response);
    return value as T;
  }

  /** Return a successful response whose body is still to be read, with `chunks`. */
  async open(request: Request): Promise<IncomingMessage> {
    const response = await this.#send(request);
    if (response.statusCode === 200) return response;
    const body = await this.#parse(request, response, now() + request.seconds, PROBLEM_BYTES_MAX);
    if (!isProblem(body)) throw this.unexpected(response);
    throw errorFrom(body, { retry_after_seconds: retryAfter(response) });
  }

  /** Yield a body. Only the time spent waiting for the service counts as a silence. */
  async *chunks(
    { seconds, signal }: Pick<Request, "seconds" | "signal">,
    response: IncomingMessage,
    deadline = Infinity,
  ): AsyncGenerator<Buffer> {
    const watch = () =>
      after(Math.min(seconds, deadline - now()), () => response.destroy(timedOut())).unref();
    let timer = watch();
    try {
      for await (const chunk of response) {
        clearTimeout(timer);
        yield chunk;
        timer = watch();
      }
    } catch (error) {
      throw this.#failure(error, signal);
    } finally {
      clearTimeout(timer);
    }
  }

  /** Make a call that is safe to repeat. `attempt` is told how many seconds are left. */
  async retrying<T>(
    { seconds, signal }: Pick<Request, "seconds" | "signal">,
    attempt: (secondsLeft: number) => Promise<T>,
    isRetryable: (error: unknown) => boolean = () => true,
  ): Promise<T> {
    const deadline = now() + seconds;
    const retries = new Retries();
    for (;;) {
      try {
        return await attempt(deadline - now());
      } catch (error) {
        const delay = retries.next(error, deadline - now(), Math.random());
        if (delay === null || !isRetryable(error)) throw error;
        await this.sleep(delay, signal);
      }
    }
  }

  /** Wait, but not past the client's close. */
  async sleep(seconds: number, signal?: AbortSignal): Promise<void> {
    if (this.#closed || (await this.#closing.wait(seconds, signal))) throw clientClosed();
  }

  close(): void {
    this.#closed = true;
    this.#closing.notify();
    for (const request of this.#requests) request.destroy(clientClosed());
    for (const agent of Object.values(this.#agents)) agent.destroy();
  }

  /** The error for a reply that did not come from intentlog. */
  unexpected(response: IncomingMessage): IntentlogError {
    const { origin } = this.#settings.url;
    const status = response.statusCode ?? 0;
    const fields = { retry_after_seconds: retryAfter(response) };
    if (status === 413) return new TooLarge(`A proxy at ${origin} refuses a request this large.`);
    if (status === 429) {
      return new RateLimited(`A proxy at ${origin} refuses this many requests.`, fields);
    }
    return new (status >= 500 || status === 408 ? Unavailable : BadSetup)(
      `${origin} answered ${status}, and not as intentlog does. ` +
        "Check INTENTLOG_URL, and any proxy in between.",
      fields,
    );
  }

  #send({ method, path, headers, body, seconds, signal, pool }: Request): Promise<IncomingMessage> {
    return new Promise((resolve, reject) => {
      if (this.#closed) throw clientClosed();
      signal?.throwIfAborted();
      const { url, token } = this.#settings;
      const request = this.#protocol.request(url, {
        method,
        path: url.pathname.replace(/\/$/, "") + path,
        headers: {
          authorization: `Bearer ${token}`,
          "content-type": "application/json",
          ...headers,
        },
        agent: this.#agents[pool],
      });
      // A request that still waits for a connection emits no error until it has one.
      const fail = (error: unknown) => {
        reject(this.#failure(error, signal));
        request.destroy();
      };
      const abort = () => fail(signal?.reason);
      const timer = after(seconds, () => fail(timedOut())).unref();
      signal?.addEventListener("abort", abort);
      this.#requests.add(request);
      request.on("error", fail).on("close", () => {
        clearTimeout(timer);
        signal?.removeEventListener("abort", abort);
        this.#requests.delete(request);
      });
      request.on("response", (response) => {
        clearTimeout(timer);
        // The service may refuse an upload before all of it is sent.
        response.on("close", () => request.writableEnded || request.destroy());
        resolve(response);
      });
      // The outbox decides how long unanswered writes may keep the process alive.
      if (pool === "writes") request.on("socket", (socket) => socket.unref());
      if (typeof body !== "object") return void request.end(body);
      const watched = async function* () {
        try {
          for await (const chunk of body) {
            timer.refresh();
            yield chunk;
          }
        } catch (error) {
          fail(error);
          throw error; // Or the request would end as if the body were whole.
        }
      };
      pipeline(watched, request, (error) => error && fail(error));
    });
  }

  async #parse(request: Request, response: IncomingMessage, deadline: number, bytesMax: number) {
    const chunks: Buffer[] = [];
    let bytes = 0;
    for await (const chunk of this.chunks(request, response, deadline)) {
      bytes += chunk.length;
      if (bytes > bytesMax) return undefined;
      chunks.push(chunk);
    }
    return parseJson(Buffer.concat(chunks).toString());
  }

  #failure(error: unknown, signal: AbortSignal | undefined): unknown {
    if (signal?.aborted) return signal.reason;
    if (error instanceof IntentlogError) return error;
    if (this.#closed) return clientClosed();
    const code = (error as NodeJS.ErrnoException).code ?? "no code";
    const advice = /CERT|TLS|SSL|SIGNATURE/.test(code)
      ? "name a private authority in INTENTLOG_CA_BUNDLE"
      : "that `intentlog serve` or `intentlog dev` is running";
    return new Unavailable(
      `No answer from intentlog at ${this.#settings.url.origin} (${code}). ` +
        `Check INTENTLOG_URL, and ${advice}.`,
    );
  }
}

function retryAfter(response: IncomingMessage): number | null {
  return parseRetryAfter(response.headers["retry-after"], Date.now());
}

function timedOut(): Error {
  return Object.assign(new Error("timed out"), { code: "ETIMEDOUT" });
}
