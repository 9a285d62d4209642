/** Appends, documents and state that commit all or not at all. */

import { randomBytes, randomUUID } from "node:crypto";
import { bytesOf } from "./content.js";
import {
  ATTEMPTS_MAX,
  type DeleteFields,
  type DocumentThreads,
  deleteWrite,
  keepsMoving,
  type PutFields,
  putWrite,
  type Target,
} from "./document-writes.js";
import { IntentlogError, InvalidRequest, SubjectErased, TooLarge } from "./errors.js";
import { parseId } from "./ids.js";
import { plainJson } from "./json.js";
import { TRANSACTION_WRITES_MAX } from "./limits.js";
import type { Session } from "./session.js";
import type { Content, Fields, Operation, Receipt, WriteOptions } from "./types.js";

type EpisodeRef = string | { id: string };

interface Write {
  to: string | Target;
  op: Operation;
  content: Buffer;
}

/** Collects the writes. Nothing is sent before the function that is given it has returned. */
export class Transaction {
  readonly #writes: Write[] = [];
  #ended = false;

  append(episode: EpisodeRef, content: Content, fields: Fields<"append"> = {}): void {
    this.#add({ to: episodeId(episode), op: { ...fields, kind: "append" }, content });
  }

  /** Set paths of the shared state. The value `undefined` deletes its path. */
  commit(episode: EpisodeRef, changes: Record<string, unknown>, why: { intent: string }): void {
    const ops = Object.entries(changes).map(([path, value]) =>
      value === undefined ? { op: "delete", path } : { op: "set", path, value },
    );
    const nonce = randomBytes(16).toString("hex");
    const content = plainJson({ why, change: { verb: "write", ops }, nonce });
    this.#add({ to: episodeId(episode), op: { kind: "commit" }, content });
  }

  collection(name: string) {
    return {
      put: (id: string, text: string, fields: PutFields = {}) =>
        this.#add(putWrite(name, id, text, fields)),
      delete: (id: string, fields: DeleteFields = {}) => this.#add(deleteWrite(name, id, fields)),
    };
  }

  /** @internal */
  end(): Write[] {
    this.#ended = true;
    return this.#writes;
  }

  #add({ to, op, content }: Omit<Write, "content"> & { content: Content }): void {
    if (this.#ended) throw new InvalidRequest("This transaction has ended. Nothing was added.");
    if (this.#writes.length === TRANSACTION_WRITES_MAX) {
      throw new TooLarge(
        `A transaction has at most ${TRANSACTION_WRITES_MAX} writes. Nothing was sent.`,
      );
    }
    this.#writes.push({ to, op: JSON.parse(plainJson(op)), content: bytesOf(content) });
  }
}

export async function commitTogether(
  session: Session,
  threads: DocumentThreads,
  writes: Write[],
  { key, ...how }: WriteOptions,
): Promise<Receipt[]> {
  for (let attempt = 0; attempt < ATTEMPTS_MAX + writes.length; attempt++) {
    const erased = new Map<number, SubjectErased>();
    const sent = await Promise.all(
      writes.map(async ({ to, op, content }, position) => {
        try {
          const episode = typeof to === "string" ? to : await threads.episodeFor(to, how);
          return { episode, op, content: content.toString("base64") };
        } catch (error) {
          if (key === undefined || !(error instanceof SubjectErased)) throw error;
          // It may have committed before. A stand-in that cannot commit finds that out.
          erased.set(position, error);
          return { episode: randomUUID(), op: { kind: "document", collection: "-", id: "-" } };
        }
      }),
    );
    const [first, ...others] = new Set(sent.map((write) => write.episode));
    if (first === undefined) return [];
    await session.outbox.drainEpisodes(others, how); // It keeps its order only in its first one.
    try {
      const op: Operation = { kind: "transaction", key: key ?? null };
      const receipt = await threads.commit(first, op, JSON.stringify(sent), how);
      return receipt.details?.receipts as Receipt[];
    } catch (error) {
      const at = error instanceof IntentlogError ? Number(error.details?.position) : Number.NaN;
      if (erased.has(at)) throw erased.get(at);
      const [to, episode] = [writes[at]?.to, sent[at]?.episode ?? ""];
      if (!(typeof to === "object" && (await threads.redirect(to, episode, error)))) throw error;
    }
  }
  throw keepsMoving();
}

function episodeId(episode: EpisodeRef): string {
  return parseId(typeof episode === "string" ? episode : episode?.id, "an episode");
}
