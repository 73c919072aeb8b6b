/** Each step in words. The steps' names are public: they label metrics and audit records. */
import { plural } from "../support/text.ts";
import { type Action, PLAIN_STEPS } from "./types.ts";

export const BATCHES = ["detach", "release", "evict", "releaseLeases"];

export const STEPS = [...BATCHES, ...Object.keys(PLAIN_STEPS)];

export function describeBatch(step: Action["do"], verb: string, count: number, vm?: string): string {
  if (step === "detach") return `${verb} ${plural(count, "disk")} from VM ${vm}`;
  if (step === "releaseLeases") return `${verb} ${plural(count, "leader-election Lease")}`;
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
    case "releaseLeases":
      return describeBatch(action.do, "release", action.leases.length);
    default:
      return PLAIN_STEPS[action.do];
  }
}
