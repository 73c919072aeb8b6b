/** What one installation has put in the workload cluster, and its removal. */
import { Cluster, type Guard } from "../cluster/cluster.ts";
import { type NodeInfo, NODES, type RawNode } from "../cluster/objects.ts";
import { hasOwnKey, ownTaint, withoutOurs } from "../cluster/taints.ts";
import { ClusterCache } from "../cluster/cache.ts";
import { listRecords } from "../config/installed.ts";
import type { KubeClient } from "../kube/client.ts";
import { ignoring } from "../kube/errors.ts";
import { LEADER_LEASES, type LeaderLease } from "../kube/leader.ts";
import type { ObjectRef } from "../provider/interface.ts";
import { systemClock } from "../support/clock.ts";
import { messageOf } from "../support/errors.ts";
import { retryOnConflict } from "../support/retry.ts";

/** Public: this is most of `cleanup -o json`. */
export interface Inventory {
  /** Those with a taint or an annotation of ours. */
  nodes: string[];
  nodeVms: string[];
  lease: string | undefined;
  warnings: string[];
}

export class OwnedObjects {
  readonly owner: string;
  readonly #client: KubeClient;
  readonly #lease: ObjectRef;
  readonly #cluster: Cluster;

  constructor(client: KubeClient, lease: ObjectRef) {
    this.owner = `${lease.namespace}/${lease.name}`;
    this.#client = client;
    this.#lease = lease;
    this.#cluster = new Cluster(client, new ClusterCache(systemClock, 0), () => true);
  }

  async find(): Promise<Inventory> {
    const { cache, feeds } = this.#cluster;
    const inventory: Inventory = { nodes: [], nodeVms: [], lease: undefined, warnings: [] };
    const others = new Set<string>();
    const isOurs = (owner = this.owner): boolean => owner === this.owner || !others.add(owner);

    await this.#client.listPages<RawNode>(NODES, {}, (page) => {
      for (const node of page.map((raw) => feeds.nodes.slim(raw))) {
        if (!isMarked(node) || !isOurs(node.taintOwner)) continue;
        cache.nodes.put(node);
        inventory.nodes.push(node.name);
        // Left on, it would keep the node empty for ever once it came back.
        if (ownTaint(node) && !node.ready) {
          inventory.warnings.push(`${node.name} is still down. Its taint goes too, since nobody would lift it later.`);
        }
      }
    });
    for (const record of (await listRecords(this.#client).catch(ignoring("notFound"))) ?? []) {
      const { owner, phase, fence, vm } = record.status;
      if (!isOurs(owner ?? record.request?.owner)) continue;
      cache.records.put(record);
      inventory.nodeVms.push(record.name);
      if (phase === "Recovering")
        inventory.warnings.push(`The recovery of ${record.name} is unfinished, and stops here.`);
      if (fence && !fence.restartedAt) inventory.warnings.push(`We powered off VM ${vm?.name}. Start it yourself.`);
    }
    if (await this.#client.get(LEADER_LEASES, this.#lease)) inventory.lease = this.owner;
    for (const other of others) {
      inventory.warnings.push(
        `What belongs to the installation with Lease ${other} stays. Pass its --config to remove that.`,
      );
    }
    return inventory;
  }

  /** Goes on after a failure, and returns the failures. Taints go first: a record is what explains one. */
  async remove({ nodes, nodeVms }: Inventory, guard: Guard): Promise<string[]> {
    const cluster = this.#cluster;
    const failures = await writeEach(nodes, async (name) => {
      const node = cluster.cache.nodes.get(name);
      if (!node || !isMarked(node)) return;
      await cluster.setTaints(node, withoutOurs(node), guard);
    });
    if (failures.length > 0) return failures;
    return writeEach(nodeVms, async (name) => {
      const record = cluster.cache.records.get(name);
      if (record) await cluster.deleteRecord(record, guard);
    });
  }

  async removeLease(): Promise<void> {
    const lease = await this.#client.get<LeaderLease>(LEADER_LEASES, this.#lease);
    if (!lease) return;
    const { uid, resourceVersion } = lease.metadata;
    await this.#client.delete(LEADER_LEASES, this.#lease, { preconditions: { uid, resourceVersion } });
  }
}

function isMarked(node: NodeInfo): boolean {
  return node.taintMark !== undefined || node.taintOwner !== undefined || node.taints.some(hasOwnKey);
}

/** Returns the failures. A conflict refreshes the cache, so `write` must read from it each time. */
async function writeEach(names: string[], write: (name: string) => Promise<void>): Promise<string[]> {
  const results = await Promise.allSettled(names.map((name) => retryOnConflict(() => write(name))));
  return results.flatMap((each, at) => (each.status === "rejected" ? `${names[at]}: ${messageOf(each.reason)}` : []));
}
