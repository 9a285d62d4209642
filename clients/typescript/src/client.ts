/// <reference lib="esnext.disposable" preserve="true" />
/** The client: connecting, closing, opening episodes, and what spans a workspace. */

import { randomUUID } from "node:crypto";
import { type Change, type ChangesOptions, changes } from "./changes.js";
import { Collection } from "./collection.js";
import { DocumentThreads } from "./document-writes.js";
import { Episode } from "./episode.js";
import { parseId } from "./ids.js";
import { pages, Session, splitOptions } from "./session.js";
import { type ClientOptions, checkOptions, type Env, optionsFromEnv } from "./settings.js";
import { commitTogether, Transaction } from "./transaction.js";
import type {
  Arguments,
  CallOptions,
  EpisodeInfo,
  Fields,
  GateInfo,
  Path,
  Ranking,
  Receipt,
  Reply,
  Schemas,
  WriteOptions,
} from "./types.js";
import { waitIndexed } from "./waits.js";

export type OpenOptions = WriteOptions & Fields<"open">;
export type EpisodesOptions = CallOptions & Omit<Schemas["EpisodeFilter"], "cursor" | "limit">;
export type SearchOptions = CallOptions & Omit<Schemas["SearchRequest"], "query">;

export class Client {
  readonly #session: Session;
  readonly #documentThreads: DocumentThreads;

  constructor(options: ClientOptions) {
    this.#session = new Session(checkOptions(options));
    this.#documentThreads = new DocumentThreads(this.#session);
  }

  /**
   * Read INTENTLOG_URL, INTENTLOG_TOKEN and INTENTLOG_CA_BUNDLE. Each of the first two may instead
   * be in the file that `NAME_FILE` names.
   */
  static fromEnv(options: Partial<ClientOptions> = {}, env: Env = process.env): Client {
    return new Client({ ...optionsFromEnv(env), ...options });
  }

  /** Open an episode. With a `key` that this workspace has used, return that episode. */
  async openEpisode(options: OpenOptions): Promise<Episode> {
    const [how, fields] = splitOptions(options);
    const receipt = await this.episode(randomUUID()).write({ ...fields, kind: "open" }, "", how);
    return this.episode(receipt.episode_id);
  }

  /** Name an episode. Whether it exists shows when it is first used. */
  episode(id: string): Episode {
    return new Episode(this.#session, parseId(id, "an episode"));
  }

  /** Yield the episodes that match, newest first. */
  episodes(options: EpisodesOptions = {}): AsyncGenerator<EpisodeInfo> {
    const [how, only] = splitOptions(options);
    return pages((at: Pick<Schemas["EpisodeFilter"], "cursor">) => {
      const call = { ...how, body: { ...only, ...at } };
      return this.#session.post("/v1/episodes/find", call, { repeatable: true });
    });
  }

  /** Yield the workspace's changes after the cursor `since`, or else from its first. */
  changes(options: ChangesOptions = {}): AsyncGenerator<Change> {
    return changes(this.#session, options);
  }

  /** Return the best current hits as `items`. Pass the result's `next` as `cursor` for more. */
  search(query: string, options: SearchOptions = {}): Promise<Ranking> {
    const [how, only] = splitOptions(options);
    const call = { ...how, body: { ...only, query } };
    return this.#session.post("/v1/search", call, { repeatable: true });
  }

  /** Name a collection of documents. It exists once it has one. */
  collection(name: string): Collection {
    return new Collection(this.#session, this.#documentThreads, name);
  }

  /** Commit the writes that `build` adds, all or none, and return a receipt for each. */
  async transaction(
    build: (tx: Transaction) => unknown,
    options: WriteOptions = {},
  ): Promise<Receipt[]> {
    const tx = new Transaction();
    await build(tx);
    return commitTogether(this.#session, this.#documentThreads, tx.end(), options);
  }

  /** Wait until a committed write can be found by its words. */
  waitKeyword(receipt: Receipt, options: CallOptions = {}): Promise<void> {
    return waitIndexed(this.#session, receipt, "keyword", options);
  }

  /** Wait until a committed write can be found by its meaning too. */
  waitComplete(receipt: Receipt, options: CallOptions = {}): Promise<void> {
    return waitIndexed(this.#session, receipt, "complete", options);
  }

  /** Yield the workspace's open gates, oldest first. */
  gates(options: CallOptions = {}): AsyncGenerator<GateInfo> {
    return pages((query: { cursor?: number }) =>
      this.#session.get("/v1/gates", { ...options, query }),
    );
  }

  /** Call any GET route that answers with JSON. */
  get<P extends Path<"get">>(route: P, given: Arguments<"get", P>): Promise<Reply<"get", P>> {
    return this.#session.get(route, given);
  }

  /** Call any POST route that takes JSON. It is sent again only after a rate limit. */
  post<P extends Path<"post">>(route: P, given: Arguments<"post", P>): Promise<Reply<"post", P>> {
    return this.#session.post(route, given, { repeatable: false });
  }

  /** Wait for the writes submitted so far. Throw the first failure that nobody has awaited. */
  flush(): Promise<void> {
    return this.#session.outbox.flush();
  }

  /** Refuse new writes, flush, and then end every connection. */
  async close(): Promise<void> {
    try {
      await this.#session.outbox.close();
    } finally {
      this.#session.http.close();
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
