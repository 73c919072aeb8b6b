/** Gathers what `maxUnhealthy` counts. Makes no request. */
import { vmKey } from "../../cluster/cache.ts";
import type { Identity } from "../../cluster/nodevm.ts";
import type { Observation, Peer } from "../../policy/types.ts";
import { type Context, providerNamed } from "../context.ts";

export async function observePeers(
  context: Context,
  own: Identity | undefined,
): Promise<Pick<Observation, "peers" | "listed">> {
  const { cluster, providers, owner } = context;
  const { cache } = cluster;
  const listed = new Set(
    providers.flatMap((each) => Array.from(each.holders(), ({ vm }) => vmKey({ provider: each.name, id: vm.id }))),
  );
  const hasVanished = async (vm: Identity | undefined): Promise<boolean> => {
    if (!vm || vm.missing || listed.has(vmKey(vm))) return false;
    const inquiry = { fresh: false, memory: vm.memory, volumes: [], nodeName: undefined, nodeExists: true };
    const inspection = await providerNamed(providers, vm.provider)?.inspect(vm, inquiry);
    return inspection !== undefined && inspection.state !== "running";
  };

  const peers: Peer[] = [];
  for (const { name, ready } of [...cache.nodes.values()].filter((each) => each.selected)) {
    const status = cache.records.get(name)?.status ?? {};
    const beating = ready && cache.heartbeats.of(name).state === "beating";
    peers.push({ ready, beating, vmVanished: beating && (await hasVanished(status.vm)), status });
  }
  for (const { name, status } of cache.records.values()) {
    if (status.owner === owner && !cache.nodes.get(name))
      peers.push({ ready: undefined, beating: false, vmVanished: false, status });
  }
  return { peers, listed: own !== undefined && listed.has(vmKey(own)) };
}
