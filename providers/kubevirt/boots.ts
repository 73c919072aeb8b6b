/** What is known of one boot of a VM and of its qemu processes. Pure. */
import type { EndProof, Mark, Memory } from "./memory.ts";
import { isFinal, type Launcher, type Vmi } from "./model.ts";

/** One qemu, in one launcher pod. A boot has several when it has migrated. */
export interface Process {
  /** The pod's, or empty when we know only its host. */
  uid: string;
  host: string;
  graceSeconds: number;
  ended?: EndProof;
  /** What its pod last showed to this very process, which outweighs any memory. */
  shown?: Launcher["compute"];
  /** When we first missed its pod, or saw that the kubelet had lost the container. */
  missedAt?: number;
  /** When we saw `compute` terminated. */
  endedAt?: number;
  /** When we first saw its pod being deleted. */
  deletingAt?: number;
  /** `pending`: we saw its pod before `compute` began, and no sign of a start since. */
  stage?: "pending" | "started";
  /** The VMI has listed its pod in `activePods`. */
  listed?: true;
  /** It ran no qemu, and never will. */
  unused?: true;
  /** An operator has said that it is off. That counts once a later boot has followed. False: that has lapsed. */
  vouched?: boolean;
  /** Its host, as it stood when a fence or `confirmFenced` was accepted as proof of its end. */
  mark?: Mark;
  /** Its host's boot ID when we first saw it run. */
  bootId?: string;
  /** The same, once we are sure of it. It proves an end, so it is not stored. */
  fencedIn?: string;
}

/** One VMI. */
export interface Boot {
  uid: string;
  /** The VM's UID. Undefined while we have seen only its pods. */
  owner?: string;
  /** Another VM that the VMI has since belonged to. It is a boot of both. */
  adopter?: string;
  order: string;
  /** `order` was raised above versions from before a restore of etcd, so a stored one must not replace it. */
  raised?: true;
  /** The newest state of the VMI that we have taken in. */
  version?: string;
  processes: Process[];
  /** The last host that the VMI named. */
  host?: string;
  finished?: true;
  moved?: true;
  /** We missed its end, but have since proven it with no host silent. */
  vetted?: true;
  /** It ended before it was handed to a host, so it says nothing of where the VM last ran. */
  unused?: true;
  /** We set out to delete it while it waited for a host. False once it has run, or someone has stopped the VM. */
  cancelled?: boolean;
  /** When we first saw it on its way to Running, and on its way out. */
  startingAt?: number;
  endingAt?: number;
}

/** Enough that a stored memory which lags behind ours can't bring back a boot that we saw end. */
export const ENDED_KEPT = 8;

/**
 * A pod gets a qemu only after the VMI has named its host. So one that we saw pending is unused if the VMI does not
 * name that host in a state that comes after its last chance to: one that has dropped the pod, or is the end.
 */
export function noteUse(boot: Boot, vmi: Vmi): void {
  const over = isFinal(vmi) || (vmi.unassigned === true && vmi.deleting);
  for (const process of boot.processes.filter(({ unused }) => !unused)) {
    const listed = vmi.pods.some(({ uid }) => uid === process.uid);
    if (process.host === vmi.host || process.host === vmi.targetHost) process.stage = "started";
    if (process.stage === "pending" && (over || (process.listed && !listed))) markUnused(process);
    if (listed) process.listed = true;
  }
  if (vmi.host !== undefined) boot.cancelled = false;
  if (over && vmi.unassigned && !hasStarted(boot)) boot.unused = true;
}

/** The boots that a memory must hold, in a form that does not depend on the order in which we learnt of them. */
export function toRemember(boots: readonly Boot[]): Memory["boots"] {
  const owned = boots.filter((boot) => boot.owner !== undefined);
  return owned
    .filter((boot) => boot === owned.at(-1) || boot === lastThatRan(owned) || !isOver(boot))
    .map(({ uid, order, processes, host, finished, moved, unused, cancelled }) => ({
      uid,
      order,
      processes: processes
        .filter((process) => !process.ended || processes.slice(-ENDED_KEPT).includes(process))
        .map(({ uid, host, graceSeconds, ended, unused, vouched, mark, bootId }) => ({
          uid,
          host,
          graceSeconds,
          ended,
          unused,
          vouched: vouched || undefined,
          mark: vouched || ended === "fenced" ? mark : undefined,
          bootId,
        }))
        .sort((a, b) => (a.uid + a.host < b.uid + b.host ? -1 : 1)),
      host: processes.length > 1 ? host : undefined,
      finished,
      moved,
      unused,
      cancelled: cancelled || undefined,
    }));
}

export function belongsTo(boot: Boot, owner: string | undefined): boolean {
  return owner !== undefined && (boot.owner === owner || boot.adopter === owner);
}

export function hasStarted(boot: Boot): boolean {
  return boot.processes.some(({ stage, unused }) => stage === "started" && !unused);
}

export function lastThatRan(boots: readonly Boot[]): Boot | undefined {
  return boots.findLast((boot) => boot.processes.some(({ stage, unused }) => stage !== "pending" && !unused));
}

export function markUnused(process: Process): void {
  process.unused = true;
  process.ended = "terminated";
}

export function isOver(boot: Boot): boolean {
  return boot.processes.every((process) => process.ended);
}

export function processOf(boot: Boot, known: Pick<Process, "uid" | "host" | "graceSeconds">): Process {
  const same = boot.processes.find(({ uid, host, unused }) =>
    known.uid === "" ? host === known.host && !unused : uid === known.uid,
  );
  if (same) return same;
  const added = { ...known };
  boot.processes = [...boot.processes.filter(({ uid, host }) => uid !== "" || host !== known.host), added];
  return added;
}
