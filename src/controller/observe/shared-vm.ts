/** Other Nodes that stand for the same VM, as after a reboot under another host name. */
import type { Identity, Outstanding } from "../../cluster/nodevm.ts";
import { type ClusterCache, vmKey } from "../../cluster/cache.ts";
import type { Sharer } from "../../policy/types.ts";

export function sharersOf(cache: ClusterCache, name: string, vm: Identity | undefined): Sharer[] {
  if (!vm) return [];
  const recorded = cache.recordsWithVm(vmKey(vm)).map((record) => record.name);
  const alike = [vm.providerId, vm.systemUuid]
    .flatMap((id) => (id ? cache.nodesWithMachine(id) : []))
    .map((node) => node.name);
  return [...new Set([...recorded, ...alike])].toSorted().flatMap((other) => {
    const [node, its] = [cache.nodes.get(other), cache.records.get(other)?.status.vm];
    const matched = recorded.includes(other);
    // Cloned VMs share a system UUID. A record of a VM that was found says which one the Node is.
    const elsewhere = its && (matched ? its.contradicted : its.confirmed && its.providerId === node?.providerId);
    if (other === name || !node || elsewhere) return [];
    return { name: other, matched, silent: cache.heartbeats.of(other).state === "silent", ready: node.ready };
  });
}

/** R9: a write to this VM that is outstanding under another node's name. */
export function sharersWrite(cache: ClusterCache, name: string, vm: Identity | undefined): Outstanding | undefined {
  return vm && cache.recordsWritingTo(vmKey(vm)).find((record) => record.name !== name)?.status.outstanding;
}
