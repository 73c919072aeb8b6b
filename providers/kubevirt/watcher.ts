/** Turns changes in the caches into boot history, and into notifications for the controller. */
import { isDeepStrictEqual } from "node:util";
import type { Versioned } from "../../src/kube/store.ts";
import { WatchMonitor } from "../../src/provider/watch-health.ts";
import type { Clock } from "../../src/support/clock.ts";
import type { Log } from "../../src/support/log.ts";
import { NamedTimers } from "../../src/support/timers.ts";
import { idOf, type Key, keysOf, type Machine, machineOf } from "./identity.ts";
import type { BootHistory } from "./boot-history.ts";
import type { Host, Launcher, Vm, Vmi } from "./model.ts";
import { INFRA_CLUSTER, type Port, type WatchHealth } from "./port.ts";

const FORGET_AFTER_MS = 600_000;

export class Watcher {
  readonly monitor: WatchMonitor;
  /** Cached launcher pods by their VMI's name. */
  readonly launchers: (name: string) => readonly Launcher[];
  readonly #port: Port;
  readonly #history: BootHistory;
  readonly #clock: Clock;
  readonly #vmsByKey: (key: string) => readonly Vm[];
  readonly #vmisByKey: (key: string) => readonly Vmi[];
  /** The hosts whose heartbeat each VM's verdict waits for. */
  readonly #waiting = new Map<string, readonly string[]>();
  readonly #timers: NamedTimers;
  #health: WatchHealth | undefined;

  constructor(port: Port, history: BootHistory, clock: Clock, log: Log) {
    this.#port = port;
    this.#history = history;
    this.#clock = clock;
    this.#timers = new NamedTimers(clock);
    this.monitor = new WatchMonitor(INFRA_CLUSTER, this.#timers, log);
    const { vms, vmis, launchers, hosts } = port.caches;
    const keys = (object: Vm | Vmi): Key[] => keysOf(machineOf(object)).filter((key) => !key.startsWith("name:"));
    this.#vmsByKey = vms.index(keys);
    this.#vmisByKey = vmis.index(keys);
    this.launchers = launchers.index((pod) => [pod.vmiName]);
    vms.onChange((now, before) => this.#machineChanged(now, before));
    vmis.onChange((now, before) => this.#machineChanged(now, before));
    launchers.onChange((now, before) => this.#launcherChanged(now, before));
    hosts.onChange((now, before) => this.#hostChanged(now, before));
    for (const store of [vms, vmis, launchers, hosts]) store.onRelisting(() => store.relisting && history.rewind());
  }

  /** The caches are being kept up to date at this moment. */
  get current(): boolean {
    const { vms, vmis, launchers, hosts } = this.#port.caches;
    const relisting = vms.relisting || vmis.relisting || launchers.relisting || (hosts.relisting && this.seesHosts);
    return this.#health !== undefined && this.#health.error === undefined && !relisting;
  }

  get seesHosts(): boolean {
    return this.#health?.hosts === true;
  }

  start(onChange: (vmId?: string) => void): Promise<void> {
    this.monitor.notify = onChange;
    this.#sweepLater();
    return this.#port.watch((health) => this.#healthChanged(health));
  }

  close(): void {
    this.#timers.close();
  }

  /** Every cached VM that the key fits, VMs before VMIs. */
  find(key: Key): Machine[] {
    const { vms, vmis } = this.#port.caches;
    const name = key.startsWith("name:") ? key.slice("name:".length) : undefined;
    const found =
      name === undefined ? [...this.#vmsByKey(key), ...this.#vmisByKey(key)] : [vms.get(name), vmis.get(name)];
    return found
      .filter((object) => object !== undefined)
      .map((object) => {
        // Labels are the VM's, whichever of the two was found.
        const vm = vms.get(object.name);
        const machine = machineOf(object);
        return vm?.uid === machine.uid ? { ...machine, selected: vm.selected } : machine;
      });
  }

  awaitHeartbeat(vmId: string, hosts: readonly string[] | undefined): void {
    if (hosts) this.#waiting.set(vmId, hosts);
    else this.#waiting.delete(vmId);
  }

  /** Throws while the caches can't be used. */
  assertUsable(): void {
    if (this.monitor.outage !== undefined) throw new Error(this.monitor.outage);
  }

  #machineChanged(now: Vm | Vmi | undefined, before: Vm | Vmi | undefined): void {
    if (now && "owner" in now) this.#history.noteVmi(now);
    else if (now) this.#history.noteVm(now);
    if (!this.#health || same(now, before)) return;
    const [is, was] = [now && machineOf(now), before && machineOf(before)];
    for (const id of new Set([is, was].flatMap((machine) => (machine ? [idOf(machine)] : [])))) this.monitor.notify(id);
    if (isDeepStrictEqual(is, was)) return;

    const object = now ?? before;
    const vm = object && "owner" in object ? this.#port.caches.vms.get(object.name) : undefined;
    const newcomer = is && !(vm?.uid === is.uid && vm.firmwareUuid === is.firmwareUuid);
    const twinLeft = was && keysOf(was).some((key) => this.find(key).some(({ uid }) => uid !== was.uid));
    if (newcomer || twinLeft) this.monitor.notifyAllSoon();
  }

  #launcherChanged(now: Launcher | undefined, before: Launcher | undefined): void {
    if (now) this.#history.noteLauncher(now);
    if (before && before.uid !== now?.uid) this.#history.noteLauncherGone(before);
    const pod = now ?? before;
    if (!pod || !this.#health || same(now, before)) return;
    const name = pod.vmiName;
    const uid = this.#history.boots(name).find((boot) => boot.uid === pod.vmiUid)?.owner ?? this.#history.vm(name)?.uid;
    if (uid !== undefined) this.monitor.notify(idOf({ name, uid }));
  }

  #hostChanged(now: Host | undefined, before: Host | undefined): void {
    const name = now?.name ?? before?.name ?? "";
    if (now) this.#history.hosts.note(now);
    else this.#history.hosts.forget(name);
    if (!this.#health || same(now, before)) return;
    const ids = new Set([...this.#waiting].filter(([, hosts]) => hosts.includes(name)).map(([id]) => id));
    for (const id of ids) this.#waiting.delete(id);
    // R10: a mere heartbeat matters when it comes from a host that is taken for dead.
    const doubted = now !== undefined && (!now.ready || now.declaredFenced || now.outOfService);
    if (doubted || !same(now && { ...now, heartbeat: "" }, before && { ...before, heartbeat: "" })) {
      for (const machine of this.#history.unprovenOn(name)) ids.add(idOf(machine));
    }
    for (const id of ids) this.monitor.notify(id);
  }

  #healthChanged(health: WatchHealth): void {
    const hostsChanged = this.#health?.hosts !== health.hosts;
    this.#health = health;
    if (health.error === undefined) this.monitor.synced(hostsChanged);
    else this.monitor.failed(health.error, health.slow);
  }

  #sweepLater(): void {
    this.#timers.start("sweep", FORGET_AFTER_MS, () => {
      const before = this.#clock.now() - FORGET_AFTER_MS;
      const { vms, vmis } = this.#port.caches;
      this.#history.sweep(before, (name) => Boolean(vms.get(name) ?? vmis.get(name) ?? this.launchers(name)[0]));
      this.#sweepLater();
    });
  }
}

function same<T extends Versioned>(a: T | undefined, b: T | undefined): boolean {
  return a !== undefined && b !== undefined && isDeepStrictEqual({ ...a, version: "" }, { ...b, version: "" });
}
