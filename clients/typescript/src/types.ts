/** The public types. All that crosses the wire is derived from the OpenAPI document. */

import type { components, paths } from "./generated/api.js";

export type Schemas = components["schemas"];

export type Answer = Schemas["Answer"];
export type EpisodeInfo = Schemas["EpisodeInfo"];
export type GateInfo = Schemas["GateInfo"];
export type Hit = Schemas["Hit"];
export type InclusionProof = Schemas["InclusionProof"];
export type Operation = Schemas["Intent"]["op"];
export type Problem = Schemas["Problem"];
export type ProofOfRecord = Schemas["ProofOfRecord"];
export type Ranking = Schemas["Ranking"];
export type Receipt = Schemas["Receipt"];
export type Seal = Schemas["Seal"];

type WithContent<T> = Omit<T, "content"> & {
  /** The exact bytes, or null once they are erased. */
  content: Uint8Array | null;
  /** Those bytes in their declared charset, or else in UTF-8. */
  readonly text: string | null;
};

export type Segment = WithContent<Schemas["Segment"]>;
export type EpisodeNode = WithContent<Schemas["Node"]>;

export type Content = string | Uint8Array;
/** A node's id, or a receipt, a segment, a hit or a gate. */
export type NodeRef = string | { node_id: string };

export interface CallOptions {
  /** The client's own unless given. */
  timeout_seconds?: number | undefined;
  /** Stops the wait. A write goes ahead, unless it was still waiting for room. */
  signal?: AbortSignal | undefined;
}

export interface WriteOptions extends CallOptions {
  /** An idempotency key. It makes the call safe to repeat, from any process. */
  key?: string | undefined;
}

/** An operation's own fields. */
export type Fields<Kind extends Operation["kind"]> = Omit<
  Extract<Operation, { kind: Kind }>,
  "kind"
>;

export type Method = "get" | "post";

/** The paths that answer this method with JSON. */
export type Path<M extends Method> = {
  [P in keyof paths]: paths[P][M] extends Returns<unknown> ? P : never;
}[keyof paths];

type Returns<T> = { responses: { 200: { content: { "application/json": T } } } };

export type Reply<M extends Method, P extends Path<M>> =
  paths[P][M] extends Returns<infer T> ? T : never;

export type Query<P extends keyof paths> = paths[P]["get"] extends {
  parameters: { query?: infer Q };
}
  ? NonNullable<Q>
  : never;

export type Arguments<M extends Method, P extends Path<M>> = CallOptions &
  (paths[P][M] extends { parameters: infer Given } ? Omit<Given, "header" | "cookie"> : never) &
  (paths[P][M] extends { requestBody: { content: { "application/json": infer Body } } }
    ? { body: Body }
    : { body?: never });
