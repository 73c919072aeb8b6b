/**
 * What this process has seen of each VM's boots, from the watch, from fresh reads and from stored memory. The proof
 * that qemu ended shows only briefly, on a pod that is about to be deleted, so it is kept the moment it is seen.
 */
import { isNewer } from "../../src/kube/store.ts";
import type { Clock } from "../../src/support/clock.ts";
import type { Boot, Process } from "./boots.ts";
import { belongsTo, ENDED_KEPT, isOver, lastThatRan, markUnused, noteUse, processOf } from "./boots.ts";
import { restsOnFence } from "./fences.ts";
import { HostHistory } from "./host-history.ts";
import { UID } from "./identity.ts";
import type { Memory } from "./memory.ts";
import { isFinal, type Launcher, type RunStrategy, type Vm, type Vmi } from "./model.ts";
import { type Carried, carriedAfter, isToldToStop } from "./next-start.ts";

interface VmHistory {
  boots: Boot[];
  /** The newest state that we have seen of the VM of this name. */
  vm?: { uid: string; version: string; runStrategy: RunStrategy | undefined; carried: Carried | undefined; at: number };
  /** It holds orders from before a restore of etcd, which later resourceVersions may be below. */
  rewound?: true;
  touchedAt: number;
}

/** KubeVirt gives a launcher pod this much longer than its VMI. */
const LAUNCHER_EXTRA_GRACE_SECONDS = 30;

export class BootHistory {
  readonly hosts: HostHistory;
  readonly #clock: Clock;
  readonly #entries = new Map<string, VmHistory>();
  #epoch = 0;

  constructor(clock: Clock, trustHostTaint: boolean) {
    this.#clock = clock;
    this.hosts = new HostHistory(clock, trustHostTaint, () => this.#invalidateScans());
  }

  /** It changes when what a scan of the hosts showed may have been wrong. */
  get epoch(): number {
    return this.#epoch;
  }

  /** Oldest first. With an owner: that VM's boots, and those of this name whose owner we don't know. */
  boots(name: string, owner?: string): Boot[] {
    const all = this.#entries.get(name)?.boots ?? [];
    return all.filter((boot) => owner === undefined || boot.owner === undefined || belongsTo(boot, owner));
  }

  vm(name: string): VmHistory["vm"] {
    return this.#entries.get(name)?.vm;
  }

  /** Whether this process itself has seen the VM here, as opposed to being told of it by a memory. */
  hasSeen(name: string, uid: string): boolean {
    return this.vm(name)?.uid === uid || this.boots(name).some((boot) => boot.owner === uid && boot.version);
  }

  /** The VMs that may still have a process on this host. */
  unprovenOn(host: string): { name: string; uid: string }[] {
    const open = (process: Process): boolean => process.host === host && (!process.ended || restsOnFence(process));
    return [...this.#entries].flatMap(([name, { boots }]) =>
      boots.flatMap(({ owner: uid, processes }) => (uid !== undefined && processes.some(open) ? [{ name, uid }] : [])),
    );
  }

  noteVm(vm: Vm): void {
    const { name, uid, version, runStrategy } = vm;
    const entry = this.#entry(name);
    if (entry.vm && !isNewer(version, entry.vm.version)) return;
    const earlier = entry.vm?.uid === uid ? entry.vm : undefined;
    const newest = entry.boots.at(-1);
    if (newest && isToldToStop(vm)) newest.cancelled = false;
    const carried = carriedAfter(earlier?.carried, vm);
    const lastStrategy = runStrategy === "Halted" ? earlier?.runStrategy : runStrategy;
    entry.vm = { uid, version, runStrategy: lastStrategy, carried, at: this.#clock.now() };
  }

  /** Only for this very state of the VM: a later one may owe its shorter list to an instance that was not read. */
  carried({ name, version }: Vm): Carried | undefined {
    const known = this.vm(name);
    return known?.version === version ? known.carried : undefined;
  }

  /** KubeVirt has shown that it builds instances from this state of the VM, or a later one. */
  noteSynced(vm: Vm): void {
    const known = this.vm(vm.name);
    if (known?.version === vm.version) known.carried = carriedAfter({ generation: vm.generation, claims: [] }, vm);
  }

  noteVmi(vmi: Vmi): void {
    const boot = this.#boot(vmi.name, vmi.uid);
    if (boot.version !== undefined && !isNewer(vmi.version, boot.version)) return;
    boot.version = vmi.version;
    boot.owner ??= vmi.owner;
    if (boot.owner !== vmi.owner) boot.adopter = vmi.owner;
    boot.host = vmi.host ?? boot.host;
    boot.moved = vmi.moved || undefined;
    if (isFinal(vmi)) boot.finished = true;
    const graceSeconds = vmi.graceSeconds + LAUNCHER_EXTRA_GRACE_SECONDS;
    for (const { uid, host } of vmi.pods) if (host !== undefined) processOf(boot, { uid, host, graceSeconds });
    if (vmi.host !== undefined) processOf(boot, { uid: "", host: vmi.host, graceSeconds });
    noteUse(boot, vmi);
    if (vmi.deleting || isFinal(vmi)) boot.endingAt ??= this.#clock.now();
    else if (vmi.phase !== "Running") boot.startingAt ??= this.#clock.now();
    if (boot.order !== "0") return;
    this.#place(vmi.name, boot, vmi.version);
    if (this.#entry(vmi.name).rewound) this.#placeLast(vmi.name, boot);
  }

  noteLauncher(pod: Launcher): void {
    const { uid, host, graceSeconds, vmiName, vmiUid, compute, deleting } = pod;
    // A pod that no host has taken has run nothing.
    if (host === undefined || !UID.test(vmiUid)) return;
    const boot = this.#boot(vmiName, vmiUid);
    const process = processOf(boot, { uid, host, graceSeconds });
    if (pod.temporary) return markUnused(process);
    if (pod.pending) process.stage ??= "pending";
    else if (compute !== "lost") process.stage = "started";
    if (process.stage === "started") process.unused = undefined;
    else if (process.unused || (boot.unused && boot.version !== undefined)) return markUnused(process);
    process.graceSeconds = Math.max(process.graceSeconds, graceSeconds);
    if (deleting) process.deletingAt ??= this.#clock.now();
    if (process.shown === "terminated") return;
    process.shown = compute;
    if (compute === "terminated") [process.ended, process.endedAt] = ["terminated", this.#clock.now()];
    else if (compute === "lost") process.missedAt ??= this.#clock.now();
    else process.missedAt = process.ended = undefined;
  }

  noteLauncherGone({ uid, vmiName }: Launcher): void {
    for (const boot of this.boots(vmiName)) {
      // An earlier miss may have been a read that ran ahead of the pod's creation, so the wait starts now.
      for (const process of boot.processes) if (process.uid === uid) process.missedAt = this.#clock.now();
    }
  }

  /** A read that began after we knew `before` has shown this VMI, so it is the newest boot, whatever their versions say. */
  noteNewest({ name, uid }: Vmi, before: readonly Boot[]): void {
    const boots = this.boots(name);
    const index = boots.findIndex((boot) => boot.uid === uid);
    const boot = boots[index];
    if (boot && boots.slice(index + 1).some((each) => before.includes(each))) this.#placeLast(name, boot);
  }

  /**
   * The infra cluster's etcd has been restored, so versions have gone back. The boots stay: a qemu that began after
   * the backup has lost its objects, and may still run.
   */
  rewind(): void {
    for (const entry of this.#entries.values()) {
      entry.rewound = true;
      if (entry.vm) entry.vm = { ...entry.vm, version: "0", carried: undefined };
      for (const boot of entry.boots) {
        if (boot.version !== undefined) boot.version = "0";
        boot.finished = undefined;
        for (const process of boot.processes) process.shown = undefined;
      }
    }
    this.hosts.rewind();
    this.#invalidateScans();
  }

  recall(name: string, owner: string, memory: Memory | undefined): void {
    this.#entry(name);
    for (const stored of memory?.boots ?? []) {
      const boot = this.#boot(name, stored.uid);
      if ((boot.owner ??= owner) !== owner) boot.adopter ??= owner;
      boot.host ??= stored.host;
      boot.finished ??= stored.finished;
      if (boot.version === undefined) boot.moved ??= stored.moved;
      if (boot.version === undefined) boot.unused ??= stored.unused;
      boot.cancelled ??= stored.cancelled;
      for (const { ended, unused, vouched, mark, bootId, ...known } of stored.processes) {
        const process = processOf(boot, known);
        if (process.uid === known.uid) process.bootId ??= bootId;
        const stillThere = process.shown === "notTerminated" && process.missedAt === undefined;
        if (process.uid !== known.uid || stillThere) continue;
        process.ended ??= ended;
        process.vouched ??= vouched;
        process.mark ??= mark;
        if (unused && process.stage !== "started") markUnused(process);
      }
      // Taking the stored order keeps the memory's text the same from one leader to the next.
      if (boot.order !== stored.order && !boot.raised) this.#place(name, boot, stored.order);
    }
  }

  /** Drops the entries of names that no longer exist and that nobody has asked about since `before`. */
  sweep(before: number, exists: (name: string) => boolean): void {
    for (const [name, entry] of this.#entries)
      if (entry.touchedAt < before && !exists(name)) this.#entries.delete(name);
  }

  #entry(name: string): VmHistory {
    const entry = this.#entries.get(name) ?? { boots: [], touchedAt: 0 };
    entry.touchedAt = this.#clock.now();
    this.#entries.set(name, entry);
    return entry;
  }

  #boot(name: string, uid: string): Boot {
    const entry = this.#entry(name);
    let boot = entry.boots.find((each) => each.uid === uid);
    if (!boot) {
      boot = { uid, order: "0", processes: [] };
      const ran = lastThatRan(entry.boots);
      const surplus = entry.boots.filter((each) => isOver(each) && each !== ran).slice(0, -ENDED_KEPT);
      entry.boots = [boot, ...entry.boots.filter((each) => !surplus.includes(each))];
    }
    return boot;
  }

  #invalidateScans(): void {
    this.#epoch++;
    for (const { boots } of this.#entries.values()) for (const boot of boots) boot.vetted = undefined;
  }

  #placeLast(name: string, boot: Boot): void {
    const entry = this.#entry(name);
    const last = entry.boots.at(-1);
    if (!last || last === boot) return;
    entry.rewound = boot.raised = true;
    this.#place(name, boot, String(BigInt(last.order) + 1n));
  }

  #place(name: string, boot: Boot, order: string): void {
    boot.order = order;
    this.#entry(name).boots.sort((a, b) => Number(isNewer(a.order, b.order)) - Number(isNewer(b.order, a.order)));
  }
}
