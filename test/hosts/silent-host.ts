/** A silent host with one VM under legacy hot-plug, behind a client on vitest's fake timers. */
import { vi } from "vitest";
import { HostCache } from "../../src/hosts/cache.ts";
import { HostLoop } from "../../src/hosts/loop.ts";
import { ManualFence } from "../../src/hosts/manual-fence.ts";
import { DEFAULT_HOSTS_POLICY } from "../../src/hosts/policy/settings.ts";
import { systemClock } from "../../src/support/clock.ts";
import { silentLog } from "../../src/support/log.ts";
import { pass } from "../kube/virtual-api.ts";

const LAST = "2026-03-01T10:00:00Z";
const named = (name: string, more = {}) => ({ name, namespace: "tenant", uid: name, resourceVersion: "1", ...more });
export const hotplugged = (name: string) => ({ name, persistentVolumeClaim: { claimName: name, hotpluggable: true } });

export class SilentHost {
  readonly node: any = {
    metadata: named("host", { annotations: { "kubevirt.io/heartbeat": LAST } }),
    status: { conditions: [{ type: "Ready", status: "Unknown" }], nodeInfo: { bootID: "boot" } },
  };
  readonly lease = { metadata: named("host"), spec: { renewTime: LAST } };
  readonly vm: any = { metadata: named("vm", { generation: 1 }), status: { desiredGeneration: 1 } };
  vmi: any = {
    metadata: named("vm"),
    spec: { volumes: [hotplugged("one"), hotplugged("two")] },
    status: { phase: "Running", nodeName: "host" },
  };
  pods: any[] = [
    {
      metadata: named("launcher", {
        labels: { "kubevirt.io": "virt-launcher", "kubevirt.io/created-by": "vm" },
        annotations: { "kubevirt.io/domain": "vm" },
      }),
      spec: { nodeName: "host" },
    },
  ];
  /** Those that left. */
  readonly writes: string[] = [];
  /** How long the answer to a read takes. It shows the moment at which the read began. */
  readMs = (_plural: string): number => 2;
  /** What happens while a write waits for its turn in the client. */
  beforeWrite = (_write: string): unknown => undefined;
  /** What happens between a write's leaving and its answer. */
  afterWrite = (_write: string): unknown => undefined;
  readonly stop = new AbortController();

  readonly client: any = {
    onCall() {},
    watch: () => new Promise(() => {}),
    listPages: async ({ plural }, _, onPage) => (onPage([this.#object(plural)]), "1"),
    create: async () => ({ status: { allowed: true } }),
    get: ({ plural }) => this.#read(plural, this.#object(plural)),
    list: () => this.#read("pods", this.pods),
    put: (_, __, { name }, options) => this.#write(`unplug ${name}`, options),
    delete: async (_, { name }, options) => {
      await this.#write(`delete ${name}`, options);
      this.pods = this.pods.filter(({ metadata }) => metadata.name !== name);
    },
    patch: async (_, __, { metadata, spec }, options) => {
      await this.#write("patch", options);
      const annotations = Object.entries({ ...this.node.metadata.annotations, ...metadata.annotations });
      this.node.metadata.annotations = Object.fromEntries(annotations.filter(([, value]) => value));
      this.node.metadata.resourceVersion = String(Number(this.node.metadata.resourceVersion) + 1);
      return structuredClone(Object.assign(this.node, spec && { spec }));
    },
  };

  readonly cache = new HostCache(this.client, () => true, systemClock, 2000);

  /** Starts `watch-hosts` with a BMC that reads `power`. */
  async watch(power: "on" | "off") {
    const { client, cache } = this;
    const source: any = {
      coverage: () => undefined,
      read: async () => ({ power, by: "bmc", evidence: [] }),
      forceOff: (_, guard) => this.#write("force off", { guard }),
    };
    await cache.follow(this.stop.signal, silentLog);
    const policy = { ...DEFAULT_HOSTS_POLICY, forceOffAfter: 15_000 };
    const context = { client, cache, sources: new Map([["bmc", source]]), policy, clock: systemClock };
    new HostLoop({ ...context, owner: "ours", ownHost: undefined, dryRun: false }, {}, () => {}).enqueueAll();
  }

  async openFence(): Promise<ManualFence> {
    const options = { client: this.client, clock: systemClock, policy: DEFAULT_HOSTS_POLICY, stop: this.stop.signal };
    const opened = ManualFence.open({ ...options, host: "host" });
    await vi.advanceTimersByTimeAsync(100);
    return (await opened)!;
  }

  #object(plural: string) {
    return { nodes: this.node, leases: this.lease, virtualmachines: this.vm, virtualmachineinstances: this.vmi }[
      plural
    ];
  }

  async #read(plural: string, object: unknown) {
    const served = structuredClone(object);
    await pass(this.readMs(plural));
    return served;
  }

  async #write(write: string, { guard }: { guard: () => void }) {
    await this.beforeWrite(write);
    guard();
    this.writes.push(write);
    await this.afterWrite(write);
  }
}

/** Gives what `work` ends with, or fails with, while five minutes pass. */
export async function outcomeOf(work: Promise<unknown>): Promise<unknown> {
  const outcome = work.catch((error: unknown) => error);
  await vi.advanceTimersByTimeAsync(300_000);
  return outcome;
}

/** Both of the steps of `fence`. */
export async function fenceWith(fence: ManualFence): Promise<boolean> {
  const unheeded = () => {};
  await fence.declare("admin", undefined, unheeded);
  return fence.freeVms(120_000, unheeded, unheeded);
}
