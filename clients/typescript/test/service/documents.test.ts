/** Collections and transactions, against a real service. */

import assert from "node:assert/strict";
import { test } from "node:test";
import {
  InvalidRequest,
  KeyConflict,
  SubjectErased,
  VersionConflict,
  WrongDimensions,
} from "../../src/index.js";
import { connect, listed, texts } from "../support/service.js";

test("a document is put, replaced, found, deleted and erased", async (t) => {
  const docs = connect(t).collection("handbook");
  const puts = ["Ten days.", "Twelve days."].map((text) => docs.put("a", text, { subject: "ann" }));
  await Promise.all(puts);
  const options = { metadata: { team: "hr" }, wait: "complete" } as const;
  const [third, same] = [
    await docs.put("a", "Twenty days.", options),
    await docs.put("a", "Twenty days.", options),
  ];
  assert.deepEqual([third.version, third.changed, same.version, same.changed], [3, true, 3, false]);
  await assert.rejects(docs.put("a", "Late.", { if_version: 1 }), VersionConflict);
  await assert.rejects(docs.put("a", "Typo.", { metdata: {} } as object), InvalidRequest);

  const { items } = await docs.search({ query: "days", where: { team: "hr" } });
  assert.deepEqual(
    items.map((hit) => [hit.id, hit.text]),
    [["a", "Twenty days."]],
  );
  assert.deepEqual(await listed(docs.list({ prefix: "a" })), [await docs.get("a")]);
  await docs.delete("a");
  assert.equal(await docs.get("a"), null);
  assert.equal(await docs.erase("a", { authority: "law", request_id: "r-1" }), 4);
});

test("a collection takes its writer's vectors, and goes on after its episode ends", async (t) => {
  const log = connect(t);
  const docs = log.collection("vectors");
  const first = await docs.put("east", "east", { vectors: [Float32Array.of(1, 0)] });
  await log.episode(first.episode_id).finish();
  await docs.put("north", "north", { vectors: [[0, 1]], wait: "complete" });
  assert.equal((await docs.search({ vector: [0.1, 1] })).items[0]?.id, "north");
  await assert.rejects(docs.put("up", "up", { vectors: [[0, 0, 1]] }), WrongDimensions);
  await assert.rejects(docs.put("up", "up", { vectors: [[0, Number.NaN]] }), InvalidRequest);
});

test("once its subject is erased, a transaction repeats but does not commit", async (t) => {
  const log = connect(t);
  const put = (key: string) =>
    log.transaction((tx) => tx.collection("people").put("b", "Bob", { subject: "bob" }), { key });
  const [first] = await put("first");
  await log.post("/v1/subjects/erase", {
    body: { name: "bob", authority: "law", request_id: "r" },
  });
  assert.equal((await put("first"))[0]?.node_id, first?.node_id);
  await assert.rejects(put("second"), SubjectErased);
});

test("a transaction commits all or none, once, and after earlier writes", async (t) => {
  const log = connect(t);
  const [one, other] = [
    await log.openEpisode({ agent: "a" }),
    await log.openEpisode({ agent: "a" }),
  ];
  const order = (text: string, if_version: number) =>
    log.transaction(
      (tx) => {
        tx.append(one, text);
        tx.commit(one, { "/orders/17": "open" }, { intent: "Take an order" });
        tx.collection("orders").put("17", "pears", { if_version });
        tx.append(other, "noted");
      },
      { key: "order-17" },
    );
  await assert.rejects(order("refused", 5), VersionConflict);
  assert.equal((await one.info()).segment_count, 0);
  await other.submit("earlier");
  assert.deepEqual(await order("placed", 0), await order("placed", 0));
  await assert.rejects(order("another", 0), KeyConflict);
  assert.deepEqual(await texts(other), ["earlier", "noted"]);
  assert.equal((await log.collection("orders").get("17"))?.version, 1);
});
