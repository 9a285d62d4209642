// A chat message, from the parts that the service has read it into.

import { pill } from "./components.js";
import { fill, h } from "./dom.js";
import { clip, number } from "./format.js";

const FIRST_CHARS = 1500;
const MORE_CHARS = 60_000;

export function messageView({ parts }) {
  return h("div.content", parts.map(partView));
}

function partView({ kind, text, name, failed }) {
  return h(
    `div.part.${kind}`,
    kind !== "text" &&
      h("p", pill(kind), " ", name && h("code", clip(name, 200)), " ", failed && pill("failed")),
    longText(text || "(empty)"),
  );
}

/** Text of any length, of which each click shows more. */
function longText(text) {
  const box = h("div.content");
  function draw(chars) {
    const more = () => (draw(chars + MORE_CHARS), box.firstChild.focus());
    fill(
      box,
      h("pre.text", { tabindex: 0 }, text.slice(0, chars)),
      text.length > chars &&
        h(
          "p.muted",
          `The first ${number(chars)} of ${number(text.length)} characters. `,
          h("button.link", { onclick: more }, "Show more"),
        ),
    );
  }
  draw(FIRST_CHARS);
  return box;
}
