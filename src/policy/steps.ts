/** Each step in words. The steps' names are public: they label metrics and audit records. */
import { plural } from "../support/text.ts";
import type { Action } from "./types.ts";

const PLAIN_STEPS = {
  record: "record the proof and the node's volumes",
  taint: "taint the node out-of-service (NoSchedule)",
  clearInUse: "clear the node's volumesInUse",
  noExecute: "make the taint NoExecute",
  finish: "mark the recovery finished",
  lift: "lift the out-of-service taint",
  keepPodsOff: "keep new pods off the node that is back",
  admitPods: "let new pods onto the node that is back",
  shield: "keep new pods off the node",
  unshield: "let pods onto the node again",
  recordFence: "record the power-off",
  powerOff: "power the VM off",
  powerOn: "start the VM again",
  deleteNode: "delete the Node",
  forget: "remove the node's record",
};

export const BATCHES = ["detach", "release", "evict"];

export const STEPS = [...BATCHES, ...Object.keys(PLAIN_STEPS)];

export function describeBatch(step: Action["do"], verb: string, count: number, vm?: string): string {
  if (step === "detach") return `${verb} ${plural(count, "disk")} from VM ${vm}`;
  return `${verb} ${plural(count, step === "evict" ? "pod" : "VolumeAttachment")}`;
}

/** Completes "The next step is to …". */
export function describeAction(action: Action): string {
  switch (action.do) {
    case "detach":
      return describeBatch(action.do, "detach", action.volumes.length, action.vm.identity?.name);
    case "release": {
      const verb = action.releases.some((each) => each.removeFinalizer) ? "release" : "delete";
      return describeBatch(action.do, verb, action.releases.length);
    }
    case "evict":
      return describeBatch(action.do, "force-delete", action.pods.length);
    default:
      return PLAIN_STEPS[action.do];
  }
}
