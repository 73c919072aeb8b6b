/** The verdict on a VM that was found: its own state, how long that has lasted, and the host where it may still run. */
import type { Inquiry } from "../../src/provider/interface.ts";
import type { Parts } from "./absence.ts";
import { hasLetGo, type Judgement, judgeMoved, judgeUnseen } from "./ha.ts";
import type { Trace } from "./inventory.ts";
import { isSilent, vmHostOf } from "./lost-host.ts";
import type { VmReading } from "./model.ts";
import type { Found } from "./search.ts";
import { judgeVm, looksOff } from "./verdict.ts";

export type Asked = Inquiry & { trustHa: boolean };

export class Judge {
  readonly #parts: Parts;

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  /** A VM that is off may still run on the host where it was last seen, or on one that HA calls down. */
  async traced({ inventory, reading }: Found, trace: Trace, inquiry: Asked): Promise<Judgement> {
    const verdict = judgeVm(reading, this.settleInMs(trace.offSince));
    const own = { ...verdict, host: vmHostOf(reading.host) };
    const { ranOn } = trace;
    if (!ranOn || !looksOff(reading)) return own;

    const moved = ranOn !== reading.vm.host;
    const known = inventory.suspectsOf(reading.vm) ?? (trace.vettedBy === "listing" ? [] : undefined);
    // A listing is costly, so a working watch has the settle time to show the stop.
    const lists = !known && (verdict.state === "stopped" || inventory.monitor.outage !== undefined);
    const [host, suspects = []] = await Promise.all([
      moved && inquiry.fresh ? inventory.vCenter.readHost(ranOn) : inventory.host(ranOn),
      lists ? inventory.hostsDown() : known,
    ]);
    const others = suspects.filter(({ id }) => id !== ranOn);
    if (moved && !hasLetGo(host)) {
      const oneOfSeveral = others.length > 0 && host?.haState === "hostDown" && isSilent(host);
      return oneOfSeveral
        ? judgeUnseen(verdict, reading, [host, ...others], inquiry)
        : judgeMoved(verdict, reading, host, inquiry);
    }
    if (others.length > 0) return judgeUnseen(verdict, reading, others, inquiry);
    if (verdict.state === "stopped" && (moved || lists)) return this.#settleAnew(reading, trace);
    if (verdict.state === "stopped") trace.ranOn = null;
    else if (lists) trace.vettedBy = "listing";
    return own;
  }

  /** For a VM that nothing of ours has seen running. */
  async unseen({ inventory, reading }: Found, trace: Trace, inquiry: Asked): Promise<Judgement> {
    const verdict = judgeVm(reading, this.settleInMs(trace.offSince));
    if (!looksOff(reading)) return { ...verdict, host: vmHostOf(reading.host) };
    const down = inventory.suspectsOf(reading.vm) ?? (await inventory.hostsDown());
    return down.length > 0 ? judgeUnseen(verdict, reading, down, inquiry) : this.#settleAnew(reading, trace);
  }

  /** No other host may run it. But the VM was read before them, and one may have come back with its guest in between. */
  #settleAnew(reading: VmReading, trace: Trace): Judgement {
    [trace.ranOn, trace.offSince] = [null, this.#parts.clock.now()];
    return { ...judgeVm(reading, this.settleInMs(trace.offSince)), host: vmHostOf(reading.host) };
  }

  settleInMs(since: number | undefined): number {
    const { settleTime } = this.#parts.config;
    return since === undefined ? Math.max(1, settleTime) : since + settleTime - this.#parts.clock.now();
  }
}
