/** R8: whether the leader has died with its node, so that a standby need not wait out its Lease. */
import { objectionToDeath } from "./decide.ts";
import { isDown, soonest } from "./predicates.ts";
import type { Observation, ObservedVm } from "./types.ts";

/** The boot of a Node that a holder of the Lease runs on. */
export interface Placement {
  holder: string;
  node: string;
  nodeUID: string;
  bootID: string;
}

/** What a standby knows of the Lease's holder. */
export interface Leader {
  placement: Placement;
  unrenewedForMs: number;
  /** How long its last writes get to land. A live leader renews at least twice in that time. */
  handoverMs: number;
  /** How long its node's VM has been seen down. */
  downForMs: number;
  /** It has renewed the Lease since that VM was proven down, so it may not run there at all. */
  renewedSinceProof: boolean;
}

export type TakeoverStep = { do: "takeOver" } | { do: "read" } | { do: "wait"; recheckInMs?: number };

/** `observation` is of the node that the leader names. To wait is always safe, since the Lease runs out by itself. */
export function decideTakeover(observation: Observation, leader: Leader): TakeoverStep {
  const { node, vm, kubelet, read, exclusion } = observation;
  const { placement, unrenewedForMs, handoverMs, downForMs, renewedSinceProof } = leader;
  const sameBoot = node?.uid === placement.nodeUID && node.bootId === placement.bootID;
  if (!sameBoot || exclusion || renewedSinceProof) return { do: "wait" };
  const overdue = unrenewedForMs >= handoverMs;
  if (!overdue && !isDown(vm) && !vm.inspection.settling) return { do: "wait" };
  if (read !== "fresh") return { do: "read" };
  if (!isDown(vm)) {
    const silentInMs = overdue ? kubelet.limitMs - kubelet.quietForMs : undefined;
    return { do: "wait", recheckInMs: soonest(vm.inspection.recheckInMs, silentInMs) };
  }
  if (!isProvenDown(vm)) return { do: "wait" };
  const objection = objectionToDeath(observation);
  if (objection) return { do: "wait", recheckInMs: objection.recheckInMs };
  const landedInMs = handoverMs - Math.min(downForMs, unrenewedForMs);
  return landedInMs > 0 ? { do: "wait", recheckInMs: landedInMs } : { do: "takeOver" };
}

/** Nobody's word counts here: not `confirmFenced`, a host's fence, vSphere HA's guess, or a VM that was only named. */
export function isProvenDown(vm: ObservedVm): boolean {
  const { identity, inspection, proof } = vm;
  return isDown(vm) && !proof && !inspection.host?.lost && identity?.confirmed === true && !identity.named;
}
