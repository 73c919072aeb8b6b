/** Tells a planned scale-down, or maintenance, from a loss. It changes what is reported, and never what is done. */
import type { Observation } from "./types.ts";

/** These autoscalers drain behind a taint of their own, and may not cordon. */
const DRAIN_TAINTS = new Set(["ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted"]);

/** No volume is attached, and no pod is left but those that a drain leaves. */
export function isEmpty({ volumes, otherAttachments, pods }: Observation): boolean {
  return (
    otherAttachments.length === 0 &&
    volumes.every(({ attachment, holder }) => !attachment && !holder) &&
    pods.every((pod) => pod.daemon || pod.mirror || pod.finished || pod.evicted)
  );
}

/** The node was taken out of use and emptied, and has now been deleted, fallen silent or begun to stop. */
export function isDrained(observation: Observation): boolean {
  const { node, kubelet, vm, exclusion } = observation;
  const outOfUse = !node || node.cordoned || node.taints.some(({ key }) => DRAIN_TAINTS.has(key));
  const going = !node || kubelet.state === "silent" || vm.inspection.settling === true;
  return !exclusion && outOfUse && going && isEmpty(observation);
}
