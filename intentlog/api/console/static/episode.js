// The page of one episode: its nodes, its seal, and buttons to verify them.

import { eraseButton } from "./actions.js";
import { call, fetchBlob, sleep } from "./api.js";
import {
  action,
  card,
  empty,
  episodeLink,
  facts,
  heading,
  pager,
  problem,
  tab,
} from "./components.js";
import { fill, h, save } from "./dom.js";
import { statusOf, titleOf } from "./episodes.js";
import { evidence, hash, whyUnsealed } from "./evidence.js";
import { callExtensions } from "./extensions.js";
import { humanize, number, plural, timestamp } from "./format.js";
import { nodeCard } from "./node.js";

const PAGE_ITEMS = 25;
const WHOLE_EPISODE_SECONDS = 300;
const ERASURE_POLL_SECONDS = 2;

export async function episodePage({ id, query, signal }) {
  const [route, path] = [`episodes/${id}`, `#/episodes/${id}`];
  const episode = await call(route, { signal });
  const sealEvidence = evidence(episode, route, signal);
  const show = query.show === "nodes" ? "nodes" : "segments";
  let { cursor } = query;
  if (show === "nodes" && query.node && !cursor) {
    // A search hit knows its node's id, but not its position.
    const chosen = call(`${route}/nodes/${encodeURIComponent(query.node)}`, { signal });
    cursor = await chosen.then(({ position }) => position || null).catch(() => null);
  }
  const listed = await call(`${route}/${show}`, {
    query: { cursor, limit: PAGE_ITEMS, parse: show === "segments" || undefined },
    signal,
  }).then(
    ({ items, next }) => [
      items.map((node) => nodeCard(node, episode, node.node_id === query.node)),
      !items.length && h("div.card", empty(`No ${show} here`)),
      pager(path, { show, cursor }, next),
    ],
    problem, // With S3 down, the seal can still be seen, and the proof downloaded.
  );
  const tabs = [
    tab(path, plural(episode.segment_count, "segment"), show === "segments"),
    tab(`${path}?show=nodes`, plural(episode.node_count, "other node"), show === "nodes"),
  ];
  const erasure = h("div", { role: "status" });
  watchErasure(erasure, id, signal);
  return [
    heading(
      titleOf(episode, 200),
      h("code", id),
      !episode.erased_at && eraseButton("the whole episode", id),
    ),
    episode.seal_alarm && h("p.notice.bad", h("strong", "Seal alarm: "), episode.seal_alarm),
    erasure,
    h(
      "div.with-sidebar",
      h("aside.stack", about(episode), sealCard(episode, route, await sealEvidence)),
      h("div.stack", h("nav.tabs", { "aria-label": "Nodes" }, tabs), listed),
    ),
  ];
}

function about(episode) {
  return card(
    "Episode",
    statusOf(episode),
    facts([
      ["Agent", h("bdi", episode.agent)],
      ["Key", episode.key && h("bdi", episode.key)],
      ["Opened", timestamp(episode.created_at)],
      ["Erased", episode.erased_at && timestamp(episode.erased_at)],
      ["Capture", humanize(episode.capture_posture)],
      ...callExtensions("episodeFact", episode),
      ["Follows", episode.predecessor_id && episodeLink(episode.predecessor_id, 8)],
    ]),
  );
}

function sealCard(episode, route, sealEvidence) {
  const { episode_id, seal, spine_root, proposed_root } = episode;
  const output = h("div.output", { "aria-live": "polite" });
  const seconds = WHOLE_EPISODE_SECONDS;
  const verify = async () => verification(await call(`${route}/verification`, { seconds }));
  const download = async () => {
    const name = `${episode_id}.proof.json`;
    save(await fetchBlob(`${route}/proof`, { seconds }), name);
    return [
      h("p.muted", "Anyone can check it, with no store, against something that they trust:"),
      h("code.command", `intentlog verify ${name} --trust PUBLIC_KEY`),
    ];
  };
  return card(
    "Seal",
    seal ? timestamp(seal.sealed_at) : "none",
    seal
      ? [
          hash("Episode root", seal.episode_root_hash),
          hash(
            `Spine root, over ${number(seal.leaf_count)} ${seal.leaf_count === 1 ? "leaf" : "leaves"}`,
            seal.spine_root,
          ),
        ]
      : [
          h("p.muted", whyUnsealed(episode)),
          proposed_root
            ? hash("Proposed root", proposed_root)
            : hash("Spine root so far", spine_root),
        ],
    sealEvidence,
    h(
      "div.actions",
      action("button.solid", "Check consistency", output, verify),
      seal && action("button", "Download proof", output, download),
    ),
    output,
  );
}

function verification({ ok, failures, recomputed, not_checked, erased }) {
  const list = (title, lines, open) =>
    lines.length > 0 &&
    h(
      "details",
      { open },
      h("summary", `${title} (${lines.length})`),
      h(
        "ul.lines",
        lines.map((line) => h("li", line)),
      ),
    );
  return [
    ok
      ? h(
          "p.notice",
          h("strong", "Consistent. "),
          "The stores agree with each other, as they would after a thorough rewrite. To show that ",
          "the record is genuine, run ",
          h("code", "intentlog verify"),
          " with a key or a root that you trust.",
        )
      : h(
          "p.notice.bad",
          h("strong", "The check failed. "),
          "Run ",
          h("code", "intentlog check"),
          ".",
        ),
    list("Failures", failures, true),
    list("Recomputed", recomputed),
    list("Not checked", not_checked),
    list("Erased", erased),
  ];
}

/** An erasure commits at once and completes later. Show which, until it has. */
async function watchErasure(output, episode_id, signal) {
  while (!signal.aborted) {
    try {
      const found = await call("erasure", { query: { episode_id }, signal });
      const erased = `${number(found.nodes_erased)} of ${plural(found.nodes, "node")} erased`;
      if (!found.open_erasures) {
        return fill(
          output,
          found.nodes_erased > 0 && h("p.notice", `${erased}, and gone from every store.`),
        );
      }
      fill(
        output,
        h(
          "p.notice.warn",
          `${erased} and unreadable. Removing the bytes waits for ${found.waiting_for}.`,
        ),
      );
    } catch (error) {
      if (output.hasChildNodes()) fill(output, problem(error));
    }
    await sleep(ERASURE_POLL_SECONDS);
  }
}
