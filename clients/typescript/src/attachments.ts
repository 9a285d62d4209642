/** Stream attachments to and from the service. */

import { createHash, randomUUID } from "node:crypto";
import { createReadStream } from "node:fs";
import { stat } from "node:fs/promises";
import { types } from "node:util";
import {
  CorruptData,
  clientClosed,
  IntentlogError,
  Internal,
  InvalidRequest,
  OutcomeUnknown,
  QueueFull,
  RateLimited,
  TooSlow,
  Unavailable,
} from "./errors.js";
import { keyedId } from "./ids.js";
import { checkSize } from "./intent.js";
import { plainJson } from "./json.js";
import {
  ANSWER_WAIT_SECONDS,
  ATTACHMENT_BYTES_MAX,
  MIB,
  UPLOAD_HEADER_BYTES_MAX,
} from "./limits.js";
import { type Session, splitOptions } from "./session.js";
import type { CallOptions, EpisodeNode, Receipt, Schemas, WriteOptions } from "./types.js";

/** Bytes, a file, or a stream. A stream can be read only once, so it is never sent again. */
export type Attachable = Uint8Array | { file: string | URL } | AsyncIterable<Uint8Array>;
export type AttachOptions = WriteOptions & Omit<Schemas["Upload"], "id" | "key">;

export async function upload(
  session: Session,
  episodeId: string,
  content: Attachable,
  options: AttachOptions,
): Promise<Receipt> {
  const [{ key, timeout_seconds = session.timeoutSeconds, signal }, fields] = splitOptions(options);
  const id = key === undefined ? randomUUID() : undefined;
  const header = asciiJson({ ...fields, id, key });
  checkSize("attachment's source and metadata", header.length, UPLOAD_HEADER_BYTES_MAX);
  const source = await sourceOf(content);
  if (session.http.closed) throw clientClosed();
  let mayBeAttached = false;

  const attempt = async () => {
    try {
      return await session.http.json<Receipt>({
        method: "POST",
        path: `/v1/episodes/${episodeId}/attachments`,
        headers: { "content-type": "application/octet-stream", "intentlog-upload": header },
        body: checkedChunks(source.open),
        seconds: ANSWER_WAIT_SECONDS + timeout_seconds,
        signal,
        pool: "streams",
      });
    } catch (error) {
      mayBeAttached ||= session.http.closed;
      if (!(error instanceof Unavailable || error instanceof Internal)) throw error;
      mayBeAttached ||= ![QueueFull, RateLimited, TooSlow].some((kind) => error instanceof kind);
      throw error instanceof Internal ? new Unavailable(error.message) : error;
    }
  };

  try {
    const within = { seconds: timeout_seconds, signal };
    return await session.http.retrying(within, attempt, () => source.repeatable);
  } catch (error) {
    const unanswered = error instanceof Unavailable || session.http.closed;
    if (!(error instanceof IntentlogError && unanswered && mayBeAttached)) throw error;
    throw new OutcomeUnknown(
      "The upload got no answer, so it may or may not be attached. With a key, it is safe to " +
        `repeat. ${error.message}`,
      { intent_id: id ?? keyedId(episodeId, String(key)), episode_id: episodeId },
    );
  }
}

export async function* download(
  session: Session,
  node: EpisodeNode,
  { timeout_seconds: seconds = session.timeoutSeconds, signal }: CallOptions,
): AsyncGenerator<Uint8Array> {
  const { http } = session;
  const path = `/v1/episodes/${node.episode_id}/attachments/${node.node_id}`;
  const request = { method: "GET", path, seconds, signal, pool: "streams" } as const;
  const response = await http.retrying(request, () => http.open(request));
  const digest = createHash("sha3-256");
  for await (const chunk of http.chunks(request, response)) {
    digest.update(chunk);
    yield chunk;
  }
  if (digest.digest("hex") !== node.content_hash) {
    throw new CorruptData(
      `Attachment ${node.node_id} arrived with another hash than it was stored with. ` +
        "Discard what you read, and check any proxy in between.",
      { episode_id: node.episode_id },
    );
  }
}

type Chunks = AsyncIterable<unknown> | Iterable<unknown>;

/** Fail before anything is sent, where the problem can be seen in advance. */
async function sourceOf(content: Attachable): Promise<{ open: () => Chunks; repeatable: boolean }> {
  if (types.isUint8Array(content)) {
    checkSize("attachment", content.length, ATTACHMENT_BYTES_MAX);
    return { open: () => slices(content), repeatable: true };
  }
  if (typeof content === "object" && content !== null) {
    if (Symbol.asyncIterator in content) return { open: () => content, repeatable: false };
    if ("file" in content) {
      const stats = await stat(content.file).catch((error) => Promise.reject(unreadable(error)));
      checkSize("attachment", stats.size, ATTACHMENT_BYTES_MAX);
      // A pipe would give the rest of its content to a second attempt.
      return { open: () => createReadStream(content.file), repeatable: stats.isFile() };
    }
  }
  throw new InvalidRequest(
    "An attachment is a Uint8Array, `{ file: path }` or a stream of bytes. Nothing was attached.",
  );
}

function* slices(bytes: Uint8Array): Generator<Uint8Array> {
  for (let start = 0; start < bytes.length; start += MIB) yield bytes.subarray(start, start + MIB);
}

async function* checkedChunks(open: () => Chunks): AsyncGenerator<Uint8Array> {
  try {
    for await (const chunk of open()) {
      if (!types.isUint8Array(chunk)) {
        throw new InvalidRequest("An attachment's stream must give bytes. Nothing was attached.");
      }
      yield chunk;
    }
  } catch (error) {
    throw error instanceof IntentlogError ? error : unreadable(error);
  }
}

function unreadable(cause: unknown): InvalidRequest {
  const why = (cause as NodeJS.ErrnoException | null)?.code ?? "see this error's cause";
  const error = new InvalidRequest(`The attachment cannot be read (${why}). Nothing was attached.`);
  return Object.assign(error, { cause });
}

/** A header holds only ASCII. */
function asciiJson(value: unknown): string {
  const escaped = (unit: string) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return plainJson(value).replace(/[^ -~]/g, escaped);
}
