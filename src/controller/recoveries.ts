/** A recovery's entry in the record, from its opening to its end. Pure. */
import { leaseName } from "../cluster/election-leases.ts";
import {
  type NodeStatus,
  openRecovery,
  type RecordedLease,
  type RecordedVolume,
  type Recovery,
  type StepName,
} from "../cluster/nodevm.ts";
import { returningTaint } from "../cluster/taints.ts";
import { isDrained, isEmpty } from "../policy/drained.ts";
import { isBack, isRecorded, isReleasedByKubernetes, isStaying } from "../policy/predicates.ts";
import type { Observation, ObservedVolume } from "../policy/types.ts";
import { withEntry } from "./kept.ts";

const MOST_PODS = 250;

export const iso = (wallMs: number): string => new Date(wallMs).toISOString();

export function recordedVolume(observed: ObservedVolume): RecordedVolume {
  const { driver, persistentVolume, claim } = observed;
  const { handle, serial } = observed.volume ?? {};
  const { name: attachment, uid: attachmentUid } = observed.attachment ?? {};
  return { driver, handle, serial, persistentVolume, claim, attachment, attachmentUid };
}

function amend(status: NodeStatus, change: (recovery: Recovery) => Partial<Recovery>): NodeStatus {
  const [latest, ...older] = status.recoveries ?? [];
  if (!latest || !openRecovery(status)) return status;
  return { ...status, recoveries: [{ ...latest, ...change(latest) }, ...older] };
}

export function withStep(
  status: NodeStatus,
  step: StepName,
  wallMs: number,
  change: Partial<Recovery> = {},
): NodeStatus {
  return amend(status, ({ steps }) => ({ ...change, steps: { ...steps, [step]: iso(wallMs) } }));
}

export function withEvicted(status: NodeStatus, pods: readonly string[], wallMs: number): NodeStatus {
  const names = new Set([...(openRecovery(status)?.pods ?? []), ...pods]);
  return withStep(status, "evicted", wallMs, { pods: [...names].slice(0, MOST_PODS) });
}

/** Adds those that the open recovery lacks. */
export function withLeases(status: NodeStatus, sighted: readonly RecordedLease[] = []): NodeStatus {
  const known = openRecovery(status)?.leases ?? [];
  const added = sighted.filter(({ uid }) => !known.some((each) => each.uid === uid));
  return added.length > 0 ? amend(status, () => ({ leases: [...known, ...added] })) : status;
}

export function withLeasesReleased(status: NodeStatus, names: readonly string[], wallMs: number): NodeStatus {
  const leases = openRecovery(status)?.leases?.map((lease) =>
    names.includes(leaseName(lease)) ? { ...lease, releasedAt: iso(wallMs) } : lease,
  );
  return withStep(status, "leasesReleased", wallMs, { leases });
}

/** The recovery that our power-off leads to may open before this is known, or after. */
export function withPoweredOff(status: NodeStatus, wallMs: number): NodeStatus {
  const { fence } = status;
  if (!fence) return status;
  const powerOff = { at: iso(wallMs), caller: fence.caller, reason: fence.reason };
  return amend({ ...status, fence: { ...fence, poweredOffAt: powerOff.at } }, () => ({ powerOff }));
}

/** Opens a recovery, or adds to the open one the volumes that it lacks. */
export function withOpened(
  status: NodeStatus,
  observation: Observation,
  observing: boolean,
  wallMs: number,
): NodeStatus {
  const open = openRecovery(status);
  if (open && (open.outcome === "Observed") === observing) {
    const added = observation.volumes.filter((observed) => !isRecorded(observed, open)).map(recordedVolume);
    const kept = open.volumes.filter(
      (old) => !added.some((each) => each.attachment === old.attachment && each.handle === old.handle),
    );
    return amend(status, () => ({ volumes: [...kept, ...added], nothingToFree: undefined }));
  }
  const older = withStep(status, "ended", wallMs, { modeChanged: true }).recoveries;
  const recoveries = older?.filter((each) => !each.nothingToFree);
  const recovery = newRecovery(status, observation, observing, wallMs);
  const opened = withEntry({ ...status, recoveries }, "recoveries", recovery, ({ steps }) => steps.recorded);
  return withStaying(withLeases(opened, observation.leases?.sighted), observation);
}

function newRecovery(status: NodeStatus, observation: Observation, observing: boolean, wallMs: number): Recovery {
  const { name, vm, request, volumes, kubelet, node } = observation;
  const { fence, host } = status;
  const poweredOffAt = fence && !fence.restartedAt && fence.vmId === vm.identity?.id ? fence.poweredOffAt : undefined;
  // After a change of mode, the same death is recorded again.
  const settled = openRecovery(status) ? isEmpty(observation) : isDrained(observation);
  return {
    id: `${name}-${iso(wallMs).replaceAll(/\D/g, "")}`,
    outcome: observing ? "Observed" : "InProgress",
    caller: request?.caller ?? "controller",
    request: request?.id,
    reason: request?.reason,
    vm: vm.identity?.name ?? "",
    state: vm.inspection.state,
    host: host?.name,
    fencedBy: vm.proof ? request?.caller : host?.fencedBy,
    lastHeartbeat: kubelet.heardAt === undefined ? undefined : iso(kubelet.heardAt),
    powerOff: fence && poweredOffAt ? { at: poweredOffAt, caller: fence.caller, reason: fence.reason } : undefined,
    nothingToFree: (settled && !request && !poweredOffAt) || undefined,
    evidence: [...vm.inspection.evidence, node ? "The kubelet has missed a heartbeat." : "The Node is gone."],
    volumes: volumes.map(recordedVolume),
    pods: [],
    steps: { recorded: iso(wallMs) },
  };
}

function withStaying(status: NodeStatus, { volumes, node }: Observation): NodeStatus {
  const staying = volumes.filter(({ pods }) => pods.some((pod) => isStaying(pod, node)));
  const stays = ({ handle }: RecordedVolume): boolean => staying.some(({ volume }) => volume?.handle === handle);
  return amend(status, (recovery) => ({
    volumes: recovery.volumes.map((each) => ({ ...each, stays: stays(each) || undefined })),
  }));
}

export function withFinished(observation: Observation, wallMs: number): NodeStatus {
  const status = withStaying(withHelp(observation.status, observation), observation);
  return withStep(status, "finished", wallMs, { outcome: "Recovered" });
}

/** A person, or a fence, may come to the aid of a recovery that began without them. */
function withHelp(status: NodeStatus, { request, vm }: Observation): NodeStatus {
  const open = openRecovery(status);
  if (open?.outcome !== "InProgress") return status;
  const asker = open.caller === "controller" && request ? request : open;
  const fencedBy = open.fencedBy ?? vm.inspection.host?.fencedBy;
  return amend(status, () => ({ caller: asker.caller, reason: asker.reason, fencedBy }));
}

/** Notes what the node's return, or Kubernetes' own work, has brought to an end. `resumed`: this is a leader's first look. */
export function withProgress(observation: Observation, resumed: boolean): NodeStatus {
  const { wallMs, exclusion, vm } = observation;
  const recovery = openRecovery(observation.status);
  if (!recovery) return observation.status;
  let status = withHelp(observation.status, observation);
  if (recovery.outcome === "Observed" && !recovery.steps.releasedByKubernetes) {
    // No volume of an excluded node is observed, whether it is attached or not.
    const released = !exclusion && isReleasedByKubernetes(recovery, observation);
    const unwatched = exclusion || (resumed && (released || vm.inspection.state === "running"));
    if (unwatched) status = amend(status, () => ({ unwatched: true }));
    if (released) status = withStep(status, "releasedByKubernetes", wallMs);
  }
  if (!isBack(observation) && !wasBack(observation, recovery)) return status;
  return withStep(status, "ended", wallMs, recovery.outcome === "InProgress" ? { outcome: "Returned" } : {});
}

/** Only a heartbeat leads to that taint. The leader that heard it may have died before it could record that. */
function wasBack({ node }: Observation, { outcome, steps }: Recovery): boolean {
  return outcome !== "Observed" && Date.parse(returningTaint(node)?.timeAdded ?? "") > Date.parse(steps.recorded);
}
