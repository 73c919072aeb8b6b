/** Chooses what to read in order to match a node's identifiers. */
import type { Identification, NodeIdentifiers } from "../../src/provider/interface.ts";
import { failedIdentification, providerError } from "../../src/provider/unknown.ts";
import { type Finder, type Identifiers, isUnique, type Key, keysOf, type Machine, machineOf } from "./identity.ts";
import { match, namesIn, parseIdentifiers, subjectOf } from "./identity.ts";
import type { Parts } from "./inspector.ts";
import type { Vm, Vmi } from "./model.ts";
import { INFRA_CLUSTER } from "./port.ts";

/** Nodes that are asked about together share one list, and so one index of it. */
const finders = new WeakMap<object, Finder>();

export async function identify(parts: Parts, node: NodeIdentifiers, fresh: boolean): Promise<Identification> {
  const ids = parseIdentifiers(node);
  if (ids.firm.length + ids.loose.length === 0) return { kind: "foreign" };
  const { port, watcher, scanner } = parts;
  try {
    if (!fresh) watcher.assertUsable();
    const cached = match(ids, (key) => watcher.find(key), port.namespace, parts.config.vmSelector);
    const result = fresh ? await confirm(parts, ids, cached) : cached;
    const subject = result.kind === "matched" ? subjectOf(result.vm) : undefined;
    if (subject?.seen && ids.firm.some(isUnique)) scanner.noteSibling(subject.name, subject.uid);
    return result;
  } catch (error) {
    return failedIdentification(providerError(INFRA_CLUSTER, error), !ids.ours && Boolean(node.providerId));
  }
}

/**
 * Listing the namespace for every node would make a first start quadratic. So while the watch works, a single match is
 * read again by name, and the watch vouches that it has no twin. A VM's absence is only a guess here: `inspect` tests it.
 */
async function confirm(parts: Parts, ids: Identifiers, cached: Identification): Promise<Identification> {
  const scope = [parts.port.namespace, parts.config.vmSelector] as const;
  if (parts.watcher.current && cached.kind === "foreign") return cached;
  if (parts.watcher.current && cached.kind === "matched") {
    const { vm, vmi } = await parts.reader.pair(cached.vm.name);
    const again = match(ids, finderOver(vm ? [vm] : [], vmi ? [vmi] : []), ...scope);
    if (again.kind === "matched" && again.vm.id === cached.vm.id) return again;
  }
  if (parts.watcher.current && cached.kind === "missing") {
    const pairs = await Promise.all(namesIn([...ids.firm, ...ids.loose]).map((name) => parts.reader.pair(name)));
    if (pairs.length > 0 && pairs.every(({ vm, vmi }) => !vm && !vmi)) return cached;
  }
  const lists = await parts.scanner.machines();
  const find = finders.get(lists) ?? finderOver(...lists);
  finders.set(lists, find);
  return match(ids, find, ...scope);
}

function finderOver(vms: readonly Vm[], vmis: readonly Vmi[]): Finder {
  const selected = new Map(vms.map((vm) => [vm.uid, vm.selected]));
  const index = new Map<Key, Machine[]>();
  for (const machine of [...vms, ...vmis].map(machineOf)) {
    machine.selected = selected.get(machine.uid) ?? machine.selected;
    for (const key of keysOf(machine)) index.set(key, [...(index.get(key) ?? []), machine]);
  }
  return (key) => index.get(key) ?? [];
}
