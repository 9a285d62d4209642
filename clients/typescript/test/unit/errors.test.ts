/** The error classes, the retry policy, and input that is refused before it is sent. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { inspect } from "node:util";
import { runInNewContext } from "node:vm";
import { errorFrom } from "../../src/errors.js";
import * as intentlog from "../../src/index.js";
import { plainJson } from "../../src/json.js";
import { parseRetryAfter, Retries } from "../../src/retries.js";

const { BadSetup, Client, IntentlogError, InvalidRequest, RateLimited, Unavailable } = intentlog;

test("an error is an instance of each of its parents, and of no other class", () => {
  const error = errorFrom({ code: "unknown_episode", message: "No.", rule: "G-2" });
  const kinds = Object.entries(intentlog).filter(
    ([, kind]) => "kinds" in kind && error instanceof kind,
  );
  assert.deepEqual(
    kinds.map(([name]) => name),
    ["IntentlogError", "NotFound", "Refused", "UnknownEpisode"],
  );
  assert.deepEqual([error.name, error.rule], ["UnknownEpisode", "G-2"]);
  class Mine extends intentlog.Refused {}
  assert.ok(!(error instanceof Mine) && new Mine("") instanceof intentlog.Refused);
  for (const other of [null, "text", new Error(), { code: "refused" }] as unknown[]) {
    assert.ok(!(other instanceof intentlog.Refused));
  }
});

test("a code from a newer service is kept", () => {
  const error = errorFrom({ code: "newer", message: "" });
  assert.deepEqual([error.constructor, error.code], [IntentlogError, "newer"]);
});

test("an outage is retried briefly, and a rate limit for as long as there is time", () => {
  const delays = (error: Error, secondsLeft: number) => {
    const retries = new Retries();
    return Array.from({ length: 4 }, () => retries.next(error, secondsLeft, 1));
  };
  assert.deepEqual(delays(new Unavailable(""), 30), [0.1, 0.2, 0.4, null]);
  const limited = new RateLimited("", { retry_after_seconds: 2 });
  assert.deepEqual(delays(limited, 30), [2.1, 2.2, 2.4, 2.8]);
  assert.deepEqual(delays(limited, 2.3), [2.1, 2.2, null, null]);
  assert.deepEqual(delays(new InvalidRequest(""), 30), [null, null, null, null]);
});

test("Retry-After is seconds or a date, and at most ten minutes", () => {
  const headers = ["3", "Thu, 01 Jan 1970 00:00:09 GMT", "86400", "soon", undefined];
  assert.deepEqual(
    headers.map((header) => parseRetryAfter(header, 2000)),
    [3, 7, 600, null, null],
  );
});

test("whatever JSON would change is refused", () => {
  const cycle: unknown[] = [];
  cycle.push(cycle);
  const values = [NaN, 1n, new Date(), new Map(), [undefined], "\ud800", { "\ud800": 1 }, cycle];
  for (const value of values) assert.throws(() => plainJson({ value }), InvalidRequest);
  assert.equal(plainJson({ a: undefined, b: runInNewContext("({ c: [1] })") }), '{"b":{"c":[1]}}');
});

test("a bad setting is named and never quoted, and a client does not show its token", () => {
  const good = { INTENTLOG_URL: "http://127.0.0.1:1", INTENTLOG_TOKEN: "s3cret" };
  for (const [name, value] of [
    ["INTENTLOG_URL", "redis://:s3cret@127.0.0.1"],
    ["INTENTLOG_URL", undefined],
    ["INTENTLOG_TOKEN", "s3cret and more"],
    ["INTENTLOG_TOKEN_FILE", "s3cret"],
    ["INTENTLOG_CA_BUNDLE", "s3cret"],
  ] as const) {
    assert.throws(
      () => Client.fromEnv({}, { ...good, [name]: value }),
      (error) =>
        error instanceof BadSetup && error.message.includes(name) && !/s3cret/.test(inspect(error)),
    );
  }
  assert.doesNotMatch(inspect(Client.fromEnv({}, good), { depth: null }), /s3cret/);
});
