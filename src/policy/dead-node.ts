/** The recovery of a node whose VM is down and whose kubelet is silent. */
import { podName, type PodInfo } from "../cluster/objects.ts";
import { openRecovery, type Recovery } from "../cluster/nodevm.ts";
import { isOutOfService, ownTaint } from "../cluster/taints.ts";
import { type Cause, causeOf } from "../provider/interface.ts";
import { withDeadLeaders } from "./dead-leaders.ts";
import { massFailureHold, pauseHold } from "./holds.ts";
import { isDone, withLeftovers } from "./leftovers.ts";
import {
  attachEndsInMs,
  cannotPlace,
  findingOn,
  isDue,
  isEvictable,
  isRecorded,
  isStaying,
  nextRetryInMs,
  noAttachUnderWay,
  soonest,
  volumeName,
  waiting,
  whenDue,
  whenFree,
  writeHold,
} from "./predicates.ts";
import {
  type Decision,
  type Detach,
  type Finding,
  type Observation,
  type Step,
  subject,
  type ObservedVolume,
} from "./types.ts";
import { CACHE_CATCH_UP_MS, type Policy, RESTART_ALLOWANCE_MS, SLOW_DETACH_MS } from "./settings.ts";
import { because } from "./reasons.ts";
import { passesWithinMs } from "./overdue.ts";
import { stuckBecause } from "./stuck-reasons.ts";

/** Both witnesses agree, in a fresh observation. */
export function decideDeadNode(observation: Observation, policy: Policy): Decision {
  const { node, volumes, attempts, pods } = observation;
  const stays = (observed: ObservedVolume): boolean => observed.pods.some((pod) => isStaying(pod, node));
  const moving = volumes.filter(
    (observed) => !stays(observed) && !isDone(observed) && !isOutOfSight(observed, observation),
  );
  const findings: Finding[] = [
    ...volumes.filter(stays).map((observed) => findingOn(observed, because.podStays(observed.pods))),
    ...moving.flatMap((observed) => {
      const obstacle = obstacleTo(observed, observation, policy);
      return obstacle ? [findingOn(observed, obstacle)] : [];
    }),
    ...pods.flatMap((pod) => {
      const failure = attempts.get(subject.pod(pod))?.failure;
      return failure ? [{ kind: "pod" as const, subject: podName(pod), ...failure }] : [];
    }),
  ];
  const decision = withLeftovers(
    begin(observation, policy) ?? proceed(observation, policy, moving, findings),
    observation,
    policy,
  );
  const { step, findings: ofLeases } = withDeadLeaders(decision.step, observation, policy);
  const held = step.do === "wait" || step.do === "finish" ? undefined : pauseHold(observation);
  return { step: held ?? step, findings: [...findings, ...decision.findings, ...ofLeases] };
}

/** Its attachment has gone, by the CSI driver's hand or a person's, and no read of ours can ever say more. */
function isOutOfSight({ place, attachment, volume }: ObservedVolume, { vm, status }: Observation): boolean {
  if (place !== "unidentified" || attachment || vm.inspection.busy) return false;
  return openRecovery(status)?.volumes.some((each) => each.handle === volume?.handle && each.attachmentUid) === true;
}

function obstacleTo(observed: ObservedVolume, observation: Observation, policy: Policy): Cause | undefined {
  const { attempts, outstanding } = observation;
  const { holder, attachment, place } = observed;
  if (holder) {
    if (!holder.disk.removable) return because.notRemovable;
    const attempt = attempts.get(subject.disk(holder.vm, holder.disk));
    // R11: each try starts the wait for it anew, so that wait never outlasts its bound.
    const boundMs = passesWithinMs(policy);
    const inVain = (attempt?.count ?? 0) > 1 && observation.ages.recovery >= boundMs;
    const awaited = because.awaitingDetach([volumeName(observed)]);
    return holder.disk.blocked ?? attempt?.failure ?? (inVain ? stuckBecause.notPassing(awaited, boundMs) : undefined);
  }
  // While a task runs on the VM, no disk can be shown free. That is no fault of the volume's.
  if (place !== "free") return outstanding?.running ? undefined : cannotPlace(observed, observation);
  if (attachment?.deleting && !noAttachUnderWay(observed, policy)) return because.attachMayBeUnderWay(policy);
  return attachment && attempts.get(subject.attachment(attachment))?.failure;
}

/** Step 1. */
function begin(observation: Observation, policy: Policy): Step | undefined {
  const { node, volumes, pods, vm, request, ages } = observation;
  const recovery = openRecovery(observation.status);
  const nothingLeft = !node && volumes.length === 0 && !pods.some((pod) => isEvictable(pod, node));
  // An observed recovery never finishes, so its record would never expire.
  const goesOn =
    recovery?.outcome === "Observed" ? policy.mode === "observe" && !nothingLeft : policy.mode !== "observe";
  if (recovery && goesOn) {
    return volumes.every((observed) => isRecorded(observed, recovery))
      ? undefined
      : recordAgain(observation, policy, recovery);
  }
  if (nothingLeft) return { ...waiting("settled", because.nothingLeft), phase: "Recovered" };
  // No disk can be freed ahead of that start, so to begin now would only spoil an ordinary restart.
  const allowanceMs = Math.min(RESTART_ALLOWANCE_MS, policy.stuckAfter) - ages.state;
  if (vm.inspection.nextStart === "due" && !request && allowanceMs > 0) {
    return waiting("pending", because.awaitingRestart, allowanceMs);
  }
  const hold = vm.inspection.state === "gone" ? massFailureHold(observation, policy) : undefined;
  return hold ?? whenDue(observation, { do: "record" });
}

/** A pod that can't be deleted has its attachment made anew after each release. That back-off must not keep the pod. */
function recordAgain(observation: Observation, policy: Policy, recovery: Recovery): Step {
  const { volumes, pods, node } = observation;
  const step = whenDue(observation, { do: "record" });
  const remaining = pods.filter((pod) => isEvictable(pod, node));
  const known = volumes.every((observed) => isRecorded({ ...observed, attachment: undefined }, recovery));
  if (step.do !== "wait" || !known || remaining.length === 0) return step;
  const noExecuteInMs = untilNoExecute(observation, policy, remaining) ?? Infinity;
  if (noExecuteInMs <= 0 && isDue(observation, "noExecute")) return { do: "noExecute" };
  return { ...step, recheckInMs: soonest(nextRetryInMs(observation), noExecuteInMs) };
}

/** Steps 2 to 6. `moving` are the volumes that have yet to leave. */
function proceed(observation: Observation, policy: Policy, moving: ObservedVolume[], findings: Finding[]): Step {
  const { node, vm, outstanding, attempts } = observation;
  if (node && !isOutOfService(node)) return whenDue(observation, { do: "taint" });
  // This only spares a wait if the Node is deleted, so a failure must not stop the rest.
  if (node && node.volumesInUse.length > 0 && isDue(observation, "clearInUse")) return { do: "clearInUse" };

  // Disks before pods, or a replacement's failed attach starts a long back-off. But a retry yields to the rest.
  const detach = nextDetach(observation, policy, moving);
  if (detach?.volumes.some(({ holder }) => holder && !attempts.has(subject.disk(holder.vm, holder.disk))))
    return detach;
  const remaining = observation.pods.filter((pod) => isEvictable(pod, node));
  const next = nextRelease(observation, policy, moving) ?? nextEviction(observation, policy, moving, remaining);
  if (next) return next;
  const noExecuteInMs = untilNoExecute(observation, policy, remaining);
  if (noExecuteInMs !== undefined && noExecuteInMs <= 0) return whenDue(observation, { do: "noExecute" });
  if (detach) return detach;

  const left = moving.length + remaining.length;
  if (left === 0 && noExecuteInMs === undefined && !outstanding) return finish(observation, policy);
  // What stays stuck must not keep off a VM that would have started without us.
  const owed = vm.inspection.nextStart === "owed" && isDue(observation, "powerOn");
  if (owed && left > 0 && !writeHold(observation, vm, policy)) return { do: "powerOn" };

  const recheckInMs = soonest(
    nextRetryInMs(observation),
    policy.stuckAfter - observation.ages.recovery,
    untilDetachIsSlow(observation),
    noExecuteInMs,
    ...moving.map((observed) => (observed.attachment?.deleting ? attachEndsInMs(observed, policy) : undefined)),
    moving.length > 0 ? policy.stuckAfter : undefined,
  );
  return { ...waiting("pending", whyWaiting(observation, policy, moving, findings), recheckInMs), phase: "Recovering" };
}

function nextDetach(observation: Observation, policy: Policy, moving: ObservedVolume[]): Detach | undefined {
  const detachable = moving.filter(
    ({ holder }) =>
      holder?.disk.removable &&
      !holder.disk.blocked &&
      !writeHold(observation, holder.vm, policy) &&
      isDue(observation, subject.disk(holder.vm, holder.disk)),
  );
  const vm = detachable[0]?.holder?.vm;
  return vm && { do: "detach", vm, volumes: detachable.filter(({ holder }) => holder?.vm === vm) };
}

function nextRelease(observation: Observation, policy: Policy, moving: ObservedVolume[]): Step | undefined {
  const releases = moving.flatMap((observed) => {
    const { attachment, place } = observed;
    if (!attachment || place !== "free" || !isDue(observation, subject.attachment(attachment))) return [];
    const removeFinalizer = noAttachUnderWay(observed, policy);
    return removeFinalizer || !attachment.deleting ? [{ attachment, removeFinalizer }] : [];
  });
  return releases.length > 0 ? { do: "release", releases } : undefined;
}

function nextEviction(
  observation: Observation,
  policy: Policy,
  moving: ObservedVolume[],
  remaining: PodInfo[],
): Step | undefined {
  // Should the VM start under a slow detach, a pod that is still bound to it would mount the disk that is about to go.
  const disksFirst = observation.ages.recovery < policy.stuckAfter && untilDetachIsSlow(observation) > 0;
  const awaited = moving.filter((observed) => (disksFirst && !observed.holder?.disk.stranded) || mayBootWith(observed));
  const pods = remaining.filter(
    (pod) => isDue(observation, subject.pod(pod)) && !awaited.some((observed) => observed.pods.includes(pod)),
  );
  return pods.length > 0 ? { do: "evict", pods } : undefined;
}

function untilDetachIsSlow({ outstanding }: Observation): number {
  return outstanding?.step === "detach" ? SLOW_DETACH_MS - outstanding.forMs : Infinity;
}

/** Undefined if the taint needs no change, and Infinity while there are pods for us to evict. */
function untilNoExecute(observation: Observation, policy: Policy, remaining: PodInfo[]): number | undefined {
  const { node, ages, attempts } = observation;
  if (!node || !ownTaint(node) || isOutOfService(node, "NoExecute") || sparesPlugin(observation)) return undefined;
  // Pods that we may not delete are left to Kubernetes, which evicts them under NoExecute.
  if (!remaining.every((pod) => attempts.get(subject.pod(pod))?.failure)) return Infinity;
  return Math.max(CACHE_CATCH_UP_MS, remaining.length > 0 ? policy.stuckAfter : 0) - ages.emptied;
}

function whyWaiting(observation: Observation, policy: Policy, moving: ObservedVolume[], findings: Finding[]): Cause {
  const hold = writeHold(observation, observation.vm, policy);
  if (hold && observation.outstanding) return hold;
  const stuck = findings.find((finding) => finding.reason !== because.podStays([]).reason);
  if (stuck) return causeOf(stuck);
  return moving.length > 0
    ? causeOf(hold ?? because.awaitingDetach(moving.map(volumeName)))
    : because.awaitingNoExecute;
}

/** R4: with its pod gone, Kubernetes would have the CSI driver release the disk, and the driver knows of no start. */
function mayBootWith({ holder }: ObservedVolume): boolean {
  const nextStart = holder?.vm.inspection.nextStart;
  return nextStart === "due" || nextStart === "stalled";
}

/** NoExecute would evict a CSI node plugin, and is needed for no other pod. */
function sparesPlugin({ pods, node }: Observation): boolean {
  return (
    pods.some((pod) => pod.csiPlugin && !pod.toleratesNoExecute && isStaying(pod, node)) &&
    pods.every((pod) => pod.evicted || isStaying(pod, node) || isEvictable(pod, node))
  );
}

/** Step 7, and what may follow it. */
function finish(observation: Observation, policy: Policy): Step {
  const { node, status, vm, volumes, wallMs } = observation;
  const finished = openRecovery(status)?.steps.finished;
  if (!finished) return whenDue(observation, { do: "finish" });

  const ours = status.fence !== undefined && status.fence.vmId === vm.identity?.id && !status.fence.restartedAt;
  const restart = ours && policy.afterPowerOff === "restart" && vm.inspection.state === "stopped" && !vm.proof;
  if (restart || vm.inspection.nextStart === "owed") {
    return whenFree(observation, { do: "powerOn" }, policy);
  }
  const deleteInMs = node && volumes.every(isDone) ? Date.parse(finished) + policy.deleteNodeAfter - wallMs : Infinity;
  if (deleteInMs <= 0 && !vm.proof) return whenDue(observation, { do: "deleteNode" });
  return { ...waiting("settled", because.recovered, soonest(deleteInMs)), phase: "Recovered" };
}
