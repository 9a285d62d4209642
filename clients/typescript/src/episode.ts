/** An episode's writes and reads. */

import { type Attachable, type AttachOptions, download, upload } from "./attachments.js";
import { withContent } from "./content.js";
import { type FollowOptions, follow } from "./follow.js";
import { nodeId } from "./ids.js";
import { plainJson } from "./json.js";
import type { Pending } from "./pending.js";
import { pages, type Session, splitOptions } from "./session.js";
import type {
  CallOptions,
  Content,
  EpisodeInfo,
  EpisodeNode,
  Fields,
  GateInfo,
  InclusionProof,
  NodeRef,
  Operation,
  ProofOfRecord,
  Query,
  Receipt,
  Seal,
  Segment,
  WriteOptions,
} from "./types.js";
import { checkWait, waitGate, waitIndexed, waitSealed } from "./waits.js";

export type SubmitOptions = WriteOptions &
  Omit<Fields<"append">, "approval"> & {
    /** Append only if this gate was approved, and no segment has been added since it was raised. */
    approval?: NodeRef;
  };

export type AppendOptions = SubmitOptions & {
  /** Also wait until the segment can be found by its words, or by its meaning too. */
  wait?: "committed" | "keyword" | "complete";
};

export type SegmentsOptions = CallOptions &
  Omit<Query<"/v1/episodes/{episode_id}/segments">, "cursor" | "limit"> & { start?: number };

export type NodesOptions = CallOptions &
  Omit<Query<"/v1/episodes/{episode_id}/nodes">, "cursor" | "limit">;

export type RaiseGateOptions = WriteOptions &
  Omit<Fields<"gate">, "type" | "escalates"> & { blocking?: boolean; escalates?: NodeRef };

export type DecideGateOptions = WriteOptions & { rationale?: string; by?: string };

/** Writes commit in the order of their calls, whether or not each call is awaited. */
export class Episode {
  readonly id: string;
  readonly #session: Session;

  /** @internal Use `Client.openEpisode` or `Client.episode`. */
  constructor(session: Session, id: string) {
    this.id = id;
    this.#session = session;
  }

  /** Add a segment, and return once it is committed or, if asked, searchable too. */
  async append(content: Content, options: AppendOptions = {}): Promise<Receipt> {
    const { wait = "committed", ...rest } = options;
    checkWait(wait);
    const receipt = await (await this.submit(content, rest)).result(options);
    if (wait !== "committed" && options.index !== false) {
      await waitIndexed(this.#session, receipt, wait, options);
    }
    return receipt;
  }

  /**
   * Queue a segment, and return a handle to its receipt. This promises nothing yet.
   * It waits only while the client holds as many unanswered writes as it may.
   */
  async submit(content: Content, options: SubmitOptions = {}): Promise<Pending> {
    const [how, { approval, ...fields }] = splitOptions(options);
    // An approval that is null or empty must fail, and not turn the check off.
    const approved = approval === undefined ? {} : { approval: nodeId(approval) };
    return this.#session.submit(this.id, { ...fields, ...approved, kind: "append" }, content, how);
  }

  /** Make any write that the API has, with the same order and resending as `append`. */
  async write(op: Operation, content: Content = "", options: WriteOptions = {}): Promise<Receipt> {
    return (await this.#session.submit(this.id, op, content, options)).result(options);
  }

  /** Stream a file in, outside the order of other writes. The time-out bounds each silence. */
  attach(content: Attachable, options: AttachOptions = {}): Promise<Receipt> {
    return upload(this.#session, this.id, content, options);
  }

  /** Refuse further writes, and have the episode sealed. Finishing twice is harmless. */
  finish(options: WriteOptions = {}): Promise<Receipt> {
    return this.write({ kind: "finish" }, "", options);
  }

  waitSealed(options: CallOptions = {}): Promise<Seal> {
    return waitSealed(this.#session, this.id, options);
  }

  info(options: CallOptions = {}): Promise<EpisodeInfo> {
    return this.#session.get("/v1/episodes/{episode_id}", { ...options, path: this.#path });
  }

  /** Yield segments in order, from the sequence index `start` to `end`, both included. */
  async *segments({ start = 0, ...options }: SegmentsOptions = {}): AsyncGenerator<Segment> {
    const [how, only] = splitOptions(options);
    const read = (at: { cursor?: number }) =>
      this.#session.get("/v1/episodes/{episode_id}/segments", {
        ...how,
        path: this.#path,
        query: { ...only, cursor: start, ...at },
      });
    for await (const segment of pages(read)) yield withContent(segment);
  }

  async segment(node: NodeRef, options: CallOptions = {}): Promise<Segment> {
    const call = { ...options, path: this.#pathTo(node) };
    return withContent(
      await this.#session.get("/v1/episodes/{episode_id}/segments/{node_id}", call),
    );
  }

  /**
   * Yield each segment from the index `start` on, as it commits, until the episode closes.
   * One that is erased later comes again, with no content. Once the service has answered, an
   * outage is waited out: for ever, or for `timeout_seconds`.
   */
  follow(options: FollowOptions = {}): AsyncGenerator<Segment> {
    return follow(this.#session, this.id, options);
  }

  /** Yield the nodes that are not segments, in the order in which they were committed. */
  async *nodes(options: NodesOptions = {}): AsyncGenerator<EpisodeNode> {
    const [how, only] = splitOptions(options);
    const read = (at: { cursor?: number }) =>
      this.#session.get("/v1/episodes/{episode_id}/nodes", {
        ...how,
        path: this.#path,
        query: { ...only, ...at },
      });
    for await (const node of pages(read)) yield withContent(node);
  }

  async node(node: NodeRef, options: CallOptions = {}): Promise<EpisodeNode> {
    const call = { ...options, path: this.#pathTo(node) };
    return withContent(await this.#session.get("/v1/episodes/{episode_id}/nodes/{node_id}", call));
  }

  /** Yield an attachment in chunks. It is whole only if this ends with no error. */
  async *readAttachment(node: NodeRef, options: CallOptions = {}): AsyncGenerator<Uint8Array> {
    yield* download(this.#session, await this.node(node, options), options);
  }

  /** Return the sealed episode's proof of record. An attested one omits the segments' hashes. */
  proof(
    options: CallOptions & Query<"/v1/episodes/{episode_id}/proof"> = {},
  ): Promise<ProofOfRecord> {
    const [how, query] = splitOptions(options);
    return this.#session.get("/v1/episodes/{episode_id}/proof", {
      ...how,
      path: this.#path,
      query,
    });
  }

  /** Return the proof that one segment or context entry is under the seal. */
  async inclusionProof(node: NodeRef, options: CallOptions = {}): Promise<InclusionProof> {
    const call = { ...options, path: this.#pathTo(node) };
    return this.#session.get("/v1/episodes/{episode_id}/proof/{node_id}", call);
  }

  /** Ask a person. `context` is text or other plain JSON, and `expires_in` is in seconds. */
  async raiseGate(context: unknown, options: RaiseGateOptions = {}): Promise<Receipt> {
    const [how, { blocking = true, escalates, ...fields }] = splitOptions(options);
    const op: Operation = {
      media_type: "application/json",
      ...fields,
      kind: "gate",
      type: blocking ? "APPROVAL_REQUIRED" : "REVIEW_ADVISORY",
      escalates: escalates === undefined ? null : nodeId(escalates),
    };
    return this.write(op, plainJson(context), how);
  }

  /** Conclude a gate, as a person. It needs the scope `approve`. The first decision is final. */
  async decideGate(
    gate: NodeRef,
    decision: Fields<"decide">["decision"],
    options: DecideGateOptions = {},
  ): Promise<Receipt> {
    const [how, { rationale = "", by = null, ...fields }] = splitOptions(options);
    const op = { ...fields, kind: "decide", gate_id: nodeId(gate), decision, agent: by } as const;
    return this.write(op, rationale, how);
  }

  async gate(gate: NodeRef, options: CallOptions = {}): Promise<GateInfo> {
    const call = { ...options, path: this.#pathTo(gate) };
    return this.#session.get("/v1/episodes/{episode_id}/gates/{node_id}", call);
  }

  /** Wait until a gate is decided or has timed out. Outages meanwhile are waited out. */
  async waitGate(gate: NodeRef, options: CallOptions = {}): Promise<GateInfo> {
    return waitGate(this.#session, this.#pathTo(gate), options);
  }

  get #path() {
    return { episode_id: this.id };
  }

  #pathTo(node: NodeRef) {
    return { episode_id: this.id, node_id: nodeId(node) };
  }
}
