import type { AuditEntry } from "./audit.ts";
import type { Attacher } from "./attacher.ts";
import type { Bridge, BridgeOptions } from "./bridge.ts";
import { CLAIMS, VOLUMES } from "./cluster.ts";
import { attachmentName } from "./csi.ts";
import type { Detour, InfraWrite, LabDisk, LabInfra, LabVm } from "./infra.ts";
import type { NodeIdentity } from "./kubelet-api.ts";
import type { Lab } from "./lab.ts";
import { LabNode } from "./node.ts";
import { FaultProxy } from "./proxy.ts";
import { eventually } from "./wait.ts";
import { createVolume, type LabVolume, Workload, type WorkloadKind, type WorkloadSpec } from "./workloads.ts";

export interface NodeOptions {
  /** The VM's host. */
  host?: string;
  /** A VM that the test made itself, with an infrastructure's own options. */
  vm?: LabVm;
  /** Another infrastructure than the scene's. */
  infra?: LabInfra;
  /** What the kubelet reports, where that should differ from the VM: `name`, `providerId` and so on. */
  identity?: Partial<NodeIdentity>;
  labels?: Record<string, string>;
}

export interface VolumeOptions {
  shared?: boolean;
  inTree?: boolean;
  /** A disk that the test made itself. */
  disk?: LabDisk;
  /** Another infrastructure than the scene's, or the driver that no provider owns. */
  from?: LabInfra | "network";
}

export interface WorkloadOptions extends Partial<Pick<WorkloadSpec, "name" | "on" | "volumes" | "pod">> {
  /** False returns at once. The default is to wait until it runs on `on`. */
  wait?: boolean;
}

export interface SceneBridgeOptions extends Partial<BridgeOptions> {
  policy?: Record<string, unknown>;
  /** Merged into the entry of the scene's provider. */
  provider?: Record<string, unknown>;
  /** A proxy before the scene's infrastructure. */
  infraVia?: Detour;
}

const SCENE_LABEL = "lab/scene";
export const SHARED_LABEL = "lab/shared-bridge";
/** Renewed every 40 s, which keeps the Node Ready. */
const RETIRED_LEASE_SECONDS = 160;

/** One scenario's own nodes, namespace, volumes and bridges, in a lab that it shares with others. */
export class Scene<Infra extends LabInfra = LabInfra> {
  readonly lab: Lab;
  readonly infra: Infra;
  /** Its namespace, and the start of every name in it. */
  readonly name: string;
  readonly nodes: LabNode[] = [];
  /** Its nodes shorten their Leases just before they die, so that they are missed in 3 s and not in 12. */
  shortLeases = false;
  readonly #volumes: LabVolume[] = [];
  /** Its own, which stop with it. */
  readonly bridges: Bridge[] = [];
  readonly #cleanups: (() => unknown)[] = [];
  readonly #labels: Record<string, string>;
  readonly #counts = new Map<string, number>();

  constructor(lab: Lab, infra: Infra, name: string) {
    this.lab = lab;
    this.infra = infra;
    this.name = name;
    this.#labels = { [SCENE_LABEL]: name };
  }

  /** The attacher of the scene's CSI driver. */
  get attacher(): Attacher {
    return this.lab.attacherOf(this.infra.driver);
  }

  /** A new name that no other scene has, such as `a1-vsphere-node-2`. */
  nextName(kind: string): string {
    const count = (this.#counts.get(kind) ?? 0) + 1;
    this.#counts.set(kind, count);
    return `${this.name}-${kind}-${count}`;
  }

  /** Creates a VM and waits until pods can be scheduled on its Node. */
  async addNode(options: NodeOptions = {}): Promise<LabNode> {
    const { infra = this.infra, host } = options;
    const vm = options.vm ?? (await infra.createVm(this.nextName("node"), { host }));
    const name = options.identity?.name ?? vm.name;
    const kubelet = this.lab.startKubelet(vm.name, {
      name,
      providerId: vm.providerId,
      systemUuid: vm.systemUuid,
      labels: { ...this.#labels, ...options.labels },
      annotations: vm.nodeAnnotations ?? {},
      drivers: { [infra.driver]: vm.csiNodeId, [this.lab.network.driver]: name },
      ...options.identity,
    });
    this.lab.truth.releases.concerns(name, vm.name, () => infra.disksOf(vm.name));
    const node = new LabNode(this.lab.cluster, infra, vm, kubelet);
    node.shortLease = this.shortLeases;
    this.nodes.push(node);
    const schedulable = () =>
      node.ready &&
      node.object.status.nodeInfo.systemUUID === kubelet.identity.systemUuid &&
      this.lab.cluster.csiNodes.get(name) !== undefined &&
      !node.taints.some(({ key }) => key === "node.kubernetes.io/not-ready");
    await eventually(schedulable, { what: `${name} to register` });
    return node;
  }

  addNodes(count: number, options?: NodeOptions): Promise<LabNode[]> {
    return Promise.all(Array.from({ length: count }, () => this.addNode(options)));
  }

  /** A disk with a PV and a bound claim. */
  async addVolume({ from = this.infra, shared, inTree, disk: given }: VolumeOptions = {}): Promise<LabVolume> {
    const name = this.nextName("disk");
    const disk = given ?? (from === "network" ? { handle: name } : await from.createDisk(name, { shared }));
    const { driver } = from === "network" ? this.lab.network : from;
    if (shared) this.lab.truth.share(disk.handle);
    const volume = await createVolume(this.lab.cluster, { name, namespace: this.name, driver, disk, shared, inTree });
    this.#volumes.push(volume);
    return volume;
  }

  /** Deletes the claim and the PV, without waiting for their finalizers. The disk stays. */
  async deleteVolume({ name }: LabVolume): Promise<void> {
    const { client, claims, volumes } = this.lab.cluster;
    const sameAs = ({ metadata }: any) => ({ preconditions: { uid: metadata.uid } });
    await client.delete(CLAIMS, { namespace: this.name, name }, sameAs(claims.get(`${this.name}/${name}`)));
    await client.delete(VOLUMES, { name }, sameAs(volumes.get(name)));
  }

  /** Starts a workload of one pod. It gets one new volume unless `volumes` is given. */
  async run(kind: WorkloadKind, { wait = true, ...options }: WorkloadOptions = {}): Promise<Workload> {
    const workload = new Workload(this.lab.cluster, this.nodes, {
      kind,
      name: this.nextName("app"),
      namespace: this.name,
      nodeSelector: { [SCENE_LABEL]: this.name },
      ...options,
      volumes: options.volumes ?? [await this.addVolume()],
    });
    await workload.create();
    if (wait && options.on) await workload.runsOn(options.on);
    return workload;
  }

  /** The usual start: a StatefulSet with one volume on `node`, and a `spare` node for it to move to. */
  async pair(options?: NodeOptions): Promise<{ node: LabNode; spare: LabNode; app: Workload }> {
    const [node, spare, volume] = await Promise.all([this.addNode(options), this.addNode(), this.addVolume()]);
    return { node, spare, app: await this.run("StatefulSet", { on: node, volumes: [volume] }) };
  }

  /** The VolumeAttachment of this volume to this node, if there is one. */
  attachment(volume: LabVolume, node: LabNode): any {
    return this.lab.cluster.attachments.get(attachmentName(volume, node.name));
  }

  /** A fault proxy that ends with the scene. Give it to a bridge as `infraVia` or `apiVia`. */
  async proxy(upstream: Detour): Promise<FaultProxy> {
    const proxy = await FaultProxy.start(upstream);
    this.defer(() => proxy.stop());
    return proxy;
  }

  /** Puts the scene's nodes, present and future, under the bridge that all scenes with this policy share. */
  async useSharedBridge(policy?: Record<string, unknown>): Promise<Bridge> {
    const { label, bridge } = this.lab.shared(policy);
    this.#labels[SHARED_LABEL] = label;
    await Promise.all(this.nodes.map((node) => node.patch({ metadata: { labels: this.#labels } })));
    return bridge;
  }

  /** An account and a config for a bridge that handles only this scene's nodes. Nothing runs yet. */
  async installBridge({ policy, provider, infraVia, config, ...options }: SceneBridgeOptions = {}): Promise<Bridge> {
    const bridge = await this.lab.installBridge({
      name: this.nextName("bridge"),
      ...options,
      config: {
        providers: [{ ...(await this.infra.providerConfig({ via: infraVia })), ...provider }],
        policy: { nodeSelector: `${SCENE_LABEL}=${this.name}`, ...policy },
        ...config,
      },
    });
    this.bridges.push(bridge);
    return bridge;
  }

  async startBridge(options?: SceneBridgeOptions): Promise<Bridge> {
    return (await this.installBridge(options)).start();
  }

  /** Waits until the bridge has confirmed every node's match. Do so before a kill. */
  async confirmed(): Promise<void> {
    await Promise.all(this.nodes.map((node) => node.confirmed()));
  }

  /** Each write of any bridge to this scene's objects in the workload cluster, refused ones too. */
  writes(): AuditEntry[] {
    const attachments = this.nodes.flatMap((node) => this.#volumes.map((volume) => attachmentName(volume, node.name)));
    const names = new Set([...attachments, ...this.nodes.map(({ name }) => name)]);
    return this.lab.bridgeWrites().filter(({ namespace, name = "", body }) => {
      return namespace === this.name || names.has(name) || names.has(body?.involvedObject?.name);
    });
  }

  /** All that any bridge has done here beyond keeping records, one line each. Empty means hands off. */
  async forced(): Promise<string[]> {
    const inCluster = this.writes().filter(({ resource }) => resource !== "nodevms" && resource !== "events");
    return [
      ...inCluster.map(({ verb, resource, name }) => `${verb} ${resource} ${name}`),
      ...(await this.infraWrites()).map(({ action, vm }) => `${action} ${vm}`),
    ];
  }

  /** Each write of any bridge to this scene's VMs. */
  async infraWrites(): Promise<InfraWrite[]> {
    const infras = [...new Set(this.nodes.map(({ infra }) => infra))];
    const writes = (await Promise.all(infras.map((infra) => infra.bridgeWrites()))).flat();
    return writes.filter(({ vm }) => this.nodes.some((node) => node.vm.name === vm));
  }

  defer(cleanup: () => unknown): void {
    this.#cleanups.unshift(cleanup);
  }

  /** Stops its own bridges and proxies, and gives what the hidden truth holds against it. */
  async end(): Promise<string[]> {
    await Promise.all(this.bridges.map((bridge) => bridge.stop()));
    // Before the clean-ups, which may stop an infrastructure of the scene's own.
    this.lab.truth.judgeStops(await this.infraWrites());
    await this.lab.truth.releases.settled();
    for (const cleanup of this.#cleanups.splice(0)) await cleanup();
    await Promise.all(this.nodes.map((node) => this.#retire(node)));
    return this.lab.violations([`${this.name}-`, ...this.nodes.map(({ name }) => `${name} `)]);
  }

  /** What is left must cost the later scenes little: every bridge hears each heartbeat, and polls each dead node. */
  async #retire(node: LabNode): Promise<void> {
    node.kubelet.leaseSeconds = RETIRED_LEASE_SECONDS;
    if (!node.object?.metadata.labels[SHARED_LABEL]) return;
    await node.patch({ metadata: { labels: { [SHARED_LABEL]: null } } }).catch(() => {});
  }
}
