/** Resending, back-pressure and exits, with a proxy that misbehaves before a real service. */

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { Readable } from "node:stream";
import { test } from "node:test";
import { promisify } from "node:util";
import * as intentlog from "../../src/index.js";
import { LIMITS } from "../../src/outbox-core.js";
import {
  FaultProxy,
  listed,
  loseReply,
  loseRequest,
  numbers,
  replyWith,
  texts,
  URL_OF_SERVICE,
} from "../support/service.js";

const { OutcomeUnknown, QueueFull, Unavailable } = intentlog;
const unindexed = { index: false };
const briefly = { timeout_seconds: 0.1 };

test("writes with no key commit once and in order, whatever is lost", async (t) => {
  const { proxy, episode, direct } = await FaultProxy.start(t);
  proxy.next(
    loseReply,
    loseRequest,
    replyWith(502),
    replyWith(429, { "retry-after": "1" }),
    replyWith(200, {}, "{}"),
    replyWith(200, {}, '{"answers": []}'),
  );
  const receipts = await Promise.all(numbers(50).map((text) => episode.append(text, unindexed)));
  assert.deepEqual(
    receipts.map((receipt) => String(receipt.sequence_index)),
    numbers(50),
  );
  assert.deepEqual(await texts(direct), numbers(50));
});

test("a request that is too large for a proxy is split", async (t) => {
  const { proxy, episode, direct } = await FaultProxy.start(t);
  proxy.handle = (one) => (one.body.length > 3000 ? replyWith(413)(one) : one.pass());
  const large = assert.rejects(episode.append("x".repeat(3000)), intentlog.TooLarge);
  await Promise.all([large, ...numbers(20).map((text) => episode.append(text, unindexed))]);
  assert.deepEqual(await texts(direct), numbers(20));
});

test("a write whose outcome is unknown is kept, and still commits", async (t) => {
  const { proxy, episode, direct } = await FaultProxy.start(t);
  proxy.handle = loseRequest;
  const pending = await episode.submit("kept");
  await assert.rejects(pending.result(briefly), OutcomeUnknown);
  await assert.rejects(episode.info(), Unavailable);
  proxy.next();
  assert.equal((await pending.result()).sequence_index, 0);
  assert.deepEqual(await texts(direct), ["kept"]);
});

test("past the bound, writes wait for room in turn, or give up and leave no gap", async (t) => {
  const { proxy, log, episode, direct } = await FaultProxy.start(t);
  proxy.handle = loseRequest;
  for (const text of numbers(LIMITS.unansweredWrites)) await episode.submit(text, unindexed);
  const stop = new AbortController();
  const cancelled = episode.submit("cancelled", { signal: stop.signal });
  let admitted = false;
  const patient = episode.submit("patient").then(() => {
    admitted = true;
  });
  await assert.rejects(episode.submit("hasty", briefly), QueueFull);
  stop.abort();
  await assert.rejects(cancelled, { name: "AbortError" });
  assert.equal(admitted, false);

  proxy.next();
  await Promise.all([log.flush(), patient]);
  assert.deepEqual(await texts(direct), [...numbers(LIMITS.unansweredWrites), "patient"]);
});

test("closing during an outage says which writes may be lost", async (t) => {
  const { proxy, log, episode } = await FaultProxy.start(t, briefly);
  proxy.handle = () => {};
  const pending = await episode.submit("x");
  await assert.rejects(log.close(), { name: "OutcomeUnknown", intent_id: pending.intent_id });
  await assert.rejects(pending.result(), /outlived its client/);
});

test("an upload that a close cuts off has an unknown outcome", async (t) => {
  const { proxy, log, episode } = await FaultProxy.start(t);
  proxy.handle = () => log.close();
  await assert.rejects(episode.attach(Buffer.from("file")), OutcomeUnknown);
  await assert.rejects(episode.attach(Buffer.from("file")), intentlog.InvalidRequest);
});

test("a read is retried, has a deadline, and can be cancelled", async (t) => {
  const { proxy, log, episode } = await FaultProxy.start(t);
  proxy.next(loseRequest, replyWith(503));
  assert.equal((await episode.info()).agent, "tester");
  proxy.next(loseReply);
  await assert.rejects(log.post("/v1/opaque-key", { body: { key: "k" } }), Unavailable);
  proxy.next(replyWith(200));
  await assert.rejects(episode.info(), intentlog.BadSetup);

  const stop = new AbortController();
  proxy.handle = () => stop.abort();
  await assert.rejects(episode.info({ signal: stop.signal }), { name: "AbortError" });
  proxy.handle = ({ response }) => response.writeHead(200).write("{");
  const moreThanItHasConnections = numbers(30).map(() => episode.info(briefly));
  await Promise.all(moreThanItHasConnections.map((read) => assert.rejects(read, /ETIMEDOUT/)));
  proxy.next();
  assert.equal((await episode.info()).agent, "tester");
});

test("an upload is sent again and attached once, unless it is a stream", async (t) => {
  const { proxy, episode, direct } = await FaultProxy.start(t);
  proxy.next(loseReply);
  const receipt = await episode.attach(Buffer.from("file"));
  proxy.next(loseRequest);
  await assert.rejects(episode.attach(Readable.from([Buffer.from("stream")])), OutcomeUnknown);
  assert.deepEqual(await listed(direct.nodes()), [await direct.node(receipt)]);

  proxy.next(({ pass }) => pass(), replyWith(200, {}, "fake"));
  await assert.rejects(listed(episode.readAttachment(receipt)), intentlog.CorruptData);
});

test("a program that never closes sends its writes, or ends and says that it could not", async (t) => {
  const { proxy, direct } = await FaultProxy.start(t);
  const run = (url: string, timeout_seconds: number) => {
    const program = `
      import { Client } from "${new URL("../../src/index.js", import.meta.url)}";
      const log = Client.fromEnv(${JSON.stringify({ url, timeout_seconds })});
      await log.episode("${direct.id}").submit("last words");`;
    return promisify(execFile)(process.execPath, ["--input-type=module", "-e", program]);
  };
  assert.doesNotMatch((await run(URL_OF_SERVICE, 1e6)).stderr, /may be lost/);
  proxy.handle = () => {};
  const { stderr } = await run(proxy.url, 0.2);
  assert.match(stderr, /Writes that failed, or may be lost: 1\./);
  assert.doesNotMatch(stderr, /last words/);
  assert.deepEqual(await texts(direct), ["last words"]);
});
