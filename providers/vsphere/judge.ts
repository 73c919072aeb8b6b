/** The verdict on a VM that we know: its own state, how long that has lasted, and the hosts where it may still run. */
import type { Inquiry } from "../../src/provider/interface.ts";
import type { Parts } from "./absence.ts";
import { hasLetGo, inDoubt, type Judgement, judgeMoved, judgeUnseen } from "./ha.ts";
import type { Inventory, Trace } from "./inventory.ts";
import { isSilent, vmHostOf } from "./lost-host.ts";
import type { HostFacts, VmReading } from "./model.ts";
import type { Found } from "./search.ts";
import { judgeDeleted, judgeVm, looksOff } from "./verdict.ts";

export type Asked = Inquiry & { trustHa: boolean };

/** What the record says of this boot. */
export interface Past {
  /** Nothing of ours has seen the VM running. */
  unseen: boolean;
  suspects: readonly string[];
}

/** A VM that has left the inventory. `fenced`: a person has said that it is off, and that word stands. */
interface Deleted {
  name: string;
  inventory: Inventory;
  lastHost: { id: string; facts: HostFacts | undefined };
  fenced: boolean;
}

type Judged = Judgement & Pick<Past, "suspects">;

interface Suspicion {
  /** The suspects that have not let go, but for the host on which the VM was last seen running. */
  holding: HostFacts[];
  /** What the record is to keep. */
  suspects: readonly string[];
  /** It rests on a look at hosts, which came after the look at the VM. */
  looked: boolean;
}

/** A host that is hidden or removed has not let go either. */
const orUnreadable = (id: string, host: HostFacts | undefined): HostFacts =>
  host?.connection === undefined ? { id, name: id } : host;

export class Judge {
  readonly #parts: Parts;

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  /** A VM that is off may still run on the host where it was last seen, or on one that HA has lost. */
  async present({ inventory, reading }: Found, trace: Trace, inquiry: Asked, past: Past): Promise<Judged> {
    const { vm } = reading;
    const verdict = judgeVm(reading, this.#settleInMs(trace.offSince));
    const own = { ...verdict, host: vmHostOf(reading.host) };
    if (!looksOff(reading)) return { ...own, suspects: inquiry.fresh && own.state === "running" ? [] : past.suspects };

    const { ranOn } = trace;
    const left = ranOn && ranOn !== vm.host ? ranOn : undefined;
    // A listing is costly, so a working watch has the settle time to show the stop.
    const mayList = past.unseen || verdict.state === "stopped" || inventory.monitor.outage !== undefined;
    const [host, { holding, suspects, looked }] = await Promise.all([
      left === undefined ? undefined : this.#host(inventory, left, inquiry.fresh),
      this.#suspicion(inventory, trace, past, { fresh: inquiry.fresh, mayList }),
    ]);
    const holder = left !== undefined && !hasLetGo(host) ? orUnreadable(left, host) : undefined;
    if (holding.length > 0) {
      // The record may know of a boot that came after our own proof.
      if (ranOn === null) trace.ranOn = vm.host;
      return { ...judgeUnseen(verdict, vm, holder ? [holder, ...holding] : holding, inquiry), suspects };
    }
    if (holder) return { ...judgeMoved(verdict, reading, host, inquiry), suspects };
    if (past.unseen || (ranOn && verdict.state === "stopped" && (left !== undefined || looked)))
      return { ...this.#settleAnew(reading, trace), suspects };
    if (verdict.state === "stopped") trace.ranOn &&= null;
    return { ...own, suspects };
  }

  /** To leave the inventory ends no guest, so the same hosts are in question. */
  async deleted(vm: Deleted, trace: Trace | undefined, fresh: boolean, past: Past): Promise<Judged> {
    const { name, inventory, lastHost, fenced } = vm;
    const verdict = judgeDeleted(name, lastHost.facts, this.#settleInMs(trace?.goneSince), fenced);
    const own = { ...verdict, host: vmHostOf(lastHost.facts) };
    if (!trace) return { ...own, suspects: past.suspects };
    const mayList = fresh && !fenced && (verdict.state === "gone" || verdict.fenceable === true);
    const { holding, suspects } = await this.#suspicion(inventory, trace, past, { fresh, mayList });
    const others = holding.filter((host) => host.id !== lastHost.id && !(fenced && isSilent(host)));
    if (others.length === 0) return { ...own, suspects };
    const holder = hasLetGo(lastHost.facts) ? [] : [orUnreadable(lastHost.id, lastHost.facts)];
    return { ...inDoubt(verdict, name, [...holder, ...others]), suspects };
  }

  /** R2: a suspect stays one until a fresh read shows that it has let go, whatever HA comes to call it. */
  async #suspicion(
    inventory: Inventory,
    trace: Trace,
    past: Past,
    { fresh, mayList }: { fresh: boolean; mayList: boolean },
  ): Promise<Suspicion> {
    const { ranOn } = trace;
    const known = ranOn || past.unseen ? inventory.suspectsOf(trace) : { hosts: [], complete: true };
    const ids = [...new Set([...past.suspects, ...known.hosts])].filter((id) => id !== ranOn);
    const lists = !known.complete && mayList;
    const [named, listed] = await Promise.all([
      Promise.all(ids.map(async (id) => orUnreadable(id, await this.#host(inventory, id, fresh)))),
      lists ? inventory.lostHosts() : [],
    ]);
    const found = [...named.filter((host) => !hasLetGo(host)), ...listed.filter(({ id }) => id !== ranOn)];
    const holding = [...new Map(found.map((host) => [host.id, host])).values()];
    if (lists && listed.length === 0) trace.vettedBy = "listing";
    const suspects = [...new Set([...(fresh ? [] : past.suspects), ...holding.map(({ id }) => id)])];
    return { holding, suspects, looked: lists || ids.length > 0 };
  }

  async #host(inventory: Inventory, id: string, fresh: boolean): Promise<HostFacts | undefined> {
    return fresh ? inventory.vCenter.readHost(id) : inventory.host(id);
  }

  /** No other host may run it. But the VM was read before them, and one may have come back with its guest in between. */
  #settleAnew(reading: VmReading, trace: Trace): Judgement {
    [trace.ranOn, trace.offSince] = [null, this.#parts.clock.now()];
    return { ...judgeVm(reading, this.#settleInMs(trace.offSince)), host: vmHostOf(reading.host) };
  }

  #settleInMs(since: number | undefined): number {
    const { settleTime } = this.#parts.config;
    return since === undefined ? Math.max(1, settleTime) : since + settleTime - this.#parts.clock.now();
  }
}
