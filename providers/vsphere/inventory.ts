/** What the watch has shown of one vCenter, and for how long each VM has looked off. */
import { setMaxListeners } from "node:events";
import { WatchMonitor } from "../../src/provider/watch-health.ts";
import type { Clock } from "../../src/support/clock.ts";
import type { Log } from "../../src/support/log.ts";
import { NamedTimers } from "../../src/support/timers.ts";
import { hasLetGo, lostAmong } from "./ha.ts";
import { idOf, namesOf } from "./identity.ts";
import type { Memory } from "./memory.ts";
import type { HostFacts, VmFacts, VmReading } from "./model.ts";
import type { VCenter } from "./port.ts";
import { mayRun, Suspects } from "./suspects.ts";
import { looksOff } from "./verdict.ts";

const FORGET_AFTER_MS = 600_000;

/** What we know of a VM over time, from the watch and from reads alike. */
export interface Trace {
  id: string;
  vmId: string;
  host: string | undefined;
  /** The host on which it was last not known to be off. Null once its stop is proven. */
  ranOn?: string | null;
  /** The last boot time seen. vCenter unsets it when the VM is off. */
  boot: string | undefined;
  /** It was off or out of reach, so if it runs again that may be another boot. */
  down?: boolean;
  /** Who has looked for lost hosts since it went off: the watch, or a listing that showed none. */
  vettedBy?: "watch" | "listing";
  notedAt?: number;
  offSince: number | undefined;
  goneSince: number | undefined;
}

export class Inventory {
  readonly vCenter: VCenter;
  readonly monitor: WatchMonitor;
  /** Our own tasks that remove disks. */
  readonly removals = new Set<string>();
  readonly #closing = new AbortController();
  readonly #clock: Clock;
  readonly #vms = new Map<string, VmFacts>();
  readonly #hosts = new Map<string, HostFacts>();
  readonly #byKey = new Map<string, VmFacts[]>();
  readonly #traces = new Map<string, Trace>();
  readonly #suspects = new Suspects();
  readonly #timers: NamedTimers;
  /** During a listing: what it has yet to mention. */
  #unlisted: Set<string> | undefined;

  constructor(vCenter: VCenter, clock: Clock, log: Log) {
    this.vCenter = vCenter;
    this.#clock = clock;
    this.#timers = new NamedTimers(clock);
    this.monitor = new WatchMonitor(`vCenter ${vCenter.endpoint}`, this.#timers, log);
    // Each task that is being followed listens.
    setMaxListeners(0, this.closing);
  }

  get closing(): AbortSignal {
    return this.#closing.signal;
  }

  watch(onChange: (vmId?: string) => void): Promise<void> {
    this.monitor.notify = onChange;
    return this.vCenter.watch({
      vm: (id, change) => this.#vmChanged(id, change),
      host: (id, change) => this.#hostChanged(id, change),
      listing: () => (this.#unlisted = new Set([...this.#vms.keys(), ...this.#hosts.keys()])),
      synced: () => this.#synced(),
      caughtUp: () => this.#caughtUp(false),
      broken: (problem) => this.monitor.failed(problem),
    });
  }

  close(): void {
    this.#closing.abort();
    this.#timers.close();
  }

  vms(): IterableIterator<VmFacts> {
    return this.#vms.values();
  }

  /** By BIOS UUID, or by lower-case name or guest host name. */
  find(key: string): readonly VmFacts[] {
    return this.#byKey.get(key) ?? [];
  }

  /** A host that the account can't read is listed with no properties. */
  host(id: string | undefined): HostFacts | undefined {
    const host = this.#hosts.get(id ?? "");
    return host?.connection === undefined ? undefined : host;
  }

  /** Those that vSphere HA has lost, by a listing. */
  async lostHosts(): Promise<HostFacts[]> {
    return lostAmong((await this.vCenter.listAll()).hosts);
  }

  /** The hosts that HA may have taken a VM from. There may be more, unless something has looked since it went off. */
  suspectsOf({ id, vettedBy }: Trace): { hosts: string[]; complete: boolean } {
    const complete = vettedBy === "listing" || (vettedBy === "watch" && this.monitor.outage === undefined);
    return { hosts: this.#suspects.of(id), complete };
  }

  reading(vm: VmFacts): VmReading {
    return { vm, host: this.host(vm.host), tasks: [] };
  }

  trace(id: string): Trace | undefined {
    return this.#traces.get(id);
  }

  /**
   * Anything but a clean "off", another host or another boot starts the settle time again. `askedAt` is when a read
   * left: its slow "off" does not undo what was heard meanwhile.
   */
  note(id: string, reading: VmReading, askedAt = Infinity): Trace {
    const { vm } = reading;
    const before = this.#traces.get(id);
    const off = looksOff(reading);
    if (off && before && before.offSince === undefined && (before.notedAt ?? -Infinity) > askedAt) return before;

    const notedAt = this.#clock.now();
    const down = vm.power === undefined ? before?.down : vm.power === "poweredOff" || vm.connection === "disconnected";
    // A running VM may have no boot time, and a start must still change the incarnation.
    const started = before?.down && !down ? `seen ${new Date(this.#clock.wall()).toISOString()}` : undefined;
    const boot = vm.bootTime ?? started ?? before?.boot;
    const unchanged = before?.vmId === vm.id && before.host === vm.host && before.boot === boot;
    const offSince = off ? ((unchanged ? before.offSince : undefined) ?? notedAt) : undefined;
    // vCenter may show the host that HA has moved a VM to before it shows that the VM is off there.
    const strayed = before?.ranOn && before.boot === boot && !hasLetGo(this.host(before.ranOn));
    const ranOn = mayRun(vm) && !strayed ? vm.host : before?.ranOn;
    // The disks' locks let a VM start only if it runs nowhere else.
    if (mayRun(vm) && before?.boot !== boot) this.#suspects.clear(id);
    const vettedBy = unchanged && !mayRun(vm) ? before.vettedBy : undefined;
    const trace = {
      id,
      vmId: vm.id,
      host: vm.host,
      ranOn,
      boot,
      down,
      vettedBy,
      notedAt,
      offSince,
      goneSince: undefined,
    };
    this.#traces.set(id, trace);
    return trace;
  }

  /**
   * R2: the record may be by a replica that saw the VM move, or start, while our own watch was behind. Within one boot
   * nothing shows which of the two is newer, so we follow whichever host has not let go. If neither has, ours stays.
   */
  async heed(id: string, { ranOn, boot }: Pick<Memory, "ranOn" | "boot">, fresh: boolean): Promise<void> {
    const trace = this.#traces.get(id);
    if (!trace || !ranOn || trace.ranOn === undefined || Date.parse(trace.boot ?? "") > Date.parse(boot ?? "")) return;
    const agrees = trace.ranOn === null ? trace.host === ranOn && trace.boot === boot : trace.ranOn === ranOn;
    const runsInCache = !fresh && trace.offSince === undefined && trace.goneSince === undefined;
    if (agrees || runsInCache) return;
    const holds = async (host: string | null | undefined): Promise<boolean> =>
      host ? !hasLetGo(fresh ? await this.vCenter.readHost(host) : this.host(host)) : false;
    const [recorded, own] = await Promise.all([holds(ranOn), holds(trace.ranOn)]);
    if (recorded && !own) (this.#traces.get(id) ?? trace).ranOn = ranOn;
  }

  noteGone(id: string, { vmId, host, ranOn, boot }: Pick<Trace, "vmId" | "host" | "ranOn" | "boot">): Trace {
    const before = this.#traces.get(id);
    if (before?.goneSince !== undefined) return before;
    const trace = { id, vmId, host: ranOn ?? host, ranOn, boot, offSince: undefined, goneSince: this.#clock.now() };
    this.#traces.set(id, trace);
    this.#timers.start(`forget/${id}`, FORGET_AFTER_MS, () => {
      if (this.#traces.get(id)?.goneSince === undefined) return;
      this.#traces.delete(id);
      this.#suspects.clear(id);
    });
    return trace;
  }

  #vmChanged(vmId: string, change: Partial<VmFacts> | undefined): void {
    const before = this.#vms.get(vmId);
    const base = this.#unlisted?.delete(vmId) ? undefined : before;
    let now = change && { id: vmId, name: vmId, ...base, ...change };
    // A VM that turns inaccessible loses its UUIDs, and must not vanish with them.
    if (now && !now.uuid) now = { ...now, uuid: before?.uuid, instanceUuid: before?.instanceUuid, disks: undefined };
    if (now) this.#vms.set(vmId, now);
    else this.#vms.delete(vmId);

    const [oldKeys, newKeys] = [keysOf(before), keysOf(now)];
    for (const key of new Set([...oldKeys, ...newKeys])) {
      const group = this.find(key).filter((vm) => vm.id !== vmId);
      if (now && newKeys.includes(key)) group.push(now);
      if (group.length > 0) this.#byKey.set(key, group);
      else this.#byKey.delete(key);
    }

    const [oldId, newId] = [before && idOf(before), now && idOf(now)];
    const oldTrace = oldId !== newId ? this.#traces.get(oldId ?? "") : undefined;
    if (oldId && oldTrace?.vmId === vmId) this.noteGone(oldId, oldTrace);
    if (newId && now) this.note(newId, this.reading(now));
    if (oldId && oldId !== newId) this.#suspects.changed(oldId, before, undefined);
    if (newId) this.#suspects.changed(newId, oldId === newId ? before : undefined, now);
    if (this.#unlisted) return;
    for (const id of new Set([oldId, newId])) if (id) this.monitor.notify(id);
    const twinLeft = !now && this.find(before?.uuid ?? "").length > 0;
    const newcomer = now && (oldId !== newId || before?.template !== now.template);
    if (newcomer || twinLeft) this.monitor.notifyAllSoon();
  }

  #hostChanged(id: string, change: Partial<HostFacts> | undefined): void {
    const before = this.#hosts.get(id);
    const base = this.#unlisted?.delete(id) ? undefined : before;
    const now = change && { id, name: id, ...base, ...change };
    if (now) this.#hosts.set(id, now);
    else this.#hosts.delete(id);
    if (this.#unlisted || (before?.connection === now?.connection && before?.haState === now?.haState)) return;
    for (const vm of this.#vms.values())
      if (vm.host === id || this.trace(idOf(vm) ?? "")?.ranOn === id) this.#vmChanged(vm.id, {});
  }

  #synced(): void {
    for (const id of this.#unlisted ?? []) {
      if (this.#vms.has(id)) this.#vmChanged(id, undefined);
      else this.#hostChanged(id, undefined);
    }
    this.#unlisted = undefined;
    // A VM may have been listed before its host.
    for (const vm of this.#vms.values()) if (vm.uuid) this.note(idOf(vm) ?? "", this.reading(vm));
    this.#caughtUp(true);
    this.monitor.synced(true);
  }

  #caughtUp(afterGap: boolean): void {
    if (this.#unlisted) return;
    const hosts = {
      lost: lostAmong(this.#hosts.values()),
      hasLetGo: (host: string): boolean => hasLetGo(this.host(host)),
      vmsOn: (host: string): string[] => [...this.vms()].flatMap((vm) => (vm.host === host && idOf(vm)) || []),
    };
    const { wentOff, released } = this.#suspects.caughtUp(hosts, afterGap);
    for (const id of wentOff) {
      const trace = this.trace(id);
      if (trace) trace.vettedBy = "watch";
    }
    for (const id of released) {
      const trace = this.trace(id);
      // A host that is back may yet show the guest that it has run all along.
      if (trace?.ranOn && trace.offSince !== undefined) trace.offSince = this.#clock.now();
      this.monitor.notify(id);
    }
  }
}

function keysOf(vm: VmFacts | undefined): string[] {
  return vm && !vm.template ? [...(vm.uuid ? [vm.uuid] : []), ...namesOf(vm)] : [];
}
