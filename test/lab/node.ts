import type { NodeStatus } from "../../src/cluster/nodevm.ts";
import { type Cluster, isReady, NODES, OUT_OF_SERVICE } from "./cluster.ts";
import type { LabInfra, LabVm } from "./infra.ts";
import type { Kubelet } from "./kubelet.ts";
import { eventually } from "./wait.ts";

const SHORT_LEASE_SECONDS = 4;

export interface Taint {
  key: string;
  value?: string;
  effect: string;
  timeAdded?: string;
}

/** A VM, the kubelet in it, and the Node that it registers. */
export class LabNode {
  readonly name: string;
  readonly vm: LabVm;
  readonly infra: LabInfra;
  readonly kubelet: Kubelet;
  shortLease = false;
  readonly #cluster: Cluster;

  constructor(cluster: Cluster, infra: LabInfra, vm: LabVm, kubelet: Kubelet) {
    this.name = kubelet.identity.name;
    this.vm = vm;
    this.infra = infra;
    this.kubelet = kubelet;
    this.#cluster = cluster;
  }

  /** The Node, or undefined if it has been deleted. */
  get object(): any {
    return this.#cluster.nodes.get(this.name);
  }

  get ready(): boolean {
    return isReady(this.object);
  }

  get taints(): Taint[] {
    return this.object?.spec.taints ?? [];
  }

  get outOfService(): Taint[] {
    return this.taints.filter(({ key }) => key === OUT_OF_SERVICE);
  }

  get attachments(): any[] {
    return this.#cluster.attachments.all().filter(({ spec }) => spec.nodeName === this.name);
  }

  /** The status of its NodeVM. */
  get record(): NodeStatus | undefined {
    return this.#cluster.records.get(this.name)?.status;
  }

  /** The handles that the VM holds, or would get back at its next start. */
  disks(): Promise<string[]> {
    return this.infra.disksOf(this.vm.name);
  }

  async kill(): Promise<void> {
    await this.#shortenLease();
    await this.infra.kill(this.vm.name);
  }

  async blackHole(): Promise<void> {
    await this.#shortenLease();
    await this.kubelet.blackHole();
  }

  start(): Promise<void> {
    return this.infra.start(this.vm.name);
  }

  /** Deletes the Node, as an operator or a cloud controller manager does. */
  async deleteObject(): Promise<void> {
    await this.#cluster.client.delete(NODES, { name: this.name }, { preconditions: { uid: this.object.metadata.uid } });
    await eventually(() => this.object === undefined);
  }

  async patch(patch: unknown, subresource?: "status"): Promise<void> {
    this.#cluster.nodes.put(await this.#cluster.client.patch(NODES, { name: this.name, subresource }, patch));
  }

  addTaint(taint: Taint): Promise<void> {
    const patch = () => ({
      metadata: { resourceVersion: this.object.metadata.resourceVersion },
      spec: { taints: [...this.taints, taint] },
    });
    return eventually(() => this.patch(patch()));
  }

  /** Waits until the bridge has seen a heartbeat beside the running VM, sending extra ones to save time. */
  async confirmed(): Promise<void> {
    const confirmed = async () => {
      if (this.record?.vm?.confirmed && this.record.verdict?.state === "running") return true;
      if (this.record) await this.kubelet.heartbeat();
      return false;
    };
    await eventually(confirmed, { what: `the match of ${this.name} to be confirmed`, intervalMs: 500 });
  }

  /** Waits until Kubernetes has marked the Node NotReady, which takes 50 s of silence. */
  async notReady(): Promise<void> {
    await eventually(() => !this.ready, { what: `${this.name} to turn NotReady`, timeoutMs: 120_000 });
  }

  /** Only at the last moment: a short Lease all along would be ten times the writes, and lapse on a busy machine. */
  async #shortenLease(): Promise<void> {
    if (!this.shortLease) return;
    this.kubelet.leaseSeconds = SHORT_LEASE_SECONDS;
    await this.kubelet.heartbeat();
  }
}
