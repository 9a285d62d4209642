/**
 * A client process of the chaos run, which does what `tests/chaos/client.py` does to episodes.
 * On SIGTERM it stops writing, and waits for its answers.
 *
 *     node chaos-client.js SEED JOURNALS NAME RUN_NUMBER
 */

import { readdirSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "../../src/index.js";
import { Recorder } from "../support/chaos-recorder.js";
import {
  Random,
  SHARED_TRACK,
  tracks,
  writeAfterFinish,
  writes,
} from "../support/chaos-workload.js";
import { fromPytest } from "../support/env.js";

const WRITES_A_SECOND = 25; // On each track.
const BURST_MAX = 24;
const UNANSWERED_MAX = 200; // On each track, so that an outage builds a bounded backlog.

const [seed = "", journals = "", name = "", run = ""] = process.argv.slice(2);
// A call is never given up on. It is the run that bounds how long all of them may take.
const log = Client.fromEnv({ timeout_seconds: Infinity });
const stranger = Client.fromEnv({
  timeout_seconds: Infinity,
  token: fromPytest("CHAOS_STRANGER_TOKEN"),
});
const seals: Promise<void>[] = [];
let stopping = false;

/** Like an agent with an old checkpoint, start over the episode that was under way. */
function whereToResume(track: string): number {
  const begun = readdirSync(journals)
    .filter((key) => key.startsWith(`${track}.`))
    .filter((key) => readdirSync(join(journals, key)).some((file) => file.startsWith(`${name}.`)));
  return Math.max(0, ...begun.map((key) => Number(key.slice(track.length + 1))));
}

async function runTrack(track: string): Promise<void> {
  for (let number = whereToResume(track); !stopping; number++) {
    await writeEpisode(`${track}.${number}`, track === SHARED_TRACK);
  }
}

async function writeEpisode(key: string, shared: boolean): Promise<void> {
  const recorder = new Recorder(join(journals, key), `${name}.${run}.jsonl`);
  const episode = await recorder.open(log, key);
  const left = [...writes(seed, key, name, run)];
  const random = new Random(`${seed} ${key} ${name} bursts`);
  const submitted: Promise<unknown>[] = [];
  let finishedByAnother = false;
  while (left.length > 0 && !stopping && !(shared && finishedByAnother)) {
    const burst = left.splice(0, random.integer(1, BURST_MAX));
    for (const write of burst) {
      const target = write.byStranger ? stranger.episode(episode.id) : episode;
      const { refusal } = await recorder.submit(target, write);
      submitted.push(
        refusal.then((code) => {
          finishedByAnother ||= code === "episode_finished";
        }),
      );
    }
    await sleep((1000 * burst.length) / WRITES_A_SECOND);
    await submitted.at(-UNANSWERED_MAX);
  }

  // The finish does not wait for the appends' answers. It must still come after them.
  if (!stopping && (await recorder.finish(episode)) === null) {
    submitted.push((await recorder.submit(episode, writeAfterFinish(key, name))).refusal);
    seals.push(recorder.waitSealed(episode));
  }
  await Promise.all(submitted);
}

process.on("SIGTERM", () => {
  stopping = true;
});
console.log("serving");
await Promise.all(tracks(name).map(runTrack));
await Promise.all(seals);
await Promise.all([log.close(), stranger.close()]);
