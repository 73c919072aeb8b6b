import { setMaxListeners } from "node:events";
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Attacher } from "./attacher.ts";
import { type AuditEntry, isWrite } from "./audit.ts";
import { Bridge, type BridgeOptions } from "./bridge.ts";
import { type Cluster, CSI_DRIVERS, NAMESPACES, OUT_OF_SERVICE, watchCluster } from "./cluster.ts";
import { type ControlPlane, type ControlPlaneOptions, startControlPlane, userOf } from "./control-plane.ts";
import { NetworkDriver } from "./csi.ts";
import type { InfraOptions, LabInfra } from "./infra.ts";
import { kubeletStarter } from "./kubelet.ts";
import { REPO } from "./process.ts";
import { Scene, SHARED_LABEL } from "./scene.ts";
import { Truth } from "./truth.ts";

export type InfraType = LabInfra["type"];

export interface LabOptions {
  /** The infrastructures to start. The default is both. */
  providers?: InfraType[];
  /** Starts an infrastructure in another way, such as with options of its own. */
  start?: Partial<Record<InfraType, (options: InfraOptions) => Promise<LabInfra>>>;
  /** False lifts the request limits of the attachers and of kube-controller-manager. No timer changes. */
  throttled?: boolean;
  /** False leaves the NodeVM's CRD out. */
  crd?: boolean;
  /** Changes to the workload cluster's control plane. */
  plane?: Partial<ControlPlaneOptions>;
  /** For the shared bridge. */
  policy?: Record<string, unknown>;
}

/** `LAB_PROVIDERS=vsphere` narrows a run to one. */
export const PROVIDERS = (process.env["LAB_PROVIDERS"] ?? "kubevirt,vsphere").split(",") as InfraType[];

const STARTERS = {
  kubevirt: async (options: InfraOptions) => (await import("./kubevirt/index.ts")).startKubeVirt(options),
  vsphere: async (options: InfraOptions) => (await import("./vsphere/index.ts")).startVSphere(options),
};
const UNTHROTTLED = ["--kube-api-qps=500", "--kube-api-burst=1000"];

/** A workload cluster on one or both infrastructures, and the hidden truth about it. */
export class Lab {
  readonly directory = mkdtempSync(join(tmpdir(), "nodebridge-lab-"));
  readonly truth = new Truth();
  readonly network = new NetworkDriver();
  readonly infras: LabInfra[] = [];
  readonly bridges: Bridge[] = [];
  plane!: ControlPlane;
  cluster!: Cluster;
  startKubelet!: ReturnType<typeof kubeletStarter>;
  readonly #options: LabOptions;
  readonly #abort = new AbortController();
  readonly #attachers = new Map<string, Attacher>();
  readonly #sceneNames = new Set<string>();
  readonly #shared = new Map<string, { label: string; bridge: Promise<Bridge> }>();

  private constructor(options: LabOptions) {
    this.#options = options;
    setMaxListeners(0, this.#abort.signal);
  }

  static async start(options: LabOptions = {}): Promise<Lab> {
    const lab = new Lab(options);
    const { providers = PROVIDERS } = options;
    const results = await Promise.allSettled([lab.#startCluster(), ...providers.map((type) => lab.#startInfra(type))]);
    try {
      for (const result of results) if (result.status === "rejected") throw result.reason;
      lab.infras.sort((a, b) => a.type.localeCompare(b.type));
      await lab.#startStandIns();
    } catch (error) {
      await lab.stop();
      throw error;
    }
    return lab;
  }

  infra(type: InfraType): LabInfra {
    const infra = this.infras.find((each) => each.type === type);
    if (!infra) throw new Error(`This lab has no ${type}. Add it to the lab's providers.`);
    return infra;
  }

  attacherOf(driver: string): Attacher {
    return this.#attachers.get(driver)!;
  }

  async scene<Infra extends LabInfra>(infra: Infra, wantedName: string): Promise<Scene<Infra>> {
    let name = wantedName;
    for (let count = 2; this.#sceneNames.has(name); count++) name = `${wantedName}${count}`;
    this.#sceneNames.add(name);
    await this.plane.admin.create(NAMESPACES, {}, { metadata: { name } });
    return new Scene(this, infra, name);
  }

  /** The config's `providers:` for every infrastructure of the lab. */
  providerConfigs(): Promise<Record<string, unknown>[]> {
    return Promise.all(this.infras.map((infra) => infra.providerConfig()));
  }

  async installBridge(options: BridgeOptions): Promise<Bridge> {
    const bridge = await Bridge.install(this.plane, this.directory, options);
    this.bridges.push(bridge);
    return bridge;
  }

  /** One bridge for all providers, with the shipped account and Lease names. It starts when first asked for. */
  sharedBridge(): Promise<Bridge> {
    return this.shared().bridge;
  }

  /** The bridge whose policy differs so from the lab's, and the value of `SHARED_LABEL` that it selects. */
  shared(changes: Record<string, unknown> = {}): { label: string; bridge: Promise<Bridge> } {
    const key = JSON.stringify(changes);
    if (!this.#shared.has(key)) {
      const label = key === "{}" ? "nodebridge" : `shared-${this.#shared.size}`;
      const policy = { nodeSelector: `${SHARED_LABEL}=${label}`, ...this.#options.policy, ...changes };
      const bridge = this.providerConfigs().then(async (providers) =>
        (await this.installBridge({ name: label, config: { providers, policy } })).start(),
      );
      this.#shared.set(key, { label, bridge });
    }
    return this.#shared.get(key)!;
  }

  /** The writes of all bridges to the workload cluster, without their own Leases, oldest first. */
  bridgeWrites(): AuditEntry[] {
    const users = new Set(this.bridges.map(({ account }) => userOf(account)));
    // A bridge creates and updates its own Lease, and patches only those that it releases.
    const isOwn = ({ resource, verb }: AuditEntry) => resource === "leases" && verb !== "patch";
    return this.plane.audit().filter((entry) => users.has(entry.user) && isWrite(entry) && !isOwn(entry));
  }

  /** Hands over the hidden truth's complaints that name any of `names`, or all of them. */
  violations(names?: string[]): string[] {
    this.truth.judge(this.bridgeWrites());
    for (const violation of this.infras.flatMap((infra) => infra.violations?.() ?? [])) this.truth.complain(violation);
    return this.truth.take(names);
  }

  async stop(): Promise<void> {
    this.#abort.abort();
    await Promise.all(this.bridges.map((bridge) => bridge.stop()));
    await Promise.allSettled([...this.infras.map((infra) => infra.stop()), this.plane?.stop()]);
    rmSync(this.directory, { recursive: true, force: true });
  }

  async #startCluster(): Promise<void> {
    const { throttled = true, crd = true } = this.#options;
    const directory = join(this.directory, "workload");
    this.plane = await startControlPlane({
      directory,
      controllers: true,
      controllerManagerArgs: throttled ? [] : UNTHROTTLED,
      ...this.#options.plane,
    });
    const folder = join(REPO, "deploy/crds");
    for (const file of crd ? readdirSync(folder) : []) await this.plane.apply(readFileSync(join(folder, file), "utf8"));
  }

  async #startInfra(type: InfraType): Promise<void> {
    const directory = join(this.directory, type);
    mkdirSync(directory);
    const start = this.#options.start?.[type] ?? STARTERS[type];
    this.infras.push(await start({ physics: this.truth, directory }));
  }

  async #startStandIns(): Promise<void> {
    const { truth, network } = this;
    const { signal } = this.#abort;
    const cluster = (this.cluster = watchCluster(this.plane.admin, signal));
    this.startKubelet = kubeletStarter({ cluster, truth, network, signal });
    for (const csi of [...this.infras, network]) {
      await cluster.client.create(CSI_DRIVERS, {}, { metadata: { name: csi.driver }, spec: { attachRequired: true } });
      this.#attachers.set(
        csi.driver,
        new Attacher(cluster, csi, { throttled: this.#options.throttled ?? true, signal, releases: truth.releases }),
      );
    }
    cluster.attachments.onChange((now, before) => truth.releases.changed(now, before));
    const effects = (node: any): string[] =>
      (node?.spec.taints ?? []).filter(({ key }: any) => key === OUT_OF_SERVICE).map(({ effect }: any) => effect);
    cluster.nodes.onChange((now, before) => {
      if (effects(now).some((effect) => !effects(before).includes(effect))) truth.tainted(now.metadata.resourceVersion);
    });
  }
}
