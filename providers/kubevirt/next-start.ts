/**
 * KubeVirt builds a VM's next instance from its controller's cached copy of the VM, and the creation lands later still.
 * So a disk that every object has dropped can come back, and no read shows that beforehand. Pure.
 *
 * The controller takes each VM through one sync at a time, and writes the VM's status last. What that status says it has acted on
 * therefore rules out any creation from an older state.
 */
import type { Cause, Disk, Inspection } from "../../src/provider/interface.ts";
import { heldByFinalizer } from "./finalizers.ts";
import { isFinal, type RunStrategy, type Vm, type Vmi } from "./model.ts";
import { NOT_YET } from "./launcher-proof.ts";
import type { Snapshot } from "./types.ts";

/** The claims of every spec from which an instance may yet be built, up to this generation. */
export interface Carried {
  generation: number | undefined;
  claims: readonly string[];
}

/** Covers KubeVirt's first back-off, of 10 to 15 s, after an instance that never ran. */
const OVERDUE_MS = 30_000;
export const SEE_TO_CONTROLLER =
  "See that virt-controller runs in the infra cluster: `kubectl get pods -A -l kubevirt.io=virt-controller`.";

/** Whether KubeVirt makes an instance whenever it finds none. Any start that is asked for later sees today's spec. */
export function startsUnasked({ requests, runStrategy, strangeStrategy, syncedStrategy }: Vm, once = true): boolean {
  const starts = (strategy: RunStrategy | undefined): boolean =>
    strategy === "Always" || strategy === "WaitAsReceiver" || (once && strategy === "Once");
  const rerun = runStrategy === "RerunOnFailure" && syncedStrategy !== runStrategy;
  return (
    requests.includes("Start") || starts(runStrategy) || starts(syncedStrategy) || rerun || strangeStrategy === true
  );
}

/** Undefined when we can't tell, as after a change of leader or a generation that we missed. */
export function carriedAfter(before: Carried | undefined, vm: Vm): Carried | undefined {
  const { generation } = vm;
  const claims = [...vm.plugs, ...vm.adding].map(({ claim }) => claim);
  if (!startsUnasked(vm)) return { generation, claims };
  if (generation === undefined || before?.generation === undefined || generation > before.generation + 1)
    return undefined;
  return { generation, claims: [...new Set([...before.claims, ...claims])] };
}

export function lagsBehind({ generation, syncedGeneration }: Vm): boolean {
  return generation !== undefined && syncedGeneration !== undefined && syncedGeneration < generation;
}

/** An instance exists with no disk beyond the VM's, and the controller has acted on the VM's present spec. */
export function isSynced(vm: Vm, vmi: Vmi | undefined): boolean {
  if (!vmi || isEnding(vmi) || vm.generation === undefined || vm.syncedGeneration !== vm.generation) return false;
  return vmi.plugs.every(({ claim }) => vm.plugs.some((plug) => plug.claim === claim));
}

/** Whether an instance may yet be built from an older spec than the one that we read. `dead`: its qemu is off. */
function mayBuildFromOldSpec(snapshot: Snapshot, dead: boolean): boolean {
  const { vm, vmi } = snapshot;
  const instance = instanceOf(snapshot);
  if (!vm || !instance || isEnding(instance)) return isStartDue(snapshot);
  // An instance that is only listed as running is not the next one, so there only the controller's status can tell.
  const unheard = dead && vmi !== undefined && vm.syncedGeneration === undefined;
  return startsUnasked(vm) && (lagsBehind(vm) || unheard);
}

/** The asked-for volumes that no object lists, but that the next instance may have. Undefined if it can have none. */
export function carriedDisks(
  snapshot: Snapshot,
  carried: Carried | undefined,
  asked: string[],
  listed: Disk[],
  dead: boolean,
): Disk[] | undefined {
  if (!mayBuildFromOldSpec(snapshot, dead)) return undefined;
  const unlisted = (claim: string): boolean => !listed.some(({ handles }) => handles.includes(claim));
  const known = carried?.claims.filter(unlisted);
  if (known?.length === 0) return undefined;
  const claims = known ?? [...new Set(asked)].filter(unlisted);
  const blocked = (dead ? heldByFinalizer(snapshot) : undefined) ?? startDue(snapshot);
  return claims.map((claim) => ({ id: claim, handles: [claim], removable: true, blocked }));
}

/** An instance waits for a host with a disk that has left the spec, or holds up an add request, so a detach deletes it. */
export function isToBeReplaced({ vm, unstarted }: Snapshot): boolean {
  if (!vm || !unstarted || isEnding(unstarted) || isToldToStop(vm)) return false;
  const kept = (name: string): boolean => vm.plugs.some((plug) => plug.name === name) && !vm.removing.includes(name);
  return vm.adding.length > 0 || unstarted.plugs.some(({ name, removable }) => removable && !kept(name));
}

export function isToldToStop({ runStrategy, requests }: Vm): boolean {
  return runStrategy === "Halted" || (requests.includes("Stop") && !requests.includes("Start"));
}

/**
 * R9, for a VM that runs. Nothing else counts as busy: a graceful stop, a start and an unplug may each wait on the
 * guest or a host for good, and then it takes a write of ours to end them.
 */
export function stopUnderWay({ label, target, vm, vmi }: Snapshot): Cause | undefined {
  if (!vm || !isToldToStop(vm) || vmi?.graceSeconds !== 0) return undefined;
  return {
    reason: "StopUnderWay",
    message: `KubeVirt has been told to stop VM ${label} with no grace period, and has yet to do so.`,
    remedy: `If that lasts, \`kubectl describe vmi ${target}\` in the infra cluster shows what it waits for.`,
  };
}

/** For a VM whose qemu is off. */
export function nextStartOf(snapshot: Snapshot): Inspection["nextStart"] {
  const { vm, unstarted, newest } = snapshot;
  if (unstarted && !isEnding(unstarted)) return "stalled";
  if (isStartDue(snapshot)) return "due";
  const onRequest = vm?.runStrategy === "Manual" || vm?.runStrategy === "RerunOnFailure";
  return onRequest && newest?.cancelled && !instanceOf(snapshot) ? "owed" : undefined;
}

export function startDue(snapshot: Snapshot): Cause {
  const { label, target, vm, newest, now } = snapshot;
  const instance = instanceOf(snapshot);
  const reason = "StartDue";
  const stoppedInSpec =
    vm !== undefined &&
    !startsUnasked({ ...vm, syncedStrategy: vm.runStrategy }) &&
    vm.runStrategy !== "RerunOnFailure";
  if (stoppedInSpec || (instance && !isEnding(instance))) {
    const message = `KubeVirt has yet to act on the present spec of VM ${label}, and could start it from an older one.`;
    const overdue = now - (snapshot.changedAt ?? -Infinity) >= OVERDUE_MS;
    return { reason, message, ...(overdue ? { remedy: SEE_TO_CONTROLLER } : NOT_YET) };
  }
  const message = `KubeVirt is due to start VM ${label} again, and may do so from a spec that still has the disk.`;
  if (now - (newest?.endingAt ?? -Infinity) < OVERDUE_MS) return { reason, message, ...NOT_YET };
  const patch = `kubectl patch vm ${target}`;
  // Under Halted, KubeVirt answers a start request by setting Always.
  const commands = [
    ...(vm?.requests.includes("Start")
      ? [`${patch} --subresource=status --type=merge -p '{"status":{"stateChangeRequests":null}}'`]
      : []),
    `${patch} --type=merge -p '{"spec":{"running":null,"runStrategy":"Halted"}}'`,
  ];
  const remedy =
    `In the infra cluster, \`kubectl describe vm ${target}\` shows why it gets no new instance. ` +
    `Mend that, or halt it: \`${commands.join(" && ")}\`.`;
  return { reason, message, remedy };
}

export function instanceOf({ vmi, unstarted }: Snapshot): Vmi | undefined {
  return vmi ?? unstarted;
}

export function isEnding(vmi: Vmi): boolean {
  return vmi.deleting || isFinal(vmi);
}

function isStartDue(snapshot: Snapshot): boolean {
  const instance = instanceOf(snapshot);
  if (!snapshot.vm || (instance && !isEnding(instance))) return false;
  // Under Once a finished instance stays, and keeps the VM off.
  return startsUnasked(snapshot.vm, !instance || instance.deleting);
}
