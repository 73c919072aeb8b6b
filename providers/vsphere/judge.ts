/** The verdict on a VM that was found: its own state, how long that has lasted, and the host where it may still run. */
import type { Inquiry } from "../../src/provider/interface.ts";
import type { Parts } from "./absence.ts";
import { hasLetGo, type Judgement, judgeMoved, judgeUnseen } from "./ha.ts";
import type { Trace } from "./inventory.ts";
import { vmHostOf } from "./lost-host.ts";
import type { VmReading } from "./model.ts";
import type { Found } from "./search.ts";
import { judgeVm, looksOff } from "./verdict.ts";

export type Asked = Inquiry & { trustHa: boolean };

export class Judge {
  readonly #parts: Parts;

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  /** A VM that is off on another host than it last ran on takes a read of that one too. */
  async traced({ inventory, reading }: Found, trace: Trace, inquiry: Asked): Promise<Judgement> {
    const verdict = judgeVm(reading, this.settleInMs(trace.offSince));
    const { ranOn } = trace;
    if (ranOn && ranOn !== reading.vm.host && looksOff(reading)) {
      const host = inquiry.fresh ? await inventory.vCenter.readHost(ranOn) : inventory.host(ranOn);
      if (!hasLetGo(host)) return judgeMoved(verdict, reading, host, inquiry);
      if (verdict.state === "stopped") return this.#settleAnew(reading, trace);
    }
    if (ranOn && verdict.state === "stopped") trace.ranOn = null;
    return { ...verdict, host: vmHostOf(reading.host) };
  }

  /** For a VM that nothing of ours has seen running. */
  async unseen({ inventory, reading }: Found, trace: Trace, inquiry: Asked): Promise<Judgement> {
    const verdict = judgeVm(reading, this.settleInMs(trace.offSince));
    if (!looksOff(reading)) return { ...verdict, host: vmHostOf(reading.host) };
    const down = await inventory.hostsDown();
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
