/** The hosts as machines: their power, their kubelets' Leases, and what was true of each at any time. */
import { HEARTBEAT_MS } from "../assumptions.ts";
import { EPOCH_MS, wallTime } from "../kernel.ts";
import { isUp } from "../kubevirt-hosts.ts";
import type { HostNode } from "../kubevirt-objects.ts";
import type { KubeVirt } from "../kubevirt.ts";
import { objectTable } from "../table.ts";
import type { Host } from "../truth.ts";
import type { Universe } from "../universe.ts";

export const uuidOf = (index: number) => `4c4c4544-0051-3010-8057-00000000000${index + 1}`;

export class Metal {
  readonly host: Host;
  readonly uuid: string;
  /** Every boot up to this one, as its Node counts them, is over. */
  endedBoot = -1;
  /** It was cut off or lost power at this time, and has not come back. */
  downSince: number | undefined;
  /** Its kubelet renews its Lease, and has yet to post its Node. */
  starting = false;
  /** An operator has declared it fenced. */
  declared = false;
  readonly renewals: number[] = [];
  readonly #rows: { at: number; node: HostNode }[] = [];
  readonly #universe: Universe;
  readonly #infra: KubeVirt;
  readonly #leases: ReturnType<typeof objectTable>;
  #timer: { run?: () => void } | undefined;

  constructor(universe: Universe, infra: KubeVirt, leases: ReturnType<typeof objectTable>, host: Host) {
    this.#universe = universe;
    this.#infra = infra;
    this.#leases = leases;
    this.host = host;
    this.uuid = uuidOf(infra.hosts.indexOf(host));
    const { nodes } = infra.objects;
    nodes.listeners.add((node) => node.name === host.name && this.#rows.push({ at: universe.kernel.now, node }));
    nodes.change(host.name, { uuid: this.uuid, postedAt: 0 });
    this.#renew(universe.dice.between(1, HEARTBEAT_MS));
  }

  get node() {
    return this.#infra.objects.nodes.get(this.host.name)!;
  }

  /** The states of its Node from `from` on. */
  nodesSince = (from: number) =>
    this.#rows.slice(
      Math.max(
        0,
        this.#rows.findLastIndex(({ at }) => at < from),
      ),
    );
  renewedBefore = (time: number) => this.renewals.findLast((at) => at < time) ?? 0;

  /** Before the Node is told. */
  changed() {
    const { host } = this;
    const { kernel, dice } = this.#universe;
    if (!host.powered) [this.endedBoot, this.starting] = [this.node.boots, false];
    if (!isUp(host)) return void (this.downSince ??= kernel.now);
    this.downSince = undefined;
    // A kubelet posts its Node and renews its Lease side by side, so either may come first.
    if (!this.starting) this.#renewIn(dice.between(1, dice.pick([100, 4000])));
    this.starting = false;
  }

  cut(powered: boolean) {
    const { host } = this;
    Object.assign(host, { linked: false, powered });
    this.starting = false;
    if (!powered) this.#universe.note(`${host.name} loses power`);
    for (const guest of this.#universe.guests().filter((each) => each.host === host)) {
      if (!powered) this.#universe.halt(guest);
      else if (guest.kubelet) guest.kubelet.cutUntil = Infinity;
    }
    this.#infra.hostChanged(host);
  }

  /** It is switched on or plugged in again, and its Node says so after `bootMs`. */
  bringBack(bootMs: number, then = () => {}) {
    const { host, downSince } = this;
    const universe = this.#universe;
    const stands = () => host.powered && this.downSince === downSince;
    const leadMs = Math.min(bootMs, universe.dice.pick([0, universe.dice.between(1, 3000)]));
    host.powered = true;
    if (leadMs > 0) {
      universe.forAWhile(bootMs - leadMs, () => {
        if (!stands()) return;
        this.starting = true;
        this.#renewIn(0);
      });
    }
    universe.forAWhile(bootMs, () => {
      if (!stands()) return;
      host.linked = true;
      universe.note(`${host.name} is back`);
      for (const { kubelet, host: on } of universe.guests()) if (on === host && kubelet) kubelet.cutUntil = 0;
      this.#infra.hostChanged(host);
      then();
    });
  }

  #renewIn(ms: number) {
    if (this.#timer) this.#timer.run = undefined;
    this.#timer = this.#universe.kernel.after(ms, () => this.#renew());
  }

  #renew(nextMs = HEARTBEAT_MS + this.#universe.dice.between(0, 400)) {
    const { kernel, dice } = this.#universe;
    const { name } = this.host;
    if (!isUp(this.host) && !this.starting) return;
    // A kubelet's longest back-off.
    if (!this.#infra.server.up) return this.#renewIn(dice.between(200, 7000));
    this.renewals.push(kernel.now);
    this.#leases.put({
      metadata: { name, uid: `lease-${name}`, managedFields: [{ manager: "kubelet", time: wallTime(kernel.now) }] },
      spec: { leaseDurationSeconds: 40, renewTime: new Date(EPOCH_MS + kernel.now).toISOString() },
    });
    this.#renewIn(nextMs);
  }
}
