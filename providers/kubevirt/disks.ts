/** Which disks a VM holds, and what would take one away. Pure. */
import type { Cause, Disk, Volume } from "../../src/provider/interface.ts";
import { heldByFinalizer } from "./finalizers.ts";
import { handlesOf, isFinal, type Plug, type RunStrategy, type Vmi } from "./model.ts";
import { instanceOf, lagsBehind, SEE_TO_CONTROLLER, startDue } from "./next-start.ts";
import { taintCommand } from "./launcher-proof.ts";
import type { Judged, Snapshot, Verdict } from "./types.ts";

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
export function disksOf(snapshot: Snapshot, verdict: Verdict, dead: boolean, volumes: readonly Volume[]): Disk[] {
  const all = plugsIn(snapshot);
  return [...new Set(all.map(({ name }) => name))].map((id) => {
    const plugs = all.filter(({ name }) => name === id);
    // The VM and its instance may give one name to different claims.
    const claims = [...new Set(plugs.map(({ claim }) => claim))];
    const removable = plugs.every((plug) => plug.removable) && claims.length === 1;
    const moved = volumes.filter(
      (volume) => !claims.includes(volume.handle) && plugs.some((plug) => fits(plug, volume)),
    );
    const handles = [...new Set([...claims, ...plugs.flatMap(handlesOf), ...moved.map(({ handle }) => handle)])];
    const blocked = !removable
      ? undefined
      : moved[0]
        ? claimDiffers(snapshot, id, claims.join(), moved[0].handle)
        : blockOn(id, snapshot, verdict, dead);
    const leaving = verdict.state === "running" ? leavingOn(id, snapshot) : undefined;
    return { id, handles, removable, ...(blocked && { blocked }), ...(leaving && { leaving }) };
  });
}

export function plugsIn(snapshot: Snapshot): Plug[] {
  const [vm, vmi] = [snapshot.vm, instanceOf(snapshot)];
  return [vm?.plugs, vm?.adding, vmi?.plugs, vmi?.unplugging].flatMap((plugs) => plugs ?? []);
}

export function fits({ name, claim, serial }: Plug, volume: Volume): boolean {
  return claim === volume.handle || name === volume.handle || (Boolean(serial) && serial === volume.serial);
}

/** Only what has not been asked for already, so that a repeated detach writes nothing. */
export function planDetach(snapshot: Snapshot, ids: readonly string[], dead: boolean): DetachPlan {
  const [vm, vmi] = [snapshot.vm, instanceOf(snapshot)];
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
  if (snapshot.unstarted && !isFinal(vmi) && cleared) plan.instance = "delete";
  return plan;
}

function blockOn(id: string, snapshot: Snapshot, verdict: Verdict, dead: boolean): Cause | undefined {
  const { label, target, vm, launchers } = snapshot;
  const vmi = instanceOf(snapshot);
  if (!dead && verdict.state === "unknown") return cause(verdict.reason, verdict.message, verdict.remedy);
  if (!dead) {
    if (has(vm?.adding, id))
      return cause("AttachPending", `KubeVirt is still adding it to VM ${label}.`, SEE_TO_CONTROLLER);
    if (verdict.reason === "VmRunning") return undefined;
    return cause("VmBusy", verdict.message, "Resume the VM, or let what it is doing end, or stop it.");
  }

  const plan = planDetach(snapshot, [id], true);
  if (!vmi || plan.clear.length > 0 || plan.instance) return undefined;
  const held = heldByFinalizer(snapshot);
  if (held) return held;
  if (snapshot.unstarted && vm && !vmi.deleting && !isFinal(vmi)) return startDue(snapshot);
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

/** R3: the running guest's kubelet can't speak for that one's mounts. */
export function inEarlierGuest({ label, target }: Snapshot, id: string, { process: { host } }: Judged): Cause {
  return cause(
    "VmBusy",
    `An earlier boot of VM ${label} was not seen to end on host ${host}, so that guest may have the disk mounted.`,
    `Bring that host back or fence it. If this account may not read hosts, make sure that the guest is off, then in the infra cluster: \`virtctl removevolume ${target} --volume-name=${id} --persist\`.`,
  );
}

function leavingOn(id: string, { label, target, vm, vmi }: Snapshot): Cause | undefined {
  if (!vmi || has(vm?.adding, id)) return undefined;
  const unseen = vm && (vm.removing.includes(id) || (!has(vm.plugs, id) && lagsBehind(vm) && !vm.unmirrored));
  if (unseen && has(vmi.plugs, id)) {
    const message = `KubeVirt has yet to act on the disk's removal from VM ${label}.`;
    return cause("UnplugPending", message, SEE_TO_CONTROLLER);
  }
  if (has(vm?.plugs, id)) return undefined;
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

/** On another node the driver would attach the claim that the handle names, which may hold older data. */
function claimDiffers({ label, target }: Snapshot, id: string, claim: string, handle: string): Cause {
  return cause(
    "ClaimDiffers",
    `Disk ${id} of VM ${label} stands for volume ${handle}, but is on claim ${claim}, as after a storage migration.`,
    `Have the PV's handle name the claim that holds the data. Then in the infra cluster: \`virtctl removevolume ${target} --volume-name=${id} --persist\`.`,
  );
}

function inInstance(vmi: Vmi | undefined, id: string): boolean {
  return has(vmi?.plugs, id) || has(vmi?.unplugging, id);
}

function has(plugs: readonly Plug[] | undefined, id: string): boolean {
  return plugs?.some(({ name }) => name === id) ?? false;
}

function cause(reason: string, message: string, remedy: string): Cause {
  return { reason, message, remedy };
}
