/** What holds back a step that is otherwise due: observe mode, a pause, and `maxUnhealthy`. */
import { type NodeStatus, openRecovery } from "../cluster/nodevm.ts";
import { soonest, waiting } from "./predicates.ts";
import { because } from "./reasons.ts";
import type { Policy } from "./settings.ts";
import { describeAction } from "./steps.ts";
import type { Action, Observation, Peer, Wait } from "./types.ts";

/** Another installation's detach taint is left to it for this long. */
const ABANDONED_TAINT_MS = 5 * 60_000;
/** Nodes that were deleted this long before a VM vanished may have gone for the same cause. */
const SAME_EVENT_MS = 2 * 60_000;
const RECOUNT_MS = 5000;

export function observeModeHold(action: Action, observation: Observation, policy: Policy): Wait | undefined {
  if (policy.mode !== "observe" || isTakenWhileObserving(action, observation)) return undefined;
  return { ...waiting("refused", because.observeOnly(describeAction(action), observation.dryRun)), skipped: action };
}

/** R7 outranks the mode: a taint that an earlier mode or a command left still comes off. */
function isTakenWhileObserving(action: Action, { node, ages, owner, dryRun }: Observation): boolean {
  if (action.do === "lift" || action.do === "admitPods") return !dryRun;
  if (action.do === "unshield")
    return !dryRun && (node?.taintOwner === owner || ages.detachTaint >= ABANDONED_TAINT_MS);
  return action.do === "record" || action.do === "forget";
}

/** A manual request overrides the pause. */
export function pauseHold({ pause, request }: Observation): Wait | undefined {
  return pause && !request ? waiting("pending", because.paused(pause), soonest(pause.remainingMs)) : undefined;
}

/** Whether `massFailureHold` could apply. The count walks every node, so it is made only then. */
export function needsUnhealthyCount(
  { read, kubelet, status, vm }: Pick<Observation, "read" | "kubelet" | "status" | "vm">,
  policy: Policy,
): boolean {
  const mayBeHeld = vm.inspection.state === "gone" || policy.powerOffAfter < Infinity;
  return mayBeHeld && read === "fresh" && kubelet.state === "silent" && !openRecovery(status);
}

/** How many of `total` nodes or hosts may be unhealthy. One always may. */
export function unhealthyLimit(maxUnhealthy: Policy["maxUnhealthy"], total: number): number {
  return Math.max(1, "count" in maxUnhealthy ? maxUnhealthy.count : Math.floor((total * maxUnhealthy.percent) / 100));
}

/** When much of the cluster looks dead at once, our own view is the likelier fault. */
export function massFailureHold(observation: Observation, { maxUnhealthy }: Policy): Wait | undefined {
  const { request, ages, kubelet, vm, listed } = observation;
  if (request) return undefined;
  const { unhealthy, total } = countUnhealthy(observation);
  if (unhealthy > unhealthyLimit(maxUnhealthy, total))
    return waiting("pending", because.tooManyUnhealthy(unhealthy, total, maxUnhealthy), RECOUNT_MS);
  // A watch that has missed this VM's end may have missed others. After two intervals their kubelets are silent too.
  const watchLags = listed && vm.inspection.state === "gone";
  const countedInMs = watchLags ? 2 * kubelet.limitMs - ages.state : 0;
  return countedInMs > 0 ? waiting("pending", because.awaitingCount, Math.min(countedInMs, 1000)) : undefined;
}

export function countUnhealthy({ peers, vm, ages, wallMs }: Observation): { unhealthy: number; total: number } {
  // The cloud controller manager deletes the Nodes of vanished VMs, which must not make them count for less.
  const wentWithThisOne = ({ vm: its, absentSince = "" }: NodeStatus): boolean =>
    vm.inspection.state === "gone" &&
    its?.confirmed === true &&
    !(Date.parse(absentSince) < wallMs - ages.state - SAME_EVENT_MS);
  const counted = peers.filter(({ ready, status }) => ready !== undefined || wentWithThisOne(status));
  return { unhealthy: counted.filter(isUnhealthy).length, total: counted.length };
}

/** Kubelets are missed one by one, over a whole interval. Their VMs show at once how many will be. */
function isUnhealthy({ ready, beating, vmVanished, status }: Peer): boolean {
  return (!ready || !beating || vmVanished) && openRecovery(status)?.steps.finished === undefined;
}
