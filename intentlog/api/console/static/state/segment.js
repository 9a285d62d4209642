// A commit, as a segment of its episode.

import { fill, h } from "../dom.js";
import { words } from "../format.js";
import { commitLink, named } from "./links.js";
import { read } from "./read.js";
import { intentOf } from "./why.js";

export const isCommit = ({ type }) => ["COMMIT", "ENTRY"].includes(type);

/** `message` is its content, as text. An erased one has none, and nor has a release. */
export function commitSegment({ node_id, erased }, message) {
  const self = ["Commit ", commitLink(node_id)];
  if (erased) return h("p.muted", self);
  const intent = h("p.text");
  if (!message) {
    read(`commits/${node_id}`).then(
      (commit) => fill(intent, intentOf(commit, Infinity)),
      () => {}, // Its link leads to the same read, which then says what is wrong.
    );
    return h("div.content", intent, h("p.muted", self, " · makes a change that was approved"));
  }
  const { why, change } = JSON.parse(message);
  fill(intent, why.intent);
  const what = [` · ${words(change.verb)} on `, named(change.branch ?? "main")];
  return h("div.content", intent, h("p.muted", self, what));
}
