/** Reading and following the feed of changes. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { UnknownCursor } from "../../src/index.js";
import { connect, listed } from "../support/service.js";

test("a cursor resumes the feed, and a follower waits for more", async (t) => {
  const log = connect(t);
  const episode = await log.openEpisode({ agent: "a" });
  await episode.append("one");
  const [opened, first, ...more] = await listed(log.changes());
  assert.deepEqual([opened?.kind, opened?.episode_id, more], ["opened", episode.id, []]);
  assert.equal(first?.segment?.text, "one");
  assert.deepEqual(await listed(log.changes({ since: opened?.cursor })), [first]);

  const feed = log.changes({ since: first?.cursor, follow: true });
  const waiting = feed.next();
  await episode.append("two");
  assert.equal((await waiting).value?.segment?.text, "two");
  await episode.finish();
  assert.equal((await feed.next()).value?.kind, "finished");
  await feed.return(undefined);
});

test("a cursor that the feed never gave is refused", async (t) => {
  const log = connect(t);
  for (const follow of [false, true]) {
    await assert.rejects(listed(log.changes({ since: "999.1.1.0.0.0", follow })), UnknownCursor);
  }
});
