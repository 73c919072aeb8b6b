/** A host's BMC, at the port of the real Redfish source. */
import { BmcError, type Reply, type Request, type Wire } from "../../../src/hosts/sources/redfish/wire.ts";
import { BmcModel } from "../../lab/bmc/model.ts";
import type { Process } from "../kernel.ts";
import type { Universe } from "../universe.ts";
import type { Sent } from "./checks.ts";
import { type Metal, uuidOf } from "./machines.ts";

/** A machine that is none of the cluster's. */
export interface Spare {
  uuid: string;
  powered: boolean;
}

export class Bmc {
  readonly address: string;
  /** The host that it belongs to, or seems to. */
  readonly metal: Metal;
  /** What it is wired to, if not that host. */
  readonly twin: Spare | undefined;
  downUntil = 0;
  slowUntil = 0;
  slowMs = 0;
  /** Its address leads to another machine's BMC in this time. */
  stranger: (Spare & { from: number; until: number }) | undefined;
  /** It will read Off for a moment at its next answer. */
  flickers = false;
  flickeredAt: number | undefined;
  /** It accepts the next ForceOff, and does nothing. */
  ignores = false;
  readonly #universe: Universe;
  readonly #model: BmcModel;
  #poweringOffUntil = 0;
  /** By process: when its last read was served. */
  readonly #readAt = new Map<Process, number>();

  constructor(universe: Universe, metal: Metal, twin?: Spare) {
    this.#universe = universe;
    this.metal = metal;
    this.twin = twin;
    this.address = `https://${twin ? "spare" : metal.host.name}.example`;
    this.#model = new BmcModel([], () => universe.kernel.now);
    this.#model.offersSessions = !universe.setup.hosts!.basic;
  }

  get login() {
    return { username: this.#model.account.username, password: this.#model.account.password };
  }

  rewire(ms: number, powered: boolean) {
    const from = this.#universe.kernel.now;
    this.stranger = { uuid: uuidOf(7), powered, from, until: from + ms };
  }

  wireOf(by: Process): Wire {
    return {
      send: (request) => new Promise((resolve, reject) => this.#send(by, request, resolve, reject)),
      close() {},
    };
  }

  #send(by: Process, request: Request, resolve: (reply: Reply) => void, reject: (error: unknown) => void) {
    const { kernel, wire, hostWatch } = this.#universe;
    const timeOut = by.after(request.deadlineMs, () => reject(new BmcError("BmcTimeout", "gave no answer")));
    if (this.downUntil > kernel.now || by.cutUntil > kernel.now) return;
    const tripMs = this.slowUntil > kernel.now ? wire.between(this.slowMs / 2, this.slowMs) : wire.between(20, 400);
    const connectMs = wire.between(0, Math.min(tripMs, request.deadlineMs) / 4);
    const thereMs = wire.between(1, tripMs - connectMs - 1);
    by.after(connectMs, () => {
      try {
        request.beforeSend?.();
      } catch (error) {
        timeOut();
        this.#universe.reach("hosts: a guard stopped a ForceOff");
        return reject(error);
      }
      const sent = request.path.endsWith("Reset") ? hostWatch!.checks.forceOffLeaves(by, this.metal) : undefined;
      kernel.after(thereMs, () => {
        const reply = this.#serve(by, request, sent);
        by.after(tripMs - connectMs - thereMs, () => resolve((timeOut(), reply)));
      });
    });
  }

  #serve(by: Process, request: Request, sent: Sent | undefined) {
    const { kernel } = this.#universe;
    const stranger = this.stranger && this.stranger.until > kernel.now ? this.stranger : undefined;
    const spare = stranger ?? this.twin;
    const reads = request.method === "GET" && request.path.includes("Embedded");
    if (reads && this.flickers) [this.flickers, this.flickeredAt] = [false, kernel.now];
    const flicker = kernel.now - (this.flickeredAt ?? -Infinity) < 1900;
    const on = (spare ?? this.metal.host).powered && !flicker;
    const power = !on ? "Off" : !spare && this.#poweringOffUntil > kernel.now ? "PoweringOff" : "On";
    this.#model.systems = [{ uuid: (spare ?? this.metal).uuid, power }];
    this.#model.onForceOff = () => {
      if (!spare) return this.#forceOff(sent!);
      if (stranger && stranger.from >= this.#readAt.get(by)!)
        return this.#universe.reach("window: an address led to another BMC between our read and our ForceOff");
      this.#universe.violate("ForceOff", `${by.name} forced off a machine that is not ${this.metal.host.name}`);
    };
    if (reads) this.#readAt.set(by, kernel.now);
    return this.#model.answer(request);
  }

  #forceOff(sent: Sent) {
    const universe = this.#universe;
    const { kernel, dice } = universe;
    universe.hostWatch!.wrote("forceOff", sent.by, this.metal);
    if (this.ignores) return void (this.ignores = false);
    const ms = dice.between(1000, 11_000);
    if (dice.chance(0.5)) this.#poweringOffUntil = kernel.now + ms;
    universe.forAWhile(ms, () => this.metal.host.powered && this.metal.cut(false));
  }
}
