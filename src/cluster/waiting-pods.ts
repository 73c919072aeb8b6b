/** The pods that wait for a volume, and the nodes that hold those volumes. It asks no provider. */
import type { Volume } from "../provider/interface.ts";
import { groupBy } from "../support/group.ts";
import type { ClusterCache } from "./cache.ts";
import type { Cluster } from "./cluster.ts";
import {
  type Attachment,
  attachmentName,
  type AwaitedVolume,
  type NodeInfo,
  type PodInfo,
  podName,
  volumeOfEntry,
} from "./objects.ts";

export interface WaitingPod {
  /** namespace/name */
  pod: string;
  node: string;
  /** When it was given its node. Undefined if it is `stranded`. */
  since: string | undefined;
  /** It is still bound to a node that is down, as a StatefulSet's pod stays until it is evicted. */
  stranded: boolean;
  volumes: AwaitedVolume[];
}

type Named = Pick<AwaitedVolume, "claim" | "persistentVolume"> & { volume: Volume; shared?: boolean };

const stands = (attachment: Attachment | undefined): boolean => attachment?.attached === true && !attachment.deleting;

/** The attachments with which a Node was found to await nothing. Every scan asks, and the search hashes each volume. */
const settled = new WeakMap<NodeInfo, readonly Attachment[]>();

/** What the kubelet wants, and may not mount yet. */
export function awaitedVolumes(cache: ClusterCache, name: string): Volume[] {
  const [node, attachments] = [cache.nodes.get(name), cache.attachmentsOf(name)];
  if (!node || settled.get(node) === attachments) return [];
  // The Node goes on listing a volume whose attachment someone else has deleted.
  const isBacked = ({ handle, driver }: Volume): boolean =>
    stands(cache.attachments.get(attachmentName(handle, driver, name)));
  const awaited = node.volumesInUse.flatMap((entry) => {
    const volume = volumeOfEntry(entry);
    return !volume || (node.volumesAttached.includes(entry) && isBacked(volume)) ? [] : volume;
  });
  if (awaited.length === 0) settled.set(node, attachments);
  return awaited;
}

/**
 * Costs one list of the Pending pods, and one for each of the nodes that the caller holds to be `down`.
 * With no `drivers`, the volumes of every CSI driver that attaches count.
 */
export async function waitingPods(
  cluster: Pick<Cluster, "cache" | "pendingPods" | "podsOn">,
  { drivers, down = [] }: { drivers?: readonly string[]; down?: readonly string[] } = {},
): Promise<WaitingPod[]> {
  const { cache } = cluster;
  const [pending, ...onDownNodes] = await Promise.all([cluster.pendingPods(), ...down.map((n) => cluster.podsOn(n))]);
  const pods = [
    ...pending.filter((pod) => !pod.terminating && !down.includes(pod.node ?? "")),
    ...onDownNodes.flat().filter((pod) => !pod.finished),
  ];
  if (pods.length === 0) return [];
  const attachmentsOf = groupBy(cache.attachments.values(), (each) => each.persistentVolume ?? each.inline?.handle);
  const counted = new Set(drivers ?? Array.from(cache.attachments.values(), (each) => each.driver));
  const volumesOf = volumeFinder(cache, attachmentsOf);

  const found = pods.flatMap((pod): WaitingPod[] => {
    const { node = "" } = pod;
    const stranded = down.includes(node);
    const volumes = volumesOf(pod).flatMap(({ volume, shared, ...names }) => {
      if (!counted.has(volume.driver)) return [];
      const all = attachmentsOf.get(names.persistentVolume ?? volume.handle) ?? [];
      const own = all.find((each) => each.node === node);
      if (!stranded && own && isUsable(cache, own, volume)) return [];
      const others = shared || stranded ? [] : all.filter((each) => each !== own);
      const holders =
        others.length > 0
          ? others.map((each) => each.node)
          : [(!stranded && !shared && formerHolder(cache, volume, node)) || node];
      const attachments = all.filter((each) => holders.includes(each.node)).map((each) => each.name);
      return [{ ...names, handle: volume.handle, holders, attachments }];
    });
    const since = stranded ? undefined : pod.pendingSince;
    return volumes.length > 0 ? [{ pod: podName(pod), node, since, stranded, volumes }] : [];
  });
  return found.toSorted((a, b) => a.pod.localeCompare(b.pod));
}

function volumeFinder(cache: ClusterCache, attachmentsOf: ReadonlyMap<string | undefined, Attachment[]>) {
  const bound = groupBy(cache.persistentVolumes.values(), (pv) => (pv.released ? undefined : pv.claim));
  return (pod: PodInfo): Named[] => [
    ...pod.claims
      .flatMap((claim) => bound.get(claim) ?? [])
      .flatMap(({ name, claim, volume, shared }) => (volume ? { claim, persistentVolume: name, volume, shared } : [])),
    ...pod.inlineHandles.flatMap((handle) => {
      const volume = attachmentsOf.get(handle)?.[0]?.inline;
      return volume ? { volume } : [];
    }),
  ];
}

/** An attachment that says attached is believed unless the Node's status or the node's record disagrees. */
function isUsable(cache: ClusterCache, { name, node, attached, deleting }: Attachment, { handle }: Volume): boolean {
  if (!attached || deleting || awaitedVolumes(cache, node).some((each) => each.handle === handle)) return false;
  return !cache.records.get(node)?.status.findings?.some(({ subject }) => subject === name);
}

/** Another node that has no attachment, but whose VM still has the disk, or whose status still lists the volume. */
function formerHolder(cache: ClusterCache, { driver, handle }: Volume, own: string): string | undefined {
  const names = new Set([handle, ...cache.persistentVolumesWithHandle(handle).map((pv) => pv.name)]);
  for (const { name, status } of cache.records.values()) {
    if (status.findings?.some(({ kind, subject }) => kind === "orphan" && names.has(subject))) return name;
  }
  const entry = `kubernetes.io/csi/${driver}^${handle}`;
  for (const { name, volumesAttached } of cache.nodes.values()) {
    if (name !== own && volumesAttached.includes(entry)) return name;
  }
  return undefined;
}
