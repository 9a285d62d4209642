/** The client of intentlog. `intentlog/verify` has the verifier alone. */

export type { Attachable, AttachOptions } from "./attachments.js";
export { IntentlogError } from "./base-error.js";
export type { Change, ChangesOptions } from "./changes.js";
export { Client, type EpisodesOptions, type OpenOptions, type SearchOptions } from "./client.js";
export type { Collection, Document, DocumentReceipt, PutOptions } from "./collection.js";
export type {
  AppendOptions,
  DecideGateOptions,
  Episode,
  NodesOptions,
  RaiseGateOptions,
  SegmentsOptions,
  SubmitOptions,
} from "./episode.js";
export type { FollowOptions } from "./follow.js";
export * from "./generated/errors.js";
export type { Pending } from "./pending.js";
export type { ClientOptions } from "./settings.js";
export type { Transaction } from "./transaction.js";
export type {
  CallOptions,
  Content,
  EpisodeInfo,
  EpisodeNode,
  GateInfo,
  Hit,
  InclusionProof,
  NodeRef,
  Operation,
  ProofOfRecord,
  Ranking,
  Receipt,
  Schemas,
  Seal,
  Segment,
  WriteOptions,
} from "./types.js";
export { type TrustOptions, type Verification, verifyProof } from "./verify/index.js";
