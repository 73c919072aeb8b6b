/** R11: "passes by itself" has a bound. What outlasts it asks for a person, under the same code. */
import type { NodeStatus } from "../cluster/nodevm.ts";
import type { Cause } from "../provider/interface.ts";
import { isAbsent, soonest } from "./predicates.ts";
import { LONGEST_ATTACH_MS, type Policy } from "./settings.ts";
import { stuckBecause } from "./stuck-reasons.ts";
import type { Finding, Observation, Wait } from "./types.ts";

/** The longest wait that does pass is for an attach inside the driver. */
export const passesWithinMs = ({ stuckAfter }: Policy): number => LONGEST_ATTACH_MS + 2 * stuckAfter;

const WAIT = "wait";
const keyOf = (subject: string, { reason }: Cause): string => `${subject}/${reason}`;

/**
 * What the record says now, for the observation to time. A cause that is already `timed` runs on while its subject has
 * any finding, since each of a driver's retries can hide it for a moment.
 */
export function shownCauses({ wait, findings = [] }: NodeStatus, timed: readonly string[]): string[] {
  const subjects = new Set(findings.flatMap(({ subject }) => (subject === WAIT ? [] : subject)));
  const ongoing = timed.filter((key) => subjects.has(key.slice(0, key.lastIndexOf("/"))));
  return [...(wait ? [keyOf(WAIT, wait)] : []), ...findings.map((each) => keyOf(each.subject, each)), ...ongoing];
}

export function withBound(
  observation: Observation,
  wait: Wait,
  findings: readonly Finding[],
  policy: Policy,
): { step: Wait; findings: Finding[] } {
  const boundMs = passesWithinMs(policy);
  const dueInMs: number[] = [];
  const bounded = <Kind extends Cause>(subject: string, cause: Kind): Kind => {
    if (!cause.benign) return cause;
    const age = observation.ages.shown.get(keyOf(subject, cause));
    // The timing starts with the first observation that finds it in the record.
    dueInMs.push(age === undefined ? policy.stuckAfter : boundMs - age);
    return (age ?? 0) < boundMs ? cause : { ...cause, ...stuckBecause.notPassing(cause, boundMs), benign: undefined };
  };
  const holdsNothing = wait.outcome === "settled" || wait.phase === "Healthy" || isAbsent(observation);
  const cause = holdsNothing ? wait.cause : bounded(WAIT, wait.cause);
  const ofWait: Finding[] = cause === wait.cause ? [] : [{ kind: "step", subject: WAIT, ...cause }];
  const all = [...findings.map((finding) => bounded(finding.subject, finding)), ...ofWait];
  return { step: { ...wait, cause, recheckInMs: soonest(wait.recheckInMs, ...dueInMs) }, findings: all };
}
