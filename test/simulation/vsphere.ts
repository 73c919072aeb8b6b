/** vCenter, its hosts, HA and the CSI driver. vCenter's account of a VM moves only while it can reach the VM's host. */
import type { Detach } from "./checks.ts";
import type { Process } from "./kernel.ts";
import { Server } from "./network.ts";
import { flatTable } from "./table.ts";
import { type Guest, type Host, type Infra, type Machine, sweptName } from "./truth.ts";
import type { Universe } from "./universe.ts";
import { Tasks } from "./vsphere-tasks.ts";
import { fcdIdOf, VSPHERE_CLIENT, vSphereProvider } from "./vsphere-port.ts";

export type TaskKind = "powerOn" | "powerOff" | "migrate" | "reconfigure" | "destroy";

/** A VM as vCenter shows it. `name` is its managed object reference. */
export interface VmRow {
  name: string;
  uid: string;
  version: string;
  machine: Machine;
  power: "poweredOn" | "poweredOff" | "suspended";
  host: Host;
  connection: "connected" | "disconnected" | "inaccessible";
  disks: readonly string[];
  changeVersion: number;
  bootedAt: number | undefined;
  /** The one task that runs on it. */
  task: TaskKind | undefined;
  /** The bridge's tasks that have yet to start. Anyone else's may overtake them. */
  queued: readonly TaskKind[];
  failingOver: boolean;
  /** The account has lost its permission on it. */
  hidden: boolean;
}

const isUp = (host: Host) => host.powered && host.linked;
/** A power-on shows as a task from the start, but as `poweredOn` only when the task ends. */
const POWER_ON_MS = 2500;
/** Until then the first disks are attached, at once, for a history begins with a cluster that is up. */
const FOUNDING_MS = 12_000;

export class VSphere implements Infra {
  readonly driver = "csi.vsphere.vmware.com";
  readonly hosts = ["host-a", "host-b", "host-c"].map((name): Host => ({ name, powered: true, linked: true }));
  readonly server: Server;
  readonly tasks: Tasks;
  readonly vms = flatTable<VmRow>();
  readonly hostStates = flatTable<{
    name: string;
    uid: string;
    version: string;
    responding: boolean;
    down?: boolean;
    /** HA has called it down, and now hears it through a datastore. */
    isolated?: boolean;
  }>();
  /** From now on a task may take minutes. */
  slowTasks = false;
  readonly #universe: Universe;
  readonly #startedAt = new Map<Machine, number>();
  readonly #endedAt = new Map<Machine, number>();
  readonly #refs = new Map<Machine, string>();
  /** The lost host of each VM that HA has registered elsewhere, and that vCenter has not shown running since. */
  readonly #leftOn = new Map<Machine, Host>();
  /** The same once it has run again, and since when. */
  readonly #restarts = new Map<Machine, { left: Host; at: number }>();
  readonly #hidesUntil = new Map<Machine, number>();

  constructor(universe: Universe) {
    this.#universe = universe;
    this.tasks = new Tasks(universe, this);
    this.server = new Server(universe, VSPHERE_CLIENT);
    for (const { name } of this.hosts) this.hostStates.put({ name, uid: name, version: "", responding: true });
  }

  providerFor = (process: Process) => vSphereProvider(this.#universe, this, process);
  providerId = (machine: Machine) => `vsphere://${machine.uuid}`;
  csiNodeId = (machine: Machine) => machine.uuid;
  handleOf = fcdIdOf;
  isBusy = (machine: Machine) => this.rowOf(machine)?.task !== undefined;
  startedAt = (machine: Machine) => this.#startedAt.get(machine) ?? -Infinity;
  nameIsFree = () => false;
  rowOf = (machine: Machine) => this.vms.get(this.#refs.get(machine)!);
  machineAt = (ref: string) => this.#refs.keys().find((each) => this.#refs.get(each) === ref)!;
  holds = (machine: Machine, handle: string) => this.rowOf(machine)?.disks.includes(handle) ?? false;
  /** HA has restarted what it could by then, and vCenter has no way to declare a host fenced. */
  declareFenced() {}

  seemsGone(machine: Machine) {
    const row = this.rowOf(machine);
    return !row || row.connection === "inaccessible";
  }

  provable(machine: Machine) {
    const row = this.rowOf(machine);
    const left = this.#leftOn.get(machine) ?? this.#leftUnseen(machine);
    const { haRegisters, volumes } = this.#universe.setup;
    // An opaque handle may be a file volume's, which no lock guards.
    const trusted = haRegisters === "trusted" && !volumes.includes("o");
    if (left && !isUp(left) && (!row || !trusted)) return false;
    if (!trusted && this.hostStates.all().some(({ down }) => down) && this.#stoppedUnseen(machine)) return false;
    return row ? isUp(row.host) && row.power === "poweredOff" : this.hosts.every(isUp);
  }

  /** Before the bridge first looked, or while it was hindered, so that HA could have taken it from any host. */
  #stoppedUnseen(machine: Machine) {
    const memory = this.#memoryOf(machine) ?? "";
    const hindered = this.#universe.hinderedUntil > (this.#endedAt.get(machine) ?? Infinity);
    return memory.includes('"unseen"') || (hindered && memory.includes('"ranOn"'));
  }

  /** A restart that came and went while the bridge was hindered looks like none. */
  #leftUnseen(machine: Machine) {
    const { left, at = Infinity } = this.#restarts.get(machine) ?? {};
    return left && this.#universe.hinderedUntil > at && this.#lastRanOn(machine, left) ? left : undefined;
  }

  #memoryOf = (machine: Machine): string | undefined =>
    this.#universe.api.nodevms.get(machine.node ?? sweptName(machine))?.status.vm?.memory;
  #lastRanOn = (machine: Machine, host: Host) => this.#memoryOf(machine)?.includes(`"ranOn":"${host.name}"`);

  machineOf(vmId: string) {
    return this.#universe.machines.find(({ uuid }) => vmId.includes(uuid));
  }

  #set(machine: Machine, fields: Partial<VmRow>) {
    this.vms.change(this.#refs.get(machine)!, fields);
  }

  enqueue(machine: Machine, task: TaskKind) {
    this.#set(machine, { queued: [...this.rowOf(machine)!.queued, task] });
    return () => {
      const queued = this.rowOf(machine)?.queued ?? [];
      this.#set(machine, { queued: queued.toSpliced(queued.indexOf(task), 1) });
    };
  }

  reconfigureMs(longestMs: number) {
    const { dice, kernel } = this.#universe;
    if (kernel.now < FOUNDING_MS) return dice.between(50, 900);
    return this.slowTasks && dice.chance(0.4) ? dice.between(4000, longestMs) : dice.between(3000, 5000);
  }

  /**
   * False if the VM is busy or out of reach, or else a function that cancels the task unless it has taken effect.
   * `finish` is told whether the host stayed in reach, and `ended` when vCenter shows the end.
   */
  runTask(machine: Machine, task: TaskKind, ms: number, finish: (reached: boolean) => void, ended = () => {}) {
    const row = this.rowOf(machine);
    if (!row || row.task || row.connection !== "connected" || !isUp(row.host)) return false;
    this.#set(machine, { task });
    const { kernel } = this.#universe;
    const end = () => {
      // vCenter hears nothing of the task until the host is back, or it has given the host up.
      if (!isUp(row.host) && this.hostStates.get(row.host.name)!.responding) return void kernel.after(1000, end);
      this.#publish(machine);
      this.#set(machine, { task: undefined });
      ended();
    };
    const timer = kernel.after(Math.ceil(ms), () => {
      timer.run = undefined;
      finish(isUp(row.host) && this.rowOf(machine)?.host === row.host);
      end();
    });
    return () => {
      if (!timer.run || !isUp(row.host)) return false;
      timer.run = undefined;
      end();
      return true;
    };
  }

  #publish(machine: Machine) {
    const row = this.rowOf(machine);
    if (!row || !isUp(row.host)) return;
    const guest = machine.guests.find(({ host }) => host === row.host);
    const left = this.#leftOn.get(machine);
    if (guest && left) {
      this.#leftOn.delete(machine);
      this.#restarts.set(machine, { left, at: this.#universe.kernel.now });
    }
    const power = !guest ? "poweredOff" : guest.paused ? "suspended" : "poweredOn";
    this.#set(machine, { power, bootedAt: guest && Math.max(0, guest.since) });
  }

  create(machine: Machine, extras: string[], off: boolean) {
    const name = `vm-${1001 + this.#refs.size}`;
    const host = this.#universe.dice.pick(this.hosts.filter(isUp)) ?? this.hosts[0];
    this.#refs.set(machine, name);
    const state = {
      power: "poweredOff",
      connection: "connected",
      bootedAt: undefined,
      task: undefined,
      queued: [],
    } as const;
    const parts = { machine, host, disks: [`${machine.name}-boot`, ...extras], changeVersion: 1 };
    this.vms.put({ name, uid: name, version: "", ...state, ...parts, failingOver: false, hidden: false });
    if (!off) this.#universe.kernel.after(1, () => this.start(machine));
  }

  /** A running VM's host holds the locks of its disks. */
  #isLocked = (machine: Machine, handle: string) =>
    this.#universe.guests().some((guest) => guest.machine !== machine && guest.disks.has(handle));

  #boot(machine: Machine) {
    const { host, disks } = this.rowOf(machine)!;
    if (machine.guests.length > 0 || disks.some((handle) => this.#isLocked(machine, handle))) return;
    this.#startedAt.set(machine, this.#universe.kernel.now);
    this.#universe.boot(machine, host, [...disks]);
  }

  start(machine: Machine, finish: (reached: boolean) => void = () => {}, ended?: () => void) {
    const begun = this.runTask(machine, "powerOn", this.#universe.dice.between(200, POWER_ON_MS), finish, ended);
    if (begun) this.#boot(machine);
    return begun;
  }

  stop(machine: Machine, finish: (reached: boolean) => void = () => {}, ended?: () => void) {
    return this.runTask(
      machine,
      "powerOff",
      this.#universe.dice.between(100, 2000),
      (reached) => {
        if (reached) this.crash(machine);
        finish(reached);
      },
      ended,
    );
  }

  crash(machine: Machine) {
    for (const guest of machine.guests) this.#universe.halt(guest);
  }

  guestEnded({ machine }: Guest) {
    this.#endedAt.set(machine, this.#universe.kernel.now);
    this.#universe.kernel.after(this.#universe.dice.between(10, 1000), () => this.#publish(machine));
  }

  destroy(machine: Machine) {
    this.runTask(
      machine,
      "destroy",
      this.#universe.dice.between(200, 3000),
      (reached) => reached && this.vanish(machine),
    );
  }

  vanish(machine: Machine) {
    this.crash(machine);
    Object.assign(machine, { exists: false, vanishedAt: this.#universe.kernel.now });
    this.vms.remove(this.#refs.get(machine)!);
  }

  migrate(machine: Machine, ms: number) {
    const host = this.#universe.dice.pick(this.hosts.filter((each) => each !== this.rowOf(machine)?.host));
    this.runTask(machine, "migrate", ms, (reached) => {
      if (!reached || !isUp(host)) return;
      this.#universe.reach("event: a VM moved to another host", machine.name);
      for (const guest of machine.guests) guest.host = host;
      this.#set(machine, { host });
    });
  }

  pause(machine: Machine, paused: boolean) {
    for (const guest of machine.guests) if (!paused || isUp(guest.host)) guest.paused = paused;
    this.#publish(machine);
  }

  /** The account loses its permission on the VM, or vCenter can't read the VM's files. */
  obscure(machine: Machine, ms: number) {
    const universe = this.#universe;
    const hides = universe.dice.chance(0.5);
    this.#hidesUntil.set(machine, universe.kernel.now + ms);
    this.#set(machine, hides ? { hidden: true } : { connection: "inaccessible" });
    universe.forAWhile(ms, () => {
      const row = this.rowOf(machine);
      if (!row || this.#hidesUntil.get(machine)! > universe.kernel.now) return;
      const { responding } = this.hostStates.get(row.host.name)!;
      this.#set(machine, { hidden: false, connection: responding ? "connected" : "disconnected" });
    });
  }

  hostChanged(host: Host) {
    const { kernel, dice } = this.#universe;
    const machines = () => this.vms.all().flatMap((row) => (row.host === host ? [row.machine] : []));
    const show = (responding: boolean) => {
      if (responding !== isUp(host)) return;
      if (responding) this.#reclaim(host);
      for (const machine of machines()) {
        this.#publish(machine);
        this.#set(machine, { connection: responding ? "connected" : "disconnected" });
      }
      this.hostStates.change(host.name, { responding, ...(responding && { down: undefined, isolated: undefined }) });
    };
    if (isUp(host)) return show(true);
    kernel.after(dice.between(5000, 60_000), () => show(false));
    const { haRegisters } = this.#universe.setup;
    if (haRegisters === "doubted" || (haRegisters && !host.powered))
      return void kernel.after(dice.between(15_000, 18_000), () => this.#registerElsewhere(host));
    if (host.powered || dice.chance(0.4)) return;
    for (const machine of machines()) {
      if (this.rowOf(machine)!.power === "poweredOn")
        kernel.after(dice.between(15_000, 40_000), () => this.#failOver(machine, host));
    }
  }

  /** HA registers the VM on another host, where it is off for a moment, and starts it with the same disks. */
  #failOver(machine: Machine, from: Host) {
    const universe = this.#universe;
    const host = universe.dice.pick(this.hosts.filter(isUp));
    if (from.powered || !host || this.rowOf(machine)?.host !== from) return;
    universe.reach("event: HA restarted a VM", machine.name);
    // Should the start fail, HA has only registered it.
    this.#leftOn.set(machine, from);
    this.#set(machine, { host, connection: "connected", power: "poweredOff", failingOver: true });
    universe.forAWhile(universe.dice.between(500, 20_000), () => {
      this.start(machine);
      this.#set(machine, { failingOver: false });
    });
  }

  /** HA calls the host down, though with `doubted` it may only be cut off, and restarts none of its VMs. */
  #registerElsewhere(from: Host) {
    const universe = this.#universe;
    const host = universe.dice.pick(this.hosts.filter(isUp));
    if (isUp(from) || !host) return;
    this.hostStates.change(from.name, { down: true, isolated: undefined });
    if (from.powered && universe.dice.chance(0.5))
      universe.kernel.after(universe.dice.between(5000, 90_000), () => this.#hearAgain(from));
    for (const { machine, power, task } of this.vms.all().filter((row) => row.host === from)) {
      if (power !== "poweredOn" || task) continue;
      const live = machine.guests.length > 0;
      universe.reach(`event: HA registered a ${live ? "live" : "dead"} VM elsewhere`, machine.name);
      this.#leftOn.set(machine, from);
      this.#set(machine, { host, connection: "connected", power: "poweredOff", bootedAt: undefined });
    }
  }

  /** A cut-off host gets its storage back before its network. */
  #hearAgain(host: Host) {
    const { down, responding } = this.hostStates.get(host.name)!;
    if (!down || responding || !host.powered) return;
    this.#universe.reach("event: a host that HA called down turned isolated", host.name);
    this.hostStates.change(host.name, { isolated: true });
  }

  /** A host that is back shows the guests that it has run all along. */
  #reclaim(host: Host) {
    for (const [machine, left] of this.#leftOn) {
      if (left !== host) continue;
      this.#leftOn.delete(machine);
      if (!machine.guests.some((guest) => guest.host === host) || !this.rowOf(machine)) continue;
      this.#set(machine, { host });
    }
  }

  /** The end of a reconfigure task. */
  setDisks(machine: Machine, disks: readonly string[], byBridge?: Detach) {
    this.#set(machine, { disks, changeVersion: this.rowOf(machine)!.changeVersion + 1 });
    for (const guest of machine.guests) {
      for (const handle of guest.disks) if (!disks.includes(handle)) this.#universe.pull(guest, handle, byBridge);
      for (const handle of disks) guest.disks.add(handle);
    }
  }

  #reconfigure(machine: Machine, handle: string, wanted: boolean) {
    if (this.holds(machine, handle) === wanted) return true;
    const late = this.#universe.checks.isLandingLate(machine, handle);
    this.runTask(machine, "reconfigure", this.reconfigureMs(60_000), (reached) => {
      if (!reached || (wanted && this.#isLocked(machine, handle))) return;
      if (wanted) this.#universe.outstanding.attaching(machine, handle);
      if (wanted && late) this.#universe.checks.landedLate(machine, handle);
      const others = this.rowOf(machine)!.disks.filter((each) => each !== handle);
      this.setDisks(machine, wanted ? [...others, handle] : others);
    });
    return false;
  }

  attach = (machine: Machine, handle: string) => this.#reconfigure(machine, handle, true);
  detach = (machine: Machine, handle: string) => this.#reconfigure(machine, handle, false);
}
