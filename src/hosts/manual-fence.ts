/** A person's fence of a KubeVirt host: the watcher's own steps, as far as this account may take them. */
import { type RawVmi, slimVmi } from "../../providers/kubevirt/slim.ts";
import { LEASES, NODE_LEASE_NAMESPACE, NODES } from "../cluster/objects.ts";
import { type Access, allow, missingAccess } from "../kube/access.ts";
import type { KubeClient } from "../kube/client.ts";
import { isConflict } from "../kube/errors.ts";
import { type Clock, sleep } from "../support/clock.ts";
import { messageOf, StaleError } from "../support/errors.ts";
import { retryOnConflict } from "../support/retry.ts";
import { Clearing, type ClearingOptions } from "./clearing.ts";
import { beginRead, FRESH_MS, OldReadError } from "./freshness.ts";
import { VMIS } from "./guests.ts";
import { type Host, type HostLease, type RawHost, slimHostLease, slimHostNode } from "./objects.ts";
import { decideManualStep, listenForMs, type ManualStep, markOf, type Sighting, signOfLife } from "./policy/manual.ts";
import type { HostsPolicy } from "./policy/settings.ts";
import { HostWrites } from "./writes.ts";

const LISTEN_POLL_MS = 500;

/** The host gave a sign of life, so a person's word that it is off does not count (R10). */
export class HostHeardError extends StaleError {}

/** Reads anew, and throws `HostHeardError` at a sign that the host runs. Gives the guard for a write. */
export type Witness = () => Promise<() => void>;

/** The grounds of a write went before it left, but a new read may show them again. */
const mayPass = (error: unknown): boolean => error instanceof StaleError && !(error instanceof HostHeardError);

export interface FenceRights {
  readLease: boolean;
  fence: boolean;
  markNotReady: boolean;
  /** Whose pods it may delete. */
  pods: "all" | "namespace" | "none";
}

export interface ManualFenceOptions {
  client: KubeClient;
  clock: Clock;
  policy: HostsPolicy;
  host: string;
  /** A tenant's own VMs. */
  own?: ClearingOptions["only"];
  stop: AbortSignal;
}

async function rightsOf({ client, own }: ManualFenceOptions): Promise<FenceRights> {
  const may = async (access: Access[]): Promise<boolean> => (await missingAccess(client, access)).length === 0;
  const toClear = (namespace?: string): Access[] => [
    ...allow(["list", "delete"], "", "pods", { namespace }),
    ...allow(["get"], "kubevirt.io", "virtualmachines", { namespace }),
  ];
  const [readLease, patch, markNotReady, all, some] = await Promise.all([
    may(allow(["get"], "coordination.k8s.io", "leases", { namespace: NODE_LEASE_NAMESPACE })),
    may(allow(["patch"], "", "nodes")),
    may(allow(["patch"], "", "nodes/status")),
    may(toClear()),
    own !== undefined && may(toClear(own.namespace)),
  ]);
  // A fence records the Lease's last renewal. Other tenants' VMs are left alone unless they can see the fence.
  const fence = patch && readLease;
  return { readLease, fence, markNotReady, pods: all && fence ? "all" : some ? "namespace" : "none" };
}

export class ManualFence {
  readonly rights: FenceRights;
  readonly #options: ManualFenceOptions;
  /** The host as it was when the command began. */
  readonly #first: Sighting;
  #witness: Witness | undefined;

  private constructor(options: ManualFenceOptions, rights: FenceRights, first: Sighting) {
    this.#options = options;
    this.rights = rights;
    this.#first = first;
  }

  /** Undefined if the cluster has no such Node. It throws if the account may not read it. */
  static async open(options: ManualFenceOptions): Promise<ManualFence | undefined> {
    const rights = await rightsOf(options);
    const first = await sight(options, rights);
    return first && new ManualFence(options, rights, first);
  }

  get host(): Host {
    return this.#first.host;
  }

  /** From now on every step needs this witness too. */
  heed(witness: Witness): void {
    this.#witness = witness;
  }

  /** This VM of the tenant's has started on another host. */
  async runsElsewhere(name: string): Promise<boolean> {
    const { client, host, own } = this.#options;
    const raw = await client.get<RawVmi>(VMIS, { namespace: own?.namespace, name });
    const vmi = raw && slimVmi(raw, () => true);
    return vmi?.phase === "Running" && vmi.host !== undefined && vmi.host !== host;
  }

  /** Resolves once the host is known to be silent, and throws `HostHeardError` if it is not. */
  async listen(): Promise<void> {
    const { clock, policy, stop } = this.#options;
    const [since, wallMs] = [clock.now(), clock.wall()];
    while (!stop.aborted) {
      const now = await this.#read();
      const { forMs, thenSilent } = listenForMs(now, wallMs, policy);
      if (clock.now() - since < forMs) await sleep(clock, LISTEN_POLL_MS, stop);
      else if (thenSilent) return;
      else throw new HostHeardError(`Kubernetes still hears the kubelet of host ${this.host.name}.`);
    }
  }

  /** Annotates the Node, marks it NotReady and taints it. */
  async declare(by: string, reason: string | undefined, onStep: (step: ManualStep) => void): Promise<void> {
    const takeStep = async (): Promise<ManualStep | undefined> => {
      const { now, guard } = await this.#confirm();
      const writes = this.#writes(guard);
      const step = decideManualStep(now, this.rights);
      if (step === "fence") await writes.fence(now.host, { heartbeat: markOf(now) }, by, reason);
      else if (step) await writes[step](now.host);
      return step;
    };
    const isRetried = (error: Error): boolean => isConflict(error) || (mayPass(error) && !this.#options.stop.aborted);
    try {
      for (let step; (step = await retryOnConflict(takeStep, isRetried));) onStep(step);
    } catch (error) {
      if (!(error instanceof OldReadError)) throw error;
      const cause = `An API server is too slow: a write must leave within ${FRESH_MS / 1000} s of the read that it rests on.`;
      throw new Error(`${cause} Run the command again once it answers sooner.`, { cause: error });
    }
  }

  /** True once the host has no pod left of the VMs that this account may touch. False after `timeoutMs`, or at `stop`. */
  async freeVms(
    timeoutMs: number,
    onStep: ClearingOptions["onStep"],
    onProgress: (left: string) => void,
  ): Promise<boolean> {
    const { client, clock, policy, host, own, stop } = this.#options;
    const confirm = async (): Promise<() => void> => {
      const { now, guard } = await this.#confirm();
      if (this.rights.fence && !now.host.annotated)
        throw new HostHeardError(`The fence of host ${host} was withdrawn.`);
      return guard;
    };
    const only = this.rights.pods === "all" ? undefined : own;
    const clearing = new Clearing({ client, clock, policy, host, only, confirm, onStep });
    const deadline = clock.now() + timeoutMs;
    while (!stop.aborted && clock.now() < deadline) {
      const { left, recheckInMs, error } = await clearing.advance();
      if (error !== undefined && !mayPass(error) && !stop.aborted) throw error;
      if (left === undefined) return true;
      // Tenants act on the fence all the while, so a guest must not go unheard until our next write.
      await this.#witness?.().catch((failure: unknown) => (mayPass(failure) ? undefined : Promise.reject(failure)));
      onProgress(error === undefined ? left : `${left} A step is tried again: ${messageOf(error)}`);
      await sleep(clock, recheckInMs, stop);
    }
    return false;
  }

  /** False if the host has no fence of ours. */
  lift(): Promise<boolean> {
    return retryOnConflict(async () => {
      const now = await sight(this.#options, this.rights);
      if (now?.host.fence) await this.#writes(this.#assertGoingOn).lift(now.host);
      return now?.host.fence !== undefined;
    }, isConflict);
  }

  /** A watcher has fenced the host, and sees to its VMs. */
  get isInHand(): boolean {
    return this.host.fence?.owner !== undefined && this.host.annotated !== undefined;
  }

  readonly #assertGoingOn = (): void => {
    if (this.#options.stop.aborted) throw new StaleError("the command was stopped");
  };

  #writes(guard: () => void): HostWrites {
    return new HostWrites(this.#options.client, this.#options.clock, { guard });
  }

  /** Finds the host still silent, and gives the guard for a write that rests on that. */
  async #confirm(): Promise<{ now: Sighting; guard: () => void }> {
    const assertFresh = beginRead(this.#options.clock);
    const [now, assertUnheard] = await Promise.all([this.#read(), this.#witness?.()]);
    const guard = (): void => {
      this.#assertGoingOn();
      assertFresh();
      assertUnheard?.();
    };
    return { now, guard };
  }

  async #read(): Promise<Sighting> {
    const now = await sight(this.#options, this.rights);
    const sign = signOfLife(this.#first, now);
    if (!now || sign) throw new HostHeardError(sign);
    return now;
  }
}

async function sight({ client, host: name }: ManualFenceOptions, rights: FenceRights): Promise<Sighting | undefined> {
  const readLease = async (): Promise<HostLease | undefined> => {
    const raw = await client.get(LEASES, { namespace: NODE_LEASE_NAMESPACE, name });
    return raw && slimHostLease(raw);
  };
  const [raw, lease] = await Promise.all([
    client.get<RawHost>(NODES, { name }),
    rights.readLease ? readLease() : undefined,
  ]);
  return raw && { host: slimHostNode(raw, () => true), lease };
}
