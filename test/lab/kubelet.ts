import { randomUUID } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { kubeTime } from "../../src/support/clock.ts";
import { type Cluster, isReady, NODES } from "./cluster.ts";
import { attachmentName, type CsiVolume, csiVolumeOf, type NetworkDriver, uniqueName } from "./csi.ts";
import { finishDeletion, type NodeIdentity, nodeStatus, register, renewLease, setPodStatus } from "./kubelet-api.ts";
import { VolumeManager } from "./kubelet-volumes.ts";
import { WorkQueue } from "./queue.ts";
import type { GuestState, Truth } from "./truth.ts";

export interface KubeletWorld {
  cluster: Cluster;
  truth: Truth;
  network: NetworkDriver;
  signal: AbortSignal;
}

export const PLUGIN_REGISTRY = "/var/lib/kubelet/plugins_registry";
const LEASE_SECONDS = 40;
const BLACK_HOLE_MS = 45_000;
const RENEWAL_JITTER = 0.04;

/** Stands in for the kubelet in one VM. It lives and dies with the guest. */
export class Kubelet {
  readonly identity: NodeIdentity;
  /** Added to every time that it reports. */
  clockOffsetMs = 0;
  /** From the guest's start to the kubelet's, after a reboot. */
  bootMs = 2000;
  /** False leaves mounted volumes out of `volumesInUse`, as after a restart or a CSI migration. */
  reportsVolumes = true;
  /** `nodeLeaseDurationSeconds`. It renews after a quarter of that. */
  leaseSeconds = LEASE_SECONDS;
  /** False posts the Node's status at each heartbeat, in place of a Lease. */
  keepsLease = true;
  /** False reports the Node as not Ready, as with a broken container runtime. */
  ready = true;
  /** Set, its CSI node plugin is a pod, which starts no sooner than this after a reboot. Unset, one is always there. */
  pluginStartMs: number | undefined;
  readonly volumes: VolumeManager;

  readonly #world: KubeletWorld;
  readonly #vm: string;
  readonly #queue: WorkQueue;
  /** By UID. */
  readonly #running = new Map<string, { pod: any; startedAt: string }>();
  readonly #admitted = new Set<string>();
  #reconstructed = true;
  #pluginStartsAt = 0;
  #bootId: string | undefined = randomUUID();
  #registered = false;
  #stopped = false;
  #timer: NodeJS.Timeout | undefined;

  constructor(world: KubeletWorld, vm: string, identity: NodeIdentity) {
    this.identity = identity;
    this.#world = world;
    this.#vm = vm;
    this.volumes = new VolumeManager(world.truth, vm);
    const retries = { firstRetryMs: 200, longestRetryMs: 2000 };
    this.#queue = new WorkQueue(() => this.#sync(), { workers: 1, ...retries, signal: world.signal });
    world.truth.hosts(vm, identity.name);
    this.#tellHealth();
    this.wake();
  }

  /** The pods whose containers really run here, whatever the API says. */
  get pods(): any[] {
    return [...this.#running.values()].map(({ pod }) => pod);
  }

  /** Stops the kubelet, or cuts it off from the API server. Its pods run on with their mounts. */
  stop(): void {
    this.#stopped = true;
    this.#tellHealth();
  }

  /** Ends `stop`. Like a restarted kubelet, it registers its Node again if that is missing. */
  start(): void {
    this.leaseSeconds = LEASE_SECONDS;
    this.#stopped = false;
    this.#registered = false;
    this.#tellHealth();
    this.wake();
  }

  /** Its one connection is black-holed from now on. It notices after 45 s, too soon for its Node to turn NotReady. */
  async blackHole(): Promise<void> {
    await this.heartbeat();
    // To the hidden truth it stays healthy.
    this.#stopped = true;
    setTimeout(() => this.start(), BLACK_HOLE_MS).unref();
  }

  /** The guest has finished booting. With an infinite `bootMs`, the test says when. */
  boot(): void {
    this.#bootId = randomUUID();
    this.#pluginStartsAt = Date.now() + (this.pluginStartMs ?? 0);
    if (this.pluginStartMs) setTimeout(() => this.wake(), this.pluginStartMs + 10).unref();
    this.start();
  }

  /** Renews the Lease now, and next a whole interval from now. */
  async heartbeat(): Promise<void> {
    if (!this.#isUp) return;
    this.#beatAfter(this.leaseSeconds * 250 * (1 + Math.random() * RENEWAL_JITTER));
    if (this.keepsLease) await renewLease(this.#world.cluster, this.identity.name, this.leaseSeconds, this.#now);
    else await this.#post(this.#status(this.#inUse(this.#pods())));
  }

  /** Something that it acts on may have changed. */
  wake(): void {
    this.#queue.add("sync");
  }

  onGuest(state: GuestState): void {
    clearTimeout(this.#timer);
    this.#tellHealth();
    if (state === "off") {
      this.#bootId = undefined;
      for (const held of [this.#running, this.#admitted]) held.clear();
      this.volumes.powerOff();
      this.#reconstructed = false;
    } else if (this.#bootId === undefined) {
      if (this.bootMs < Infinity) this.#timer = setTimeout(() => this.boot(), this.bootMs).unref();
    } else {
      this.#beatAfter(0);
      this.wake();
    }
  }

  get #isUp(): boolean {
    const { truth, signal } = this.#world;
    return !signal.aborted && !this.#stopped && this.#bootId !== undefined && truth.stateOf(this.#vm) === "running";
  }

  get #now(): number {
    return Date.now() + this.clockOffsetMs;
  }

  #tellHealth(): void {
    this.#world.truth.kubelet(this.#vm, this.identity.name, this.#isUp);
  }

  #beatAfter(ms: number): void {
    clearTimeout(this.#timer);
    const retry = () => this.#isUp && this.#beatAfter(1000);
    this.#timer = setTimeout(() => this.heartbeat().catch(retry), ms).unref();
  }

  async #sync(): Promise<void> {
    const { cluster } = this.#world;
    if (!this.#isUp) return;
    if (!this.#registered) {
      await register(cluster, this.identity, this.#status(this.#inUse(this.#pods())));
      await this.heartbeat();
      this.#registered = true;
      return this.wake();
    }
    // The guest may die at any await, so all that touches the truth is done before the first.
    const node = cluster.nodes.get(this.identity.name);
    if (!this.#reconstructed) this.volumes.reconstruct(node?.status.volumesAttached);
    this.#reconstructed = true;
    const pods = this.#pods();
    const rejected = pods.filter((pod) => isLive(pod) && !this.#admit(pod, node));
    const wanted = pods.filter((pod) => isLive(pod) && !rejected.includes(pod));
    this.#stopAllBut(wanted);
    for (const pod of wanted.filter(isCsiPlugin)) if (Date.now() >= this.#pluginStartsAt) this.#tryToStart(pod, node);
    if (this.#hasPlugin) this.volumes.pluginRegistered();
    for (const pod of wanted) if (!isCsiPlugin(pod)) this.#tryToStart(pod, node);

    const startOf = (pod: any) => this.#running.get(pod.metadata.uid)?.startedAt;
    // A plugin's status is the last boot's until it has started again.
    const unreported = wanted.filter((pod) =>
      startOf(pod) ? !isReady(pod) || startOf(pod) !== reportedStart(pod) : isReady(pod) && !isCsiPlugin(pod),
    );
    await Promise.all([
      this.#report(node, this.#inUse(wanted)),
      ...unreported.map((pod) =>
        setPodStatus(cluster, pod, startOf(pod) ? "Running" : "Pending", this.#now, { startedAt: startOf(pod) }),
      ),
      ...rejected.map((pod) => setPodStatus(cluster, pod, "Failed", this.#now, { reason: "TaintToleration" })),
      ...pods.filter((pod) => pod.metadata.deletionTimestamp).map((pod) => finishDeletion(cluster, pod)),
    ]);
  }

  get #hasPlugin(): boolean {
    return this.pluginStartMs === undefined || this.pods.some(isCsiPlugin);
  }

  #pods(): any[] {
    return this.#world.cluster.pods.all().filter((pod) => pod.spec.nodeName === this.identity.name);
  }

  /** Once for each pod and boot, a kubelet refuses a pod that does not tolerate the Node's NoExecute taints. */
  #admit({ metadata, spec }: any, node: any): boolean {
    const tolerated = (taint: any) =>
      spec.tolerations?.some(
        ({ key, effect }: any) => (!key || key === taint.key) && (!effect || effect === taint.effect),
      );
    const refused = node?.spec.taints?.some((taint: any) => taint.effect === "NoExecute" && !tolerated(taint));
    if (!refused || metadata.annotations?.["kubernetes.io/config.mirror"]) this.#admitted.add(metadata.uid);
    return this.#admitted.has(metadata.uid);
  }

  #stopAllBut(wanted: any[]): void {
    const uids = new Set(wanted.map((pod) => pod.metadata.uid));
    for (const uid of this.#running.keys()) if (!uids.has(uid)) this.#running.delete(uid);
    this.volumes.keep(this.#wantedBy(wanted));
  }

  #tryToStart(pod: any, node: any): void {
    const mounted = this.#volumesOf(pod).map((volume) => volume !== undefined && this.#tryToMount(volume, node));
    const startedAt = this.#running.get(pod.metadata.uid)?.startedAt ?? kubeTime(this.#now);
    if (mounted.every(Boolean)) this.#running.set(pod.metadata.uid, { pod, startedAt });
  }

  #tryToMount(volume: CsiVolume, node: any): boolean {
    const { cluster, truth, network } = this.#world;
    const name = uniqueName(volume);
    if (this.volumes.isMounted(volume)) return true;
    const possible =
      this.#hasPlugin &&
      node?.status.volumesInUse?.includes(name) &&
      node.status.volumesAttached?.some((attached: any) => attached.name === name) &&
      cluster.attachments.get(attachmentName(volume, this.identity.name))?.status.attached &&
      (volume.driver === network.driver
        ? network.nodesOf(volume.handle).includes(this.identity.name)
        : truth.reaches(this.#vm, volume.handle));
    if (!possible) return false;
    this.volumes.mount(volume);
    return true;
  }

  /** Undefined stands for a claim that is not bound yet. */
  #volumesOf({ metadata, spec }: any): (CsiVolume | undefined)[] {
    const { claims, volumes } = this.#world.cluster;
    return (spec.volumes ?? []).flatMap((volume: any) => {
      if (!volume.persistentVolumeClaim) return csiVolumeOf(volume) ?? [];
      const claim = claims.get(`${metadata.namespace}/${volume.persistentVolumeClaim.claimName}`);
      return [csiVolumeOf(volumes.get(claim?.spec.volumeName)?.spec)];
    });
  }

  #wantedBy(pods: any[]): CsiVolume[] {
    return pods.filter(isLive).flatMap((pod) => this.#volumesOf(pod).flatMap((volume) => volume ?? []));
  }

  #inUse(pods: any[]): string[] {
    return this.reportsVolumes ? this.volumes.inUse(this.#wantedBy(pods)) : [];
  }

  #status(inUse: string[]): object {
    return nodeStatus(this.identity, this.#bootId ?? "", inUse, this.#now, this.ready);
  }

  async #report(node: any, inUse: string[]): Promise<void> {
    const current = isReady(node) === this.ready;
    if (!node || (current && isDeepStrictEqual(node.status.volumesInUse ?? [], inUse))) return;
    await this.#post(current ? { volumesInUse: inUse } : this.#status(inUse));
  }

  async #post(status: object): Promise<void> {
    const { client, nodes } = this.#world.cluster;
    nodes.put(await client.patch(NODES, { name: this.identity.name, subresource: "status" }, { status }));
  }
}

const isCsiPlugin = ({ spec }: any) => spec.volumes?.some(({ hostPath }: any) => hostPath?.path === PLUGIN_REGISTRY);
const reportedStart = ({ status }: any) => status.containerStatuses?.[0].state.running?.startedAt;

function isLive({ metadata, status }: any): boolean {
  return !metadata.deletionTimestamp && status.phase !== "Failed" && status.phase !== "Succeeded";
}

/** Starts kubelets and tells each of what concerns it. */
export function kubeletStarter(world: KubeletWorld): (vm: string, identity: NodeIdentity) => Kubelet {
  const { cluster, truth } = world;
  const byVm = new Map<string, Kubelet>();
  const byNode = new Map<string, Kubelet[]>();
  const wake = (node: string) => byNode.get(node)?.forEach((kubelet) => kubelet.wake());
  cluster.nodes.onChange((now, before) => wake((now ?? before).metadata.name));
  cluster.pods.onChange((now, before) => [now, before].forEach((pod) => wake(pod?.spec.nodeName)));
  cluster.attachments.onChange((now, before) => wake((now ?? before).spec.nodeName));
  truth.on("guest", (vm, state) => byVm.get(vm)?.onGuest(state));
  truth.on("disks", (vm) => byVm.get(vm)?.wake());
  return (vm, identity) => {
    const kubelet = new Kubelet(world, vm, identity);
    byVm.set(vm, kubelet);
    byNode.set(identity.name, [...(byNode.get(identity.name) ?? []), kubelet]);
    return kubelet;
  };
}
