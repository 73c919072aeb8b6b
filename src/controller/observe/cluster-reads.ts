/** What an observation reads of the workload cluster, before and after the providers are asked. */
import type { ClusterCache } from "../../cluster/cache.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { type NodeRecord, type NodeStatus, openRecovery } from "../../cluster/nodevm.ts";
import { type Attachment, attachmentName, type PodInfo } from "../../cluster/objects.ts";
import type { Observation, ObservedVm, ObservedVolume, ReadLevel } from "../../policy/types.ts";
import type { Provider } from "../../provider/interface.ts";
import { StaleError } from "../../support/errors.ts";
import { type Context, exclusionOf } from "../context.ts";
import type { Subject } from "./identify.ts";
import { sharersOf } from "./shared-vm.ts";
import { type Claimed, claimedVolumes, type Listed, listedVolumes, persistentVolumesOn } from "./volumes.ts";

/** Taken before a provider is asked: a disk seen free must be seen so after what its attachment says. */
export interface Snapshot extends Subject, Pick<Observation, "read" | "request" | "exclusion" | "heartbeatMark"> {
  record: NodeRecord | undefined;
  /** None for a node that is excluded. */
  providers: readonly Provider[];
  /** Attachments of drivers that no provider owns. */
  foreign: readonly Attachment[];
  claimed: readonly Claimed[];
  listed: readonly Listed[];
}

/** A heartbeat counts as missed, and a PV as gone, only if a live read says so. */
export async function readMissing({ cluster }: Context, name: string, read: ReadLevel): Promise<void> {
  const { cache } = cluster;
  if (read === "cached") return cache.heartbeats.isOverdue(name) ? cluster.readHeartbeat(name) : undefined;
  const names = cache.attachmentsOf(name).flatMap((attachment) => attachment.persistentVolume ?? []);
  const lost = names.filter((each) => !cache.persistentVolumes.get(each));
  await Promise.all(lost.map((each) => cluster.refresh("persistentVolumes", each)));
}

export function snapshot(
  context: Context,
  name: string,
  status: NodeStatus,
  asked: Pick<Snapshot, "read"> & Partial<Snapshot>,
): Snapshot {
  const { cache } = context.cluster;
  const [node, record] = [cache.nodes.get(name), cache.records.get(name)];
  const { read, request = record?.request } = asked;
  const exclusion = exclusionOf(context, name, request);
  const providers = exclusion ? [] : context.providers;
  const owned = ({ driver }: { driver: string }): boolean => providers.some((each) => each.drivers.includes(driver));
  const attachments = cache.attachmentsOf(name).filter(owned);
  const claimed = claimedVolumes(cache, node, attachments, openRecovery(status)?.volumes ?? []);
  return {
    name,
    read,
    fresh: read === "fresh",
    node,
    csiNode: cache.csiNodes.get(name),
    heartbeatMark: cache.heartbeats.mark(name),
    record,
    request,
    exclusion,
    providers,
    attachments,
    foreign: cache.attachmentsOf(name).filter((each) => !owned(each)),
    claimed,
    listed: listedVolumes(cache, node, claimed).filter(owned),
    volumes: claimed.flatMap((each) => each.volume ?? []),
  };
}

/** Reads the heartbeats last, so that no verdict is newer than they are. Returns the node's pods. */
export async function readAgain(cluster: Cluster, { name, read, fresh }: Snapshot, vm: ObservedVm): Promise<PodInfo[]> {
  if (read === "cached") return [];
  const kubelets = [name, ...(fresh ? sharersOf(cluster.cache, name, vm.identity) : []).map((each) => each.name)];
  const reads = [...kubelets.map((each) => cluster.readHeartbeat(each)), cluster.refresh("records", name)];
  const [pods] = await Promise.all([cluster.podsOn(name), ...reads]);
  return pods;
}

export function assertUnchanged(context: Context, { name, node, record, request, exclusion }: Snapshot): void {
  const { nodes, records } = context.cluster.cache;
  const sameMachine = (["uid", "providerId", "systemUuid"] as const).every(
    (key) => nodes.get(name)?.[key] === node?.[key],
  );
  if (!sameMachine || records.get(name) !== record || exclusionOf(context, name, request) !== exclusion) {
    throw new StaleError(`${name} changed while it was being observed`);
  }
}

/** Reads anew all that could show a running VM's seeming orphan to be wanted. True if there was one. */
export async function readOrphans(
  cluster: Cluster,
  before: Snapshot,
  volumes: readonly ObservedVolume[],
): Promise<boolean> {
  const { name, attachments, foreign } = before;
  const reads = volumes.flatMap(({ holder, attachment, driver, idle }) => {
    if (holder?.vm.inspection.state !== "running" || (attachment && !attachment.deleting && !idle)) return [];
    return [
      ...persistentVolumesOn(cluster.cache, holder.disk).map((pv) => cluster.refresh("persistentVolumes", pv.name)),
      ...holder.disk.handles.map((handle) => cluster.refresh("attachments", attachmentName(handle, driver, name))),
    ];
  });
  if (reads.length === 0) return false;
  await Promise.all(reads);
  if (hasNewAttachment(cluster.cache, name, [...attachments, ...foreign]))
    throw new StaleError(`${name} has a new attachment`);
  return true;
}

export function hasNewAttachment(cache: ClusterCache, name: string, known: readonly Attachment[]): boolean {
  return cache.attachmentsOf(name).some(({ uid }) => !known.some((each) => each.uid === uid));
}
