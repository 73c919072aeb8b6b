/** Finds VMs that hold this cluster's volumes though no Node, attachment or record leads to them. Makes no request. */
import { vmKey } from "../../cluster/cache.ts";
import type { Identity } from "../../cluster/nodevm.ts";
import type { Provider, VmRef } from "../../provider/interface.ts";
import type { Context } from "../context.ts";
import { type Identities, identify, type Subject } from "./identify.ts";
import type { Claimed } from "./volumes.ts";

interface Holder {
  provider: Provider;
  vm: VmRef;
  handles(this: void, asked?: readonly string[]): readonly string[];
}

/** The VMs in the providers' caches that pass `test`, by their keys. */
function holdersWhere({ providers }: Context, test: (holder: Holder, key: string) => boolean): Map<string, Holder> {
  const holders = new Map<string, Holder>();
  for (const provider of providers) {
    for (const { vm, handles } of provider.holders()) {
      const [holder, key] = [{ provider, vm, handles }, vmKey({ provider: provider.name, id: vm.id })];
      if (test(holder, key)) holders.set(key, holder);
    }
  }
  return holders;
}

function identifyCached(
  { cluster: { cache }, providers }: Context,
  name: string,
  attachments: Subject["attachments"],
): Promise<Identities> {
  const subject = { name, node: cache.nodes.get(name), csiNode: cache.csiNodes.get(name), attachments };
  return identify(providers, { ...subject, volumes: [], fresh: false }, {});
}

/** Brings the cache's list up to date, and returns the names that have come or gone. */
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

/** The VMs that are no other Node's, and that hold a volume attached to this node. */
export async function otherHoldersOf(
  context: Context,
  name: string,
  own: Identity | undefined,
  claimed: readonly Claimed[],
): Promise<(VmRef & { provider: string })[]> {
  const { cache } = context.cluster;
  const attached = claimed.flatMap(({ attachment, volume }) => (attachment && volume ? volume.handle : []));
  if (attached.length === 0) return [];
  // The VMs that had this node's name before are judged each by itself.
  const known = own ? [own, ...(cache.records.get(name)?.status.earlier ?? [])].map(vmKey) : [];
  const holders = holdersWhere(context, ({ handles }, key) => {
    const others = cache.recordsWithVm(key).filter((each) => each.name !== name);
    const taken = known.includes(key) || others.some((each) => cache.nodes.get(each.name));
    return !taken && handles(attached).some((handle) => attached.includes(handle));
  });
  for (const node of [...cache.nodes.values()].filter((each) => each.name !== name)) {
    if (holders.size === 0) break;
    const { current } = await identifyCached(context, node.name, []);
    if (current) holders.delete(vmKey(current));
  }
  const found = Array.from(holders.values(), ({ provider, vm }) => ({ provider: provider.name, ...vm }));
  return found.toSorted((a, b) => a.name.localeCompare(b.name));
}

async function scan(context: Context): Promise<Map<string, Identity>> {
  const { cache } = context.cluster;
  const identities = [...cache.records.values()].flatMap(({ status }) =>
    [status.vm ?? [], status.earlier ?? []].flat(),
  );
  const recorded = new Set(identities.filter((vm) => !vm.forgotten).map(vmKey));
  const candidates = holdersWhere(context, ({ provider, handles }, key) => {
    const volumes = recorded.has(key) ? [] : handles().flatMap((handle) => cache.persistentVolumesWithHandle(handle));
    return volumes.some(({ volume }) => provider.drivers.includes(volume?.driver ?? ""));
  });

  for (const name of cache.names()) {
    if (candidates.size === 0) break;
    const attachments = cache.attachmentsOf(name);
    if (!cache.nodes.get(name) && attachments.length === 0) continue;
    const { current, earlier } = await identifyCached(context, name, attachments);
    for (const vm of [current, ...earlier]) if (vm) candidates.delete(vmKey(vm));
    // A node that we can't match may be any VM that holds one of its volumes.
    if (current && !current.missing) continue;
    const own = attachments.map(
      (each) => (each.inline ?? cache.persistentVolumes.get(each.persistentVolume ?? "")?.volume)?.handle,
    );
    for (const [key, { handles }] of candidates)
      if (handles().some((handle) => own.includes(handle))) candidates.delete(key);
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
