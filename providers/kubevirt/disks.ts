/** Which disks a VM holds, and what would take one away. Pure. */
import type { Cause, Disk } from "../../src/provider.ts";
import { isFinal, type Plug, type RunStrategy, type Vmi } from "./model.ts";
import { instanceOf, lagsBehind, startDue } from "./next-start.ts";
import { taintCommand } from "./proof.ts";
import type { Sight, Verdict } from "./verdict.ts";

/** Under the others KubeVirt deletes a final VMI itself, and a RerunOnFailure VM restarts only if it does. */
const KEEPS_FINAL_INSTANCE: readonly RunStrategy[] = ["Manual", "Once", "WaitAsReceiver"];

export interface DetachPlan {
  /** To take out of the VM's spec. */
  clear: string[];
  /**
   * How to be rid of a final VMI that holds a disk. Deleting one under Once boots the VM again, even just after a
   * halt that the controller has yet to see, so there we only halt, and the controller deletes it. One that
   * waits for a host is deleted under any strategy, once the controller would build the next without the disk.
   */
  instance?: "delete" | "halt";
  /** To hot-unplug from a running VMI. */
  unplug: string[];
}

/** `dead`: proven so, or confirmed by an operator. */
export function disksOf(sight: Sight, verdict: Verdict, dead: boolean): Disk[] {
  const [vm, vmi] = [sight.vm, instanceOf(sight)];
  const disks = new Map<string, Disk>();
  for (const { name, claim, removable } of [vm?.plugs, vm?.adding, vmi?.plugs, vmi?.unplugging].flatMap(orNone)) {
    const known = disks.get(name);
    // The VM and its instance may give one name to different claims.
    const handles = known?.handles.includes(claim) ? known.handles : [...(known?.handles ?? []), claim];
    disks.set(name, { id: name, handles, removable: removable && (known?.removable ?? true) && handles.length === 1 });
  }
  return [...disks.values()].map((disk) => {
    const blocked = disk.removable ? blockOn(disk.id, sight, verdict, dead) : undefined;
    const leaving = verdict.state === "running" ? leavingOn(disk.id, sight) : undefined;
    return { ...disk, ...(blocked && { blocked }), ...(leaving && { leaving }) };
  });
}

/** Only what has not been asked for already, so that a repeated detach writes nothing. */
export function planDetach(sight: Sight, ids: readonly string[], dead: boolean): DetachPlan {
  const [vm, vmi] = [sight.vm, instanceOf(sight)];
  // KubeVirt would put a disk with a pending add request straight back.
  const settled = ids.filter((id) => !has(vm?.adding, id) && (dead || !vm?.removing.includes(id)));
  const plan: DetachPlan = {
    clear: settled.filter((id) => has(vm?.plugs, id)),
    unplug: dead ? [] : settled.filter((id) => has(vmi?.plugs, id)),
  };
  // A final VMI also makes KubeVirt fail on a pending add request for ever.
  const held = ids.some((id) => inInstance(vmi, id) || has(vm?.adding, id));
  if (!dead || !held || !vm || !vmi || vmi.deleting) return plan;
  if (isFinal(vmi) && KEEPS_FINAL_INSTANCE.includes(vm.runStrategy)) {
    plan.instance = vm.runStrategy === "Once" ? "halt" : "delete";
  }
  // A request to remove a volume fails for as long as such an instance exists, so it counts as done.
  const cleared = ids.some((id) => !plan.clear.includes(id) || vm.removing.includes(id)) && !lagsBehind(vm);
  if (sight.unstarted && !isFinal(vmi) && cleared) plan.instance = "delete";
  return plan;
}

function blockOn(id: string, sight: Sight, verdict: Verdict, dead: boolean): Cause | undefined {
  const { label, target, vm, launchers } = sight;
  const vmi = instanceOf(sight);
  if (!dead && verdict.state === "unknown") return cause(verdict.reason, verdict.message, verdict.remedy);
  if (!dead) {
    if (has(vm?.adding, id)) return cause("AttachPending", `KubeVirt is still adding it to VM ${label}.`, "Wait.");
    if (verdict.reason === "VmRunning") return undefined;
    return cause("VmBusy", verdict.message, "Wait until the VM is simply running, or stopped.");
  }

  const plan = planDetach(sight, [id], true);
  if (!vmi || plan.clear.length > 0 || plan.instance) return undefined;
  if (sight.unstarted && vm && !vmi.deleting && !isFinal(vmi)) return startDue(sight);
  const pod = launchers.find(
    ({ vmiUid, host, compute }) =>
      vmiUid === vmi.uid && host !== undefined && host === vmi.host && (compute === "notTerminated" || !isFinal(vmi)),
  );
  if (pod) {
    return cause(
      "InstanceLingers",
      `The instance of VM ${label} lists the disk for as long as launcher pod ${pod.name} exists.`,
      `Have Kubernetes remove the fenced host's pods. In the infra cluster: ${taintCommand(pod.host)}.`,
    );
  }
  if (vm || vmi.deleting) return undefined;
  // With no VirtualMachine, the instance is the only record of how the machine was built.
  const remedy = `In the infra cluster: \`kubectl delete vmi ${target}\`.`;
  return cause("InstanceWithoutVm", `Instance ${label} runs no guest, but lists the disk and has no VM.`, remedy);
}

function leavingOn(id: string, { label, target, vm, vmi }: Sight): Cause | undefined {
  if (!vmi || has(vm?.plugs, id) || has(vm?.adding, id)) return undefined;
  const restart = vm ? `virtctl restart ${target}` : `kubectl delete vmi ${target}`;
  const remedy = `It leaves with this instance. Drain the node, then in the infra cluster: \`${restart}\`.`;
  if (has(vmi.plugs, id)) {
    const message = `VM ${label} has updateVolumesStrategy Migration, so its instance keeps a disk that has left the spec.`;
    return vm?.unmirrored ? cause("UnplugPending", message, remedy) : undefined;
  }
  const pod = vmi.unplugging.find(({ name }) => name === id)?.pod;
  const until = pod === undefined ? "its attachment pod" : `attachment pod ${pod}`;
  const message = `The disk has left the spec of instance ${label}, but stays until the guest lets go of it and ${until} has gone.`;
  return cause("UnplugPending", message, remedy);
}

function inInstance(vmi: Vmi | undefined, id: string): boolean {
  return has(vmi?.plugs, id) || has(vmi?.unplugging, id);
}

function has(plugs: readonly Plug[] | undefined, id: string): boolean {
  return plugs?.some(({ name }) => name === id) ?? false;
}

function orNone(plugs: readonly Plug[] | undefined): readonly Plug[] {
  return plugs ?? [];
}

function cause(reason: string, message: string, remedy: string): Cause {
  return { reason, message, remedy };
}
