/** The wiring: the cluster's cache, the providers, the election, and a controller for each term. */
import { Cluster } from "./cluster/cluster.ts";
import { followCluster, type FollowOptions, type WorkloadClient } from "./cluster/informers.ts";
import { settingsAnnotation } from "./cluster/leader-settings.ts";
import { modeAnnotations } from "./cluster/mode.ts";
import { pauseOf } from "./cluster/pause.ts";
import { findPlacement, type OwnPod, placementAnnotation } from "./cluster/placement.ts";
import { startAfreshOnRestore } from "./cluster/restore.ts";
import { parseSelector } from "./kube/selector.ts";
import { ClusterCache } from "./cluster/cache.ts";
import { Informer } from "./kube/informer.ts";
import { type Election, LEADER_LEASES, type LeaderLease, newIdentity } from "./kube/leader.ts";
import { CLOSE_MS, Leadership } from "./kube/leadership.ts";
import { fieldEquals } from "./kube/paths.ts";
import { Store, type Versioned } from "./kube/store.ts";
import type { ObjectRef, Provider } from "./provider/interface.ts";
import { Controller, enqueueOnChanges } from "./controller/controller.ts";
import { findNodelessVms } from "./controller/observe/nodeless-vms.ts";
import { WaiterScan } from "./controller/observe/waiters.ts";
import type { Listener } from "./controller/listener.ts";
import type { Context } from "./controller/context.ts";
import type { Policy } from "./policy/settings.ts";
import type { Placement } from "./policy/takeover.ts";
import { NodeReporter } from "./controller/node-report.ts";
import { Standby } from "./controller/standby.ts";
import { type Clock, endsWithin, sleep, systemClock } from "./support/clock.ts";
import { ConfigError, messageOf } from "./support/errors.ts";
import type { Log } from "./support/log.ts";

const SHORTEST_SWEEP_MS = 5000;
const SCAN_MS = 5000;

type CachedLease = Versioned & { lease: LeaderLease };

export interface BridgeOptions {
  client: WorkloadClient;
  providers: readonly Provider[];
  policy: Policy;
  lease: ObjectRef;
  log: Log;
  listener: Listener;
  /** The node that this process runs on. */
  ownNode?: string;
  /** The pod that it runs in, if it is a controller. */
  ownPod?: OwnPod;
  /** Writes nothing at all: it only observes, keeps its NodeVMs in memory and takes no Lease. */
  dryRun?: boolean;
  clock?: Clock;
  /** Its name in the Lease, which no other process may have. */
  identity?: string;
}

export class Bridge {
  readonly context: Context;
  readonly reporter: NodeReporter;
  readonly election: Election;
  /** Resolves when every provider's first list has succeeded or failed. Set by `open`. */
  providersReady: Promise<unknown> = Promise.resolve();
  readonly #options: BridgeOptions;
  readonly #closing = new AbortController();
  readonly #leadership: Leadership<Controller>;
  readonly #leases = new Store<CachedLease>();
  readonly #identity: string;
  #placement: Placement | undefined;
  #standby: Standby | undefined;
  #only: readonly string[] | undefined;
  #providersStarting = true;

  constructor(options: BridgeOptions) {
    const { client, providers, lease, log, ownNode, dryRun, clock = systemClock } = options;
    const policy: Policy = dryRun ? { ...options.policy, mode: "observe" } : options.policy;
    const cache = new ClusterCache(clock, policy.heartbeatGrace);
    const nodeSelector = parseSelector(policy.nodeSelector);
    if (!nodeSelector) throw new ConfigError("policy.nodeSelector is not a label selector.");
    this.#options = options;
    const identity = (this.#identity = options.identity ?? newIdentity());
    const stated = { ...modeAnnotations(policy.mode, identity), ...settingsAnnotation({ policy, providers }) };
    this.#leadership = new Leadership(client, {
      namespace: lease.namespace,
      name: lease.name,
      identity,
      annotations: () => ({ ...stated, ...placementAnnotation(this.#placement) }),
      clock,
      log,
      dryRun,
      begin: () => this.#beginTerm(),
      onRestore: () => this.#leases.rewind(),
    });
    this.election = this.#leadership.election;
    this.context = {
      cluster: new Cluster(client, cache, nodeSelector),
      providers,
      policy,
      clock,
      owner: `${lease.namespace}/${lease.name}`,
      ownNode,
      dryRun,
      pause: () => pauseOf(this.election.lease, clock.wall()),
      providersStarting: () => this.#providersStarting,
    };
    this.reporter = new NodeReporter(this.context, (name) => this.controller?.stateOf(name));
    enqueueOnChanges(cache, () => this.controller);
    this.#followLease();
    startAfreshOnRestore(this.context.cluster, this.#leases, this.election, (on) => this.#leadership.setRelisting(on));
  }

  /** Undefined on a standby. */
  get controller(): Controller | undefined {
    return this.#leadership.term;
  }

  /**
   * Lists and then watches the cluster and the providers, and writes nothing. If a list of the cluster fails it throws,
   * and may be called again. It does not wait for the providers, so that a slow one holds up no other.
   */
  async open(records: Exclude<FollowOptions["records"], "readOnce">): Promise<void> {
    const { client, providers, log, dryRun } = this.#options;
    const { signal } = this.#closing;
    const { cluster, clock } = this.context;
    const leaseInformer = this.#leaseInformer();
    await leaseInformer.sync(signal);
    await followCluster(client, cluster, { records: dryRun ? "readOnce" : records, signal, log, clock });
    void leaseInformer.run(signal);
    await this.#findPlacement();
    const watches = providers.map((each) =>
      each.watch((vmId) => (this.controller ?? this.#standby)?.vmChanged(each.name, vmId)),
    );
    this.providersReady = Promise.all(watches).then(async () => {
      await findNodelessVms(this.context);
      this.#providersStarting = false;
      this.controller?.enqueueAll();
      void this.#keepSweeping(signal);
      await this.#scanWaiters(new WaiterScan(this.context), true);
    });
  }

  /** Campaigns for the Lease, and runs the controller while it holds it: for every node, or for `only` those. */
  lead(only?: readonly string[]): void {
    this.#only = only;
    if (this.#closing.signal.aborted) return;
    const { dryRun, log } = this.#options;
    if (!only && !dryRun) this.#standby = new Standby(this.context, this.election, log);
    this.#leadership.campaign(only ? "command" : "controller");
  }

  /** Stops writing and hands the Lease over. It may `lead` again. */
  stepDown(): Promise<void> {
    this.#standby?.stop();
    return this.#leadership.stepDown();
  }

  /** Steps down, and closes the providers. The caller closes the client. */
  async close(): Promise<void> {
    const { providers } = this.#options;
    this.#closing.abort();
    await this.stepDown();
    await endsWithin(this.context.clock, CLOSE_MS, () => Promise.allSettled(providers.map((each) => each.close())));
  }

  /** Once, at the start: a process stays on its boot, whatever becomes of the Node. */
  async #findPlacement(): Promise<void> {
    const { ownPod, log } = this.#options;
    try {
      this.#placement = ownPod && (await findPlacement(this.context.cluster, ownPod, this.#identity));
    } catch (error) {
      log.warn({ cause: messageOf(error) }, "cannot find this pod; if its node dies, a standby waits out the Lease");
    }
  }

  async #keepSweeping(signal: AbortSignal): Promise<void> {
    for (;;) {
      await sleep(this.context.clock, Math.max(this.context.policy.stuckAfter, SHORTEST_SWEEP_MS), signal);
      if (signal.aborted) return;
      for (const name of await findNodelessVms(this.context)) this.controller?.enqueue(name);
    }
  }

  /** Resolves after one scan, and goes on until the bridge closes. */
  async #scanWaiters(waiters: WaiterScan, atOnce: boolean): Promise<void> {
    const { signal } = this.#closing;
    if (signal.aborted) return;
    try {
      for (const name of await waiters.scan(atOnce)) this.controller?.enqueue(name);
    } catch (error) {
      this.#options.log.warn({ cause: messageOf(error) }, "cannot list the pods that wait for a volume");
    }
    void sleep(this.context.clock, SCAN_MS, signal).then(() => this.#scanWaiters(waiters, false));
  }

  #beginTerm(): Controller {
    const { listener, log, dryRun } = this.#options;
    const assertLeading = (): void => (dryRun ? undefined : this.election.assertLeading());
    const controller = new Controller(this.context, { listener, log, assertLeading, only: this.#only });
    controller.start(this.#standby?.handOver());
    return controller;
  }

  /** The leader's Lease also carries the pause. */
  #followLease(): void {
    let pausedUntil: string | undefined;
    this.#leases.onChange((now) => {
      if (now) this.election.observe(now.lease);
      this.#standby?.leaseChanged();
      if (pausedUntil === this.context.pause()?.until) return;
      pausedUntil = this.context.pause()?.until;
      this.controller?.enqueueAll();
    });
  }

  #leaseInformer(): Informer<LeaderLease, CachedLease> {
    const { namespace, name } = this.#options.lease;
    return new Informer(this.#options.client, {
      resource: LEADER_LEASES,
      selection: { namespace, fieldSelector: fieldEquals("metadata.name", name) },
      store: this.#leases,
      clock: this.context.clock,
      slim: (lease) => ({ name, uid: lease.metadata.uid, version: lease.metadata.resourceVersion, lease }),
    });
  }
}
