/** The monotonic clock, timers and polling. All times are in seconds. */

const TIMER_MS_MAX = 2 ** 31 - 1; // A longer timer would fire at once.
const POLL_SECONDS = { first: 0.02, max: 0.5 };

export function now(): number {
  return performance.now() / 1000;
}

export function after(seconds: number, action: () => void): NodeJS.Timeout {
  return setTimeout(action, Math.min(seconds * 1000, TIMER_MS_MAX));
}

/** Wakes everyone who is waiting. A waiter that gives up leaves nothing behind. */
export class Condition {
  readonly #waiters = new Set<() => void>();

  get hasWaiters(): boolean {
    return this.#waiters.size > 0;
  }

  notify(): void {
    for (const wake of [...this.#waiters]) wake();
  }

  /** Resolve to whether it was notified in time, or reject with the signal's reason. */
  wait(seconds: number, signal?: AbortSignal): Promise<boolean> {
    return new Promise((resolve, reject) => {
      signal?.throwIfAborted();
      const end = (settle: () => void) => () => {
        clearTimeout(timer);
        this.#waiters.delete(wake);
        signal?.removeEventListener("abort", abort);
        settle();
      };
      const wake = end(() => resolve(true));
      const abort = end(() => reject(signal?.reason));
      const expire = end(() => resolve(false));
      const timer = after(seconds, expire);
      this.#waiters.add(wake);
      signal?.addEventListener("abort", abort);
    });
  }
}

/** Yield at once, and then at growing intervals until `seconds` have passed. */
export async function* polls(seconds: number, signal?: AbortSignal): AsyncGenerator<void> {
  const deadline = now() + seconds;
  const never = new Condition();
  yield;
  for (let pause = POLL_SECONDS.first; now() < deadline; pause *= 2) {
    await never.wait(Math.min(pause, POLL_SECONDS.max, deadline - now()), signal);
    yield;
  }
}
