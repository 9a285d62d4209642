// The card of a segment or another node. Its content may be any bytes, up to 16 MiB.

import { eraseButton } from "./actions.js";
import { fetchBlob, queryOf, session } from "./api.js";
import { action, facts, intentLink, pill } from "./components.js";
import { fill, h, save } from "./dom.js";
import { payloadOf, summaryOf } from "./evidence.js";
import { callExtensions } from "./extensions.js";
import { bytesIn, clip, humanize, size, timestamp } from "./format.js";
import { messageView } from "./message.js";

const FIRST_BYTES = 1500; // Multiples of 3, so that base64 can be cut there.
const MORE_BYTES = 60_000;
const JSON_CHARS = 4000;

export function nodeCard(node, episode, chosen) {
  const { episode_id, node_id, sequence_index } = node;
  const segment = sequence_index !== undefined;
  const what = segment ? `segment ${sequence_index}` : `node ${node.position}`;
  const output = h("div.output");
  const proof = async () =>
    save(await fetchBlob(`episodes/${episode_id}/proof/${node_id}`), `${node_id}.proof.json`);
  const download = async () => save(bytesOf(node.content), `${node_id}.bin`);
  const json = (value) => value && h("code", clip(JSON.stringify(value), JSON_CHARS));
  return h(
    `article.card.node.${chosen ? "chosen" : ""}`,
    { "aria-label": what },
    h(
      "div.node-head",
      h("span.index", sequence_index ?? node.position),
      h("strong", h("bdi", clip(node.agent, 60))),
      pill(humanize(node.type)),
      node.retention === "EPHEMERAL" && pill("ephemeral"),
      node.superseded_by && pill("superseded"),
      node.superseded_by && segmentLink(node.superseded_by, "See the correction"),
      h("span.muted", timestamp(node.created_at)),
    ),
    summaryOf(node),
    node.erased && h("p.erased", "Erased. Its hash is still in the record."),
    callExtensions("nodeContent", node)[0] ?? (!node.erased && node.content && content(node)),
    h(
      "details",
      h("summary", "Details"),
      facts([
        ["Node", h("code", node_id)],
        [
          "Intent",
          session.may("operate")
            ? intentLink(node.intent_id, episode_id)
            : h("code", node.intent_id),
        ],
        ["Content hash", node.content_hash && h("code", node.content_hash)],
        ["Media type", node.media_type && h("bdi", node.media_type)],
        ["Source", node.source && h("bdi", node.source)],
        ["Metadata", json(node.metadata)],
        ["References", node.references?.length > 0 && json(node.references)],
        ["Payload", json(payloadOf(node))],
      ]),
      h(
        "div.actions",
        node.content && action("button", "Download content", output, download),
        episode.seal &&
          node.retention === "PERSISTENT" &&
          action("button", "Download inclusion proof", output, proof),
        node.content_hash && !node.erased && eraseButton(what, episode_id, node_id),
      ),
      output,
    ),
  );
}

export function segmentLink({ episode_id, node_id, sequence_index }, label) {
  const query = queryOf({ cursor: sequence_index || null, node: node_id });
  return h("a", { href: `#/episodes/${episode_id}${query}` }, label);
}

function bytesOf(base64) {
  const binary = atob(base64);
  return new Uint8Array(binary.length).map((_, n) => binary.charCodeAt(n));
}

/** The text of the first `bytes`, or null if they are not in `charset`. No more is decoded. */
export function textOf(base64, bytes, charset = "utf-8") {
  const head = base64.slice(0, (bytes / 3) * 4);
  try {
    const stream = head.length < base64.length; // The cut may fall inside a character.
    return new TextDecoder(charset, { fatal: true, ignoreBOM: true }).decode(bytesOf(head), {
      stream,
    });
  } catch {
    return null;
  }
}

function content({ content: base64, media_type, parsed }) {
  if (parsed?.parts.length) return messageView(parsed);
  const length = bytesIn(base64);
  const declared = media_type?.match(/;\s*charset\s*=\s*"?([^";]+)/i)?.[1];
  const charset = declared?.replace(/^latin[-_]/i, "latin"); // As browsers spell it.
  const box = h("div.content");
  function draw(bytes) {
    const text = textOf(base64, bytes, charset) ?? textOf(base64, bytes);
    if (text === null) return fill(box, h("p.muted", `${size(length)} that are not text.`));
    const more = h(
      "button.link",
      { onclick: () => (draw(MORE_BYTES), box.firstChild.focus()) },
      "Show more",
    );
    const rest = bytes < MORE_BYTES ? more : "Download the rest under Details.";
    fill(
      box,
      h("pre.text", { tabindex: 0 }, text),
      length > bytes && h("p.muted", `The first ${size(bytes)} of ${size(length)}. `, rest),
    );
  }
  draw(FIRST_BYTES);
  return box;
}
