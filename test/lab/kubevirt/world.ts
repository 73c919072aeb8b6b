import { EventEmitter } from "node:events";
import type { KubeClient } from "../../../src/kube/client.ts";
import type { Physics } from "../infra.ts";
import { Delays, DELAYS_MS } from "./delays.ts";
import { HostTruth } from "./host-truth.ts";
import { CREATED_BY, DOMAIN, NAMESPACE, NODES, Objects, PODS, VMIS, VMS } from "./objects.ts";

/** The releases of the KubeVirt CSI driver that detach differently, and Harvester's driver. */
export type DriverAge = "before-2024-08" | "2024-08" | "2025-03" | "2026-06" | "harvester";

/** What a real cluster sets once for all its VMs. Here each VM has its own, so that scenarios can share a cluster. */
export interface Variant {
  /** Set it with `infra.tenant`. */
  namespace: string;
  /** `running` is the older boolean field, set to true. */
  runStrategy: "Always" | "RerunOnFailure" | "Once" | "Manual" | "running";
  hotplug: "legacy" | "declarative";
  driverAge: DriverAge;
  /** KubeVirt up to 1.5: no firmware UUID in the spec, and each VMI gets one derived from the name. */
  derivedUuid: boolean;
  labels: Record<string, string>;
  evictionStrategy: "None" | "LiveMigrate" | "External";
  /** How `kill` keeps off a VM that KubeVirt would restart: it crashes and no host has room, or it is stopped. */
  killedBy: "crash" | "stop";
  delaysMs: Partial<typeof DELAYS_MS>;
}

export const DEFAULT_HOST = "host-shared";
export const SPARE_HOST = "host-spare";

/** One VMI's qemu. It lives on when its API objects are force-deleted. */
export interface Guest {
  vm: string;
  vmiUid: string;
  podUid: string;
  host: string;
  state: "running" | "frozen" | "off";
  end?: "shutdown" | "crashed" | "destroyed" | "host lost power";
  failsProbe?: boolean;
  disks: string[];
}

export interface Migration {
  uid: string;
  vmiUid: string;
  targetUid?: string;
}

/** The infra cluster's API objects, and what really runs on its hosts. */
export class World {
  readonly client: KubeClient;
  readonly signal: AbortSignal;
  readonly hostTruth = new HostTruth();
  readonly vms: Objects;
  readonly vmis: Objects;
  readonly pods: Objects;
  readonly hosts: Objects;
  readonly variants = new Map<string, Variant>();
  /** Where each VM's next launcher pod goes. */
  readonly placement = new Map<string, string>();
  /** Hosts that can't reach the API server. */
  readonly cutOff = new Set<string>();
  /** Hosts whose kubelet does nothing about its pods. */
  readonly untended = new Set<string>();
  /** VMs that no host has room for. */
  readonly noRoom = new Set<string>();
  /** VMs whose boot disk waits for its first consumer. */
  readonly unprovisioned = new Set<string>();
  readonly migrations = new Map<string, Migration>();
  /** The UIDs of launcher pods that a migration has no more use for. */
  readonly discarded = new Set<string>();
  /** VMIs that virt-controller has built, and whose creation has yet to land. */
  readonly inFlight = new Map<string, { vmi: any; id: string }>();
  readonly delays = new Delays(
    (vm, step) => this.delayOf(vm, step),
    (vm) => this.wake(vm),
  );
  readonly events = new EventEmitter<Record<string, []>>().setMaxListeners(0);
  readonly #physics: Physics;
  readonly #guests = new Map<string, Guest[]>();
  readonly #podsOf: (vm: string) => any[];
  readonly #unsynced = new Map<string, number>();
  #wake: (vm: string) => void = () => {};

  constructor(client: KubeClient, physics: Physics, signal: AbortSignal) {
    this.client = client;
    this.signal = signal;
    this.#physics = physics;
    this.vms = new Objects(client, VMS, (name) => this.namespaceOf(name));
    this.vmis = new Objects(client, VMIS, (name) => this.namespaceOf(name));
    this.pods = new Objects(client, PODS, (name) => this.pods.get(name)?.metadata.namespace ?? NAMESPACE);
    this.hosts = new Objects(client, NODES, () => undefined);
    const vmOfPod = ({ metadata }: any) => metadata.annotations?.[DOMAIN] ?? metadata.annotations?.["lab/vm"];
    this.#podsOf = this.pods.index(vmOfPod);
    this.vms.onChange(({ metadata }) => this.wake(metadata.name));
    this.vmis.onChange(({ metadata }) => this.wake(metadata.name));
    this.pods.onChange((pod) => vmOfPod(pod) && this.wake(vmOfPod(pod)));
    this.hosts.onChange(({ metadata }) => this.wakeHost(metadata.name));
    this.hosts.onChange((node, deleted, before) => deleted || this.hostTruth.changed(node, before));
  }

  watch(): void {
    for (const objects of [this.vms, this.vmis, this.pods, this.hosts]) objects.watch(this.signal);
  }

  onWake(listener: (vm: string) => void): void {
    this.#wake = listener;
  }

  wake(vm: string): void {
    this.#unsynced.set(vm, (this.#unsynced.get(vm) ?? 0) + 1);
    this.#wake(vm);
    this.events.emit(`vm ${vm}`);
  }

  /** Runs one turn of everything that acts on this VM. */
  async turn(vm: string, work: () => Promise<void>): Promise<void> {
    const wakes = this.#unsynced.get(vm);
    await work();
    if (this.#unsynced.get(vm) !== wakes) return;
    this.#unsynced.delete(vm);
    this.events.emit(`vm ${vm}`);
  }

  /** Resolves once nothing more will happen to this VM by itself, and `done` holds. */
  settled(vm: string, done: () => unknown = () => true): Promise<void> {
    const idle = () => !this.#unsynced.has(vm) && !this.delays.anyUnderWay(vm);
    return this.until(vm, () => idle() && done(), `the stand-in never settled VM ${vm}: ${done.toString()}`);
  }

  namespaceOf(vm: string): string {
    return this.variants.get(vm)?.namespace ?? NAMESPACE;
  }

  delayOf(vm: string, step: keyof typeof DELAYS_MS): number {
    return this.variants.get(vm)?.delaysMs[step] ?? DELAYS_MS[step];
  }

  wakeHost(host: string): void {
    for (const guest of this.guestsOn(host)) this.wake(guest.vm);
    for (const [vm, place] of this.placement) if (place === host) this.wake(vm);
  }

  launchers(vm: string): any[] {
    return this.#podsOf(vm).filter(({ metadata }) => metadata.labels["kubevirt.io"] === "virt-launcher");
  }

  launchersOf(vmi: any): any[] {
    return this.launchers(vmi.metadata.name).filter(({ metadata }) => metadata.labels[CREATED_BY] === vmi.metadata.uid);
  }

  /** All of a VM's `hp-volume` pods, or those of one launcher pod. */
  attachmentPods(vm: string, launcher?: any): any[] {
    return this.#podsOf(vm).filter(
      ({ metadata: { labels, ownerReferences } }) =>
        labels["kubevirt.io"] === "hotplug-disk" && (!launcher || ownerReferences[0].uid === launcher.metadata.uid),
    );
  }

  guests(vm: string): Guest[] {
    return this.#guests.get(vm) ?? [];
  }

  alive(vm: string): Guest | undefined {
    return this.guests(vm).findLast(({ state }) => state !== "off");
  }

  guestsOn(host: string): Guest[] {
    return [...this.#guests.values()].flat().filter((guest) => guest.host === host);
  }

  boot(guest: Guest): void {
    this.#guests.set(guest.vm, [...this.guests(guest.vm), guest]);
    this.change(guest, {});
  }

  change(guest: Guest, change: Partial<Guest>): void {
    Object.assign(guest, change);
    const alive = this.guests(guest.vm).filter(({ state }) => state !== "off");
    const disks = [...new Set(alive.flatMap((each) => each.disks))];
    // A guest's mounts end with it, before its disks go; a new one has its disks before it runs.
    if (alive.length === 0) this.#physics.guest(guest.vm, "off");
    this.#physics.disks(guest.vm, disks);
    if (alive.length > 0)
      this.#physics.guest(guest.vm, alive.some(({ state }) => state === "running") ? "running" : "frozen");
    this.wake(guest.vm);
  }

  /** Resolves as soon as `done` holds after a change to this VM. The default is as long as the CSI drivers wait. */
  until(
    vm: string,
    done: () => unknown,
    failure = `the stand-in never settled VM ${vm}: ${done.toString()}`,
    timeoutMs = 120_000,
  ) {
    return new Promise<void>((resolve, reject) => {
      const finish = (settle: () => void) => {
        clearTimeout(timer);
        this.events.off(`vm ${vm}`, look);
        settle();
      };
      const look = () => done() && finish(resolve);
      const timer = setTimeout(finish, timeoutMs, () => reject(new Error(failure))).unref();
      this.events.on(`vm ${vm}`, look);
      look();
    });
  }
}
