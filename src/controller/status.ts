/** Turns observations, steps and waits into the record's status. Pure. */
import type { NodeStatus } from "../cluster/nodevm.ts";
import { kubeTime } from "../support/clock.ts";
import { isDrained } from "../policy/drained.ts";
import { fateOfPowerOff } from "../policy/power-off.ts";
import { isAbsent } from "../policy/predicates.ts";
import type { Finding, Observation, ObservedVm, Wait } from "../policy/types.ts";
import type { Policy } from "../policy/settings.ts";
import { withConditions, withoutStaleDetached } from "./conditions.ts";
import { withDeclined, withDeclineEnded } from "./declined.ts";
import { recordedInspection } from "./recorded-inspection.ts";
import { iso, withOpened, withProgress } from "./recoveries.ts";

const MOST_FINDINGS = 100;

function withVerdict(status: NodeStatus, observation: Observation, findings: readonly Finding[] = []): NodeStatus {
  const { state, reason, evidence } = observation.vm.inspection;
  const [host, inspection] = [hostOf(observation.vm, status), recordedInspection(observation, findings)];
  return { ...status, host, verdict: { state, reason, evidence: [...evidence] }, inspection };
}

/** A VM that has stopped may name no host any more. The last one still says where it died. */
export function hostOf({ identity, inspection }: ObservedVm, last: NodeStatus): NodeStatus["host"] {
  const { host, state } = inspection;
  if (host) return { name: host.name, lost: host.lost || undefined, fencedBy: host.fencedBy };
  return last.host && identity?.confirmed && state !== "running" ? { name: last.host.name } : undefined;
}

/** Step 1. */
export function withRecovery(observation: Observation, policy: Policy, wallMs: number): NodeStatus {
  const observing = policy.mode === "observe";
  const status = withDeclineEnded(withVerdict(observation.status, observation), wallMs, true);
  const opened = withOpened(withoutStaleDetached(status, observation), observation, observing, wallMs);
  return { ...opened, phase: observing ? "Waiting" : "Recovering", wait: undefined };
}

/**
 * The status while the loop waits. It is the same for the same situation, so a settled node is never rewritten.
 * `resumed`: this is a leader's first look at the node.
 */
export function summarise(
  observation: Observation,
  wait: Wait,
  findings: readonly Finding[],
  resumed = false,
): NodeStatus {
  const { wallMs, exclusion } = observation;
  let status = withFateOfPowerOff(withProgress(observation, resumed), observation);
  status.absentSince = isAbsent(observation) ? (status.absentSince ?? kubeTime(wallMs)) : undefined;
  if (wait.provisional && status.phase) return withoutStaleDetached(status, observation);

  if (!exclusion && !wait.keepsVerdict) status = withVerdict(status, observation, findings);
  const dated = findings.slice(0, MOST_FINDINGS).map((finding) => {
    const earlier = status.findings?.find((each) => each.kind === finding.kind && each.subject === finding.subject);
    return { ...finding, since: earlier?.since ?? kubeTime(wallMs) };
  });
  status = {
    ...status,
    phase: wait.phase,
    wait: wait.phase === "Healthy" ? undefined : wait.cause,
    findings: dated.length > 0 ? dated.toSorted((a, b) => a.subject.localeCompare(b.subject)) : undefined,
  };
  if (wait.keepsVerdict) return withoutStaleDetached(status, observation);
  status.drained = isDrained(observation) || undefined;
  return withConditions(withDeclined(status, observation, wait), observation, wait);
}

function withFateOfPowerOff(status: NodeStatus, observation: Observation): NodeStatus {
  const [{ fence }, fate] = [status, fateOfPowerOff(observation)];
  if (!fence || !fate) return { ...status };
  if (fate === "over") return { ...status, fence: undefined };
  return { ...status, fence: { ...fence, restartedAt: fence.restartedAt ?? iso(observation.wallMs) } };
}
