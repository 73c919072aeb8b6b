/** The NodeVM's conditions. Pure, and the same for every healthy node, whatever its volumes. */
import type { Condition, NodeStatus } from "../cluster/nodevm.ts";
import { hasAttacherFinalizer, isDown } from "../policy/predicates.ts";
import { because } from "../policy/reasons.ts";
import type { Observation, ObservedVolume, Wait } from "../policy/types.ts";
import type { Cause } from "../provider/interface.ts";
import { kubeTime } from "../support/clock.ts";

type Said = Pick<Condition, "status" | "reason" | "message">;

const said = (status: Said["status"], { reason, message }: Pick<Cause, "reason" | "message">): Said => ({
  status,
  reason,
  message,
});

const MATCHED = said("True", { reason: "VmMatched", message: "The node's VM is known, and its state can be read." });
const PROVEN = said("True", { reason: "VmDown", message: "The node's VM is proven stopped or gone." });
const UNCONFIRMED = said("False", {
  reason: because.unconfirmedMatch.reason,
  message: "The VM has not yet been seen running beside the kubelet's heartbeats.",
});
const ALIVE = said("False", { reason: "NodeAlive", message: "The VM runs, or the kubelet is heard." });
const HELD = said("False", { reason: "VolumesHeld", message: "A volume is still on the VM, or attached to the node." });
const FREE = said("True", { reason: "VolumesFree", message: "The node is down, and holds none of our volumes." });

/** While the loop waits, and knows at least as much as the record. */
export function withConditions(status: NodeStatus, observation: Observation, wait: Wait): NodeStatus {
  const { wallMs } = observation;
  const judged = withCondition(status, "Recoverable", recoverable(observation, wait), wallMs);
  return withCondition(judged, "VolumesDetached", volumesDetached(observation, wait), wallMs);
}

/** For every other write, so that no script takes an earlier recovery's True for this one's. */
export function withoutStaleDetached(status: NodeStatus, observation: Observation): NodeStatus {
  const denial = denialOfDetached(observation);
  const wasTrue = status.conditions?.some((each) => each.type === "VolumesDetached" && each.status === "True");
  return denial && wasTrue ? withCondition(status, "VolumesDetached", denial, observation.wallMs) : status;
}

function recoverable({ exclusion, vm, kubelet, node }: Observation, wait: Wait): Said {
  if (exclusion) return said("False", wait.cause);
  if (vm.inspection.state === "unknown") return said("False", vm.inspection);
  if (isDown(vm)) return PROVEN;
  if (kubelet.state === "silent" || !node) return said("False", wait.cause);
  return vm.identity?.confirmed ? MATCHED : UNCONFIRMED;
}

function volumesDetached(observation: Observation, wait: Wait): Said {
  const { exclusion, vm, kubelet, volumes } = observation;
  const dead = !exclusion && isDown(vm) && kubelet.state === "silent";
  const proven = dead && volumes.every(({ place }) => place === "free");
  return denialOfDetached(observation) ?? (proven ? FREE : said("Unknown", wait.cause));
}

function denialOfDetached({ vm, kubelet, volumes, outstanding }: Observation): Said | undefined {
  if (vm.inspection.state === "running" || kubelet.state === "beating") return ALIVE;
  return volumes.some(isHeld) || outstanding?.step === "detach" ? HELD : undefined;
}

function isHeld({ holder, attachment }: ObservedVolume): boolean {
  return (
    holder !== undefined || (attachment !== undefined && (!attachment.deleting || hasAttacherFinalizer(attachment)))
  );
}

function withCondition(status: NodeStatus, type: string, now: Said, wallMs: number): NodeStatus {
  const { conditions = [] } = status;
  const last = conditions.find((each) => each.type === type);
  const lastTransitionTime = last?.status === now.status ? last.lastTransitionTime : kubeTime(wallMs);
  const next = { type, ...now, lastTransitionTime };
  return {
    ...status,
    conditions: last ? conditions.map((each) => (each === last ? next : each)) : [...conditions, next],
  };
}
