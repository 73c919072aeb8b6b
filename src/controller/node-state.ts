import type { NodeStatus } from "../cluster/nodevm.ts";
import type { Cause } from "../provider/interface.ts";
import { backoffMs } from "../support/retry.ts";
import type { Expectation } from "./expectations.ts";
import type { Attempt } from "../policy/types.ts";
import type { Context } from "./observe/observe.ts";
import type { Call } from "./provider-call.ts";
import { because } from "../policy/reasons.ts";

const FIRST_RETRY_MS = 1000;
const LONGEST_RETRY_MS = 120_000;
/** A write that was merely outrun, or that went through and is needed again, gets this many tries with no pause. */
const PROMPT_TRIES = 3;
const ATTEMPT_MEMORY_MS = 10 * 60_000;

/** Measures how long conditions hold. One that is not mentioned in a round has ended. */
export class Stopwatch {
  readonly #before: ReadonlyMap<string, number>;
  readonly #now: number;
  readonly starts = new Map<string, number>();

  constructor(before: ReadonlyMap<string, number>, now: number) {
    this.#before = before;
    this.#now = now;
  }

  age(condition: string, holds = true): number {
    if (!holds) return 0;
    const start = this.#before.get(condition) ?? this.#now;
    this.starts.set(condition, start);
    return this.#now - start;
  }
}

/** What one leader keeps in memory about one node. Losing it costs time, never safety. */
export class NodeState {
  /** The working copy of the record's status, and the stored status that it grew from. */
  status: NodeStatus = {};
  base: NodeStatus | undefined;
  /** The status that the journal last heard of. */
  told: NodeStatus | undefined;
  /** Handles of the VM's disks that no PV names yet. */
  strangeHandles: string[] | undefined;
  starts: ReadonlyMap<string, number> = new Map();
  /** The heartbeat's mark once the VM had been down for a while. A newer one contradicts the match. */
  lastWord: { proof: string; since: number; mark?: string } | undefined;
  /** The request for which a step has been taken. */
  actedFor: string | undefined;
  /** What the storage back end said of which volumes. */
  examined: { handles: string; notes: ({ handle: string } & Cause)[] | undefined } | undefined;
  /** The write to a provider that may still land. */
  call: Call | undefined;
  /** Names the last such write of ours, which a stored record may still list. */
  lastWriteAt: string | undefined;
  expected: readonly Expectation[] = [];
  #attempts: Map<string, Omit<Attempt, "dueInMs"> & { dueAt: number; staleSince?: number }> | undefined;

  /** A copy that a read-only look can use up. */
  fork(): NodeState {
    const copy = Object.assign(new NodeState(), this);
    copy.#attempts = new Map(this.#attempts);
    copy.call = this.call && { ...this.call, review: undefined };
    return copy;
  }

  /**
   * `stale` says why a write was not sent, which becomes a failure if it keeps happening. `slow` is for a write whose
   * effect takes time to show, which must not be repeated at once. Returns the failure.
   */
  attempted(
    subject: string,
    step: Attempt["step"],
    { clock, policy }: Pick<Context, "clock" | "policy">,
    outcome: { failure?: Cause; stale?: string; slow?: boolean },
  ): Cause | undefined {
    this.#attempts ??= new Map();
    const [now, last] = [clock.now(), this.#attempts.get(subject)];
    const count = (last?.count ?? 0) + 1;
    const staleSince = outcome.stale === undefined ? undefined : (last?.staleSince ?? now);
    const stalled = staleSince !== undefined && count > PROMPT_TRIES && now - staleSince >= policy.stuckAfter;
    const failure = stalled ? because.stepNotStarting(step, outcome.stale ?? "") : outcome.failure;
    const pauses = outcome.failure || outcome.slow ? count : count - PROMPT_TRIES;
    const dueAt = pauses > 0 ? now + backoffMs(pauses, FIRST_RETRY_MS, LONGEST_RETRY_MS) : now;
    this.#attempts.set(subject, { step, count, dueAt, failure, staleSince });
    return failure;
  }

  attempts(now: number): Map<string, Attempt> {
    const attempts = new Map<string, Attempt>();
    for (const [subject, { step, count, dueAt, failure }] of this.#attempts ?? []) {
      if (now - dueAt > ATTEMPT_MEMORY_MS) this.#attempts?.delete(subject);
      else attempts.set(subject, { step, count, dueInMs: Math.max(0, dueAt - now), failure });
    }
    return attempts;
  }

  forgetAttempts(): void {
    this.#attempts = undefined;
  }
}
