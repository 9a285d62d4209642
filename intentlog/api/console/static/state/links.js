// The state's addresses, and its names as text.

import { queryOf, session } from "../api.js";
import { h } from "../dom.js";
import { redraw } from "../parts.js";
import { marked } from "../question.js";

export const NIL = "00000000-0000-0000-0000-000000000000";

export const address = (query) => `#/state${queryOf(query)}`;

export function go(query) {
  if (location.hash === address(query)) redraw();
  else location.hash = address(query);
}

/** A path, a key or a branch, in which no character hides. */
export const named = (text) => h("code.name", { dir: "ltr" }, marked(text));

/** One who may only approve is shown a held commit, but can follow nothing from it. */
export const link = (href, ...label) => (session.may("read") ? h("a", { href }, label) : label);

export const commitLink = (id, label = h("code", { title: id }, id.slice(0, 8))) =>
  link(`#/state/${id}`, label);

export const branchLink = (ref) => link(address({ ref }), named(ref));

export const partsOf = (path) => (path === "/" ? [] : path.split("/").slice(1));

export const keyOf = (part) => part.replaceAll("~1", "/").replaceAll("~0", "~");
