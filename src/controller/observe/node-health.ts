/** Counts the unhealthy nodes, for `maxUnhealthy`. Makes no request. */
import { type Identity, type NodeStatus, openRecovery } from "../../cluster/nodevm.ts";
import type { Observation } from "../../policy/types.ts";
import type { Context } from "./observe.ts";

/** Nodes that were deleted this long before a VM vanished may have gone for the same cause. */
const SAME_EVENT_MS = 2 * 60_000;

const keyOf = (provider: string, id: string): string => `${provider}/${id}`;
const isRecovered = (status: NodeStatus): boolean => openRecovery(status)?.steps.finished !== undefined;

/** `goneForMs` is set if the node that asks has lost its VM, `own`. */
export async function censusOf(context: Context, own?: Identity, goneForMs?: number): Promise<Observation["census"]> {
  const { cluster, providers, clock, owner } = context;
  const { cache } = cluster;
  const listed = new Set(providers.flatMap((each) => Array.from(each.holders(), ({ vm }) => keyOf(each.name, vm.id))));
  // Kubelets are missed one by one, over a whole interval. Their VMs show at once how many will be.
  const hasVanished = async (vm: Identity | undefined): Promise<boolean> => {
    if (!vm || vm.missing || listed.has(keyOf(vm.provider, vm.id))) return false;
    const inquiry = { fresh: false, memory: vm.memory, volumes: [], nodeName: undefined, nodeExists: true };
    const inspection = await providers.find((each) => each.name === vm.provider)?.inspect(vm, inquiry);
    return inspection !== undefined && inspection.state !== "running";
  };

  const behind = goneForMs !== undefined && own !== undefined && listed.has(keyOf(own.provider, own.id));
  const census = { unhealthy: 0, total: 0, behind };
  for (const node of [...cache.nodes.values()].filter((each) => each.selected)) {
    const status = cache.records.get(node.name)?.status ?? {};
    const heard = node.ready && cache.heartbeats.of(node.name).state === "beating";
    census.total++;
    if (!isRecovered(status) && (!heard || (await hasVanished(status.vm)))) census.unhealthy++;
  }
  if (goneForMs === undefined) return census;

  // The cloud controller manager deletes the Nodes of vanished VMs, which must not make them count for less.
  for (const { name, status } of cache.records.values()) {
    const seen = status.owner === owner && status.vm?.confirmed === true;
    const leftBefore = Date.parse(status.absentSince ?? "") < clock.wall() - goneForMs - SAME_EVENT_MS;
    if (cache.nodes.get(name) || !seen || leftBefore) continue;
    census.total++;
    if (!isRecovered(status)) census.unhealthy++;
  }
  return census;
}
