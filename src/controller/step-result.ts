/** What a step's writes mean for the node's state and for the audit log. */
import { isKubeError, mayHaveLanded } from "../kube/errors.ts";
import { type Try, withTries } from "../policy/backoff.ts";
import { because } from "../policy/reasons.ts";
import { clusterLandingMs } from "../policy/settings.ts";
import type { Action, Observation } from "../policy/types.ts";
import type { Instant } from "../support/clock.ts";
import { messageOf, StaleError } from "../support/errors.ts";
import type { Context } from "./context.ts";
import { expecting, stamped } from "./expectations.ts";
import { type ActionRecord, actionRecord, narrowed } from "./listener.ts";
import type { Call, Effect, NodeState, Stored } from "./node-state.ts";

export interface StepResult {
  began: Instant;
  /** In the order in which they ended. `unsent`: a provider's write that never left. `running`: we stopped waiting. */
  writes: (Instant & { effect: Effect; error?: unknown; unsent?: boolean; running?: boolean })[];
  /** The status, if the step stored one. */
  stored?: Stored;
  /** Names a provider's write that may be in the stored record. */
  lastWriteAt?: string;
  /** It goes on beside the loop. */
  call?: Call;
}

/** There is no `record` if nothing was written, or if a read has yet to show what was. */
export function afterStep(
  { clock, policy }: Context,
  last: NodeState,
  observation: Observation,
  action: Action,
  step: StepResult,
): { state: NodeState; record?: ActionRecord } {
  const { began, writes, stored, lastWriteAt = last.lastWriteAt, call = last.call } = step;
  const landed = writes.filter(({ error }) => error === undefined);
  const unanswered = writes.filter(({ error, unsent }) => !unsent && mayHaveLanded(error));
  let status = stored?.status ?? last.status;
  for (const { effect, wallMs } of landed) status = stamped(status, action.do, [effect], wallMs);
  const tries = writes.map((write) => ({
    ...tryOf(action, write),
    inFlightMs: write.running ? policy.workloadDeadline : 0,
  }));
  const attempts = withTries(last.attempts, tries, policy);
  const actedFor = landed.length > 0 ? observation.request?.id : last.actedFor;
  const state = { ...last, ...stored, status, attempts, actedFor, lastWriteAt, call };

  const done = landed.map(({ effect }) => effect);
  const failures = writes.flatMap(({ effect }) => attempts.get(effect.key)?.failure ?? []);
  const record = actionRecord({ ...observation, status }, action, began.wallMs);
  if (unanswered.length > 0) {
    const effects = [
      ...done.map((effect) => ({ ...effect, shows: () => true })),
      ...unanswered.map(({ effect }) => effect),
    ];
    // A 5xx is an answer of a kind: with no effect to be seen, that write has failed.
    const refused = unanswered.every(({ error }) => isKubeError(error, "server"));
    const incomplete = failures.length > unanswered.length;
    const landsUntil = new Map(last.landsUntil);
    for (const { effect, at } of unanswered) landsUntil.set(effect.key, at + clusterLandingMs(policy));
    const expectation = { record, startedAt: began.at, effects, failures, refused, incomplete };
    return { state: expecting({ ...state, landsUntil }, expectation) };
  }
  if (done.length === 0 && failures.length === 0) return { state };
  const result = failures.length === 0 ? "done" : done.length > 0 ? "partial" : "failed";
  return { state, record: { ...narrowed(record, done), result, failures, seconds: (clock.now() - began.at) / 1000 } };
}

/** A write that was merely outrun is no failure. */
function tryOf(action: Action, { effect, at, error }: StepResult["writes"][number]): Try {
  const attempt = { key: effect.key, step: action.do, at };
  if (error instanceof StaleError) return { ...attempt, stale: error.message };
  return error === undefined ? attempt : { ...attempt, failure: because.writeFailed(action.do, messageOf(error)) };
}
