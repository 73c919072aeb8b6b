/** When the client sends a request again. */
import { sleep, systemClock } from "../support/clock.ts";
import { backoffMs } from "../support/retry.ts";
import { isKubeError } from "./errors.ts";

const MOST_THROTTLED_TRIES = 5;
const LONGEST_WAIT_MS = 5000;

/** A time-out has used up the caller's deadline, and a 429 has retries of its own. */
export function isWorthRereading(error: unknown): boolean {
  return isKubeError(error, "unreachable", "malformed", "server");
}

/** How long to wait after this many tries, or undefined to give up. A 429 is definite, so a write may go again too. */
export function throttledWaitMs(error: unknown, tries: number): number | undefined {
  if (!isKubeError(error, "throttled") || tries >= MOST_THROTTLED_TRIES) return undefined;
  return Math.min(LONGEST_WAIT_MS, Math.max(error.retryAfterMs ?? 0, backoffMs(tries, 100, LONGEST_WAIT_MS)));
}

/** No try starts after `withinMs`. */
export async function throughThrottling<T>(send: () => Promise<T>, withinMs: number, signal?: AbortSignal): Promise<T> {
  const until = systemClock.now() + withinMs;
  for (let tries = 1; ; tries++) {
    try {
      return await send();
    } catch (error) {
      const waitMs = throttledWaitMs(error, tries);
      if (waitMs === undefined || systemClock.now() + waitMs >= until) throw error;
      await sleep(systemClock, waitMs + Math.random() * 100, signal);
      if (signal?.aborted) throw error;
    }
  }
}
