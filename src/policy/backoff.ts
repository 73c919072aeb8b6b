/** When a write may be tried again, and when one that never starts counts as failed. */
import type { Cause } from "../provider/interface.ts";
import { backoffMs } from "../support/retry.ts";
import { because } from "./reasons.ts";
import type { Policy } from "./settings.ts";
import type { Attempt } from "./types.ts";

const FIRST_RETRY_MS = 1000;
const LONGEST_RETRY_MS = 120_000;
/** A write that was merely outrun, or that went through and is needed again, gets this many tries with no pause. */
const PROMPT_TRIES = 3;
const ATTEMPT_MEMORY_MS = 10 * 60_000;

export type Attempts = ReadonlyMap<string, Omit<Attempt, "dueInMs"> & { dueAt: number; staleSince?: number }>;

export interface Try {
  key: string;
  step: Attempt["step"];
  at: number;
  failure?: Cause;
  /** Why the write was not sent. */
  stale?: string;
  /** Its effect takes time to show, so it must not be repeated at once. */
  slow?: boolean;
  /** R9: it may still be on its way for this long. */
  inFlightMs?: number;
}

export function withTries(before: Attempts, tries: readonly Try[], policy: Policy): Attempts {
  const attempts = new Map(recent(before, tries[0]?.at ?? 0));
  for (const { key, step, at, failure, stale, slow, inFlightMs = 0 } of tries) {
    const count = (attempts.get(key)?.count ?? 0) + 1;
    const staleSince = stale === undefined ? undefined : (attempts.get(key)?.staleSince ?? at);
    const stalled = staleSince !== undefined && count > PROMPT_TRIES && at - staleSince >= policy.stuckAfter;
    const pauses = failure || slow ? count : count - PROMPT_TRIES;
    const dueAt = at + Math.max(inFlightMs, pauses > 0 ? backoffMs(pauses, FIRST_RETRY_MS, LONGEST_RETRY_MS) : 0);
    const cause = stalled ? because.stepNotStarting(step, stale ?? "") : failure;
    attempts.set(key, { step, count, dueAt, staleSince, failure: cause });
  }
  return attempts;
}

export function attemptsAt(attempts: Attempts, now: number): Map<string, Attempt> {
  return new Map(
    recent(attempts, now).map(([key, each]) => [key, { ...each, dueInMs: Math.max(0, each.dueAt - now) }]),
  );
}

const recent = (attempts: Attempts, now: number) =>
  [...attempts].filter(([, { dueAt }]) => now - dueAt <= ATTEMPT_MEMORY_MS);
