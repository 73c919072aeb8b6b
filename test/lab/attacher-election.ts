import type { KubeClient } from "../../src/kube/client.ts";
import { LEASES, NAMESPACES } from "./cluster.ts";
import type { Truth } from "./truth.ts";
import { eventually, sleep } from "./wait.ts";

export interface ElectionOptions {
  leaseMs: number;
  retryMs: number;
  signal: AbortSignal;
  onLead(): void;
  namespace?: string;
}

interface Replica {
  identity: string;
  dead?: boolean;
  /** The version that it last read, and since when. */
  seen?: { version: string; at: number };
}

const JITTER = 1.2;
/** vSphere's manifest has three replicas. */
const STANDBYS = 2;

/** The attacher's replicas as client-go elects them: a standby does not watch the Lease, but reads it now and then. */
export class AttacherElection {
  readonly lease: { namespace: string; name: string };
  readonly #client: KubeClient;
  readonly #options: ElectionOptions;
  #leader: Replica;
  #replicas = 0;
  #truth: Truth | undefined;

  constructor(client: KubeClient, driver: string, options: ElectionOptions) {
    const { namespace = "vmware-system-csi" } = options;
    this.lease = { namespace, name: `external-attacher-leader-${driver.replaceAll(".", "-")}` };
    this.#client = client;
    this.#options = options;
    this.#leader = this.#start(0);
    for (let count = 0; count < STANDBYS; count++) this.#start(options.retryMs * (1 + Math.random() * JITTER));
  }

  get leading(): boolean {
    return !this.#leader.dead;
  }

  /** From now on the leader is this pod, and the hidden truth knows where it runs. */
  async leadFrom(pod: any, truth: Truth): Promise<void> {
    const leader = this.#leader;
    const patch = { spec: { holderIdentity: pod.metadata.name } };
    await eventually(() => this.#client.patch(LEASES, this.lease, patch));
    leader.identity = pod.metadata.name;
    this.#truth = truth;
    truth.leads(this.lease, pod.spec.nodeName);
  }

  /** The leader dies without releasing its Lease. Its replacement has no node to go to. */
  killLeader(): void {
    this.#leader.dead = true;
  }

  #start(afterMs: number): Replica {
    const replica = { identity: `csi-controller-${this.#replicas++}` };
    void this.#run(replica, afterMs);
    return replica;
  }

  async #run(replica: Replica, afterMs: number): Promise<void> {
    const { signal, retryMs } = this.#options;
    await sleep(afterMs, undefined, { ref: false });
    if (afterMs === 0) {
      await this.#client.create(NAMESPACES, {}, { metadata: { name: this.lease.namespace } }).catch(() => {});
    }
    while (!signal.aborted && !replica.dead) {
      await this.#tryToLead(replica).catch(() => {});
      await sleep(retryMs * (replica === this.#leader ? 1 : 1 + Math.random() * JITTER), undefined, { ref: false });
    }
  }

  async #tryToLead(replica: Replica): Promise<void> {
    const { leaseMs } = this.#options;
    const lease = await this.#client.get<any>(LEASES, this.lease);
    const version = lease?.metadata.resourceVersion;
    if (!replica.seen || version !== replica.seen.version) replica.seen = { version, at: performance.now() };
    const holder = lease?.spec.holderIdentity;
    const leads = replica === this.#leader;
    if (replica.dead || (!leads && !lease)) return;
    if (holder && holder !== replica.identity && performance.now() - replica.seen.at < leaseMs) return;

    const renewTime = new Date().toISOString().replace("Z", "000Z");
    const acquireTime = holder === replica.identity ? lease.spec.acquireTime : renewTime;
    const spec = { holderIdentity: replica.identity, leaseDurationSeconds: leaseMs / 1000, acquireTime, renewTime };
    if (lease) await this.#client.put(LEASES, this.lease, { ...lease, spec });
    else await this.#client.create(LEASES, { namespace: this.lease.namespace }, { metadata: this.lease, spec });
    if (leads) return;
    // One that has lost its Lease exits.
    this.#leader.dead = true;
    this.#leader = replica;
    this.#truth?.leads(this.lease, undefined);
    this.#options.onLead();
  }
}
