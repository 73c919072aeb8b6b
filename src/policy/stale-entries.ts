/** Entries of a Node's `status.volumesAttached` that have no attachment, no disk and no pod behind them. */
import { findingSubject, isDue, soonest } from "./predicates.ts";
import type { Policy } from "./settings.ts";
import { stuckBecause } from "./stuck-reasons.ts";
import type { Finding, Observation } from "./types.ts";

export interface StaleEntries {
  findings: Finding[];
  /** There are some that Kubernetes has had its time to remove, and a try at it is due. */
  clearable: boolean;
  recheckInMs: number | undefined;
}

/** `atOnce` gives Kubernetes no time. */
export function staleEntriesOf(observation: Observation, { stuckAfter }: Policy, atOnce: boolean): StaleEntries {
  const { staleEntries, attempts, status } = observation;
  const cause = attempts.get("clearAttached")?.failure ?? stuckBecause.staleVolumesAttached;
  const findings = staleEntries.flatMap((entry): Finding[] => {
    const subject = findingSubject(entry);
    const known = status.findings?.some((each) => each.subject === subject && each.reason === cause.reason);
    const notable = atOnce || known || (entry.anomalousForMs ?? 0) >= stuckAfter;
    return notable ? [{ kind: "attachment", subject, claim: entry.claim, ...cause }] : [];
  });
  return {
    findings,
    clearable: findings.length > 0 && isDue(observation, "clearAttached"),
    recheckInMs: soonest(...staleEntries.map(({ anomalousForMs = 0 }) => stuckAfter - anomalousForMs)),
  };
}
