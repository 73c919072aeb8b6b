/** The infra cluster's hosts and their Leases, and when each host was last heard. */
import { Heartbeats } from "../cluster/heartbeats.ts";
import { LEASES, NODE_LEASE_NAMESPACE, NODES, type RawLease } from "../cluster/objects.ts";
import type { KubeClient, KubeObject } from "../kube/client.ts";
import { Informer, type InformerCalls } from "../kube/informer.ts";
import type { Resource, Where } from "../kube/paths.ts";
import type { Selector } from "../kube/selector.ts";
import { Store, type Versioned } from "../kube/store.ts";
import type { Clock } from "../support/clock.ts";
import { messageOf } from "../support/errors.ts";
import type { Log } from "../support/log.ts";
import { type Host, type HostLease, type RawHost, slimHostLease, slimHostNode } from "./objects.ts";

export type InfraClient = InformerCalls &
  Pick<KubeClient, "get" | "list" | "create" | "put" | "patch" | "delete" | "onCall">;

/** By our own clock. */
interface Times {
  /** When we first saw virt-handler's present heartbeat. */
  handlerAt: number;
  /** When we saw it turn Ready. */
  returnedAt: number;
}

export class HostCache {
  readonly hosts = new Store<Host>();
  readonly leases = new Store<HostLease>();
  readonly heartbeats: Heartbeats;
  readonly #client: InfraClient;
  readonly #selector: Selector;
  readonly #clock: Clock;
  readonly #times = new Map<string, Times>();

  constructor(client: InfraClient, selector: Selector, clock: Clock, graceMs: number) {
    this.#client = client;
    this.#selector = selector;
    this.#clock = clock;
    this.heartbeats = new Heartbeats(this.leases, this.hosts, clock, graceMs);
    this.hosts.onChange((now, before) => this.#note(now, before));
  }

  /** Lists, which may throw, then watches until `signal` aborts. */
  async follow(signal: AbortSignal, log: Log): Promise<void> {
    const clock = this.#clock;
    const health = (resource: Resource): ((error: unknown) => void) => {
      let failing = false;
      return (error) => {
        if (resource === LEASES) this.heartbeats.setWatchDown(error !== undefined);
        if (error && !failing) log.warn({ resource: resource.plural, cause: messageOf(error) }, "watch interrupted");
        failing = error !== undefined;
      };
    };
    const [slim, selection] = [this.slim, { namespace: NODE_LEASE_NAMESPACE }];
    const leases = { resource: LEASES, selection, store: this.leases, slim: slimHostLease };
    const informers = [
      new Informer(this.#client, { resource: NODES, store: this.hosts, slim, onHealth: health(NODES), clock }),
      new Informer(this.#client, { ...leases, onHealth: health(LEASES), clock }),
    ];
    await Promise.all(informers.map((each) => each.sync(signal)));
    this.#client.onCall((report) => this.heartbeats.noteCall(report));
    this.heartbeats.listen();
    for (const informer of informers) void informer.run(signal);
  }

  readonly slim = (raw: RawHost): Host => slimHostNode(raw, this.#selector);

  /** Reads the host's Node and Lease anew. A kubelet that is overdue before and after that is silent. */
  refresh(name: string): Promise<void> {
    return this.heartbeats.confirm(name, () =>
      Promise.all([
        this.#read(this.hosts, NODES, { name }, this.slim),
        this.#read<RawLease, HostLease>(this.leases, LEASES, { namespace: NODE_LEASE_NAMESPACE, name }, slimHostLease),
      ]),
    );
  }

  watched(): Host[] {
    return [...this.hosts.values()].filter(({ selected }) => selected);
  }

  timesOf(name: string): Times {
    return this.#times.get(name) ?? { handlerAt: this.#clock.now(), returnedAt: -Infinity };
  }

  async #read<Raw extends KubeObject, T extends Versioned>(
    store: Store<T>,
    resource: Resource,
    where: Where & { name: string },
    slim: (raw: Raw) => T,
  ): Promise<void> {
    const [known, read] = [store.get(where.name), store.beginRead()];
    const raw = await this.#client.get<Raw>(resource, where);
    if (raw) read.put(slim(raw));
    else if (known) store.tombstone(known);
  }

  #note(now: Host | undefined, before: Host | undefined): void {
    if (!now) {
      this.#times.delete(before?.name ?? "");
      return this.heartbeats.forget(before?.name ?? "");
    }
    const times = this.timesOf(now.name);
    if (now.handlerHeartbeat !== before?.handlerHeartbeat) times.handlerAt = this.#clock.now();
    if (now.ready && before?.ready === false) times.returnedAt = this.#clock.now();
    this.#times.set(now.name, times);
  }
}
