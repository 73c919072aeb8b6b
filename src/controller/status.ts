/** Turns observations, steps and waits into the record's status. Pure. */
import { type NodeStatus, openRecovery, type RecordedVolume, type Recovery, type StepName } from "../cluster/nodevm.ts";
import { kubeTime } from "../support/clock.ts";
import { fateOfPowerOff } from "../policy/power-off.ts";
import { isAbsent, isBack, isRecorded, isReleasedByKubernetes } from "../policy/predicates.ts";
import type { Finding, Observation, ObservedVm, ObservedVolume, Wait } from "../policy/types.ts";
import { type Policy, RECOVERIES_KEPT } from "../policy/settings.ts";

const MOST_FINDINGS = 100;
const MOST_PODS = 250;

const iso = (wallMs: number): string => new Date(wallMs).toISOString();

export function recordedVolume(observed: ObservedVolume): RecordedVolume {
  const { driver, persistentVolume, claim } = observed;
  const { handle, serial } = observed.volume ?? {};
  const { name: attachment, uid: attachmentUid } = observed.attachment ?? {};
  return { driver, handle, serial, persistentVolume, claim, attachment, attachmentUid };
}

function withVerdict(status: NodeStatus, { vm }: Observation): NodeStatus {
  const { state, reason, evidence } = vm.inspection;
  return { ...status, host: hostOf(vm, status), verdict: { state, reason, evidence: [...evidence] } };
}

/** A VM that has stopped may name no host any more. The last one still says where it died. */
function hostOf({ identity, inspection }: ObservedVm, last: NodeStatus): NodeStatus["host"] {
  const { host, state } = inspection;
  if (host) return { name: host.name, lost: host.lost || undefined, fencedBy: host.fencedBy };
  return last.host && identity?.confirmed && state !== "running" ? { name: last.host.name } : undefined;
}

function amend(status: NodeStatus, change: (recovery: Recovery) => Recovery): NodeStatus {
  const [latest, ...older] = status.recoveries ?? [];
  return latest && openRecovery(status) ? { ...status, recoveries: [change(latest), ...older] } : status;
}

export function withStep(
  status: NodeStatus,
  step: StepName,
  wallMs: number,
  change: Partial<Recovery> = {},
): NodeStatus {
  return amend(status, (recovery) => ({ ...recovery, ...change, steps: { ...recovery.steps, [step]: iso(wallMs) } }));
}

export function withEvicted(status: NodeStatus, pods: readonly string[], wallMs: number): NodeStatus {
  const names = new Set([...(openRecovery(status)?.pods ?? []), ...pods]);
  return withStep(status, "evicted", wallMs, { pods: [...names].slice(0, MOST_PODS) });
}

/** Step 1: opens a recovery, or adds to the open one the volumes that it lacks. */
export function withRecovery(observation: Observation, policy: Policy, wallMs: number): NodeStatus {
  const { name, vm, request, volumes } = observation;
  const observing = policy.mode === "observe";
  const phase = observing ? "Waiting" : "Recovering";
  const status: NodeStatus = { ...withVerdict(observation.status, observation), phase, wait: undefined };
  const open = openRecovery(status);
  if (open && (open.outcome === "Observed") === observing) {
    const added = volumes.filter((observed) => !isRecorded(observed, open)).map(recordedVolume);
    const kept = open.volumes.filter(
      (old) => !added.some((each) => each.attachment === old.attachment && each.handle === old.handle),
    );
    return amend(status, (recovery) => ({ ...recovery, volumes: [...kept, ...added] }));
  }
  const recovery: Recovery = {
    id: `${name}-${iso(wallMs).replaceAll(/\D/g, "")}`,
    outcome: observing ? "Observed" : "InProgress",
    caller: request?.caller ?? "controller",
    request: request?.id,
    vm: vm.identity?.name ?? "",
    state: vm.inspection.state,
    evidence: [
      ...vm.inspection.evidence,
      observation.node ? "The kubelet has missed a heartbeat." : "The Node is gone.",
    ],
    volumes: volumes.map(recordedVolume),
    pods: [],
    steps: { recorded: iso(wallMs) },
  };
  const older = withStep(status, "ended", wallMs).recoveries ?? [];
  return { ...status, recoveries: [recovery, ...older].slice(0, RECOVERIES_KEPT) };
}

/** The status while the loop waits. It is the same for the same situation, so a settled node is never rewritten. */
export function summarise(observation: Observation, wait: Wait, findings: readonly Finding[]): NodeStatus {
  const { wallMs, exclusion } = observation;
  let status = withEnds(observation);
  status.absentSince = isAbsent(observation) ? (status.absentSince ?? kubeTime(wallMs)) : undefined;
  if (wait.provisional && status.phase) return status;

  if (!exclusion) status = withVerdict(status, observation);
  const dated = findings.slice(0, MOST_FINDINGS).map((finding) => {
    const earlier = status.findings?.find((each) => each.kind === finding.kind && each.subject === finding.subject);
    return { ...finding, since: earlier?.since ?? kubeTime(wallMs) };
  });
  return {
    ...status,
    phase: wait.phase,
    wait: wait.phase === "Healthy" ? undefined : wait.cause,
    findings: dated.length > 0 ? dated.toSorted((a, b) => a.subject.localeCompare(b.subject)) : undefined,
  };
}

/** Notes what the node's return, or Kubernetes' own work, has brought to an end. */
function withEnds(observation: Observation): NodeStatus {
  const { wallMs } = observation;
  let { status } = observation;
  const recovery = openRecovery(status);
  if (recovery && !recovery.steps.releasedByKubernetes && isReleasedByKubernetes(recovery, observation)) {
    status = withStep(status, "releasedByKubernetes", wallMs);
  }
  if (recovery && isBack(observation)) {
    status = withStep(status, "ended", wallMs, recovery.outcome === "InProgress" ? { outcome: "Returned" } : {});
  }
  const [{ fence }, fate] = [status, fateOfPowerOff(observation)];
  if (!fence || !fate) return { ...status };
  if (fate === "over") return { ...status, fence: undefined };
  return { ...status, fence: { ...fence, restartedAt: fence.restartedAt ?? iso(wallMs) } };
}
