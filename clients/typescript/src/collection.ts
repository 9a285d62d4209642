/** A collection: documents of text, by their own ids. */

import {
  ATTEMPTS_MAX,
  type DeleteFields,
  type DocumentThreads,
  type DocumentWrite,
  deleteWrite,
  keepsMoving,
  type PutFields,
  putWrite,
} from "./document-writes.js";
import { NotComplete } from "./errors.js";
import { pages, type Session } from "./session.js";
import { polls } from "./time.js";
import type { CallOptions, Receipt, Schemas } from "./types.js";
import { checkWait, waitIndexed } from "./waits.js";

export type Document = Schemas["Document"];
export type DocumentReceipt = Receipt & { version: number; changed: boolean };
export type PutOptions = CallOptions & PutFields & { wait?: "committed" | "keyword" | "complete" };

type Options<T> = CallOptions & Omit<T, "collection" | "id" | "cursor">;

const REPEATABLE = { repeatable: true };

/** One client's writes to a document commit in the order of their calls. */
export class Collection {
  readonly name: string;
  readonly #session: Session;
  readonly #threads: DocumentThreads;

  /** @internal Use `Client.collection`. */
  constructor(session: Session, threads: DocumentThreads, name: string) {
    this.name = name;
    this.#session = session;
    this.#threads = threads;
  }

  /** Replace the whole document. If nothing differs, this adds no version. */
  async put(id: string, text: string, options: PutOptions = {}): Promise<DocumentReceipt> {
    const [how, { wait = "committed", ...fields }] = split(options);
    checkWait(wait);
    const receipt = await this.#inTurn(id, putWrite(this.name, id, text, fields), how);
    if (wait !== "committed") {
      const body = { collection: this.name, ids: [id] };
      const read = () =>
        this.#session.post("/v1/collections/current", { ...how, body }, REPEATABLE);
      const version = receipt.changed ? receipt : (await read()).items[0];
      if (version) await waitIndexed(this.#session, version, wait, how);
    }
    return receipt;
  }

  /** Search and reads lose it at once. Its versions stay in the record. */
  async delete(id: string, options: CallOptions & DeleteFields = {}): Promise<DocumentReceipt> {
    const [how, fields] = split(options);
    return this.#inTurn(id, deleteWrite(this.name, id, fields), how);
  }

  async get(id: string, options: Options<Schemas["GetQuery"]> = {}): Promise<Document | null> {
    const call = this.#call({ ...options, id });
    return (await this.#session.post("/v1/collections/get", call, REPEATABLE)).items[0] ?? null;
  }

  /** Yield the documents that match, in the order of their ids. */
  list(options: Options<Schemas["ListQuery"]> = {}): AsyncGenerator<Document> {
    return pages((at: { cursor?: string }) =>
      this.#session.post("/v1/collections/list", this.#call({ ...options, ...at }), REPEATABLE),
    );
  }

  /** Return the best current documents as `items`. Give a `query`, a `vector` or both. */
  search(options: Options<Schemas["CollectionSearch"]>): Promise<Schemas["DocumentRanking"]> {
    return this.#session.post("/v1/collections/search", this.#call(options), REPEATABLE);
  }

  /** Erase every version from every store, and return how many there were. */
  async erase(id: string, options: Options<Schemas["DocumentErasure"]>): Promise<number> {
    await this.#threads.inTurn(this.name, id, () => this.#threads.waitForUnanswered(options));
    const erased = new Map<string, Schemas["NodeKey"]>();
    for (let more = true; more; ) {
      const call = this.#call({ ...options, id });
      const page = await this.#session.post("/v1/collections/erase", call, REPEATABLE);
      for (const key of page.items) erased.set(String(key), key);
      more = page.next !== null;
    }
    for (const key of erased.values()) await this.#waitErased(key, split(options)[0]);
    return erased.size;
  }

  async #waitErased([episode_id, node_id]: Schemas["NodeKey"], how: CallOptions): Promise<void> {
    for await (const _ of polls(how.timeout_seconds ?? this.#session.timeoutSeconds, how.signal)) {
      const query = { episode_id, node_id };
      if (!(await this.#session.get("/v1/erasure", { ...how, query })).open_erasures) return;
    }
    throw new NotComplete(
      "The document is unreadable, and some store still has its bytes. Call `erase` again to wait.",
    );
  }

  #call<T extends CallOptions>(options: T) {
    const [how, fields] = split(options);
    return { ...how, body: { ...fields, collection: this.name } };
  }

  #inTurn(id: string, write: DocumentWrite, how: CallOptions): Promise<DocumentReceipt> {
    return this.#threads.inTurn(this.name, id, () => this.#send(write, how));
  }

  async #send({ to, op, content }: DocumentWrite, how: CallOptions): Promise<DocumentReceipt> {
    for (let attempt = 0; attempt < ATTEMPTS_MAX; attempt++) {
      const episodeId = await this.#threads.episodeFor(to, how);
      try {
        const receipt = await this.#threads.commit(episodeId, op, content, how);
        const version = Number(receipt.details?.version ?? 0);
        return { ...receipt, version, changed: typeof receipt.sequence_index === "number" };
      } catch (error) {
        if (!(await this.#threads.redirect(to, episodeId, error))) throw error;
      }
    }
    throw keepsMoving();
  }
}

function split<T extends CallOptions>(options: T): [CallOptions, Omit<T, keyof CallOptions>] {
  const { timeout_seconds, signal, ...fields } = options;
  return [{ timeout_seconds, signal }, fields];
}
