/**
 * R11: keeps the cache's account of the pods that wait for our volumes. Pods are not watched. A kubelet reports a volume
 * in use as soon as a pod wants it, so the Nodes show when to list them, and a cluster at rest costs no request.
 */
import type { ClusterCache } from "../../cluster/cache.ts";
import { type PodInfo, volumeOfEntry, type Waiter } from "../../cluster/objects.ts";
import { awaitedVolumes, waitingPods } from "../../cluster/waiting-pods.ts";
import { sameValue } from "../../cluster/nodevm.ts";
import { groupBy } from "../../support/group.ts";
import type { Context } from "../context.ts";

const keyOf = (node: string, handle: string): string => `${node}/${handle}`;

export class WaiterScan {
  readonly #context: Context;
  /** Since when each node has awaited each volume. */
  #since = new Map<string, number>();
  #listed: { pods: PodInfo[]; at: number } | undefined;

  constructor(context: Context) {
    this.#context = context;
  }

  /** Returns the nodes whose waiters have changed, or have just become overdue. `atOnce` lists without waiting. */
  async scan(atOnce = false): Promise<string[]> {
    const { cluster, clock, policy, providers } = this.#context;
    const [{ cache }, now] = [cluster, clock.now()];
    const drivers = providers.flatMap((each) => each.drivers);
    this.#since = new Map(awaitedKeys(cache, drivers).map((key) => [key, this.#since.get(key) ?? now]));
    if (this.#since.size === 0) this.#listed = undefined;
    else if (atOnce || this.#isListDue(now)) this.#listed = { pods: await cluster.pendingPods(), at: now };

    const pods = this.#listed?.pods ?? [];
    const found = await waitingPods({ cache, pendingPods: async () => pods, podsOn: async () => [] }, { drivers });
    const waiters = found.flatMap(({ pod, node, volumes }) =>
      volumes.flatMap((volume): Waiter[] => {
        const since = this.#since.get(keyOf(node, volume.handle));
        return since === undefined ? [] : [{ pod, node, ...volume, overdue: now - since >= policy.stuckAfter }];
      }),
    );
    return publish(cache, waiters);
  }

  /** When a wait has become overdue since the last list, and then once in each `stuckAfter`. */
  #isListDue(now: number): boolean {
    const { stuckAfter } = this.#context.policy;
    const listedAt = this.#listed?.at ?? -Infinity;
    const overdueAts = [...this.#since.values()].map((since) => since + stuckAfter).filter((at) => at <= now);
    return overdueAts.some((at) => at > listedAt || now - listedAt >= stuckAfter);
  }
}

/** Those of them for which the pod still waits, by the Nodes as they are now. */
export function waitersOf(cache: ClusterCache, name: string): Waiter[] {
  return (cache.waiters.get(name) ?? []).filter(({ node, handle }) =>
    awaitedVolumes(cache, node).some((each) => each.handle === handle),
  );
}

function awaitedKeys(cache: ClusterCache, drivers: readonly string[]): string[] {
  const keys: string[] = [];
  let onOurNodes: Set<string | undefined> | undefined;
  for (const node of cache.nodes.values()) {
    // A dead kubelet's last report stays.
    for (const { driver, handle } of node.ready ? awaitedVolumes(cache, node.name) : []) {
      if (!drivers.includes(driver)) continue;
      if (node.selected || (onOurNodes ??= handlesOnOurNodes(cache)).has(handle)) keys.push(keyOf(node.name, handle));
    }
  }
  return keys;
}

function handlesOnOurNodes({ nodes }: ClusterCache): Set<string | undefined> {
  const entries = [...nodes.values()].flatMap((node) => (node.selected ? node.volumesAttached : []));
  return new Set(entries.map((entry) => volumeOfEntry(entry)?.handle));
}

function publish(cache: ClusterCache, waiters: readonly Waiter[]): string[] {
  const pairs = waiters.flatMap((waiter) =>
    [...new Set([waiter.node, ...waiter.holders])].map((to) => ({ to, waiter })),
  );
  const before = cache.waiters;
  const groups = [...groupBy(pairs, ({ to }) => to)];
  cache.waiters = new Map(groups.map(([name, group]) => [name, group.map(({ waiter }) => waiter)]));
  const names = new Set([...before.keys(), ...cache.waiters.keys()]);
  return [...names].filter((name) => !sameValue(before.get(name), cache.waiters.get(name)));
}
