/** From a node's identifiers to one VM. Pure. */
import type { Cause, Identification, NodeIdentifiers, VmRef } from "../../src/provider/interface.ts";
import { REGISTER_ANEW } from "../../src/provider/remedies.ts";
import { clip } from "../../src/support/text.ts";
import { bothOrders, parseUuid } from "../../src/support/uuid.ts";
import type { VmFacts } from "./model.ts";
import { uuidInNodeId } from "./uuid.ts";

/** A VM is known by its two UUIDs, which it keeps when it is registered anew or moved to another vCenter. */
export type Subject =
  { seen: true; uuid: string; instanceUuid: string } | { seen: false; uuids: string[]; names: string[] };

export interface Identifiers {
  /** From the Node itself. Each must fit the VM. */
  firm: string[];
  /** From CSI node ids. One that fits no VM may be left over from an earlier VM. */
  loose: string[];
  /** Older drivers give the node's name as its id. Used only when there is no UUID. */
  names: string[];
  /** Something says vSphere. A system UUID alone could be any machine's. */
  ours: boolean;
}

const MOST_IDENTIFIERS = 8;

export function parseIdentifiers({ providerId = "", systemUuid, csiNodeIds }: NodeIdentifiers): Identifiers {
  const own = /^vsphere:\/\/\/?(.*)$/i.exec(providerId.trim())?.[1];
  const firm = [parseUuid(own), parseUuid(systemUuid)].filter((uuid) => uuid !== undefined);
  const loose = csiNodeIds.flatMap((id) => uuidInNodeId(id) ?? []).slice(0, MOST_IDENTIFIERS);
  const names = firm.length + loose.length > 0 ? [] : csiNodeIds.map((id) => id.trim().toLowerCase());
  const ours = own !== undefined || csiNodeIds.length > 0;
  return { firm, loose, names: names.filter((name) => /^[\w.-]{1,253}$/.test(name)), ours };
}

export function uuidsOf({ firm, loose }: Identifiers): string[] {
  return [...new Set([...firm, ...loose].flatMap(bothOrders))];
}

export function namesOf(vm: VmFacts): string[] {
  return [vm.name, vm.hostName].flatMap((name) => name?.toLowerCase() || []);
}

/** Whether a VM is that of one of these CSI node ids. */
export function isAmong(nodeIds: readonly string[]): (vm: VmFacts) => boolean {
  const keys = new Set(nodeIds.flatMap(keysOfNodeId));
  return (vm) => keys.has(vm.uuid ?? "") || namesOf(vm).some((name) => keys.has(name));
}

export function keysOfNodeId(id: string): string[] {
  const uuid = uuidInNodeId(id);
  return uuid === undefined ? [id.trim().toLowerCase()] : bothOrders(uuid);
}

export function idOf(vm: VmFacts): string | undefined {
  return vm.uuid && `${vm.uuid}/${vm.instanceUuid ?? ""}`;
}

/** The id was stored where a tenant can edit it. */
export function subjectOf({ id }: VmRef): Subject | undefined {
  if (id.startsWith("?")) {
    const keys = id.slice(1).split(",", 2 * MOST_IDENTIFIERS);
    const uuids = keys.flatMap((key) => parseUuid(key) ?? []).flatMap(bothOrders);
    return { seen: false, uuids, names: uuids.length > 0 ? [] : keys };
  }
  const [first, instanceUuid] = id.split("/");
  const uuid = parseUuid(first);
  return uuid !== undefined && instanceUuid !== undefined ? { seen: true, uuid, instanceUuid } : undefined;
}

/** `candidates` are all the VMs that any identifier may fit. */
export function match(ids: Identifiers, candidates: readonly VmFacts[]): Identification {
  const uuids = uuidsOf(ids);
  const fits = (vm: VmFacts): boolean =>
    uuids.includes(vm.uuid ?? "") || namesOf(vm).some((name) => ids.names.includes(name));
  const found = candidates.filter((vm) => !vm.template && fits(vm));
  const [vm] = found;
  if (!vm) {
    const keys = [...new Set([...ids.firm, ...ids.loose, ...ids.names])];
    const [name] = keys;
    return ids.ours && name !== undefined
      ? { kind: "missing", vm: { id: `?${keys.join(",")}`, name } }
      : { kind: "foreign" };
  }
  if (found.length > 1) return { kind: "unknown", ...ambiguous(found) };
  const id = idOf(vm);
  if (id === undefined) return { kind: "unknown", ...unreadable(vm) };
  const misfit = ids.firm.find((uuid) => !bothOrders(uuid).includes(vm.uuid ?? ""));
  if (misfit === undefined) return { kind: "matched", vm: { id, name: vm.name } };
  return {
    kind: "unknown",
    reason: "CluesDisagree",
    message: `The node points at VM ${vm.name}, and also at UUID ${misfit}, which is not that VM's.`,
    remedy: `To correct the match, ${REGISTER_ANEW}.`,
  };
}

export function ambiguous(vms: readonly VmFacts[]): Cause {
  const names = vms.map((vm) => vm.name).toSorted();
  return {
    reason: "AmbiguousVm",
    message: clip(`The node's UUIDs fit more than one VM: ${names.join(" and ")}.`),
    remedy: "Give each copy a BIOS UUID of its own.",
  };
}

export function unreadable(vm: VmFacts): Cause {
  return {
    reason: "VmUnreadable",
    message: `vCenter can't read the configuration of VM ${vm.name}, which is ${vm.connection ?? "in no known state"}.`,
    remedy: "Restore its datastore, or register the VM again.",
  };
}
