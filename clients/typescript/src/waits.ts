/** Poll until a write is searchable, an episode is sealed or a gate is concluded. */

import {
  CorruptData,
  IntentlogError,
  InvalidRequest,
  NotComplete,
  NotDecided,
  NotSealed,
  Unavailable,
} from "./errors.js";
import type { Session } from "./session.js";
import { polls } from "./time.js";
import type { CallOptions, EpisodeInfo, GateInfo, Receipt, Seal } from "./types.js";

const ENDED = ["CLOSED", "SEALED", "ARCHIVED"];

export function checkWait(wait: string): void {
  if (["committed", "keyword", "complete"].includes(wait)) return;
  throw new InvalidRequest('`wait` is "committed", "keyword" or "complete". Nothing was written.');
}

export async function waitIndexed(
  session: Session,
  { episode_id, intent_id }: Pick<Receipt, "episode_id" | "intent_id">,
  until: "keyword" | "complete",
  { timeout_seconds = session.timeoutSeconds, signal }: CallOptions,
): Promise<void> {
  const call = { path: { episode_id, intent_id }, signal };
  let advice = "`intentlog status` shows the index's backlog.";
  for await (const _ of polls(timeout_seconds, signal)) {
    try {
      const info = await session.get("/v1/episodes/{episode_id}/intents/{intent_id}", call);
      if (info.phase === "complete" || (until === "keyword" && info.keyword_indexed)) return;
    } catch (error) {
      if (!(error instanceof IntentlogError)) throw error;
      // The write has committed, so no error here may read as if it could be made again.
      advice = `Asking about it failed (${error.code}). That needs the API, and \`read\`.`;
      if (!(error instanceof Unavailable)) break;
    }
  }
  throw new NotComplete(
    `Intent ${intent_id} is committed and safe, but not known to be searchable. ` +
      `Do not write it again. ${advice}`,
    { intent_id, episode_id },
  );
}

export async function waitSealed(
  session: Session,
  episode_id: string,
  { timeout_seconds = session.timeoutSeconds, signal }: CallOptions,
): Promise<Seal> {
  let state = "";
  for await (const _ of polls(timeout_seconds, signal)) {
    const info = await session.get("/v1/episodes/{episode_id}", { path: { episode_id }, signal });
    if (ENDED.includes(info.status)) {
      if (info.seal) return info.seal;
      throw new NotSealed(
        `Episode ${episode_id} closed with no persistent segment, so there is nothing to seal.`,
        { rule: "§5.4", episode_id },
      );
    }
    if (info.seal_alarm) throw new CorruptData(info.seal_alarm, { episode_id });
    state = `${info.status} after ${timeout_seconds} s. Its writes are safe. ${whyUnsealed(info)}`;
  }
  throw new NotSealed(`Episode ${episode_id} is still ${state}`, { episode_id });
}

function whyUnsealed(info: EpisodeInfo): string {
  if (info.blocking_gates) return "A blocking gate waits for a person. `intentlog gates` lists it.";
  if (info.proposed_root) return "Its seal waits for witnesses, who run `intentlog witness`.";
  if (!info.status.startsWith("CLOSING")) return "Call `finish` first.";
  return "It is finished, and will be sealed soon, if a sealer is running.";
}

export async function waitGate(
  session: Session,
  path: { episode_id: string; node_id: string },
  { timeout_seconds, signal }: CallOptions,
): Promise<GateInfo> {
  const read = () => session.get("/v1/episodes/{episode_id}/gates/{node_id}", { path, signal });
  let gate = await read();
  const lifetime = (Date.parse(gate.timeout_at) - Date.parse(gate.raised_at)) / 1000;
  for await (const _ of polls(timeout_seconds ?? lifetime + session.timeoutSeconds, signal)) {
    try {
      if (!gate.decision) gate = await read();
    } catch (error) {
      if (!(error instanceof Unavailable)) throw error;
    }
    if (gate.decision) return gate;
  }
  throw new NotDecided(
    `Gate ${gate.node_id} is still open. It stays so until someone decides it, or the recovery ` +
      `role records its time-out at ${gate.timeout_at}.`,
    { episode_id: path.episode_id },
  );
}
