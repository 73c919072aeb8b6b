/** Finds VMs that hold this cluster's volumes though no Node, attachment or record leads to them. Makes no request. */
import type { Identity } from "../../cluster/nodevm.ts";
import type { Provider, VmRef } from "../../provider/interface.ts";
import { identify } from "./identify.ts";
import type { ObservedVm } from "../../policy/types.ts";
import type { Context } from "./observe.ts";
import { because } from "../../policy/reasons.ts";
import type { Claimed } from "./volumes.ts";
import { unknownVm } from "../../policy/verdict.ts";

const keyOf = (provider: string, id: string): string => `${provider}/${id}`;

/** Brings the view's list up to date, and returns the names that have come or gone. */
export async function findNodelessVms(context: Context): Promise<string[]> {
  const { nodelessVms } = context.cluster.cache;
  // Under a selector, such a VM may be the business of whoever handles the other nodes.
  const found = context.policy.nodeSelector.trim() === "" ? await scan(context) : new Map<string, Identity>();
  const changed = [...new Set([...nodelessVms.keys(), ...found.keys()])].filter(
    (name) => nodelessVms.get(name)?.id !== found.get(name)?.id,
  );
  nodelessVms.clear();
  for (const [name, identity] of found) nodelessVms.set(name, identity);
  return changed;
}

/** R2: we may have looked by the wrong key, if a VM that is no other Node's holds one of this node's volumes. */
export async function unlessHeldElsewhere(
  { cluster: { cache }, providers }: Context,
  name: string,
  observed: ObservedVm,
  claimed: readonly Claimed[],
): Promise<ObservedVm> {
  const { identity, inspection } = observed;
  const own = claimed.flatMap(({ attachment, volume }) => (attachment && volume ? volume.handle : []));
  const notFound = inspection.state === "gone" || (inspection.fenceable === true && inspection.disks?.length === 0);
  if (!identity || !notFound || own.length === 0) return observed;
  // The VMs that had this node's name before are judged each by itself.
  const known = [identity, ...(cache.records.get(name)?.status.earlier ?? [])].map((vm) => keyOf(vm.provider, vm.id));
  const holders = new Map<string, string>();
  for (const provider of providers) {
    for (const { vm, handles } of provider.holders()) {
      const key = keyOf(provider.name, vm.id);
      const taken = known.includes(key) || cache.recordsWithVm(key).some((each) => cache.nodes.get(each.name));
      if (!taken && handles(own).some((handle) => own.includes(handle))) holders.set(key, vm.name);
    }
  }
  for (const node of [...cache.nodes.values()].filter((each) => each.name !== name)) {
    if (holders.size === 0) break;
    const identifiers = { name: node.name, node, csiNode: cache.csiNodes.get(node.name), attachments: [], volumes: [] };
    const { current } = await identify(providers, { ...identifiers, fresh: false }, {});
    if (current) holders.delete(keyOf(current.provider, current.id));
  }
  const [holder] = [...holders.values()].toSorted();
  if (holder === undefined) return observed;
  const cause = because.volumeOnOtherVm(identity.name, holder);
  const evidence = [...inspection.evidence, cause.message];
  return { identity, inspection: { ...unknownVm(cause), evidence, memory: inspection.memory } };
}

async function scan({ cluster: { cache }, providers }: Context): Promise<Map<string, Identity>> {
  const recorded = new Set<string>();
  for (const { status } of cache.records.values()) {
    for (const vm of [status.vm, ...(status.earlier ?? [])])
      if (vm && !vm.forgotten) recorded.add(keyOf(vm.provider, vm.id));
  }
  const candidates = new Map<string, { provider: Provider; vm: VmRef }>();
  for (const provider of providers) {
    const isOurs = (handle: string): boolean =>
      cache.persistentVolumesWithHandle(handle).some((each) => provider.drivers.includes(each.volume?.driver ?? ""));
    for (const { vm, handles } of provider.holders()) {
      const key = keyOf(provider.name, vm.id);
      if (!recorded.has(key) && handles().some(isOurs)) candidates.set(key, { provider, vm });
    }
  }

  for (const name of cache.names()) {
    if (candidates.size === 0) break;
    const [node, attachments] = [cache.nodes.get(name), cache.attachmentsOf(name)];
    if (!node && attachments.length === 0) continue;
    const subject = { name, node, csiNode: cache.csiNodes.get(name), attachments, volumes: [], fresh: false };
    const { current, earlier } = await identify(providers, subject, {});
    for (const vm of [current, ...earlier]) if (vm) candidates.delete(keyOf(vm.provider, vm.id));
    // A node that we can't match may be any VM that holds one of its volumes.
    if (current && !current.missing) continue;
    const own = attachments.map(
      (each) => (each.inline ?? cache.persistentVolumes.get(each.persistentVolume ?? "")?.volume)?.handle,
    );
    for (const provider of own.length > 0 ? providers : []) {
      for (const { vm, handles } of provider.holders()) {
        const key = keyOf(provider.name, vm.id);
        if (candidates.has(key) && handles().some((handle) => own.includes(handle))) candidates.delete(key);
      }
    }
  }

  const found = new Map<string, Identity>();
  for (const { provider, vm } of candidates.values()) {
    const label = vm.name
      .toLowerCase()
      .replaceAll(/[^a-z0-9]+/g, "-")
      .slice(0, 63)
      .replace(/^-|-$/g, "");
    const name = `vm.${label || "unnamed"}`;
    if (!cache.nodes.get(name))
      found.set(name, { provider: provider.name, id: vm.id, name: vm.name, csiNodeIds: [], forgotten: true });
  }
  return found;
}
