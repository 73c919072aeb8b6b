/** Small pure questions that several decisions ask. */
import { type Attachment, attacherFinalizer, type NodeInfo, type PodInfo } from "../cluster/objects.ts";
import type { Recovery } from "../cluster/nodevm.ts";
import { isOutOfService, ownTaint } from "../cluster/taints.ts";
import { type Cause, causeOf } from "../provider/interface.ts";
import { plural } from "../support/text.ts";
import type { Action, Finding, Observation, ObservedVm, ObservedVolume, Wait } from "./types.ts";
import { LONGEST_ATTACH_MS, type Policy } from "./settings.ts";
import { because } from "./reasons.ts";

export function isDown({ inspection }: ObservedVm): boolean {
  return inspection.state === "stopped" || inspection.state === "gone";
}

/** The name has no Node and no attachment. */
export function isAbsent({ node, volumes, otherAttachments }: Observation): boolean {
  return !node && otherAttachments.length === 0 && !volumes.some((observed) => observed.attachment);
}

/** This closes an open recovery. */
export function isBack({ kubelet, node }: Observation): boolean {
  return kubelet.state === "beating" && node !== undefined && !ownTaint(node);
}

export function isRecorded({ volume, attachment }: ObservedVolume, recovery: Recovery): boolean {
  return recovery.volumes.some(
    (each) => each.handle === volume?.handle && (!attachment || each.attachmentUid === attachment.uid),
  );
}

/** In observe mode: Kubernetes has freed by itself all that the recovery would have. */
export function isReleasedByKubernetes({ outcome, volumes: recorded }: Recovery, { volumes }: Observation): boolean {
  const uids = recorded.flatMap((each) => each.attachmentUid ?? []);
  return (
    outcome === "Observed" && uids.length > 0 && !volumes.some(({ attachment }) => uids.includes(attachment?.uid ?? ""))
  );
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

/** A power step, unless another write or a back-off holds it. */
export function whenFree(observation: Observation, action: Action, policy: Policy): Action | Wait {
  const hold = writeHold(observation, observation.vm, policy);
  return hold ? waiting("pending", hold, policy.stuckAfter) : whenDue(observation, action);
}

export function volumeName(observed: ObservedVolume): string {
  return observed.persistentVolume ?? observed.volume?.handle ?? observed.attachment?.name ?? "";
}

export function findingSubject(observed: ObservedVolume): string {
  return observed.attachment?.name ?? volumeName(observed);
}

export function findingOn(observed: ObservedVolume, cause: Cause): Finding {
  const kind = observed.attachment ? "attachment" : "orphan";
  return { kind, subject: findingSubject(observed), claim: observed.claim, ...causeOf(cause) };
}

/** Why the volume is shown neither held nor free. */
export function cannotPlace({ place, attachment }: ObservedVolume, { vm, earlier }: Observation): Cause {
  if (place !== "unreadable") return because.unidentified(attachment);
  const unread = earlier.find(({ inspection }) => !inspection.disks || inspection.state === "unknown");
  return because.disksUnreadable((unread ?? vm).inspection);
}

export interface Safety {
  safe: boolean;
  message: string;
}

/** Deleting a VM can destroy the disks that it still holds. */
export function safeToDelete({ vm, volumes, kubelet }: Observation): Safety {
  const { state, disks } = vm.inspection;
  const no = (message: string): Safety => ({ safe: false, message });
  if (!isDown(vm) || vm.proof) return no(state === "running" ? "The VM is running." : "The VM's state is not proven.");
  if (kubelet.state === "beating") return no("The kubelet has not yet missed a heartbeat.");
  if (!disks) return no("The VM's disks can't be read.");
  const held = volumes.filter(
    (observed) => observed.holder?.vm === vm || (!observed.holder && observed.place !== "free"),
  );
  if (held.length > 0) return no(`The VM holds, or may hold, ${plural(held.length, "volume")} of this cluster.`);
  const others = disks.filter((disk) => disk.removable).length;
  if (others > 0) return no(`The VM holds ${plural(others, "data disk")} that no volume of this cluster names.`);
  return {
    safe: true,
    message: state === "gone" ? "The VM is gone already." : "The VM is stopped and holds no data disk.",
  };
}
