/**
 * A node that is back. R7: nothing here asks a provider or heeds a hold.
 *
 * Its kubelet rebuilds the volumes of its last boot from its folders, as not attachable, until the CSI node plugin has
 * unstaged them. A pod that brings one back earlier keeps that mark, and Kubernetes later detaches its disk without
 * waiting for the unmount. So the out-of-service taint gives way to one that only keeps new pods off.
 */
import type { NodeInfo, PodInfo } from "../cluster/objects.ts";
import { openRecovery } from "../cluster/nodevm.ts";
import { isOutOfService, returningTaint } from "../cluster/taints.ts";
import { soonest, waiting, whenDue, writeHold } from "./predicates.ts";
import type { Observation, Step, Wait } from "./types.ts";
import type { Policy } from "./settings.ts";
import { because } from "./reasons.ts";

const LIFT_RECHECK_MS = 1000;
/** Pods are not watched. */
const PLUGIN_RECHECK_MS = 2000;
/** From a plugin's start to its registration, which need leave no trace in the API if its node id is unchanged. */
const REGISTRATION_MS = 5000;
const UNSTAGE_MS = 15_000;
const LONGEST_RETURN_MS = 2 * 60_000;

/** The kubelet is heard again under our out-of-service taint. */
export function decideLift(observation: Observation, policy: Policy): Step {
  if (observation.read === "cached") return { do: "read", read: "cluster" };
  // Under the taint, Kubernetes drops such an attachment at once; without it, only when the kubelet agrees.
  const leftOver = [
    ...observation.volumes.map(({ attachment, pods }) => ({ attachment, wanted: pods.length > 0 })),
    ...observation.otherAttachments,
  ].filter(({ attachment, wanted }) => attachment && !attachment.deleting && !wanted);
  if (leftOver.length > 0 && observation.ages.returned < policy.stuckAfter) {
    return { ...waiting("pending", because.attachmentsLeft, LIFT_RECHECK_MS), phase: "Recovering" };
  }
  return whenDue(observation, { do: "lift" });
}

/** Undefined unless new pods are, or should be, kept off the node. */
export function decideReturning(observation: Observation, policy: Policy): Step | undefined {
  const { node, read, ages } = observation;
  const tainted = returningTaint(node) !== undefined;
  if (!tainted && !isBackUntainted(observation)) return undefined;
  if (read === "cached") return { do: "read", read: "cluster" };
  if (!tainted) return whenDue(observation, { do: "keepPodsOff" });
  // The kubelet's pause between tries doubles, so after a late plugin its next try is as late again.
  const neededMs = REGISTRATION_MS + Math.max(UNSTAGE_MS, ages.returning - ages.csiPlugins);
  const dueInMs = Math.min(neededMs - ages.csiPlugins, LONGEST_RETURN_MS - ages.returning);
  // R9: a pod that came now could mount a disk that our detach, or our deletion of its attachment, is about to pull.
  const hold = observation.outstanding && writeHold(observation, observation.vm, policy);
  if (hold) return waiting("pending", hold, PLUGIN_RECHECK_MS);
  if (observation.late?.deletionMs) return waiting("pending", because.nodeReturning, PLUGIN_RECHECK_MS);
  if (dueInMs <= 0) return whenDue(observation, { do: "admitPods" });
  return waiting("pending", because.nodeReturning, Math.min(dueInMs, PLUGIN_RECHECK_MS));
}

/** Any other reason to wait says more than this one, but a request must not end while the taint is on. */
export function whileReturning(other: Wait, returning: Wait): Wait {
  const cause = other.outcome === "settled" && other.phase === "Healthy" ? returning.cause : other.cause;
  const outcome = other.outcome === "settled" ? "pending" : other.outcome;
  return { ...other, outcome, cause, recheckInMs: soonest(other.recheckInMs, returning.recheckInMs) };
}

/** Our taint went with the Node, and the same VM has registered a new one. */
function isBackUntainted({ node, kubelet, status, vm, exclusion }: Observation): boolean {
  const recovery = openRecovery(status);
  if (!node || !recovery || exclusion || kubelet.state !== "beating" || isOutOfService(node)) return false;
  const sameVm = recovery.state === "stopped" && recovery.vm === vm.identity?.name;
  return sameVm && recovery.outcome !== "Observed" && !recovery.steps.lifted;
}

const pluginsAmong = (pods: readonly PodInfo[]): PodInfo[] => pods.filter((pod) => pod.csiPlugin && !pod.terminating);

/** What a dead node's pods still say of their last boot. */
export function lastPluginStart(pods: readonly PodInfo[]): string | undefined {
  return pluginsAmong(pods)
    .flatMap((pod) => pod.runningSince ?? [])
    .toSorted()
    .at(-1);
}

export function pluginsRun(pods: readonly PodInfo[], node: NodeInfo | undefined): boolean {
  return pluginsAmong(pods).every(({ runningSince = "" }) => runningSince > (node?.pluginsMark ?? ""));
}
