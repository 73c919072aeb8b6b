/** A node whose kubelet is silent while its VM runs: whether to power it off. */
import { openRecovery } from "../cluster/nodevm.ts";
import { massFailureHold, pauseHold } from "./holds.ts";
import { isBack, waiting, whenDue, whenFree } from "./predicates.ts";
import type { Observation, Step, Wait } from "./types.ts";
import { BOOT_ALLOWANCE_MS, NODE_MONITOR_GRACE_MS, type Policy } from "./settings.ts";
import { because } from "./reasons.ts";

/** A power-off that we asked for may land late; after this long with the kubelet back, it never will. */
const LATEST_LANDING_MS = 2 * 60_000;

/** In a fresh observation. `status.fence` is the record of a power-off of ours. */
export function decideSilentGuest(observation: Observation, policy: Policy): Step {
  const { node, vm, status, request, kubelet, sharers } = observation;
  const { incarnation, unstoppable } = vm.inspection;
  const { fence } = status;
  const begun = fence?.vmId === vm.identity?.id && fence?.incarnation === incarnation;
  // A caller that repeats its request must not pull the plug on the boot that the first one led to.
  const restartedAt = fence?.restartedAt ?? (begun ? undefined : fence?.at);
  const booting = observation.wallMs - Date.parse(restartedAt ?? "") < BOOT_ALLOWANCE_MS;
  const asked = request?.powerOff === true && request.incarnation === incarnation && !booting;

  // R1: unasked, we can't tell whose timer and exemptions count, so even a silent second Node stops us.
  const sharer = sharers.find(({ silent, ready }) => !silent || ready || !asked);
  if (sharer && (node || asked)) return waiting("refused", because.vmSharedWith(sharer.name));
  if (sharer?.matched && sharer.ready) return waiting("refused", because.nodeRenamed(sharer.name));
  if (unstoppable) return waiting("refused", unstoppable);
  const objection = asked ? undefined : objectionByPolicy(observation, policy, begun);
  if (objection) return objection;

  // R1: a healthy kubelet whose connection is black-holed is silent for 45 s, and its Node stays Ready.
  if (node?.ready)
    return waiting("pending", vm.identity?.confirmed ? because.awaitingNotReady : because.unconfirmedMatch);
  const notReadyInMs = node ? 0 : NODE_MONITOR_GRACE_MS - kubelet.quietForMs;
  if (notReadyInMs > 0) return waiting("pending", because.awaitingNotReady, notReadyInMs);
  const recorded = begun && fence?.restartedAt === undefined;
  return recorded ? whenFree(observation, { do: "powerOff" }, policy) : whenDue(observation, { do: "recordFence" });
}

function objectionByPolicy(observation: Observation, policy: Policy, begun: boolean): Wait | undefined {
  const { node, vm, status, request, kubelet, ages } = observation;
  const outcome = vm.inspection.settling ? "pending" : "refused";
  if (!node) return waiting(outcome, because.nodeDeletedVmRunning(vm.inspection));
  // One power-off for one silence: a VM that we restarted, or that came back by itself, is booting.
  const again = (status.fence !== undefined && !begun) || status.fence?.restartedAt !== undefined;
  if (again || openRecovery(status)) return waiting(outcome, because.vmReturned);
  if (policy.powerOffAfter === Infinity || request) return waiting(outcome, because.vmRunning(vm.inspection));
  const exempt = node.controlPlane
    ? "a control-plane node"
    : node.cordoned
      ? "cordoned"
      : observation.ownNode && "the bridge's own node";
  if (exempt) return waiting("refused", because.neverPoweredOff(exempt));
  // Two intervals, so that nodes which fell silent together are all counted before the first is powered off.
  const dueInMs = Math.max(policy.powerOffAfter, 2 * kubelet.limitMs) - Math.min(kubelet.quietForMs, ages.state);
  if (dueInMs > 0) return waiting("pending", because.awaitingPowerOff(policy.powerOffAfter), dueInMs);
  const ours = begun && status.fence?.caller === "controller";
  return pauseHold(observation) ?? (ours ? undefined : massFailureHold(observation, policy));
}

/** What has become of the recorded power-off, if anything has. */
export function fateOfPowerOff(observation: Observation): "over" | "restarted" | undefined {
  const { status, vm, request, outstanding, unconfirmed, wallMs } = observation;
  const { fence } = status;
  if (!fence || vm.inspection.state !== "running") return undefined;
  if (fence.incarnation !== vm.inspection.incarnation || fence.restartedAt !== undefined) {
    return isBack(observation) ? "over" : "restarted";
  }
  // R10: a request that was withdrawn before its power-off left must lead to nothing, not even to a later restart.
  const sent = outstanding !== undefined || unconfirmed?.includes("powerOff");
  if (fence.caller !== "controller" && !request && !sent) return "over";
  return isBack(observation) && wallMs - Date.parse(fence.at) > LATEST_LANDING_MS ? "over" : undefined;
}
