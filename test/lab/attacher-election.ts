import type { KubeClient } from "../../src/kube/client.ts";
import { LEASES, NAMESPACES } from "./cluster.ts";
import { sleep } from "./wait.ts";

export interface ElectionOptions {
  leaseMs: number;
  retryMs: number;
  signal: AbortSignal;
  onLead(): void;
}

const JITTER = 1.2;

/** The attacher's replicas as client-go elects them: a standby does not watch the Lease, but reads it now and then. */
export class AttacherElection {
  leading = true;
  readonly lease: { namespace: string; name: string };
  readonly #client: KubeClient;
  readonly #options: ElectionOptions;
  #replica = 0;
  #seen = { version: "", at: 0 };

  constructor(client: KubeClient, driver: string, options: ElectionOptions) {
    this.lease = { namespace: "vmware-system-csi", name: `external-attacher-leader-${driver.replaceAll(".", "-")}` };
    this.#client = client;
    this.#options = options;
    void this.#run();
  }

  /** The leader dies without releasing its Lease. */
  killLeader(): void {
    this.leading = false;
    this.#replica++;
  }

  async #run(): Promise<void> {
    const { signal, retryMs } = this.#options;
    await this.#client.create(NAMESPACES, {}, { metadata: { name: this.lease.namespace } }).catch(() => {});
    while (!signal.aborted) {
      await this.#tryToLead().catch(() => {});
      await sleep(retryMs * (this.leading ? 1 : 1 + Math.random() * JITTER), undefined, { ref: false });
    }
  }

  async #tryToLead(): Promise<void> {
    const { leaseMs } = this.#options;
    const replica = this.#replica;
    const holderIdentity = `csi-controller-${replica}`;
    const lease = await this.#client.get<any>(LEASES, this.lease);
    const version = lease?.metadata.resourceVersion;
    if (version !== this.#seen.version) this.#seen = { version, at: performance.now() };
    const holder = lease?.spec.holderIdentity;
    if (holder && holder !== holderIdentity && performance.now() - this.#seen.at < leaseMs) return;

    const renewTime = new Date().toISOString().replace("Z", "000Z");
    const spec = { holderIdentity, leaseDurationSeconds: leaseMs / 1000, renewTime };
    if (lease) await this.#client.put(LEASES, this.lease, { ...lease, spec });
    else await this.#client.create(LEASES, { namespace: this.lease.namespace }, { metadata: this.lease, spec });
    if (this.leading || replica !== this.#replica) return;
    this.leading = true;
    this.#options.onLead();
  }
}
