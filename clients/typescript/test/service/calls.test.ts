/** Each call, against a real service. */

import assert from "node:assert/strict";
import { createHash, randomBytes, randomUUID } from "node:crypto";
import { createReadStream } from "node:fs";
import { writeFile } from "node:fs/promises";
import { test } from "node:test";
import * as intentlog from "../../src/index.js";
import { fromPytest } from "../support/env.js";
import { connect, listed, numbers, texts } from "../support/service.js";

const { InvalidRequest, verifyProof } = intentlog;
const agent = "tester";

test("an episode is opened, appended to, read, finished and verified", async (t) => {
  const log = connect(t);
  const episode = await log.openEpisode({ agent, title: "Prices", labels: { run: "first" } });
  const first = await episode.append("\ufeffnaïve 雪", { metadata: { n: [1, null] } });
  const bytes = Uint8Array.of(0, 255, 7);
  await episode.append(bytes, { type: "ARTIFACT", index: false });
  await episode.append(Uint8Array.of(0xe9), { media_type: "text/plain; charset=latin1" });

  const [text, binary, latin] = await listed(episode.segments());
  assert.deepEqual([text?.text, text?.metadata], ["\ufeffnaïve 雪", { n: [1, null] }]);
  assert.deepEqual([[...(binary?.content ?? [])], latin?.text], [[...bytes], "é"]);
  assert.deepEqual(await episode.segment(first), text);
  assert.deepEqual(await listed(episode.segments({ type: "ARTIFACT" })), [binary]);
  assert.deepEqual(await listed(episode.segments({ start: 1, end: 1 })), [binary]);
  assert.deepEqual(await listed(log.episodes({ labels: { run: "first" } })), [
    await episode.info(),
  ]);

  await assert.rejects(episode.waitSealed({ timeout_seconds: 0 }), /Call `finish` first/);
  await episode.finish();
  const root = (await episode.waitSealed()).episode_root_hash;
  const proofs = [episode.proof(), episode.proof({ profile: "attested" })];
  const reports = (await Promise.all([...proofs, episode.inclusionProof(first)])).map((proof) =>
    verifyProof(proof, { root }),
  );
  assert.deepEqual(
    reports.map(({ profile, verified }) => `${profile} ${verified}`),
    ["full true", "attested true", "inclusion true"],
  );
});

test("writes commit in the order of their calls, and are read across pages", async (t) => {
  const episode = await connect(t).openEpisode({ agent });
  const appends = numbers(1500).map((text) => episode.append(text, { index: false }));
  await episode.finish();
  const indexes = (await Promise.all(appends)).map((receipt) => String(receipt.sequence_index));
  assert.deepEqual(indexes, numbers(1500));
  assert.deepEqual(await texts(episode), numbers(1500));
});

test("a key makes a call safe to repeat from another client", async (t) => {
  const episode = await connect(t).openEpisode({ agent, key: "run-1" });
  const pending = await episode.submit("once", { key: "étape-1" });
  const receipt = await pending.result();
  assert.equal(pending.intent_id, receipt.intent_id);

  const again = await connect(t).openEpisode({ agent, key: "run-1" });
  assert.deepEqual(await again.append("once", { key: "étape-1" }), receipt);
  await assert.rejects(again.append("other", { key: "étape-1" }), intentlog.KeyConflict);
  await again.write({ kind: "erase", node_id: receipt.node_id, authority: "a", request_id: "r" });
  await assert.rejects(again.append("once", { key: "étape-1" }), intentlog.KeyErased);
  assert.deepEqual(await texts(episode), [null]);
});

test("errors have their classes and fields", async (t) => {
  const log = connect(t);
  const episode = await log.openEpisode({ agent });
  const as = (token: string) => connect(t, { token }).episode(episode.id);
  await assert.rejects(log.episode(randomUUID()).info(), intentlog.NotFound);
  await assert.rejects(log.episode(randomUUID()).append("x"), intentlog.UnknownEpisode);
  await assert.rejects(as("not-a-token").append("x"), intentlog.Unauthorized);
  await assert.rejects(as(fromPytest("READ_TOKEN")).append("x"), intentlog.Forbidden);
  await assert.rejects(episode.append("x", { expected_tip: 3 }), intentlog.StaleTip);
  await episode.finish();
  await assert.rejects(episode.waitSealed(), { name: "NotSealed", rule: "§5.4" });
  const finished = { name: "EpisodeFinished", rule: "G-1", episode_id: episode.id };
  await assert.rejects(episode.append("late"), finished);
});

test("a bad write fails alone, and leaves no gap", async (t) => {
  const episode = await connect(t).openEpisode({ agent });
  const outcomes = await Promise.allSettled([
    episode.append("first"),
    // @ts-expect-error: The service refuses what the types do.
    episode.append("x", { type: "GOSSIP" }),
    // @ts-expect-error: Nor is a misspelt option passed over.
    episode.append("x", { kye: "step-1" }),
    episode.append("\ud800"),
    episode.append("x", { metadata: { n: NaN } }),
    episode.append("x", { metadata: { long: "x".repeat(1 << 16) } }),
    episode.append(new Uint8Array((16 << 20) + 1)),
    episode.append("x", { approval: "" }),
    episode.append("last"),
  ]);
  for (const outcome of outcomes.slice(1, -1)) {
    assert.ok(outcome.status === "rejected" && outcome.reason instanceof InvalidRequest);
  }
  assert.deepEqual(await texts(episode), ["first", "last"]);
});

test("flush throws a failure that nobody awaited, once, and close waits for writes", async (t) => {
  const log = connect(t);
  const episode = await log.openEpisode({ agent });
  await episode.submit("x", { expected_tip: 3 });
  await assert.rejects(log.flush(), intentlog.StaleTip);
  const buffer = Buffer.from("kept");
  await episode.submit(buffer);
  buffer.fill(0);
  await log.close();
  await assert.rejects(episode.append("x"), /closed/);
  await assert.rejects(episode.info(), /closed/);
  assert.deepEqual(await texts(connect(t).episode(episode.id)), ["kept"]);
});

test("bytes, files and streams are attached, and read back", async (t) => {
  const episode = await connect(t).openEpisode({ agent });
  const bytes = randomBytes(9 << 20);
  await writeFile("attachment", bytes);
  for (const content of [bytes, { file: "attachment" }, createReadStream("attachment")]) {
    const receipt = await episode.attach(content, { source: "雪.bin", index: false });
    assert.equal(receipt.content_hash, createHash("sha3-256").update(bytes).digest("hex"));
    assert.ok(bytes.equals(Buffer.concat(await listed(episode.readAttachment(receipt)))));
  }
  async function* broken() {
    yield bytes;
    throw new Error("The disk failed.");
  }
  await assert.rejects(episode.attach(broken()), InvalidRequest);
  await assert.rejects(episode.attach({ file: "missing" }), /ENOENT/);
  const reader = connect(t, { token: fromPytest("READ_TOKEN") }).episode(episode.id);
  await assert.rejects(reader.attach(bytes), intentlog.Forbidden);
  const sources = (await listed(episode.nodes({ type: "attachment" }))).map((node) => node.source);
  assert.deepEqual(sources, ["雪.bin", "雪.bin", "雪.bin"]);
});

test("a write is found by search once it is waited for", async (t) => {
  const log = connect(t);
  const episode = await log.openEpisode({ agent, subject: "customer-7" });
  await episode.append("The parcel left Leeds.", { wait: "keyword" });
  await log.waitComplete(await episode.append("The parcel is late, so we refund it."));
  const options = { subject: "customer-7", mode: "keyword", limit: 1 } as const;
  const first = await log.search("parcel refund", options);
  const second = await log.search("parcel refund", { ...options, cursor: first.next });
  assert.deepEqual(
    [...first.items, ...second.items].map((hit) => hit.sequence_index),
    [1, 0],
  );
});

test("a gate is raised, listed, decided once, and approves one append", async (t) => {
  const log = connect(t);
  const episode = await log.openEpisode({ agent });
  const gate = await episode.raiseGate({ refund: 40 }, { expires_in: 600 });
  const [open] = await listed(log.gates());
  assert.deepEqual([open?.node_id, open?.context_json], [gate.node_id, '{"refund":40}']);
  await assert.rejects(episode.waitGate(gate, { timeout_seconds: 0.05 }), intentlog.NotDecided);
  await assert.rejects(episode.append("early", { approval: gate }), intentlog.Refused);

  const waiting = episode.waitGate(gate);
  await episode.decideGate(gate, "approved", { rationale: "Fair.", by: "dana" });
  const { decision, decided_by, rationale } = await waiting;
  assert.deepEqual([decision, decided_by, rationale], ["approved", "dana", "Fair."]);
  await assert.rejects(episode.decideGate(gate, "rejected"), intentlog.GateConcluded);
  await episode.append("refunded", { approval: gate });
  await assert.rejects(episode.append("again", { approval: gate }), intentlog.StaleApproval);
});

test("a route with no method of its own is called by its path, with its types", async (t) => {
  const log = connect(t);
  const { id } = await log.openEpisode({ agent, thread: "ticket-42" });
  const ledger = await log.get("/v1/episodes/{episode_id}/ledger", { path: { episode_id: id } });
  assert.equal(ledger.items.length, 1);
  const found = await log.post("/v1/episodes/find", { body: { thread: "ticket-42" } });
  assert.equal(found.items[0]?.episode_id, id);
  // @ts-expect-error: The route needs its `path`.
  await assert.rejects(log.get("/v1/episodes/{episode_id}", {}), InvalidRequest);
});
