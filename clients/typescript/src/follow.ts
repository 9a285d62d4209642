/** Follow an episode or a feed over server-sent events, and resume a stream that breaks. */

import type { IncomingMessage } from "node:http";
import { createParser, type EventSourceMessage } from "eventsource-parser";
import { withContent } from "./content.js";
import { BadSetup, errorFrom, isProblem, Unavailable } from "./errors.js";
import type { Http, Request } from "./http.js";
import { parseJson } from "./json.js";
import { CONTENT_BYTES_MAX } from "./limits.js";
import { retryDelay } from "./retries.js";
import { fillRoute, type Session } from "./session.js";
import { now } from "./time.js";
import type { CallOptions, Query, Schemas, Segment } from "./types.js";

const ROUTE = "/v1/episodes/{episode_id}/follow";
const LAST_ID = "last-event-id";
const SILENCE_SECONDS = 20; // The service sends a heartbeat every 5 s.
const EVENT_CHARS_MAX = 2 * CONTENT_BYTES_MAX; // Base64 adds a third.

export type FollowOptions = Query<typeof ROUTE> & CallOptions;

interface Stream<T> {
  path: string;
  /** What it follows, for a warning. */
  of: string;
  /** The name of the events that `read` takes. */
  name: string;
  read(data: string): T;
}

export async function* follow(
  session: Session,
  episode_id: string,
  { timeout_seconds, signal, ...query }: FollowOptions,
): AsyncGenerator<Segment> {
  const path = fillRoute(ROUTE, { episode_id }, query);
  const stream = { path, of: `episode ${episode_id}`, name: "segment", read: segmentIn };
  yield* followEvents(session, stream, { timeout_seconds, signal });
}

export async function* followEvents<T>(
  session: Session,
  { path, of, name, read }: Stream<T>,
  { timeout_seconds = Infinity, signal }: CallOptions,
): AsyncGenerator<T> {
  const { http } = session;
  const headers: Record<string, string> = { accept: "text/event-stream" };
  const seconds = Math.min(SILENCE_SECONDS, session.timeoutSeconds);
  const request: Request = { method: "GET", path, headers, seconds, signal, pool: "streams" };

  // A service that has never answered is more likely a wrong address than an outage.
  let opened: IncomingMessage | undefined = await http.retrying(
    { seconds: session.timeoutSeconds, signal },
    () => http.open(request),
  );
  let outage: { since: number; attempts: number } | undefined;
  for (;;) {
    const askedAt = headers[LAST_ID];
    try {
      const response = opened ?? (await http.open(request));
      opened = undefined;
      for await (const { event, id, data } of eventsOf(http, response, signal)) {
        signal?.throwIfAborted();
        if (event === "error") throw problemIn(data);
        outage = undefined;
        if (event === name) yield read(data);
        if (id) headers[LAST_ID] = id;
      }
      // The end may have waited in a buffer while the caller was busy, and an erasure come since.
      if (headers[LAST_ID] === askedAt) return;
    } catch (error) {
      if (!(error instanceof Unavailable)) throw error;
      if (!outage) {
        session.warn(`Waiting to follow ${of} further. ${error.message}`);
        outage = { since: now(), attempts: 0 };
      }
      if (now() - outage.since >= timeout_seconds) throw error;
      await http.sleep(retryDelay(error, outage.attempts++, Math.random()), signal);
    }
  }
}

/** Yield the events before `end`. The next chunk is read only once the last one's are taken. */
async function* eventsOf(
  http: Http,
  response: IncomingMessage,
  signal: AbortSignal | undefined,
): AsyncGenerator<EventSourceMessage> {
  if (!response.headers["content-type"]?.startsWith("text/event-stream")) {
    response.destroy();
    throw http.unexpected(response);
  }
  const events: EventSourceMessage[] = [];
  const parser = createParser({
    maxBufferSize: EVENT_CHARS_MAX,
    onEvent: (event) => events.push(event),
    onError: ({ type }) => {
      if (type === "max-buffer-size-exceeded") throw unreadableEvent();
    },
  });
  const decoder = new TextDecoder();
  for await (const chunk of http.chunks({ seconds: SILENCE_SECONDS, signal }, response)) {
    parser.feed(decoder.decode(chunk, { stream: true }));
    for (const event of events.splice(0)) {
      if (event.event === "end") return;
      yield event;
    }
  }
  throw new Unavailable("The service's stream of events stopped. Nothing is missed.");
}

function segmentIn(data: string): Segment {
  const segment = parseJson(data) as Schemas["Segment"] | undefined;
  if (typeof segment?.sequence_index !== "number") throw unreadableEvent();
  return withContent(segment);
}

function problemIn(data: string): Error {
  const problem = parseJson(data);
  return isProblem(problem) ? errorFrom(problem) : unreadableEvent();
}

export function unreadableEvent(): Error {
  return new BadSetup(
    "The stream has an event that intentlog does not send. The events before it are whole. " +
      "Check INTENTLOG_URL, and any proxy in between.",
  );
}
