/** Entries of a Node's `status.volumesAttached` that have no attachment, no disk and no pod behind them. */
import { openRecovery } from "../cluster/nodevm.ts";
import { findingSubject, isDue, isRecorded, soonest } from "./predicates.ts";
import type { Policy } from "./settings.ts";
import { stuckBecause } from "./stuck-reasons.ts";
import type { Finding, Observation } from "./types.ts";

export interface StaleEntries {
  findings: Finding[];
  /** There are some that Kubernetes has had its time to remove, and a try at it is due. */
  clearable: boolean;
  recheckInMs: number | undefined;
}

/** A command or a request gives Kubernetes no time, except with a volume that a recovery has only just freed. */
export function staleEntriesOf(observation: Observation, { stuckAfter }: Policy): StaleEntries {
  const { staleEntries, attempts, status, oneShot, request, wallMs } = observation;
  const recovery = openRecovery(status);
  const recent = recovery && !(wallMs - Date.parse(recovery.steps.finished ?? "") >= stuckAfter);
  const cause = attempts.get("clearAttached")?.failure ?? stuckBecause.staleVolumesAttached;
  const findings = staleEntries.flatMap((entry): Finding[] => {
    const subject = findingSubject(entry);
    const known = status.findings?.some((each) => each.subject === subject && each.reason === cause.reason);
    const atOnce = (oneShot || request !== undefined) && !(recent && isRecorded(entry, recovery));
    const notable = atOnce || known || (entry.anomalousForMs ?? 0) >= stuckAfter;
    return notable ? [{ kind: "attachment", subject, claim: entry.claim, ...cause }] : [];
  });
  return {
    findings,
    clearable: findings.length > 0 && isDue(observation, "clearAttached"),
    recheckInMs: soonest(...staleEntries.map(({ anomalousForMs = 0 }) => stuckAfter - anomalousForMs)),
  };
}
