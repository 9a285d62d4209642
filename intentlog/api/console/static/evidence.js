// Who vouches for a seal, and the nodes that gates and seals leave, in words.

import { call } from "./api.js";
import { h } from "./dom.js";
import { bytesIn, counted, instant, size, words } from "./format.js";
import { kindOf } from "./gates.js";
import { facts, pill, problem } from "./parts.js";

const BLOCKING = ["APPROVAL_REQUIRED", "COMPLIANCE_CHECKPOINT"];
const TONES = { approved: "good", modified: "good", rejected: "bad", escalated: "warn" };
const WITNESSES_MAX = 64;

const short = (id, chars = 8) => h("code", { title: id }, id.slice(0, chars));

export const hash = (name, hex) => hex && h("div.hash", h("span.muted", name), h("code", hex));

const SUMMARIES = {
  gate: ({ node_id, payload: { gate_type, timeout_at, escalates } }) => [
    [kindOf(BLOCKING.includes(gate_type)), " Gate ", short(node_id)],
    escalates && [", escalated from ", short(escalates), ","],
    ` asks for a decision by ${instant(timeout_at)}.`,
  ],
  decision: ({ subject_id, payload: { decision } }) => [
    [pill(decision, TONES[decision]), " This concluded gate ", short(subject_id), "."],
  ],
  timeout: ({ subject_id }) => [
    [pill("timed out", "warn"), " Nobody decided gate ", short(subject_id), "."],
  ],
  proposal: () => "The roots are fixed, for witnesses to check before the seal.",
  signature: ({ payload: { record } }) => [
    [`The seal is signed with key version ${record.key_version}, `, short(record.public_key, 16), "."],
  ],
  witness: ({ payload: { record } }) => [
    ["Witnessed the root ", short(record.root, 16), ` as ${words(record.role)}, with the key `],
    [short(record.public_key, 16), "."],
  ],
  anchor: ({ payload: { record } }) => [
    [`An authority time-stamped the ${record.of} with the root `, short(record.root, 16), "."],
  ],
};

export const summaryOf = (node) => SUMMARIES[node.type] && h("p", SUMMARIES[node.type](node));

/** An anchor's receipt is kilobytes of DER, which only a verifier can read. */
export function payloadOf({ type, payload }) {
  if (type !== "anchor") return payload;
  const receipt = `(${size(bytesIn(payload.record.receipt))}, in the proof)`;
  return { record: { ...payload.record, receipt } };
}

export function whyUnsealed({ status, seal_alarm, blocking_gates, proposed_root, erased_at }) {
  if (seal_alarm) return "The sealer will not seal it until its alarm is cured.";
  if (blocking_gates && !erased_at) {
    const gates = h("a", { href: "#/gates" }, counted(blocking_gates, "blocking gate"));
    return ["It cannot be sealed until a person decides ", gates, ", or the time runs out."];
  }
  if (proposed_root) {
    return ["Its seal waits for witnesses, who run ", h("code", "intentlog witness"), "."];
  }
  if (status.startsWith("CLOSING")) return "It is finished, and waits for a sealer.";
  if (["CREATED", "ACTIVE"].includes(status)) {
    return "An episode is sealed once it is finished, if it has a persistent segment.";
  }
  return "It ended with no persistent segment, so it will never be sealed.";
}

/** As the service stores it. Whether to trust those keys is for `intentlog verify` to say. */
export function evidence({ seal, proposed_root }, route, signal) {
  if (seal) {
    const query = { profile: "attested" };
    return call(`${route}/proof`, { query, signal }).then(ofSeal, problem);
  }
  if (!proposed_root) return null;
  const query = { type: "witness", limit: WITNESSES_MAX };
  return call(`${route}/nodes`, { query, signal }).then(
    ({ items }) => facts([witnessed(items.map(({ payload }) => payload.record))]),
    problem,
  );
}

function ofSeal({ signature, witnesses, anchors }) {
  return [
    hash("Signed with the public key", signature?.public_key),
    facts([
      ["Signature", signature ? `key version ${signature.key_version}` : "none"],
      witnessed(witnesses),
      ["Time anchor", anchors.length ? "stamped by an authority" : "none"],
    ]),
  ];
}

function witnessed(records) {
  const witness = ({ witness_id, public_key }) =>
    h("li", h("bdi", witness_id), " ", h("span.muted", short(public_key)));
  return ["Witnesses", records.length ? h("ul", records.map(witness)) : "none"];
}
