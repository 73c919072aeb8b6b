/** The real provider on a virtual clock and an in-memory port, which records every call. */
import { setImmediate } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { schema } from "../../../providers/kubevirt/config.ts";
import { type Caches, DENIED, type Port, type WatchHealth } from "../../../providers/kubevirt/port.ts";
import { KubeVirtProvider } from "../../../providers/kubevirt/provider.ts";
import { parseSelector } from "../../../src/kube/selector.ts";
import { slimClaimUser, slimHost, slimLauncher, slimVm, slimVmi } from "../../../providers/kubevirt/slim.ts";
import { hostDates, stoppedAt } from "../../../providers/kubevirt/stop-dates.ts";
import { Store } from "../../../src/kube/store.ts";
import type { Inquiry, Inspection, VmRef } from "../../../src/provider/interface.ts";
import { silentLog } from "../../../src/support/log.ts";
import { DISK } from "./objects.ts";

export const W0: VmRef = { id: "w0/vm-1", name: "w0" };
const selector = parseSelector("cluster=a")!;
const SLIM: Record<string, (raw: any) => any> = {
  vms: (raw) => slimVm(raw, selector),
  vmis: (raw) => slimVmi(raw, selector),
  launchers: slimLauncher,
  hosts: slimHost,
};

export interface RigOptions {
  config?: object;
  /** The account may not read hosts. */
  blind?: boolean;
}

export class Rig {
  provider!: KubeVirtProvider;
  port!: Port;
  memory: string | undefined;
  reads: string[] = [];
  writes: string[] = [];
  changes: (string | undefined)[] = [];
  dataVolumes = new Map([[DISK.handle, DISK.serial]]);
  attachments: { name: string; host: string; persistentVolume: string }[] = [];
  declarative = false;
  /** How far the `Date` of a reply is ahead of our clock. */
  serverAheadMs = 0;
  /** Runs before each call to the port, and may throw in its place. */
  before: (call: string) => void = () => {};
  /** How long a call takes to reach the server. Await such calls through `finish`. */
  latencyMs: (call: string) => number = () => 0;
  setHealth: (health: WatchHealth) => void = () => {};
  readonly #options: RigOptions;
  #objects = new Map<string, any>();
  #caches: Caches | undefined;
  #timers: { at: number; run: () => void }[] = [];
  #now = 0;
  #version = 0;

  constructor(options: RigOptions = {}) {
    this.#options = options;
    this.restart();
  }

  /** A new process, which knows only the stored memory. */
  restart(): this {
    this.#caches = undefined;
    this.#timers = [];
    const after = (ms: number, run: () => void) => {
      const timer = { at: this.#now + ms, run };
      this.#timers.push(timer);
      return () => void (this.#timers = this.#timers.filter((each) => each !== timer));
    };
    const clock = { now: () => this.#now, wall: () => this.#now, after };
    const config = schema.parse({ name: "kv", type: "kubevirt", vmSelector: "cluster=a", ...this.#options.config });
    this.port = this.#port();
    this.provider = new KubeVirtProvider(config, this.port, { clock, log: silentLog });
    return this;
  }

  async watch(): Promise<this> {
    await this.provider.watch((id) => this.changes.push(id));
    this.changes = [];
    return this;
  }

  /** The cluster now holds exactly these objects. */
  set(objects: any[]): this {
    const old = this.#objects;
    this.#objects = new Map();
    for (const given of objects) {
      const key = `${given.kind}/${given.metadata.name}`;
      const resourceVersion = old.get(key)?.metadata.resourceVersion;
      const object = { ...given, metadata: { ...given.metadata, resourceVersion } };
      if (!isDeepStrictEqual(object, old.get(key))) object.metadata.resourceVersion = `${++this.#version}`;
      this.#objects.set(key, object);
    }
    this.#fill();
    for (const [key, { kind, metadata }] of old) {
      if (!this.#objects.has(key)) this.#caches?.[kind as keyof Caches]?.remove(metadata);
    }
    return this;
  }

  /** etcd is restored from a backup of these objects, whose versions start again. The watch lists anew. */
  restore(objects: any[]): this {
    const caches = this.#caches;
    this.#caches = undefined;
    this.#objects = new Map();
    this.#version = 0;
    this.set(objects);
    this.#caches = caches;
    const stores: Store<any>[] = Object.values(caches ?? {});
    for (const store of stores) store.rewind();
    this.#fill();
    const uids = new Set<string>(objects.map(({ metadata }) => metadata.uid));
    for (const store of stores) store.keepOnly(uids, `${this.#version}`);
    return this;
  }

  /** The watch delivers nothing more, and does not say so. */
  stallWatch(): this {
    this.#caches = undefined;
    return this;
  }

  /** Other objects have been written to this often. */
  skipVersions(count: number): this {
    this.#version += count;
    return this;
  }

  get now(): number {
    return this.#now;
  }

  /** Lets time pass, a second at a time, until work that waits on `latencyMs` is done. */
  async finish<T>(work: Promise<T>): Promise<T> {
    const done = work.then(
      () => true,
      () => true,
    );
    while (!(await Promise.race([done, setImmediate(false)]))) this.pass(1000);
    return work;
  }

  pass(ms: number): this {
    this.#now += ms;
    const due = this.#timers.filter(({ at }) => at <= this.#now);
    this.#timers = this.#timers.filter((timer) => !due.includes(timer));
    for (const { run } of due) run();
    return this;
  }

  /** Keeps the memory for the next call, as the loop does. */
  async inspect(inquiry: Partial<Inquiry> = {}, ref = W0): Promise<Inspection> {
    const asked = { fresh: true, memory: this.memory, volumes: [DISK], nodeExists: true, ...inquiry };
    const inspection = await this.provider.inspect(ref, asked);
    this.memory = inspection.memory;
    return inspection;
  }

  #fill(): void {
    for (const object of this.#objects.values())
      this.#caches?.[object.kind as keyof Caches]?.put(SLIM[object.kind]!(object));
  }

  #port(): Port {
    const { blind } = this.#options;
    const caches: Caches = { vms: new Store(), vmis: new Store(), launchers: new Store(), hosts: new Store() };
    const raw = (kind: string) => [...this.#objects.values()].filter((object) => object.kind === kind);
    const all = (kind: string) => raw(kind).map(SLIM[kind]!);
    const one = (kind: string, name: string) => {
      const object = this.#objects.get(`${kind}/${name}`);
      return object && SLIM[kind]!(object);
    };
    const travel = (call: string) => {
      const ms = this.latencyMs(call);
      return ms > 0 && new Promise<void>((run) => this.#timers.push({ at: this.#now + ms, run }));
    };
    const read = async <T>(call: string, answer: () => T) => {
      const way = travel(call);
      if (way) await way;
      this.before(call);
      this.reads.push(call);
      return answer();
    };
    const write = async (call: string, guard: () => void) => {
      guard();
      const way = travel(call);
      if (way) await way;
      this.before(call);
      this.writes.push(call);
    };
    return {
      endpoint: "https://infra.example.com",
      namespace: "ns",
      caches,
      watch: async (onHealth) => {
        this.#caches = caches;
        this.#fill();
        this.setHealth = onHealth;
        onHealth({ error: undefined, hosts: !blind });
      },
      getVm: (name) => read("get vm", () => one("vms", name)),
      getVmi: (name) => read("get vmi", () => one("vmis", name)),
      launchersOf: (uids) =>
        read("get launchers", () => all("launchers").filter(({ vmiUid }) => uids.includes(vmiUid))),
      getHost: (name) => read("get host", () => (blind ? DENIED : one("hosts", name))),
      getDataVolume: (name) =>
        read("get datavolume", () => (this.dataVolumes.has(name) ? { uid: this.dataVolumes.get(name)! } : undefined)),
      getClaim: (name) => read("get claim", () => (this.dataVolumes.has(name) ? { boundTo: `pv-${name}` } : undefined)),
      getStopDates: ({ name, uid }) =>
        read("get dates", () => ({
          now: this.#now + this.serverAheadMs,
          stoppedAt: stoppedAt(this.#objects.get(`vms/${name}`), uid),
          hosts: raw("hosts").flatMap((host) => hostDates(host) ?? []),
        })),
      listVms: () => read("list vms", () => all("vms")),
      listVmis: () => read("list vmis", () => all("vmis")),
      listPods: () =>
        read("list pods", () => ({ launchers: all("launchers"), claimUsers: raw("otherPods").map(slimClaimUser) })),
      listHosts: () => read("list hosts", () => (blind ? DENIED : all("hosts"))),
      listAttachments: () => read("list attachments", () => (blind ? DENIED : this.attachments)),
      editVm: async (vm, { removeVolumes = [], runStrategy }, guard) => {
        await write(["patch", ...removeVolumes.map((name) => `-${name}`), runStrategy ?? []].flat().join(" "), guard);
        return { ...vm, runStrategy: runStrategy ?? vm.runStrategy };
      },
      deleteVmi: ({ uid }, guard) => write(`delete ${uid}`, guard),
      unplug: (_, volume, guard) =>
        write(`unplug ${volume}`, guard).then(() => (this.declarative ? "mirrored" : "accepted")),
      removeVolume: (_, volume, guard) => write(`removevolume ${volume}`, guard),
      tryWrite: (kind) => write(`try ${kind}`, () => {}),
      stop: (_, guard) => write("stop", guard),
      start: (_, guard) => write("start", guard),
      missingAccess: async () => [],
      reload: async () => {},
      close() {},
    };
  }
}
