/** Turn a put or a delete into a write, and find the episode that takes it. */

import { createHash, randomUUID } from "node:crypto";
import {
  DocumentHasSubject,
  EpisodeFinished,
  InvalidRequest,
  OutcomeUnknown,
  Unavailable,
} from "./errors.js";
import { formatId } from "./ids.js";
import { plainJson } from "./json.js";
import type { Session } from "./session.js";
import type { CallOptions, Operation, Receipt } from "./types.js";

export const ATTEMPTS_MAX = 8; // At catching a thread's newest episode while it is open.

const AGENT = "documents";
const THREADS_MAX = 4096;

export interface DeleteFields {
  /** Only if this is its version; 0 if there must be no such document. */
  if_version?: number | undefined;
  agent?: string | undefined;
}

export interface PutFields extends DeleteFields {
  metadata?: Record<string, unknown> | undefined;
  /** Searched as they are, in place of passages of the text. */
  chunks?: string[] | undefined;
  /** One for each chunk or, with no chunks, one for the text. */
  vectors?: Iterable<number>[] | undefined;
  /** With none, a document keeps the one that it has. */
  subject?: string | undefined;
}

/** The thread of episodes that holds a collection's versions about one subject. */
export interface Target {
  thread: string;
  agent: string;
  subject?: string | undefined;
}

export interface DocumentWrite {
  to: Target;
  op: Operation;
  content: string;
}

export function putWrite(collection: string, id: string, text: string, fields: PutFields) {
  const { metadata = {}, chunks, vectors, subject, ...rest } = fields;
  if (typeof text !== "string") {
    throw new InvalidRequest("A document's text is a string. Nothing was written.");
  }
  const arrays = vectors?.map((vector) => Array.from(vector));
  const content = plainJson({ value: metadata, text, chunks, vectors: arrays });
  return { ...deleteWrite(collection, id, rest, subject), content };
}

/** An unknown field goes to the service, which refuses it. */
export function deleteWrite(
  collection: string,
  id: string,
  { agent = AGENT, if_version, ...unknown }: DeleteFields,
  subject?: string,
): DocumentWrite {
  if (typeof collection !== "string" || typeof id !== "string" || id === "") {
    throw new InvalidRequest("A collection's name and an id are strings. Nothing was written.");
  }
  const thread = `intentlog:documents/${digest(collection, subject ?? "")}`;
  const fields = { ...unknown, collection, id, agent, if_version: if_version ?? null };
  const op: Operation = { ...fields, kind: "document", if_changed: true };
  return { to: { thread, agent, subject }, op, content: "" };
}

/** One client's knowledge of the open episodes that take documents. */
export class DocumentThreads {
  readonly #session: Session;
  readonly #episodes = new Map<string, Promise<string>>();
  readonly #lastWrites = new Map<string, Promise<unknown>>();
  readonly #unanswered = new Set<string>(); // Episodes with a write that a caller gave up on.

  constructor(session: Session) {
    this.#session = session;
  }

  /** Run `send` after the document's earlier writes, which may have gone to other episodes. */
  inTurn<T>(collection: string, id: string, send: () => Promise<T>): Promise<T> {
    const key = JSON.stringify([collection, id]);
    const sent = Promise.resolve(this.#lastWrites.get(key)).then(send);
    const forget = () => this.#lastWrites.get(key) === ended && this.#lastWrites.delete(key);
    const ended: Promise<unknown> = sent.then(forget, forget);
    this.#lastWrites.set(key, ended);
    return sent;
  }

  /** Wait for writes that may yet commit, so that none can undo a later one. */
  async waitForUnanswered(how: CallOptions): Promise<void> {
    const episodeIds = [...this.#unanswered];
    if (episodeIds.length === 0) return;
    await this.#session.outbox.drainEpisodes(episodeIds, how);
    for (const episodeId of episodeIds) this.#unanswered.delete(episodeId);
  }

  /** Return the receipt of a write that changes documents. */
  async commit(
    episodeId: string,
    op: Operation,
    content: string,
    how: CallOptions,
  ): Promise<Receipt> {
    await this.waitForUnanswered(how);
    try {
      return await (await this.#session.submit(episodeId, op, content, how)).result(how);
    } catch (error) {
      if (error instanceof OutcomeUnknown || how.signal?.aborted) this.#unanswered.add(episodeId);
      throw error;
    }
  }

  episodeFor(to: Target, how: CallOptions): Promise<string> {
    let found = this.#episodes.get(to.thread);
    if (!found) {
      if (this.#episodes.size === THREADS_MAX) this.#episodes.clear();
      found = this.#open(to, { timeout_seconds: how.timeout_seconds }); // Others share it.
      this.#episodes.set(to.thread, found);
      found.catch(() => this.#episodes.delete(to.thread));
    }
    return found;
  }

  /** Learn from a refusal where the write belongs. Return whether to try it again. */
  async redirect(to: Target, episodeId: string, error: unknown): Promise<boolean> {
    if (error instanceof DocumentHasSubject) {
      to.thread = String(error.details?.thread ?? to.thread);
      return true;
    }
    if (!(error instanceof EpisodeFinished)) return false;
    const known = this.#episodes.get(to.thread);
    const isStale = (await known) === episodeId && this.#episodes.get(to.thread) === known;
    if (isStale) this.#episodes.delete(to.thread);
    return true;
  }

  async #open({ thread, agent, subject }: Target, how: CallOptions): Promise<string> {
    const op: Operation = { kind: "open", thread, agent, subject: subject ?? null };
    const pending = await this.#session.submit(randomUUID(), op, "", how);
    const receipt = await pending.result(how);
    if (!receipt.details?.matches) throw keepsMoving();
    return receipt.episode_id;
  }
}

export function keepsMoving(): Unavailable {
  return new Unavailable(
    "Other writers keep changing this collection's episodes. This was not stored. Try it again.",
  );
}

function digest(...parts: string[]): string {
  const hash = createHash("sha256");
  for (const part of parts) {
    const length = Buffer.alloc(8);
    length.writeBigUInt64BE(BigInt(Buffer.byteLength(part)));
    hash.update(length).update(part);
  }
  return formatId(hash.digest());
}
