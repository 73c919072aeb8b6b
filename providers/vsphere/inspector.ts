/** Puts one inspection together: find the VM, judge it, list its disks, remember where it was. */
import { isDeepStrictEqual } from "node:util";
import { AbsenceTimer } from "../../src/provider/absence-timer.ts";
import type { Cause, Inquiry, Inspection, Verdict, VmRef } from "../../src/provider/interface.ts";
import { DELETE_NODEVM } from "../../src/provider/remedies.ts";
import { BAD_RECORD, failedInspection, NO_BOOT_SEEN, providerError, unknown } from "../../src/provider/unknown.ts";
import { bothOrders } from "../../src/support/uuid.ts";
import { StaleError } from "../../src/support/errors.ts";
import { type Parts, scanFor, type Sought } from "./absence.ts";
import { AliasBook } from "./aliases.ts";
import { disksOf } from "./disks.ts";
import { isForeign } from "./handles.ts";
import { ambiguous, idOf, type Subject, subjectOf } from "./identity.ts";
import { VSPHERE_DRIVER } from "./config/schema.ts";
import type { Inventory, Trace } from "./inventory.ts";
import { type Asked, Judge } from "./judge.ts";
import { isSilent, takeOutOfInventory } from "./lost-host.ts";
import { type Memory, readMemory, seenAt, suspectsIn, writeMemory, encodeDeviceKeys } from "./memory.ts";
import type { HostFacts } from "./model.ts";
import { findCached, findFresh, type Found, isConnected, lookForCopies, vmsOf } from "./search.ts";
import { busyWith, CHECK_SCOPE, outsideDatacenters, TASK_RECHECK_MS } from "./verdict.ts";

const READ_AGAIN_AFTER_MS = 2000;

interface Place extends Pick<Trace, "vmId" | "host" | "boot"> {
  inventory: Inventory;
}

interface Lookup {
  /** Every VM of the UUID in the configured datacenters. */
  all: Found[];
  /** What is at the VM's last place. */
  atPlace?: Found;
  /** Read only when nothing is: whether any datacenter has the UUID, and the last host. */
  left?: { elsewhere: boolean; host: HostFacts | undefined };
}

/** `readAt` is when vCenter last answered about the VM. */
export type Confirmed = Found & { inspection: Inspection; readAt: number };

export class Inspector {
  readonly aliases: AliasBook;
  readonly #parts: Parts;
  readonly #timer: AbsenceTimer;
  readonly #judge: Judge;

  constructor(parts: Parts) {
    this.#parts = parts;
    this.#timer = new AbsenceTimer(parts.config.absenceGrace, parts.clock);
    this.#judge = new Judge(parts);
    this.aliases = new AliasBook(parts.workload, parts.clock);
  }

  async inspect(ref: VmRef, inquiry: Inquiry): Promise<Inspection> {
    const subject = subjectOf(ref);
    const lastBoot = (): string | undefined => readMemory(inquiry.memory, ref.id)?.boot;
    if (!subject) return failedInspection(BAD_RECORD, inquiry.memory, lastBoot());
    try {
      return await this.#inspectOrThrow(ref, subject, inquiry);
    } catch (error) {
      if (inquiry.fresh) this.#timer.reset(ref.id);
      return failedInspection(providerError("vCenter", error), inquiry.memory, lastBoot());
    }
  }

  /** Reads only the object that an inspection has just judged. Undefined if that is no longer this VM. */
  async reread(ref: VmRef, { memory: stored, fenceable }: Inspection): Promise<Confirmed | undefined> {
    const memory = readMemory(stored, ref.id);
    const place = await this.#lastPlace(ref.id, memory, true);
    const askedAt = this.#parts.clock.now();
    const reading = await place?.inventory.vCenter.readVm(place.vmId);
    if (!place || !reading || idOf(reading.vm) !== ref.id || reading.vm.template) return undefined;
    const found = { inventory: place.inventory, reading };
    const inquiry = { fresh: true, memory: stored, volumes: [], nodeName: undefined, nodeExists: true };
    // The node's volumes are not known here, and may be why the proof did not trust HA.
    const trustHa = this.#parts.config.trustHa && !fenceable;
    const readAt = this.#parts.clock.now();
    const inspection = await this.#present(ref, found, memory, { ...inquiry, trustHa }, askedAt);
    // R6: the verdict may have taken a slow read of a host, and the VM must be the last thing read before a write.
    if (this.#parts.clock.now() - readAt < READ_AGAIN_AFTER_MS) return { ...found, inspection, readAt };
    if (!isDeepStrictEqual(await place.inventory.vCenter.readVm(place.vmId), reading))
      throw new StaleError(`VM ${ref.name} has changed since it was read`);
    return { ...found, inspection, readAt: this.#parts.clock.now() };
  }

  async #inspectOrThrow(ref: VmRef, subject: Subject, inquiry: Inquiry): Promise<Inspection> {
    const doubt = (cause: Cause): Inspection => bare(unknown(cause), ref, inquiry);
    if (!subject.seen) return this.#absent(ref, subject, inquiry);

    const memory = readMemory(inquiry.memory, ref.id);
    const { inventories } = this.#parts;
    if (memory) await Promise.all(inventories.map((each) => each.heed(ref.id, memory, inquiry.fresh)));
    const place = await this.#lastPlace(ref.id, memory, inquiry.fresh);
    const askedAt = this.#parts.clock.now();
    const { all, atPlace, left } = await this.#lookUp(ref, subject.uuid, place, inquiry.fresh);
    const found = all[0] ?? atPlace;
    if (found) this.#timer.reset(ref.id);

    if (all.length > 1) return doubt(ambiguous(vmsOf(all)));
    if (!found) {
      if (left?.elsewhere) return doubt(outsideDatacenters(ref.name));
      if (place?.host !== undefined) return this.#deleted(ref, { ...place, host: place.host }, left, inquiry);
      return this.#absent(ref, { uuids: bothOrders(subject.uuid), names: [] }, inquiry);
    }
    const { vm } = found.reading;
    if (vm.uuid !== undefined && idOf(vm) !== ref.id) {
      const message = `VM ${vm.name} has taken the place or the UUID of VM ${ref.name}, but is another machine.`;
      return doubt({ reason: "VmReplaced", message, remedy: `If the old VM is gone, run ${DELETE_NODEVM}.` });
    }
    // The search by UUID misses a VM that can't be read, and one that is not ours to look at.
    if (all.length === 0 && vm.uuid !== undefined && vm.connection === "connected")
      return doubt(outsideDatacenters(vm.name));
    return this.#present(ref, found, memory, { ...inquiry, trustHa: this.#parts.config.trustHa }, askedAt);
  }

  /** One round of requests for a VM that is where it was, and two for one that is not. */
  async #lookUp(ref: VmRef, uuid: string, place: Place | undefined, fresh: boolean): Promise<Lookup> {
    const { inventories } = this.#parts;
    if (!fresh) return { all: findCached(inventories, [uuid]) };
    if (!place) return { all: await findFresh(inventories, bothOrders(uuid)) };
    const { inventory, vmId } = place;
    const others = inventories.filter((each) => each !== inventory);
    const copies = lookForCopies(others, uuid, this.#parts.clock);
    const read = inventory.vCenter.readVm(vmId);
    const [reading, near] = await Promise.all([read, findFresh([inventory], [uuid], { inventory, vmId, read })]);
    if (reading) {
      const settled = near.length > 0 && idOf(reading.vm) === ref.id && isConnected(reading);
      const far = await (settled ? copies() : findFresh(others, [uuid]));
      return { all: [...near, ...far], atPlace: { inventory, reading } };
    }
    const uuids = bothOrders(uuid);
    const [all, anywhere, host] = await Promise.all([
      findFresh(inventories, uuids),
      Promise.all(inventories.flatMap(({ vCenter }) => uuids.map((each) => vCenter.findByUuid(each, true)))),
      place.host === undefined ? undefined : inventory.vCenter.readHost(place.host),
    ]);
    return { all, left: { elsewhere: anywhere.flat().length > 0, host } };
  }

  async #lastPlace(id: string, memory: Memory | undefined, fresh: boolean): Promise<Place | undefined> {
    const traced = this.#parts.inventories.flatMap((inventory) => {
      const trace = inventory.trace(id);
      return trace ? { ...trace, inventory } : [];
    });
    const place = traced.find((each) => each.goneSince === undefined) ?? traced[0];
    if (place || !memory || !fresh) {
      const ranOn = place?.ranOn === undefined ? memory?.ranOn : place.ranOn;
      return place && { ...place, host: ranOn ?? place.host, boot: place.boot ?? memory?.boot };
    }
    const inventory = await this.#inventoryOf(memory.vCenter);
    return inventory && { inventory, vmId: memory.vmId, host: memory.ranOn ?? memory.host, boot: memory.boot };
  }

  /** The first to answer to that name. Only "none of them" needs every answer. */
  #inventoryOf(instance: string): Promise<Inventory | undefined> {
    return new Promise((resolve, reject) => {
      const asked = this.#parts.inventories.map(async (inventory) => {
        if ((await inventory.vCenter.instance()) === instance) resolve(inventory);
      });
      void Promise.allSettled(asked)
        .then(() => Promise.all(asked))
        .then(() => resolve(undefined), reject);
    });
  }

  async #present(ref: VmRef, found: Found, memory: Memory | undefined, inquiry: Asked, askedAt: number) {
    const { inventory, reading } = found;
    // The watch notes what it delivers. To note the cache again would undo what a newer read has shown.
    const trace = (inquiry.fresh ? undefined : inventory.trace(ref.id)) ?? inventory.note(ref.id, reading, askedAt);
    if (trace.ranOn === undefined) trace.ranOn = memory?.ranOn;
    const past = { unseen: isUnseen(trace, memory), suspects: suspectsIn(memory, trace.boot) };
    const { suspects, ...verdict } = await this.#judge.present(found, trace, inquiry, past);
    const boot = trace.boot ?? memory?.boot;
    const confirmed = reading.vm.connection !== "connected" && isConfirmed(reading.host, boot, memory, inquiry);
    if (confirmed && verdict.fenceable) verdict.remedy = takeOutOfInventory(reading.vm, reading.host);

    const handles = inquiry.volumes.map(({ handle }) => handle);
    const hints = {
      seenAt: (handle: string) => seenAt(memory, handle),
      ofOtherDriver: inquiry.volumes.flatMap(({ driver, handle }) => (driver === VSPHERE_DRIVER ? [] : handle)),
      removals: inventory.removals,
      confirmed,
    };
    let placement = disksOf(reading, handles, this.aliases.of, hints);
    if (inquiry.fresh && placement.unidentified.length > 0 && reading.tasks.length === 0) {
      await this.aliases.learn(placement.unidentified, inventory.vCenter);
      placement = disksOf(reading, handles, this.aliases.of, hints);
    }
    const { disks, unidentified, deviceKeys } = placement;
    const busy = busyWith(reading);
    const waits = busy !== undefined || unidentified.some(this.aliases.isAsking);
    const place = { vCenter: await inventory.vCenter.instance(), vmId: trace.vmId, host: trace.host ?? memory?.host };
    const kept = {
      ranOn: trace.ranOn ?? undefined,
      unseen: isUnseen(trace, memory) || undefined,
      suspects,
      fenced: (confirmed && inquiry.fenceStands) || undefined,
    };
    return {
      ...verdict,
      ...(reading.vm.disks ? { disks, unidentified } : {}),
      busy,
      recheckInMs: verdict.recheckInMs ?? (waits ? TASK_RECHECK_MS : undefined),
      incarnation: boot ?? NO_BOOT_SEEN,
      memory: writeMemory({ of: ref.id, ...place, ...kept, boot, seen: encodeDeviceKeys(deviceKeys) }),
    } satisfies Inspection;
  }

  async #deleted(
    ref: VmRef,
    place: Place & { host: string },
    left: Lookup["left"],
    inquiry: Inquiry,
  ): Promise<Inspection> {
    const { inventory } = place;
    // A cache that has yet to hear of a VM must not start its settle time.
    const trace = inquiry.fresh ? inventory.noteGone(ref.id, place) : inventory.trace(ref.id);
    const host = inquiry.fresh ? left?.host : inventory.host(place.host);
    const stored = readMemory(inquiry.memory, ref.id);
    // A request that still stands speaks for itself, and only the loop can tell whether it names this VM.
    const fenced =
      (stored?.fenced && inquiry.fenceStands && isConfirmed(host, place.boot, stored, inquiry)) || undefined;
    if (trace && trace.ranOn === undefined) trace.ranOn = stored?.ranOn;
    const past = { unseen: isUnseen(trace, stored), suspects: suspectsIn(stored, place.boot) };
    const vm = { name: ref.name, inventory, lastHost: { id: place.host, facts: host }, fenced: fenced === true };
    const { suspects, ...verdict } = await this.#judge.deleted(vm, trace, inquiry.fresh, past);
    const memory = writeMemory({
      of: ref.id,
      vCenter: await inventory.vCenter.instance(),
      ...place,
      // It may only be hidden, and come back on another host.
      ranOn: trace?.ranOn === null ? undefined : (trace?.ranOn ?? stored?.ranOn),
      unseen: stored?.unseen,
      suspects,
      fenced,
      seen: stored?.seen,
    });
    return {
      ...verdict,
      ...holdingNothing(inquiry),
      incarnation: place.boot ?? NO_BOOT_SEEN,
      memory,
    };
  }

  async #absent(ref: VmRef, keys: Pick<Sought, "uuids" | "names">, inquiry: Inquiry): Promise<Inspection> {
    if (!inquiry.fresh) {
      findCached(this.#parts.inventories, []);
      const cause = { reason: "VmNotFound", message: `No VM fits ${ref.name}.`, remedy: CHECK_SCOPE };
      return bare(unknown(cause), ref, inquiry);
    }
    const verdict = await scanFor({ ...ref, ...keys }, inquiry, this.#parts, this.#timer);
    const holdsNothing = verdict.state === "gone" || verdict.fenceable;
    return { ...bare(verdict, ref, inquiry), ...(holdsNothing ? holdingNothing(inquiry) : {}) };
  }
}

const isUnseen = (trace: Trace | undefined, memory: Memory | undefined): boolean =>
  trace?.ranOn === undefined && (!memory || memory.unseen === true);

/** A person's word that this boot is off. It outlasts its request, since what frees the disks may take days. */
function isConfirmed(
  host: HostFacts | undefined,
  boot: string | undefined,
  memory: Memory | undefined,
  inquiry: Inquiry,
): boolean {
  const kept = memory?.fenced === true && memory.boot === boot && inquiry.fenceStands === true;
  return isSilent(host) && (kept || inquiry.fencedIncarnation === (boot ?? NO_BOOT_SEEN));
}

/** A verdict that has taught us nothing about the VM's disks or whereabouts. */
function bare(verdict: Verdict, ref: VmRef, { memory }: Inquiry): Inspection {
  return { ...verdict, incarnation: readMemory(memory, ref.id)?.boot ?? NO_BOOT_SEEN, memory };
}

/** Of a volume that we can't look for, we can't say that no other VM holds it (R2). */
function holdingNothing({ volumes }: Inquiry): Pick<Inspection, "disks" | "unidentified"> {
  return { disks: [], unidentified: volumes.map(({ handle }) => handle).filter(isForeign) };
}
