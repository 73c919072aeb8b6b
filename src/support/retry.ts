import pRetry from "p-retry";
import { StaleError } from "./errors.ts";

/** Retries a read twice, with jitter. Never for a write: one that may have landed is observed again. */
export function retryRead<T>(read: () => Promise<T>, isTransient: (error: Error) => boolean): Promise<T> {
  return pRetry(read, { retries: 2, minTimeout: 50, randomize: true, shouldRetry: ({ error }) => isTransient(error) });
}

/** Runs `work` again at once after a conflict. Each attempt must start from a new read, or a refreshed cache. */
export function retryOnConflict<T>(
  work: (attempt: number) => Promise<T>,
  isConflict = (error: Error): boolean => error instanceof StaleError,
  attempts = 5,
): Promise<T> {
  return pRetry(work, { retries: attempts - 1, minTimeout: 0, shouldRetry: ({ error }) => isConflict(error) });
}

/** Doubles from `firstMs` up to `longestMs`; `failures` counts from 1. */
export function backoffMs(failures: number, firstMs: number, longestMs: number): number {
  return Math.min(longestMs, firstMs * 2 ** Math.max(0, failures - 1));
}
