/** The properties that we ask for, and how each becomes a fact. */
import { clip } from "../../../src/support/text.ts";
import { parseUuid } from "../../../src/support/uuid.ts";
import type { DiskFacts, HostFacts, VmFacts } from "../model.ts";
import { child, many, text, typeOf, type Xml } from "./values.ts";

/** Each gets the property's value, or undefined when it is unset. */
export type Readers<T> = Record<string, (value: Xml) => Partial<T>>;

/** A slice of a string keeps the whole reply alive, so what is cached is copied. */
export function kept(node: Xml, ...path: string[]): string | undefined {
  const value = text(node, ...path);
  return value === undefined ? undefined : Buffer.from(value).toString();
}

export const VM_OUTLINE: Readers<VmFacts> = {
  name: (value) => ({ name: clip(kept(value) ?? "", 200) }),
  "config.uuid": (value) => ({ uuid: parseUuid(kept(value)) }),
  "config.template": (value) => ({ template: text(value) === "true" }),
  "guest.hostName": (value) => ({ hostName: kept(value) }),
  "config.instanceUuid": (value) => ({ instanceUuid: parseUuid(kept(value)) }),
  "runtime.connectionState": (value) => ({ connection: kept(value) }),
  "runtime.host": (value) => ({ host: kept(value) }),
};

const VM_DETAIL: Readers<VmFacts> = {
  ...VM_OUTLINE,
  "config.changeVersion": (value) => ({ changeVersion: kept(value) }),
  "config.files.vmPathName": (value) => ({ home: kept(value) }),
  "config.hardware.device": (value) => {
    const devices = many(child(value, "VirtualDevice"));
    return { disks: disksIn(devices), sharesDisks: devices.some(isShared) };
  },
  rootSnapshot: (value) => ({ hasSnapshot: many(child(value, "ManagedObjectReference")).length > 0 }),
  "runtime.powerState": (value) => ({ power: kept(value) }),
  "runtime.bootTime": (value) => ({ bootTime: kept(value) }),
  "runtime.faultToleranceState": (value) => ({ faultTolerance: kept(value) }),
};

const VM_SINCE_7_0_2: Readers<VmFacts> = {
  ...VM_DETAIL,
  "runtime.vmFailoverInProgress": (value) => ({ failingOver: text(value) === "true" }),
};

/** vCenter refuses the whole call for one property that its version lacks. */
export function vmReaders(apiVersion: string): Readers<VmFacts> {
  const [major = 0, minor = 0, patch = 0] = apiVersion.split(".").map((part) => Number.parseInt(part) || 0);
  return (major - 7 || minor || patch - 2) >= 0 ? VM_SINCE_7_0_2 : VM_DETAIL;
}

export const HOST: Readers<HostFacts> = {
  name: (value) => ({ name: clip(kept(value) ?? "", 200) }),
  "runtime.connectionState": (value) => ({ connection: kept(value) }),
  "runtime.dasHostState": (value) => ({ haState: kept(value, "state") }),
};

/** `properties` are the `propSet` of a read or the `changeSet` of an update. */
export function factsOf<T>(readers: Readers<T>, properties: readonly Xml[]): Partial<T> {
  const facts: Partial<T> = {};
  for (const property of properties) {
    const name = text(property, "name") ?? "";
    if (Object.hasOwn(readers, name)) Object.assign(facts, readers[name]?.(child(property, "val")));
  }
  return facts;
}

function isShared(device: Xml): boolean {
  return (
    text(device, "backing", "sharing") === "sharingMultiWriter" ||
    (text(device, "sharedBus") ?? "noSharing") !== "noSharing"
  );
}

/** Undefined unless the list is whole: every VM has devices, and a disk that we can't read must not seem absent. */
function disksIn(devices: readonly Xml[]): DiskFacts[] | undefined {
  if (devices.length === 0 || devices.some((device) => typeOf(device) === undefined)) return undefined;
  const disks: DiskFacts[] = [];
  for (const device of devices.filter((each) => typeOf(each) === "VirtualDisk")) {
    let base = child(device, "backing");
    const delta = child(base, "parent") !== undefined;
    while (child(base, "parent") !== undefined) base = child(base, "parent");
    const key = Number(text(device, "key"));
    const file = kept(base, "fileName") ?? kept(base, "descriptorFileName");
    if (!Number.isInteger(key) || file === undefined) return undefined;
    const deltaFile = delta ? kept(device, "backing", "fileName") : undefined;
    disks.push({ key, fcdId: kept(device, "vDiskId", "id"), file, delta, deltaFile });
  }
  return disks;
}

/** Gives each disk its whole device, from the value of `config.hardware.device`. */
export function withDevices(vm: VmFacts, value: Xml): VmFacts {
  const devices = new Map(many(child(value, "VirtualDevice")).map((each) => [Number(text(each, "key")), each]));
  return { ...vm, disks: vm.disks?.map((disk) => ({ ...disk, device: devices.get(disk.key) })) };
}
