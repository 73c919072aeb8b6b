/** Which of a VM's disks is which volume. Pure. */
import type { Cause, Disk } from "../../src/provider/interface.ts";
import { isDiskId, isFileShare, isForeign, isPath, normalId, normalPath } from "./handles.ts";
import { outOfReach } from "./lost-host.ts";
import type { DiskFacts, VmFacts, VmReading } from "./model.ts";
import { mayChangeDevices } from "./task-kinds.ts";

/** The other name of a volume: a path's first-class disk id, or an id's path. */
export type Aliases = (handle: string) => string | undefined;

export interface Hints {
  /** The device key at which a handle was once found on this VM, which shows that it is the right key to look by. */
  seenAt?: (handle: string) => number | undefined;
  /** Handles of a driver other than VMware's. A UUID of theirs need not be a disk's id. */
  ofOtherDriver?: readonly string[];
  /** Our own tasks, which attach nothing. */
  removals?: ReadonlySet<string>;
  /** A person has said that the VM is off. */
  confirmed?: boolean;
}

export interface Placement {
  disks: Disk[];
  unidentified: string[];
  /** For `seenAt`: the handles whose later absence could not be trusted without it. */
  deviceKeys: Map<string, number>;
}

const HAS_UUID = /[0-9a-f]{8}-[0-9a-f]{4}-[0-9a-f]{4}/i;

export const diskIdOf = (disk: DiskFacts): string => `${disk.key}/${disk.fcdId ?? disk.file}`;

const folderOf = (path: string): string => path.slice(0, Math.max(path.lastIndexOf("/"), path.indexOf("]")) + 1);
const storeOf = (path: string): string => path.slice(0, path.indexOf("]") + 1);
const baseOf = (path: string): string => path.slice(folderOf(path).length).trim();

/**
 * The VM's own disks live beside its `.vmx` file, as do a linked clone's deltas. The first may be the boot disk wherever
 * it lives.
 */
function ownDisks({ disks = [], home }: VmFacts): readonly DiskFacts[] {
  const atHome = (disk: DiskFacts): boolean =>
    home !== undefined && [disk.file, disk.deltaFile ?? disk.file].some((file) => folderOf(file) === folderOf(home));
  // Storage vMotion can move a volume there, under the VM's name. It is still a first-class disk.
  const own = disks.filter((disk, index) =>
    index === 0 ? atHome(disk) || disk.fcdId === undefined : atHome(disk) && disk.fcdId === undefined,
  );
  return own.length > 0 ? own : disks.slice(0, 1);
}

export function findDisk(handle: string, disks: readonly DiskFacts[]): DiskFacts | undefined {
  if (!isPath(handle)) return disks.find((disk) => disk.fcdId?.toLowerCase() === normalId(handle));
  const path = normalPath(handle);
  // vSAN shows a folder by its UUID. A provisioned file's own name is unique, whatever its folder is called.
  const unique = HAS_UUID.test(baseOf(path));
  return (
    disks.find((disk) => disk.file === path) ??
    (unique
      ? disks.find((disk) => storeOf(disk.file) === storeOf(path) && baseOf(disk.file) === baseOf(path))
      : undefined)
  );
}

export function disksOf(reading: VmReading, asked: readonly string[], aliases: Aliases, hints: Hints = {}): Placement {
  const { vm, tasks } = reading;
  const facts = vm.disks ?? [];
  const own = ownDisks(vm);
  const unvouched = (handle: string): boolean => isForeign(handle) || hints.ofOtherDriver?.includes(handle) === true;
  const hasPlainDisk = facts.some((disk) => disk.fcdId === undefined && !own.includes(disk));
  const named = new Map<DiskFacts, string[]>();
  const deviceKeys = new Map<string, number>();
  const unmatched: string[] = [];
  for (const handle of asked.filter((each) => !isFileShare(each))) {
    const alias = aliases(handle);
    const direct = findDisk(handle, facts);
    const disk = direct ?? (alias === undefined ? undefined : findDisk(alias, facts));
    if (disk) named.set(disk, [...(named.get(disk) ?? []), handle]);
    else unmatched.push(handle);
    const doubtfulOnceGone = hasPlainDisk || !isDiskId(handle) || unvouched(handle);
    const key = hints.seenAt?.(handle);
    if (direct && (doubtfulOnceGone || key !== undefined)) deviceKeys.set(handle, direct.key);
    else if (!disk && key !== undefined) deviceKeys.set(handle, key);
  }

  const strangers = facts.filter((disk) => disk !== own[0] && !named.has(disk));
  const inDoubt = (handle: string): boolean => {
    const [alias, key] = [aliases(handle), deviceKeys.get(handle)];
    if (isForeign(handle) && key === undefined) return true;
    const path = isPath(handle) ? handle : alias;
    return strangers.some((disk) => {
      if (disk.fcdId !== undefined && (isPath(handle) ? alias !== undefined : !unvouched(handle))) return false;
      if (path !== undefined && sameFileName(disk.file, normalPath(path))) return true;
      // A disk keeps its device key when it is renamed, or stops being a first-class disk.
      if (key !== undefined) return disk.key === key;
      // Storage vMotion names a file after the VM, and may put it among the VM's own.
      if (isPath(handle)) return (alias === undefined || !own.includes(disk)) && !hasUniqueName(disk, vm);
      return alias === undefined && !own.includes(disk);
    });
  };
  const changing = tasks.some((task) => mayChangeDevices(task) && !hints.removals?.has(task.id));
  const unidentified = unmatched.filter((handle) => changing || inDoubt(handle));

  const foreignMissed = unmatched.some(isForeign);
  const disks = facts.map((disk) => {
    const removable = !own.includes(disk);
    const blocked = removable ? blockOn(disk, reading, hints.confirmed === true) : undefined;
    const stranded = (removable && isOutOfReach(reading)) || undefined;
    return { ...diskOf(disk, removable, named.get(disk) ?? [], foreignMissed), blocked, stranded };
  });
  return { disks, unidentified, deviceKeys };
}

function diskOf(disk: DiskFacts, removable: boolean, names: string[], foreignMissed: boolean): Disk {
  const handles = [...new Set([...(disk.fcdId ? [disk.fcdId] : []), disk.file, ...names])];
  // A disk that the CSI driver made has an id and lives in `fcd/`. Any other may be known by a path we can't foresee.
  const inexact = removable && (disk.fcdId === undefined || !/\bfcd\//.test(disk.file) || foreignMissed);
  return { id: diskIdOf(disk), handles, removable, inexact };
}

const sameFileName = (a: string, b: string): boolean => baseOf(a).toLowerCase() === baseOf(b).toLowerCase();

/** The name that a provisioner gave it, so no other volume's. */
const hasUniqueName = ({ file }: DiskFacts, vm: VmFacts): boolean =>
  HAS_UUID.test(baseOf(file)) && !baseOf(file).startsWith(vm.name);

const isOutOfReach = ({ vm, host }: VmReading): boolean =>
  vm.connection !== "connected" || (host !== undefined && host.connection !== "connected");

function blockOn(disk: DiskFacts, reading: VmReading, confirmed: boolean): Cause | undefined {
  const { vm, host } = reading;
  if (isOutOfReach(reading)) return outOfReach(vm, host, confirmed);
  return disk.delta && vm.hasSnapshot ? inSnapshot(vm) : undefined;
}

export function inSnapshot(vm: VmFacts): Cause {
  return {
    reason: "DiskInSnapshot",
    message: `A snapshot of VM ${vm.name} holds the disk.`,
    remedy: "Remove the snapshot. nodebridge never does.",
  };
}
