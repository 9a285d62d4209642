// Search in the workspace.

import { call, queryOf, session } from "./api.js";
import { fill, h } from "./dom.js";
import { clip, counted, title, words } from "./format.js";
import { empty, field, form, heading, pill, problem } from "./parts.js";
import { commitLink } from "./state/links.js";
import { isCommit } from "./state/segment.js";

const HITS = 25;
const TYPES = ["CONVERSATION", "REASONING", "ARTIFACT", "ANNOTATION", "COMMIT", "ENTRY"];

// A query is content, so it stays out of the address and the browser's history.
let last = { token: null };

export function searchPage({ signal }) {
  const results = h("div.stack", { "aria-live": "polite" });
  let latest = 0;

  async function search({ query, type }) {
    const turn = ++latest;
    last = { token: session.token, query, type };
    fill(results, h("p.muted", "Searching…"));
    const body = { query, type: type || null, limit: HITS };
    const found = await call("search", { body, signal }).then(hits, problem);
    if (turn === latest) fill(results, found);
  }

  const { query, type } = last.token === session.token ? last : {};
  if (query) search({ query, type });
  const option = (value) => h("option", { value, selected: value === type }, title(value));
  const types = h("select", { name: "type" }, new Option("Any type", ""), TYPES.map(option));
  const box = { name: "query", type: "search", required: true, maxlength: 4096, autofocus: true };
  return [
    heading("Search", `Segments in the workspace ${session.identity.workspace}`),
    form(
      "form.inline.search",
      search,
      field("Query", { ...box, value: query, placeholder: "What did an agent say?" }),
      h("label", h("span", "Type"), types),
      h("button.solid", "Search"),
    ),
    results,
  ];
}

function hits({ items }) {
  if (items.length) return [h("p.muted", counted(items.length, "hit")), items.map(hit)];
  return h(
    "div.card",
    empty("Nothing found", "A segment can be found once its write is complete."),
  );
}

function hit({ episode_id, node_id, sequence_index, type, agent, score, text }) {
  const href = `#/episodes/${episode_id}${queryOf({ cursor: sequence_index || null, node: node_id })}`;
  return h(
    "article.card.node",
    h(
      "div.node-head",
      h("a", { href }, `Segment ${sequence_index} of ${episode_id.slice(0, 8)}`),
      h("strong", h("bdi", clip(agent, 60))),
      pill(words(type)),
      isCommit({ type }) && commitLink(node_id, `Commit ${node_id.slice(0, 8)}`),
      h("span.muted", `score ${score.toFixed(2)}`),
    ),
    h("pre.text", { tabindex: 0 }, text),
  );
}
