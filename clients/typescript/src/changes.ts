/** The feed of a workspace's changes. */

import { withContent } from "./content.js";
import { followEvents, unreadableEvent } from "./follow.js";
import { parseJson } from "./json.js";
import { fillRoute, pages, type Session } from "./session.js";
import type { CallOptions, EpisodeNode, Schemas, Segment } from "./types.js";

export type Change = Omit<Schemas["Change"], "segment" | "node"> & {
  segment?: Segment;
  node?: EpisodeNode;
};

export interface ChangesOptions extends CallOptions {
  /** A change's `cursor`. Without it, the feed starts at the workspace's first change. */
  since?: string | undefined;
  /** Wait for more. `timeout_seconds` then limits an outage, which is otherwise waited out. */
  follow?: boolean | undefined;
}

export async function* changes(
  session: Session,
  { since, follow, ...how }: ChangesOptions,
): AsyncGenerator<Change> {
  const start = since === undefined ? {} : { cursor: since };
  if (follow) {
    const path = fillRoute("/v1/changes/follow", {}, { ...start, forever: true });
    yield* followEvents(session, { path, of: "the changes", name: "change", read: changeIn }, how);
    return;
  }
  const read = (at: { cursor?: string }) =>
    session.get("/v1/changes", { ...how, query: { ...start, ...at } });
  for await (const change of pages(read)) yield decoded(change);
}

function changeIn(data: string): Change {
  const change = parseJson(data) as Schemas["Change"] | undefined;
  if (typeof change?.cursor !== "string") throw unreadableEvent();
  return decoded(change);
}

function decoded({ segment, node, ...rest }: Schemas["Change"]): Change {
  return {
    ...rest,
    ...(segment && { segment: withContent(segment) }),
    ...(node && { node: withContent(node) }),
  };
}
