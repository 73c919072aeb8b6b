/**
 * What happens next to one VM of a fenced host.
 *
 * KubeVirt starts the VM again as soon as its launcher has gone, with whatever disks its spec still has, and a tenant's
 * bridge leaves a starting VM alone. So the disks go first, then the tenant has time to move its pods, and the
 * launcher goes last.
 */
import type { Vm, Vmi } from "../../../providers/kubevirt/model.ts";
import type { HostsPolicy } from "./settings.ts";

/** From the disks' leaving the VM until its launcher goes. */
const RELEASE_MS = 10_000;
/** A guest's kubelet may be missed a whole interval later than its host's. */
const TENANT_NOTICE_MS = 15_000;
/** That interval, less the time that a proof takes. */
const TAINT_LAG_MS = 9000;

export interface HostPod {
  namespace: string;
  name: string;
  uid: string;
  /** The names of its volumes that a claim backs. */
  volumes: readonly string[];
}

/** The pods that one VMI has on the host. */
export interface Guest {
  namespace: string;
  /** The VM's name, or the first pod's if no launcher is left. */
  name: string;
  launcher: HostPod | undefined;
  attachmentPods: readonly HostPod[];
  vm: Vm | undefined;
  /** Only if this launcher is its own, and it has not begun to migrate. */
  vmi: Vmi | undefined;
}

export interface GuestHistory {
  fencedForMs: number;
  /** It has been seen with a hot-plugged disk. */
  hadDisks: boolean;
  /** Since when nothing has been left for the tenant to take out of the spec, and no neighbour has been awaited. */
  clearForMs: number;
  /** Another VM of its namespace on this host is not clear yet. */
  neighbourWaits: boolean;
  /** Its namespace has had VMs on this host both with and without hot-plugged disks. */
  mixed: boolean;
  /** Volumes whose unplug was tried. */
  tried: ReadonlySet<string>;
}

export type GuestAction =
  { do: "unplug"; volumes: string[] } | { do: "deletePods"; pods: HostPod[]; timedOut?: boolean };
export type GuestStep = GuestAction | { do: "wait"; for: "tenant" | "release"; forMs: number };

export function hasDisks({ vm, vmi, attachmentPods }: Guest): boolean {
  const plugs = [...(vm?.plugs ?? []), ...(vm?.adding ?? []), ...(vmi?.plugs ?? []), ...(vmi?.unplugging ?? [])];
  return attachmentPods.length > 0 || plugs.some(({ removable }) => removable);
}

/** The spec has no disk that a tenant could move, and KubeVirt will build the next VMI from that spec. */
export function isClear({ vm }: Guest): boolean {
  if (!vm) return true;
  const { generation = 0, syncedGeneration = -1 } = vm;
  return ![...vm.plugs, ...vm.adding].some(({ removable }) => removable) && syncedGeneration >= generation;
}

/** Disks that only the VMI still has: under legacy hot-plug it does not follow the VM's spec. */
export function strayDisks({ vm, vmi }: Guest): string[] {
  const inSpec = (name: string): boolean => vm?.plugs.some((plug) => plug.name === name) ?? false;
  return (vmi?.plugs ?? []).filter(({ name, removable }) => removable && !inSpec(name)).map(({ name }) => name);
}

/**
 * A tenant taints each node only once its kubelet is missed. A pod that moved sooner could land on a dead neighbour,
 * and its disk would go into that VM's spec. A neighbour with disks shows its taint by losing them; one without can't.
 */
export function awaitsNeighbour({
  neighbourWaits,
  mixed,
  fencedForMs,
}: Pick<GuestHistory, "neighbourWaits" | "mixed" | "fencedForMs">): boolean {
  return fencedForMs < (neighbourWaits ? TENANT_NOTICE_MS : mixed ? TAINT_LAG_MS : 0);
}

export function decideGuest(guest: Guest, history: GuestHistory, { tenantTimeout }: HostsPolicy): GuestStep {
  const { launcher, attachmentPods, vmi } = guest;
  const { fencedForMs, hadDisks, clearForMs, tried } = history;
  const all = [...attachmentPods, ...(launcher ? [launcher] : [])];
  if (!launcher) return { do: "deletePods", pods: all };
  if (!isClear(guest)) {
    const forMs = tenantTimeout - fencedForMs;
    return forMs > 0 ? { do: "wait", for: "tenant", forMs } : { do: "deletePods", pods: all, timedOut: true };
  }
  // A VM that started again before its tenant missed it would never be tainted.
  const noticedInMs = hadDisks || history.mixed ? TENANT_NOTICE_MS - fencedForMs : 0;
  const forMs = Math.max(noticedInMs, hadDisks ? RELEASE_MS - clearForMs : 0);
  if (forMs <= 0) return { do: "deletePods", pods: all };

  const volumes = strayDisks(guest).filter((name) => !tried.has(name));
  if (volumes.length > 0) return { do: "unplug", volumes };
  // The VMI lists a removed disk while such a pod names it. KubeVirt would only replace one that is still wanted.
  const isWanted = (name: string): boolean => vmi?.plugs.some((plug) => plug.name === name) ?? true;
  const pods = attachmentPods.filter((pod) => !pod.volumes.every(isWanted));
  return pods.length > 0 && !awaitsNeighbour(history)
    ? { do: "deletePods", pods }
    : { do: "wait", for: "release", forMs };
}
