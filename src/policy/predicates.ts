/** Small pure questions that several decisions ask. */
import { type Attachment, attacherFinalizer, type NodeInfo, type PodInfo } from "../cluster/objects.ts";
import { isOutOfService } from "../cluster/taints.ts";
import type { Cause } from "../provider/interface.ts";
import type { Action, Finding, Observation, ObservedVm, ObservedVolume, Wait } from "./types.ts";
import { LONGEST_ATTACH_MS, type Policy } from "./settings.ts";
import { because } from "./reasons.ts";

export function isDown({ inspection }: ObservedVm): boolean {
  return inspection.state === "stopped" || inspection.state === "gone";
}

/** The pod is to stay on the dead node, and its volumes with it. */
export function isStaying(pod: PodInfo, node: NodeInfo | undefined): boolean {
  // With the Node gone, or the pod terminating, Kubernetes would remove it whatever it tolerates.
  // A CSI node plugin must start with the node, while our taint still keeps new pods off.
  return pod.mirror || ((pod.toleratesNoExecute || pod.csiPlugin) && node !== undefined && !pod.terminating);
}

export function isEvictable(pod: PodInfo, node: NodeInfo | undefined): boolean {
  // Its replacement could be sent straight back here until the taint is NoExecute.
  const wouldReturn = pod.toleratesNoSchedule && !pod.terminating && node && !isOutOfService(node, "NoExecute");
  return !pod.evicted && !isStaying(pod, node) && !wouldReturn;
}

export function hasAttacherFinalizer(attachment: Attachment): boolean {
  return attachment.finalizers.includes(attacherFinalizer(attachment.driver));
}

/** Nothing shows that an attach may still be running inside the driver, so a disk seen free will stay free. */
export function noAttachUnderWay(observed: ObservedVolume, policy: Policy): boolean {
  const { attachment } = observed;
  if (!attachment) return false;
  if (attachment.attached && !attachment.attachFailed) return true;
  return attachment.deleting && (attachment.detachTried || attachEndsInMs(observed, policy) <= 0);
}

/** By then a live attacher has ended its call and tried a detach, so one that has not is dead. */
export function attachEndsInMs({ anomalousForMs = 0 }: ObservedVolume, policy: Policy): number {
  return LONGEST_ATTACH_MS + policy.stuckAfter - anomalousForMs;
}

export function isDue(observation: Observation, subject: string): boolean {
  return (observation.attempts.get(subject)?.dueInMs ?? 0) === 0;
}

/** The least of the times that still lie ahead. */
export function soonest(...times: (number | undefined)[]): number | undefined {
  const ahead = times.filter((time): time is number => time !== undefined && time > 0 && time < Infinity);
  return ahead.length > 0 ? Math.min(...ahead) : undefined;
}

export function nextRetryInMs(observation: Observation): number | undefined {
  return soonest(...Array.from(observation.attempts.values(), (attempt) => attempt.dueInMs));
}

export function waiting(outcome: Wait["outcome"], cause: Cause, recheckInMs?: number): Wait {
  return { do: "wait", phase: "Waiting", outcome, cause, recheckInMs };
}

/** The action, unless its last try was too recent. */
export function whenDue(observation: Observation, action: Action): Action | Wait {
  const attempt = observation.attempts.get(action.do);
  if (!attempt?.dueInMs) return action;
  return waiting("pending", attempt.failure ?? because.awaitingEffect(action.do), attempt.dueInMs);
}

/** R9: why no write may be sent to this VM now. */
export function writeHold({ outstanding }: Observation, vm: ObservedVm, policy: Policy): Cause | undefined {
  if (!outstanding) return (vm.proof ?? vm.inspection).busy;
  const { forMs, waitMs = 0 } = outstanding;
  return because.writeOutstanding(outstanding, forMs >= policy.stuckAfter && waitMs <= 0);
}

/** A power step, unless it must wait its turn. */
export function whenFree(observation: Observation, action: Action, policy: Policy): Action | Wait {
  const hold = writeHold(observation, observation.vm, policy);
  return hold ? waiting("pending", hold, policy.stuckAfter) : whenDue(observation, action);
}

/** A manual request overrides the pause. */
export function pauseHold({ pause, request }: Observation): Wait | undefined {
  return pause && !request ? waiting("pending", because.paused(pause), soonest(pause.remainingMs)) : undefined;
}

const CENSUS_RECHECK_MS = 5000;

/** When much of the cluster looks dead at once, our own view is the likelier fault. */
export function massFailureHold({ census, request, ages, kubelet }: Observation, policy: Policy): Wait | undefined {
  const { maxUnhealthy } = policy;
  const limit = "count" in maxUnhealthy ? maxUnhealthy.count : Math.floor((census.total * maxUnhealthy.percent) / 100);
  if (request) return undefined;
  if (census.unhealthy <= Math.max(1, limit)) {
    // By then every kubelet that died with this one has been missed.
    const countedInMs = census.behind ? 2 * kubelet.limitMs - ages.state : 0;
    return countedInMs > 0 ? waiting("pending", because.awaitingCount, Math.min(countedInMs, 1000)) : undefined;
  }
  return waiting("pending", because.tooManyUnhealthy(census.unhealthy, census.total), CENSUS_RECHECK_MS);
}

export function volumeName(observed: ObservedVolume): string {
  return observed.persistentVolume ?? observed.volume?.handle ?? observed.attachment?.name ?? "";
}

export function findingOn(observed: ObservedVolume, { reason, message, remedy }: Cause): Finding {
  const kind = observed.attachment ? "attachment" : "orphan";
  return {
    kind,
    subject: observed.attachment?.name ?? volumeName(observed),
    claim: observed.claim,
    reason,
    message,
    remedy,
  };
}
