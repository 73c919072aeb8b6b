/** Looks for VMs across every vCenter. A miss counts only if all of them answer. */
import type { Clock } from "../../src/support/clock.ts";
import { within } from "../../src/support/within.ts";
import type { Inventory } from "./inventory.ts";
import type { VmFacts, VmReading } from "./model.ts";
import { VSphereError } from "./port.ts";

/** How long another vCenter may lag behind the VM's own, before its cache speaks for it. */
const LONGEST_WAIT_MS = 1000;

export interface Found {
  inventory: Inventory;
  reading: VmReading;
}

export const vmsOf = (found: readonly Found[]): VmFacts[] => found.map(({ reading }) => reading.vm);

/** A VM that is connected in a working vCenter is found, whichever other is silent. */
export function findCached(inventories: readonly Inventory[], keys: readonly string[]): Found[] {
  const found = inventories.flatMap((inventory) => lastKnown(inventory, keys));
  const outage = inventories.find(({ monitor }) => monitor.outage !== undefined)?.monitor.outage;
  const speaksForItself = ({ inventory, reading }: Found): boolean =>
    inventory.monitor.outage === undefined && isConnected(reading);
  if (outage !== undefined && !found.some(speaksForItself)) throw new VSphereError(outage);
  return found;
}

/** One that is not may have gone to another vCenter with its host. */
export const isConnected = ({ vm, host }: VmReading): boolean =>
  vm.connection === "connected" && (host?.connection ?? "connected") === "connected";

function lastKnown(inventory: Inventory, keys: readonly string[]): Found[] {
  const vms = new Set<VmFacts>(keys.flatMap((key) => inventory.find(key)));
  return [...vms].map((vm) => ({ inventory, reading: inventory.reading(vm) }));
}

/** Starts to look for copies of a VM in other vCenters. The result waits only briefly, and never fails. */
export function lookForCopies(others: readonly Inventory[], uuid: string, clock: Clock): () => Promise<Found[]> {
  const searches = others.map((inventory) => ({
    inventory,
    search: inventory.monitor.failing ? undefined : findFresh([inventory], [uuid]).catch(() => undefined),
  }));
  return async () => {
    const each = searches.map(
      async ({ inventory, search }) =>
        (search && (await within(clock, LONGEST_WAIT_MS, search))) ?? lastKnown(inventory, [uuid]),
    );
    return (await Promise.all(each)).flat();
  };
}

/** `known` is a read that is already under way, and is not made twice. */
export async function findFresh(
  inventories: readonly Inventory[],
  uuids: readonly string[],
  known?: { inventory: Inventory; vmId: string; read: Promise<VmReading | undefined> },
): Promise<Found[]> {
  const each = inventories.map(async (inventory) => {
    const ids = (await Promise.all(uuids.map((uuid) => inventory.vCenter.findByUuid(uuid)))).flat();
    const read = (id: string): Promise<VmReading | undefined> =>
      known?.inventory === inventory && known.vmId === id ? known.read : inventory.vCenter.readVm(id);
    const readings = await Promise.all([...new Set(ids)].map(read));
    return readings.flatMap((reading) => (reading && !reading.vm.template ? { inventory, reading } : []));
  });
  return (await Promise.all(each)).flat();
}
