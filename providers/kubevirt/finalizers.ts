/** Somebody else's finalizer that keeps a dead VM's instance in the API, with its disks listed. Pure. */
import type { Cause } from "../../src/provider/interface.ts";
import { shellWord } from "../../src/support/shell.ts";
import { NOT_YET } from "./launcher-proof.ts";
import type { Snapshot } from "./types.ts";

/** Its own go once the instance's pods have. Before 1.7 one of them had no prefix. */
const KUBEVIRTS = /^kubevirt\.io\/|^foregroundDeleteVirtualMachine$/;
/** A controller that works takes its finalizer off in far less. */
const USUAL_MS = 15_000;

export function heldByFinalizer(snapshot: Snapshot): Cause | undefined {
  const { namespace, label, unstarted, vmi = unstarted, launchers, newest, now } = snapshot;
  if (!vmi) return undefined;
  const pods = launchers.filter(({ vmiUid }) => vmiUid === vmi.uid);
  for (const { name, uid, finalizers = [] } of [...pods, vmi]) {
    const index = finalizers.findIndex((each) => !KUBEVIRTS.test(each));
    if (index < 0) continue;
    const [path, value] = [`/metadata/finalizers/${index}`, finalizers[index]];
    const [kind, what] = uid === vmi.uid ? ["vmi", "the instance"] : ["pod", `launcher pod ${name}`];
    const cause = {
      reason: "InstanceFinalizer",
      message: `Finalizer ${value} keeps ${what} of VM ${label} in the API.`,
    };
    const since = newest?.processes.find((each) => each.uid === uid)?.deletingAt ?? newest?.endingAt;
    if (since !== undefined && now - since < USUAL_MS) return { ...cause, ...NOT_YET };
    const patch = JSON.stringify([
      { op: "test", path, value },
      { op: "remove", path },
    ]);
    const command = `kubectl patch ${kind} -n ${namespace} ${name} --type=json -p ${shellWord(patch, "PATCH")}`;
    return {
      ...cause,
      remedy: `Mend the controller that owns it. Or take it off, in the infra cluster: \`${command}\`.`,
    };
  }
  return undefined;
}
