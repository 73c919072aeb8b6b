/** From a node's identifiers to one VM. Pure. */
import type { Cause, Identification, NodeIdentifiers, VmRef } from "../../src/provider/interface.ts";
import { clip } from "../../src/support/text.ts";
import type { Vm, Vmi } from "./model.ts";

/** What a `VmRef` stands for: one VM that we have seen, or the keys of one that we never found. */
export type Subject = { seen: true; name: string; uid: string } | { seen: false; keys: readonly Key[] };

/** `name:…`, `uid:…` or `uuid:…`: one way to point at a VM. */
export type Key = `${"name" | "uid" | "uuid"}:${string}`;

/** A VM, or a VMI that stands for one. */
export interface Machine {
  name: string;
  uid: string;
  firmwareUuid: string | undefined;
  selected: boolean;
}

export interface Identifiers {
  /** What the Node says of itself. Each must fit the VM. */
  firm: Key[];
  /** CSI node ids. One that fits no VM may be left over from an earlier VM. */
  loose: Key[];
  /** Something says KubeVirt. A system UUID alone could be any machine's. */
  ours: boolean;
}

const NAME = /^[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?$/;
const UUID = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/;
export const UID = /^[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?$/;

export function isName(text: string): boolean {
  return NAME.test(text);
}

export function idOf({ name, uid }: { name: string; uid: string }): string {
  return `${name}/${uid}`;
}

/** The id was stored where a tenant can edit it, and its parts go into URLs and selectors. */
export function subjectOf({ id }: VmRef): Subject | undefined {
  if (id.startsWith("?")) {
    const keys = id.slice(1).split(",");
    return keys.length <= 16 && keys.every(isKey) ? { seen: false, keys } : undefined;
  }
  const [name = "", uid = "", ...rest] = id.split("/");
  return isName(name) && UID.test(uid) && rest.length === 0 ? { seen: true, name, uid } : undefined;
}

export function machineOf(object: Vm | Vmi): Machine {
  const { name, firmwareUuid, selected } = object;
  return { name, uid: "owner" in object ? object.owner : object.uid, firmwareUuid, selected };
}

export function keysOf({ name, uid, firmwareUuid }: Machine): Key[] {
  return [`name:${name}`, `uid:${uid}`, ...(firmwareUuid ? [`uuid:${firmwareUuid}` as const] : [])];
}

/** Names repeat across namespaces, and so do version 5 UUIDs, which KubeVirt derives from them. */
export function isUnique(key: Key): boolean {
  return key.startsWith("uid:") || /^uuid:.{14}[^5]/.test(key);
}

export function namesIn(keys: readonly Key[]): string[] {
  return keys.filter((key) => key.startsWith("name:")).map(valueOf);
}

/** The Node's own name is never an identifier: it may differ from the VM's, or have passed to a new VM. */
export function parseIdentifiers(node: NodeIdentifiers): Identifiers {
  const { providerId = "", systemUuid = "", csiNodeIds, annotations } = node;
  const [, scheme, value = ""] = /^(kubevirt|harvester):\/\/(.*)$/.exec(tidy(providerId)) ?? [];
  const annotated = annotations["csi.kubevirt.io/infra-vm-name"];
  const own = [
    ...(scheme === "harvester" ? [`uid:${value}`] : []),
    ...(scheme === "kubevirt" ? [`name:${lastPart(value)}`] : annotated ? [`name:${tidy(annotated)}`] : []),
  ].filter(isKey);
  // The driver ignores the namespace in a node id, which is that of the Cluster API objects.
  const loose = csiNodeIds.map((id) => (UUID.test(tidy(id)) ? `uuid:${tidy(id)}` : `name:${lastPart(tidy(id))}`));
  const ids = { firm: [...own, `uuid:${tidy(systemUuid)}`].filter(isKey), loose: loose.filter(isKey) };
  return { ...ids, ours: own.length + ids.loose.length > 0 };
}

/** Gives every VM that a key fits, VMs before VMIs. */
export type Finder = (key: Key) => readonly Machine[];

export function match(ids: Identifiers, find: Finder, namespace: string, selector: string): Identification {
  const keys = [...new Set([...ids.firm, ...ids.loose])].sort();
  const found = machinesFitting(keys, ids, find);
  const labels = found.map(({ machine }) => `${namespace}/${machine.name}`);
  const names = clip(labels.sort().join(" and "));
  const [first] = found;
  if (!first) {
    if (!ids.ours) return { kind: "foreign" };
    const name = namesIn(keys)[0] ?? valueOf(keys[0] ?? "name:");
    return { kind: "missing", vm: { id: `?${keys.slice(0, 16).join(",")}`, name } };
  }
  if (found.length > 1) {
    return {
      kind: "unknown",
      reason: "AmbiguousVm",
      message: `The node's providerID, system UUID and CSI node id fit more than one VM: ${names}.`,
      remedy: "Give each VM a firmware UUID of its own, or set vmSelector to leave out the ones that are not nodes.",
    };
  }
  if (!first.machine.selected) return { kind: "unknown", ...outsideSelector(names, selector) };
  const misfit = ids.firm.find((key) => !first.keys.includes(key));
  if (misfit) {
    return {
      kind: "unknown",
      reason: "CluesDisagree",
      message: `The node points at VM ${names}, but that VM does not have the node's ${misfit.replace(":", " ")}.`,
      remedy: "If the VM was replaced, wait for its kubelet to register, or delete the old Node.",
    };
  }
  return { kind: "matched", vm: { id: idOf(first.machine), name: first.machine.name } };
}

/** Each with the keys that it has. */
function machinesFitting(keys: readonly Key[], { loose }: Identifiers, find: Finder) {
  const fits = new Map<string, { machine: Machine; keys: Key[] }>();
  for (const key of keys) {
    // Harvester's node id is a bare name, which may look like a UUID.
    const named = loose.includes(key) && key.startsWith("uuid:") ? find(`name:${valueOf(key)}`) : [];
    for (const machine of [...find(key), ...named]) {
      const fit = fits.get(machine.uid) ?? { machine, keys: [] };
      fits.set(machine.uid, { machine: fit.machine, keys: [...fit.keys, key] });
    }
  }
  const all = [...fits.values()];
  // Another tenant's VM must not be able to hold up our recoveries by copying a UUID.
  const inside = all.filter((fit) => fit.machine.selected || fit.keys.some((key) => !key.startsWith("uuid:")));
  return inside.length > 0 ? inside : all;
}

export function outsideSelector(name: string, selector: string): Cause {
  return {
    reason: "OutsideSelector",
    message: `VM ${name} is outside vmSelector "${selector}", so it is neither judged nor touched.`,
    remedy: "If it is one of this cluster's nodes, label the VirtualMachine or widen vmSelector.",
  };
}

function isKey(text: string): text is Key {
  const [kind, value = "", ...rest] = text.split(":");
  const form = kind === "name" ? NAME : kind === "uid" ? UID : kind === "uuid" ? UUID : undefined;
  return rest.length === 0 && form?.test(value) === true;
}

function valueOf(key: Key): string {
  return key.slice(key.indexOf(":") + 1);
}

function tidy(text: string): string {
  return text.trim().toLowerCase();
}

function lastPart(text: string): string {
  return text.slice(text.lastIndexOf("/") + 1);
}
