import { randomUUID } from "node:crypto";
import { EventEmitter } from "node:events";
import { kubeTime } from "../../../src/support/clock.ts";
import { nodeStatus, renewLease } from "../kubelet-api.ts";
import type { Taint } from "../node.ts";
import { eventually } from "../wait.ts";
import { FENCED, HEARTBEAT, isTrue, OUT_OF_SERVICE } from "./objects.ts";
import type { World } from "./world.ts";

export interface HostOptions {
  labels?: Record<string, string>;
  systemUuid?: string;
}

const LEASE_SECONDS = 40;
const RENEWAL_JITTER = 0.04;
/** `nodeStatusReportFrequency`. */
const REPORT_MS = 300_000;

/** A machine of the infra cluster, with the heartbeats of its kubelet and virt-handler. */
export class LabHost extends EventEmitter<{ power: [state: "on" | "off"] }> {
  readonly name: string;
  readonly systemUuid: string;
  power: "on" | "off" = "on";
  /** Undefined from a loss of power until a kubelet runs again. */
  bootId: string | undefined;
  /** `nodeLeaseDurationSeconds`. It renews after a quarter of that. */
  leaseSeconds = LEASE_SECONDS;
  readonly #world: World;
  readonly #labels: Record<string, string>;
  #kubeletIsHeard = false;
  #handlerIsHeard = false;
  #postedAt = 0;
  #timer: NodeJS.Timeout | undefined;
  #writes: Promise<unknown> = Promise.resolve();

  constructor(world: World, name: string, { labels = {}, systemUuid = randomUUID() }: HostOptions = {}) {
    super();
    this.name = name;
    this.systemUuid = systemUuid;
    this.#world = world;
    this.#labels = { "kubernetes.io/hostname": name.slice(0, 63), "kubevirt.io/schedulable": "true", ...labels };
  }

  /** The Node, or undefined if it has been deleted. */
  get object(): any {
    return this.#world.hosts.get(this.name);
  }

  get ready(): boolean {
    return isTrue(this.object, "Ready");
  }

  get outOfService(): Taint[] {
    return this.object.spec.taints?.filter(({ key }: Taint) => key === OUT_OF_SERVICE) ?? [];
  }

  /** The boot that the annotation declares over. */
  get fenced(): string | undefined {
    return this.object.metadata.annotations?.[FENCED];
  }

  /** The launcher and `hp-volume` pods that the API shows on it. */
  get pods(): any[] {
    return this.#world.pods.all().filter(({ spec }) => spec.nodeName === this.name);
  }

  /** Its guests die at once. The API shows nothing of it but the silence. */
  async powerOff(): Promise<void> {
    const silent = this.cutOff();
    for (const guest of this.#guests) this.#world.change(guest, { state: "off", end: "host lost power" });
    this.#world.hostTruth.ended(this.name);
    this.bootId = undefined;
    this.#setPower("off");
    await silent;
  }

  /** A power-off that its BMC was asked for, which the hidden truth judges. */
  forceOff(): Promise<void> {
    const heard = this.#kubeletIsHeard ? "its kubelet" : this.#handlerIsHeard ? "virt-handler" : undefined;
    if (heard) this.#world.hostTruth.forcedOff(this.name, `${heard} was healthy`);
    else if (this.object?.spec.unschedulable) this.#world.hostTruth.forcedOff(this.name, "it was cordoned");
    return this.powerOff();
  }

  /** Nothing on it reaches the infra cluster's API. Its guests run on, and may still reach their own. */
  async cutOff(): Promise<void> {
    this.#handlerIsHeard = false;
    this.#world.cutOff.add(this.name);
    await this.stopKubelet();
  }

  /** As `cutOff`, and its guests stand still with their mounts. */
  async hang(): Promise<void> {
    const silent = this.cutOff();
    for (const guest of this.#guests) this.#world.change(guest, { state: "frozen" });
    await silent;
  }

  /** virt-handler and the guests run on. */
  async stopKubelet(): Promise<void> {
    this.#kubeletIsHeard = false;
    this.#world.untended.add(this.name);
    clearTimeout(this.#timer);
    await this.#writes;
  }

  /** The machine has power, and is still in its firmware. */
  powerOn(): void {
    this.#setPower("on");
  }

  /** The first half of `start`: a kubelet posts Ready before it reports on its pods. */
  async announce(): Promise<void> {
    this.powerOn();
    if (!this.bootId) this.#world.hostTruth.began(this.name, (this.bootId = randomUUID()));
    this.leaseSeconds = LEASE_SECONDS;
    this.#kubeletIsHeard = true;
    await (this.object ? this.#postStatus() : this.#register());
    await this.heartbeat();
  }

  /** Ends any fault but a hang. After a loss of power it is a new boot. */
  async start(): Promise<void> {
    await this.announce();
    this.#handlerIsHeard = true;
    for (const hosts of [this.#world.cutOff, this.#world.untended]) hosts.delete(this.name);
    await this.handlerHeartbeat();
    this.#world.wakeHost(this.name);
  }

  /** Renews the Lease now, and next a whole interval from now. Like a kubelet, it corrects its Node's status too. */
  async heartbeat(): Promise<void> {
    if (!this.#kubeletIsHeard || this.#world.signal.aborted) return;
    clearTimeout(this.#timer);
    // The next one repeats one that failed.
    const next = () => this.heartbeat().catch(() => {});
    this.#timer = setTimeout(next, this.leaseSeconds * 250 * (1 + Math.random() * RENEWAL_JITTER)).unref();
    const stale = this.object && (!this.ready || Date.now() - this.#postedAt > REPORT_MS);
    await Promise.all([
      this.#track(renewLease(this.#world, this.name, this.leaseSeconds, Date.now())),
      stale && this.#postStatus(),
    ]);
  }

  async handlerHeartbeat(): Promise<void> {
    if (!this.#handlerIsHeard || !this.object) return;
    const metadata = { annotations: { [HEARTBEAT]: kubeTime(Date.now()) } };
    await this.#track(this.patchAs("virt-handler", { metadata }));
  }

  /** virt-handler is taken off it for good. */
  removeHandler(): void {
    this.#handlerIsHeard = false;
  }

  /** Call it just before a fault, for the kubelet to be missed in 3 s and not in 12. */
  async shortenLease(): Promise<void> {
    this.leaseSeconds = 4;
    await this.heartbeat();
  }

  async cordon(): Promise<void> {
    await this.patchAs("kubectl", { spec: { unschedulable: true } });
  }

  /** Somebody else's taint. */
  addTaint(taint: Taint): Promise<unknown> {
    return eventually(() => {
      const { metadata, spec } = this.object;
      const taints = [...(spec.taints ?? []), taint];
      return this.patchAs("kubectl-taint", {
        metadata: { resourceVersion: metadata.resourceVersion },
        spec: { taints },
      });
    });
  }

  /** Writes now what the node lifecycle controller would after 50 s of silence. */
  async markNotReady(): Promise<void> {
    const unknown = { status: "Unknown", reason: "NodeStatusUnknown", lastTransitionTime: kubeTime(Date.now()) };
    const conditions = this.object.status.conditions.map((each: object) => ({ ...each, ...unknown }));
    await this.patchAs("kube-controller-manager", { status: { conditions } }, "status");
  }

  /** The API server dates each manager's fields, and the bridge reads those dates. */
  patchAs(manager: string, patch: object, subresource?: "status"): Promise<unknown> {
    return this.#world.hosts.writeAs(manager, "PATCH", { name: this.name, subresource }, patch);
  }

  get #guests() {
    return this.#world.guestsOn(this.name).filter(({ state }) => state !== "off");
  }

  get #status(): object {
    this.#postedAt = Date.now();
    return nodeStatus(this, this.bootId!, [], this.#postedAt);
  }

  async #register(): Promise<void> {
    const node = { metadata: { name: this.name, labels: this.#labels }, status: this.#status };
    await this.#world.hosts.writeAs("kubelet", "POST", {}, node);
    // The API server taints a new Node not-ready, and not every lab has a controller to lift that.
    await this.patchAs("kube-controller-manager", { spec: { taints: null } });
  }

  #postStatus(): Promise<unknown> {
    return this.#track(this.patchAs("kubelet", { status: this.#status }, "status"));
  }

  /** A fault resolves only once what was already on the wire has landed. */
  #track(write: Promise<unknown>): Promise<unknown> {
    this.#writes = Promise.allSettled([this.#writes, write]).then(() => {});
    return write;
  }

  #setPower(power: "on" | "off"): void {
    if (this.power === power) return;
    this.power = power;
    this.emit("power", power);
  }
}
