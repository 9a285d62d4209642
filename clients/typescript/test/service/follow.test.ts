/** Following an episode, through erasures and broken streams. */

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { test } from "node:test";
import { Forbidden, Unavailable, UnknownEpisode } from "../../src/index.js";
import {
  connect,
  type Exchange,
  FaultProxy,
  listed,
  loseRequest,
  numbers,
  replyWith,
} from "../support/service.js";

const EVENTS = { "content-type": "text/event-stream" };

function errorEvent(code: string) {
  return replyWith(200, EVENTS, `event: error\ndata: ${JSON.stringify({ code, message: "" })}\n\n`);
}

/** Pass on the first segment and half of the second, and then stop. */
function cutShort(how: "end" | "disconnect") {
  return async ({ forward, response }: Exchange) => {
    let text = "";
    for await (const chunk of await forward()) {
      text += chunk;
      const second = [...text.matchAll(/"sequence_index"/g)][1];
      if (!second) continue;
      response.writeHead(200, EVENTS).write(text.slice(0, second.index), () => {
        if (how === "end") response.end();
        else response.socket?.end();
      });
      return;
    }
  };
}

test("each segment comes as it commits, and again once it is erased", async (t) => {
  const episode = await connect(t).openEpisode({ agent: "tester" });
  const card = await episode.append("4242");
  const following = episode.follow();
  const next = async () => {
    const { value } = await following.next();
    return [value.sequence_index, value.text];
  };
  assert.deepEqual(await next(), [0, "4242"]);
  const large = "雪".repeat(1 << 20);
  await episode.append(large, { type: "REASONING", index: false });
  assert.deepEqual(await next(), [1, large]);
  await episode.write({ kind: "erase", node_id: card.node_id, authority: "a", request_id: "r" });
  assert.deepEqual(await next(), [0, null]);
  await episode.finish();
  assert.deepEqual(await listed(following), []);

  for (const options of [{ start: 1, erasures: false }, { type: "REASONING" } as const]) {
    const indexes = (await listed(episode.follow(options))).map((one) => one.sequence_index);
    assert.deepEqual(indexes, [1]);
  }
});

test("an erasure is reported though it comes after the service has sent the end", async (t) => {
  const episode = await connect(t).openEpisode({ agent: "tester" });
  const { node_id } = await episode.append("4242");
  await episode.finish();
  await episode.waitSealed();
  const seen = [];
  for await (const { text } of episode.follow()) {
    seen.push(text);
    if (text) await episode.write({ kind: "erase", node_id, authority: "a", request_id: "r" });
  }
  assert.deepEqual(seen, ["4242", null]);
});

test("a broken stream is resumed, with no segment missed or repeated", async (t) => {
  const warnings: string[] = [];
  const { proxy, episode, direct } = await FaultProxy.start(t, { warn: (m) => warnings.push(m) });
  await Promise.all([...numbers(5).map((text) => direct.append(text)), direct.finish()]);
  const outage = [loseRequest, replyWith(502), errorEvent("unavailable")];
  const idle = replyWith(200, EVENTS, "event: heartbeat\ndata: {}\n\n");
  proxy.next(cutShort("disconnect"), ...outage, cutShort("end"), idle);
  const texts = (await listed(episode.follow())).map((segment) => segment.text);
  assert.deepEqual(texts, numbers(5));
  assert.equal(warnings.length, 3); // One for each outage. A segment or a heartbeat ends one.
});

test("following ends at a final error, a long outage, a signal or a close", async (t) => {
  const { proxy, log, episode, direct } = await FaultProxy.start(t);
  await assert.rejects(listed(log.episode(randomUUID()).follow()), UnknownEpisode);
  proxy.next(errorEvent("forbidden"));
  await assert.rejects(listed(episode.follow()), Forbidden);
  proxy.handle = errorEvent("unavailable");
  await assert.rejects(listed(episode.follow({ timeout_seconds: 0.2 })), Unavailable);

  proxy.next();
  await direct.append("first");
  const stop = new AbortController();
  const [cancelled, closed] = [episode.follow({ signal: stop.signal }), episode.follow()];
  await Promise.all([cancelled.next(), closed.next()]);
  const aborted = assert.rejects(cancelled.next(), { name: "AbortError" });
  stop.abort();
  await aborted;
  await Promise.all([assert.rejects(closed.next(), /closed/), log.close()]);
});
