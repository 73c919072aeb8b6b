import { Store } from "../kube/store.ts";
import type { Clock } from "../support/clock.ts";
import { Heartbeats } from "./heartbeats.ts";
import type { Attachment, CsiNodeInfo, LeaseInfo, NodeInfo, PersistentVolumeInfo, Waiter } from "./objects.ts";
import type { Identity, NodeRecord } from "./nodevm.ts";

export const vmKey = ({ provider, id }: Pick<Identity, "provider" | "id">): string => `${provider}/${id}`;

/** What we have heard of the workload cluster, indexed by node. Pods are not here: they are read when needed. */
export class ClusterCache {
  readonly nodes = new Store<NodeInfo>();
  readonly leases = new Store<LeaseInfo>();
  readonly csiNodes = new Store<CsiNodeInfo>();
  readonly attachments = new Store<Attachment>();
  readonly persistentVolumes = new Store<PersistentVolumeInfo>();
  readonly records = new Store<NodeRecord>();
  readonly attachmentsOf = this.attachments.index((attachment) => [attachment.node]);
  readonly attachmentsOfVolume = this.attachments.index((attachment) => [attachment.persistentVolume]);
  readonly persistentVolumesWithHandle = this.persistentVolumes.index((each) => [each.volume?.handle]);
  /** By the `vmKey` of the record's current VM. */
  readonly recordsWithVm = this.records.index(({ status: { vm } }) => [vm && vmKey(vm)]);
  /** By the `vmKey` of the VM that the record's outstanding write is for, which may no longer be the node's. */
  readonly recordsWritingTo = this.records.index(({ status: { outstanding } }) => [
    outstanding && vmKey({ provider: outstanding.provider, id: outstanding.vmId }),
  ]);
  readonly #nodesWithMachine = this.nodes.index(({ providerId, systemUuid }) => [
    ...new Set([providerId?.toLowerCase(), systemUuid?.toLowerCase()]),
  ]);
  readonly heartbeats: Heartbeats;
  /** VMs with our volumes and no Node, each under a name that stands in for the Node's. */
  readonly nodelessVms = new Map<string, Identity>();
  /** The pods that wait for our volumes, under the name of their own node and of each holder. */
  waiters: ReadonlyMap<string, readonly Waiter[]> = new Map();

  constructor(clock: Clock, heartbeatGraceMs: number) {
    this.heartbeats = new Heartbeats(this.leases, this.nodes, clock, heartbeatGraceMs);
  }

  /** By providerID or system UUID, in any case. */
  nodesWithMachine(id: string): readonly NodeInfo[] {
    return this.#nodesWithMachine(id.toLowerCase());
  }

  /** Every name with a Node, a record or an attachment, so that a deleted Node still has one. */
  names(): string[] {
    const names = new Set<string>(this.nodelessVms.keys());
    for (const node of this.nodes.values()) names.add(node.name);
    for (const record of this.records.values()) names.add(record.name);
    for (const attachment of this.attachments.values()) names.add(attachment.node);
    return [...names];
  }
}
