/** Joins attachments, PVs, recorded volumes, pods and disks into one account of each volume. */
import {
  type Attachment,
  attachmentName,
  type NodeInfo,
  type PersistentVolumeInfo,
  type PodInfo,
  volumeOfEntry,
} from "../../cluster/objects.ts";
import type { EarlierIdentity, RecordedVolume } from "../../cluster/nodevm.ts";
import type { ClusterCache } from "../../cluster/cache.ts";
import type { Disk, Volume } from "../../provider/interface.ts";
import type { Observation, ObservedVm, ObservedVolume } from "../../policy/types.ts";
import type { Stopwatch } from "./ages.ts";
import { sharersOf } from "./shared-vm.ts";

/** A volume that the cluster ties to the node, before any provider has been asked. */
export interface Claimed {
  driver: string;
  volume: Volume | undefined;
  pv: PersistentVolumeInfo | undefined;
  attachment: Attachment | undefined;
  recorded?: RecordedVolume;
}

/** One that only an entry of the Node's `volumesAttached` ties to it. */
export type Listed = Claimed & { volume: Volume; entry: string };

export interface Vms {
  vm: ObservedVm;
  earlier: readonly (ObservedVm & { identity: EarlierIdentity })[];
  /** UIDs of attachments that were made for a VM that we can't name. */
  unplaced: ReadonlySet<string>;
}

export interface Surroundings extends Vms {
  name: string;
  cache: ClusterCache;
  node: NodeInfo | undefined;
  /** The drivers of the current VM's provider. */
  drivers: readonly string[];
  pods: readonly PodInfo[];
  stopwatch: Stopwatch;
}

export function claimedVolumes(
  cache: ClusterCache,
  node: NodeInfo | undefined,
  attachments: readonly Attachment[],
  recorded: readonly RecordedVolume[],
): Claimed[] {
  const claimed = attachments.map((attachment): Claimed => {
    const { driver } = attachment;
    const pv = cache.persistentVolumes.get(attachment.persistentVolume ?? "");
    const volume = attachment.inline ?? pv?.volume;
    if (volume) return { driver, volume, pv, attachment };
    // The attachment's name is a hash of the handle, so a candidate can be proven.
    const candidates = [...recorded.map((each) => each.handle), ...(node?.volumesInUse ?? []).map(handleInUse)];
    const handle = candidates.find((each) => each !== undefined && isNamedAfter(attachment, each));
    const entry = recorded.find((each) => each.attachmentUid === attachment.uid);
    const proven = handle ? { driver, handle, serial: entry?.serial } : undefined;
    return { driver, volume: proven, pv, attachment, recorded: entry };
  });
  const handles = new Set(claimed.map((each) => each.volume?.handle));
  for (const entry of recorded) {
    const { driver, handle, serial } = entry;
    if (handle === undefined || handles.has(handle)) continue;
    handles.add(handle);
    const pv = cache.persistentVolumesWithHandle(handle)[0];
    claimed.push({ driver, volume: { driver, handle, serial }, pv, attachment: undefined, recorded: entry });
  }
  return claimed;
}

export function listedVolumes(cache: ClusterCache, node: NodeInfo | undefined, claimed: readonly Claimed[]): Listed[] {
  const attached = new Set(claimed.map(({ attachment, volume }) => attachment && volume?.handle));
  return (node?.volumesAttached ?? []).flatMap((entry) => {
    const named = volumeOfEntry(entry);
    if (!node || !named || attached.has(named.handle)) return [];
    const { driver, handle } = named;
    if (cache.attachments.get(attachmentName(handle, driver, node.name))) return [];
    const pv = cache.persistentVolumesWithHandle(handle)[0];
    return { driver, volume: { ...pv?.volume, ...named }, pv, attachment: undefined, entry };
  });
}

/** R2: each must be shown free of the VM, as Cluster API destroys the VM once the list is empty. */
export function observeStaleEntries(listed: readonly Listed[], around: Surroundings): Observation["staleEntries"] {
  return listed.flatMap((each) => {
    const observed = observeVolume(each, listed, around);
    return observed.place === "free" && observed.pods.length === 0 ? { ...observed, entry: each.entry } : [];
  });
}

export function observeVolumes(claimed: readonly Claimed[], around: Surroundings): ObservedVolume[] {
  const volumes = claimed.map((each) => observeVolume(each, claimed, around));
  const accounted = new Set(volumes.map((observed) => observed.holder?.disk));
  for (const vm of [around.vm, ...around.earlier]) {
    for (const disk of vm.inspection.disks ?? []) {
      if (!disk.removable || accounted.has(disk)) continue;
      // No volume is placed on a VM in an unknown state, so its own disks would pass for orphans.
      if (vm.inspection.state === "unknown" && claimed.some((each) => names(each, disk))) continue;
      const pv = persistentVolumesOn(around.cache, disk).find((each) =>
        around.drivers.includes(each.volume?.driver ?? ""),
      );
      if (!pv?.volume || (vm === around.vm && isSharers(pv.volume, around))) continue;
      const orphan = { driver: pv.volume.driver, volume: pv.volume, pv, attachment: undefined };
      volumes.push(describe(orphan, { place: "held", holder: { vm, disk }, inherited: false }, around));
    }
  }
  return volumes.filter((observed) => observed.attachment || observed.place !== "free");
}

function names({ volume, attachment }: Claimed, { handles }: Disk): boolean {
  return handles.some((handle) => handle === volume?.handle || (attachment && isNamedAfter(attachment, handle)));
}

/** A disk that is attached under the name of the VM's other Node is that node's to settle. */
function isSharers({ handle, driver }: Volume, { cache, name, vm }: Surroundings): boolean {
  return sharersOf(cache, name, vm.identity).some(
    (each) => each.matched && cache.attachments.get(attachmentName(handle, driver, each.name)),
  );
}

export function persistentVolumesOn(cache: ClusterCache, disk: Disk): PersistentVolumeInfo[] {
  return disk.handles.flatMap((handle) => cache.persistentVolumesWithHandle(handle));
}

export function unnamedHandles(cache: ClusterCache, { inspection }: ObservedVm): string[] | undefined {
  const unnamed = inspection.disks?.filter((disk) => disk.removable && persistentVolumesOn(cache, disk).length === 0);
  return unnamed?.flatMap((disk) => disk.handles);
}

export function isWanted(cache: ClusterCache, attachment: Attachment, pods: readonly PodInfo[]): boolean {
  const claim = cache.persistentVolumes.get(attachment.persistentVolume ?? "")?.claim;
  return claim === undefined || pods.some((pod) => !pod.finished && pod.claims.includes(claim));
}

type Whereabouts = Pick<ObservedVolume, "place" | "holder">;

function observeVolume(claimed: Claimed, all: readonly Claimed[], around: Surroundings): ObservedVolume {
  const uid = claimed.attachment?.uid ?? "";
  const earlier = around.earlier.filter((each) => each.identity.attachments.includes(uid));
  const found = [around.vm, ...earlier].map((vm) => locate(claimed, all, vm, around.cache));
  if (around.unplaced.has(uid) || !around.drivers.includes(claimed.driver)) {
    found.push({ place: "unidentified", holder: undefined });
  }
  const whereabouts = found.find((each) => each.place === "held") ?? found.find((each) => each.place !== "free");
  return describe(claimed, { place: "free", holder: undefined, ...whereabouts, inherited: earlier.length > 0 }, around);
}

function locate(
  { volume, attachment }: Claimed,
  all: readonly Claimed[],
  vm: ObservedVm,
  cache: ClusterCache,
): Whereabouts {
  const { disks, state, unidentified, partial } = vm.inspection;
  // The disk list of a VM in an unknown state may be as stale as the rest.
  if (!disks || state === "unknown") return { place: "unreadable", holder: undefined };
  const disk =
    (volume && disks.find((each) => each.handles.includes(volume.handle))) ??
    (attachment && disks.find((each) => each.handles.some((handle) => isNamedAfter(attachment, handle))));
  if (disk) return { place: "held", holder: { vm, disk } };

  const unclaimed = (each: Disk): boolean => !all.some((other) => each.handles.includes(other.volume?.handle ?? ""));
  const hasVolume = (each: Disk): boolean => persistentVolumesOn(cache, each).length > 0;
  const doubtful = volume
    ? unidentified?.includes(volume.handle)
    : partial ||
      !attachment?.persistentVolume ||
      !/^csi-[0-9a-f]{64}$/.test(attachment.name) ||
      // The lost handle may be of a shape that no disk's id gives, so every disk must be somebody else's.
      disks.some((each) => (each.inexact || (each.removable && !hasVolume(each))) && unclaimed(each));
  return { place: doubtful ? "unidentified" : "free", holder: undefined };
}

function describe(claimed: Claimed, found: Whereabouts & { inherited: boolean }, around: Surroundings): ObservedVolume {
  const { place, holder } = found;
  const { driver, attachment, pv, recorded } = claimed;
  const hashed = attachment && !claimed.volume && holder?.disk.handles.find((each) => isNamedAfter(attachment, each));
  const volume = hashed ? { driver, handle: hashed } : claimed.volume;
  const shared = pv?.shared ?? false;
  const claim = pv?.claim ?? recorded?.claim;
  const persistentVolume = pv?.name ?? attachment?.persistentVolume ?? recorded?.persistentVolume;

  // Several PVs, under several spellings, may name one disk. A use of any of them is a use of the disk.
  const handles = [...(volume ? [volume.handle] : []), ...(holder?.disk.handles ?? [])];
  const claims = [claim, ...(holder ? persistentVolumesOn(around.cache, holder.disk) : []).map((each) => each.claim)];
  const pods = around.pods.filter(
    (pod) =>
      !pod.finished &&
      (pod.claims.some((each) => claims.includes(each)) || pod.inlineHandles.some((each) => handles.includes(each))),
  );
  const inUse = around.node?.volumesInUse.some((entry) => handles.some((handle) => entry.endsWith(handle))) ?? false;

  // An earlier VM that can't be read must not hide that the present one lacks the disk.
  const presumed = place === "unreadable" ? !found.inherited : shared && place === "free";
  const inPlace = holder ? holder.vm === around.vm : presumed;
  const ordinary = attachment?.attached === true && !attachment.deleting && inPlace;
  const condition = attachment
    ? `attachment/${attachment.uid}/${attachment.deleting}/${attachment.attached}`
    : `orphan/${volume?.handle}`;
  // R3: without its PV, no pod can be shown not to use it.
  const idle = ordinary && !inUse && (pv ?? attachment.inline) !== undefined;
  const anomalousForMs = ordinary && !idle ? undefined : around.stopwatch.age(idle ? `idle/${condition}` : condition);
  return { driver, volume, persistentVolume, claim, shared, attachment, inUse, pods, anomalousForMs, idle, ...found };
}

function isNamedAfter(attachment: Attachment, handle: string): boolean {
  return attachment.name === attachmentName(handle, attachment.driver, attachment.node);
}

/** An entry reads `kubernetes.io/csi/<driver>^<handle>`. */
function handleInUse(entry: string): string {
  return entry.slice(entry.indexOf("^") + 1);
}
