/** R9: the bridge's writes to the infrastructure that may yet take effect, and what must not happen meanwhile. */
import type { ActionRecord } from "../../src/controller/listener.ts";
import { EPOCH_MS, type Process } from "./kernel.ts";
import type { Machine } from "./truth.ts";
import type { Universe } from "./universe.ts";

/** One call of `detach`, `powerOff` or `powerOn`. */
export interface ProviderCall {
  step: string;
  at: number;
  /** Its proof says that the VM runs. */
  live: boolean;
}

export interface ProviderWrite {
  machine: Machine;
  /** The disks that it removes. */
  handles?: readonly string[];
  /** Its precondition no longer holds, so it can change nothing. */
  isVoid?: () => boolean;
}

interface Entry extends ProviderWrite {
  by: Process;
  call: ProviderCall;
  leftAt: number;
  /** Its sender still waits for the answer. */
  awaited: boolean;
}

export class Outstanding {
  readonly #universe: Universe;
  readonly #entries = new Set<Entry>();
  readonly #calls = new Map<string, ProviderCall>();
  readonly #lastCalls = new Map<string, ProviderCall>();
  readonly #attachedAt = new Map<string, number>();
  readonly #recordLostAt = new Map<string, number>();

  constructor(universe: Universe) {
    this.#universe = universe;
  }

  get any() {
    return this.#entries.size > 0;
  }

  called(by: Process, machine: Machine | undefined, call: ProviderCall) {
    this.#calls.set(`${by.name} ${machine?.uuid}`, call);
    this.#lastCalls.set(`${call.step} ${machine?.uuid}`, call);
  }

  callOf = (by: Process, machine: Machine) => this.#calls.get(`${by.name} ${machine.uuid}`);

  /** Someone has asked for this disk to be put on the VM. */
  attaching(machine: Machine, handle: string) {
    this.#attachedAt.set(`${machine.uuid} ${handle}`, this.#universe.kernel.now);
  }

  recordDeleted(node: string) {
    this.#recordLostAt.set(node, this.#universe.kernel.now);
  }

  lostRecordSince(machine: Machine, at: number) {
    return this.#universe.namesOf(machine).some((name) => this.#recordLostAt.get(name)! >= at);
  }

  /** A write leaves. One call may have several on their way at once. */
  leave(by: Process, write: ProviderWrite) {
    const call = this.callOf(by, write.machine) ?? { step: "write", at: this.#universe.kernel.now, live: false };
    const rival = (other: Entry) => other.call !== call || !other.awaited;
    this.#forbid(write.machine, `a ${call.step} is sent`, rival);
    const entry = { ...write, by, call, leftAt: this.#universe.kernel.now, awaited: true };
    this.#entries.add(entry);
    return { call, abandon: () => void (entry.awaited = false), end: () => void this.#entries.delete(entry) };
  }

  /** The last taint of ours that kept pods off the node goes, by a write that left at `leftAt`. */
  unguarded(node: string, machine: Machine, leftAt: number) {
    this.#forbid(machine, `${node} is opened to pods`, (each) => each.leftAt <= leftAt);
  }

  audited(by: Process, { action, result, vm, volumes, startedAt }: ActionRecord) {
    const universe = this.#universe;
    const machine = universe.machines.findLast((each) => each.name === vm);
    if (!machine || (result !== "done" && result !== "partial")) return;
    const what = `the audit calls ${action} done`;
    const untrue = (truth: string) => universe.violate("R9", `${what}, but VM ${machine.name} ${truth}`);
    // A leader may have crashed between storing a write and making its call.
    const calledAt = this.#lastCalls.get(`${action} ${machine.uuid}`)?.at ?? Date.parse(startedAt) - EPOCH_MS;
    const readFrom = by.evidence.lastInspectedFrom(machine) ?? Infinity;
    // Of two Nodes on one VM, each finishes by itself.
    if (action === "finish") this.#forbid(machine, what, () => !machine.alias);
    else if (action === "detach") {
      const handles = volumes.flatMap(({ handle }) => universe.volumeSpelt(handle)?.handle ?? []);
      // A leader that thaws logs what it read before it froze, whatever its successor has sent since.
      const couldKnow = (each: Entry) => each.by === by || each.leftAt <= readFrom;
      this.#forbid(machine, what, (each) => couldKnow(each) && handles.some((one) => each.handles?.includes(one)));
      const askedBack = (handle: string) =>
        (this.#attachedAt.get(`${machine.uuid} ${handle}`) ?? -Infinity) >= Math.min(calledAt, readFrom) ||
        // From a stale cache, virt-controller may plug the disk in again after our read.
        universe.checks.landedLateSince(machine, handle, readFrom);
      const held = handles.find((handle) => universe.infra.holds(machine, handle) && !askedBack(handle));
      // A boot that still runs on a lost host is R4's concern: no detach reaches it.
      if (held && machine.guests.length < 2) untrue(`holds ${held}`);
    } else if (action === "powerOff" || action === "powerOn") {
      this.#forbid(machine, what, (each) => each.call.step === action);
      if (action === "powerOff" && machine.guests.some(({ since }) => since < calledAt)) untrue("runs");
      const started = machine.guests.length > 0 || universe.infra.startedAt(machine) >= calledAt;
      if (action === "powerOn" && !started) untrue("was not started");
    }
  }

  #forbid(machine: Machine, what: string, concerns: (entry: Entry) => boolean) {
    const universe = this.#universe;
    const entry = this.#entries.values().find((each) => each.machine === machine && !each.isVoid?.() && concerns(each));
    if (!entry) return;
    // The NodeVM is written before the call, so its loss counts from a while before that.
    const lost = this.lostRecordSince(machine, entry.call.at - 20_000);
    if (lost) return universe.reach("window: a NodeVM was deleted while it named an outstanding write", what);
    universe.violate("R9", `${what} while a ${entry.call.step} of VM ${machine.name} is outstanding`);
  }
}
