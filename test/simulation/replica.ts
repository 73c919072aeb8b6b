/** One process of the product, wired as `Bridge` and `followCluster` wire it, on the model's clock and servers. */
import { SHUTDOWN_MS } from "../../src/bridge.ts";
import { Cluster } from "../../src/cluster/cluster.ts";
import { pauseOf } from "../../src/cluster/pause.ts";
import { ClusterCache } from "../../src/cluster/cache.ts";
import { Election } from "../../src/kube/leader.ts";
import { Store } from "../../src/kube/store.ts";
import { Controller } from "../../src/controller/controller.ts";
import type { Listener } from "../../src/controller/listener.ts";
import type { Context } from "../../src/controller/observe/observe.ts";
import type { RequestOptions } from "../../src/policy/request.ts";
import { NodeReporter } from "../../src/controller/node-report.ts";
import { enqueueOnChanges } from "../../src/controller/wiring.ts";
import { sleep } from "../../src/support/clock.ts";
import { silentLog } from "../../src/support/log.ts";
import { Process } from "./kernel.ts";
import { Watch } from "./network.ts";
import type { Universe } from "./universe.ts";

export const LEASE = { namespace: "kube-system", name: "nodebridge" };
/** The loop logs these and goes on, but they are faults of its own. */
const PROGRAM_ERROR = /Cannot read properties|is not a function|is not iterable|is not defined|Invalid time value/;

export class Replica {
  readonly process: Process;
  readonly dryRun: boolean;
  readonly election: Election;
  readonly #universe: Universe;
  readonly #context: Context;
  readonly #reporter: NodeReporter;
  readonly #closing = new AbortController();
  readonly #endedTerms: Promise<void>[] = [];
  #controller: Controller | undefined;
  #campaign: Promise<void> | undefined;
  #providersStarting = true;
  #open = false;

  constructor(universe: Universe, name: string, dryRun: boolean) {
    const { kernel, api, infra, checks, dice } = universe;
    const clock = (this.process = new Process(kernel, name, dice.between(-2000, 2000)));
    const policy = dryRun ? { ...universe.policy, mode: "observe" as const } : universe.policy;
    const cache = new ClusterCache(clock, policy.heartbeatGrace);
    const calls = api.callsOf(clock, (report) => this.#open && cache.heartbeats.noteCall(report));
    this.#universe = universe;
    this.dryRun = dryRun;
    const onChange = (leading: boolean) => (leading ? this.#beginTerm() : this.#endTerm());
    const onRestore = () => universe.violate("crash", `${name} sees a restore of etcd, and there was none`);
    for (const store of [cache.nodes, cache.leases, cache.attachments, cache.records]) store.onRelisting(onRestore);
    this.election = new Election(calls, { ...LEASE, identity: name, clock, log: silentLog, onChange, onRestore });
    this.#context = {
      cluster: new Cluster(calls, cache, () => true),
      providers: [checks.watched(clock, infra.providerFor(clock))],
      policy,
      clock,
      owner: `${LEASE.namespace}/${LEASE.name}`,
      ownNode: undefined,
      dryRun,
      pause: () => pauseOf(this.election.lease, clock.wall()),
      providersStarting: () => this.#providersStarting,
    };
    this.#reporter = new NodeReporter(this.#context, (node) => this.#controller?.stateOf(node));
    enqueueOnChanges(cache, () => this.#controller);
    clock.after(0, () => void this.#start());
  }

  get leading() {
    return this.#controller !== undefined && !this.dryRun;
  }

  knownRequests() {
    return new Map(Array.from(this.#context.cluster.cache.records.values(), ({ name, request }) => [name, request]));
  }

  async #start() {
    const universe = this.#universe;
    const { api } = universe;
    const { cluster, providers } = this.#context;
    const { heartbeats } = cluster.cache;
    const follow = (table, store, slim, onHealth?: (error: Error | undefined) => void) =>
      new Promise<void>((listed) => {
        const report = (error: Error | undefined) => {
          onHealth?.(error);
          if (!error) listed();
        };
        void new Watch(universe, api.server, this.process, table, { store, slim, onHealth: report }).connect();
      });

    const slimLease = (lease) => ({ ...lease.metadata, version: lease.metadata.resourceVersion, lease });
    await follow(api.leaderLeases, this.#leaseStore(), slimLease);
    const lists = Object.entries(cluster.feeds).map(([kind, feed]) => {
      if (kind === "records" && this.dryRun) return undefined;
      const onHealth = kind === "leases" ? (error) => heartbeats.setWatchDown(error !== undefined) : undefined;
      return follow(api.tableOf(feed.resource.plural, feed.namespace), feed.store, (raw) => feed.slim(raw), onHealth);
    });
    await Promise.all(lists.filter((list) => list !== undefined));
    cluster.storesRecords = !this.dryRun;
    this.#open = true;
    heartbeats.listen();
    const [provider] = providers;
    void provider
      .watch((vmId) => this.#controller?.vmChanged(provider.name, vmId))
      .then(() => {
        this.#providersStarting = false;
        this.#controller?.enqueueAll();
      });
    if (this.dryRun) this.#beginTerm();
    else this.#campaign = this.election.run(this.#closing.signal);
  }

  #leaseStore() {
    const store = new Store<any>();
    let pausedUntil: string | undefined;
    store.onChange((now) => {
      if (now) this.election.hear(now.lease);
      if (pausedUntil === this.#context.pause()?.until) return;
      pausedUntil = this.#context.pause()?.until;
      this.#controller?.enqueueAll();
    });
    return store;
  }

  /** As on SIGTERM. */
  close() {
    this.process.after(0, async () => {
      this.#closing.abort();
      this.#endTerm();
      await this.#campaign;
      const ended = await Promise.race([
        Promise.all(this.#endedTerms).then(() => true),
        sleep(this.process, SHUTDOWN_MS.turns),
      ]);
      if (ended && this.#campaign) await this.election.release().catch(() => {});
      this.process.dead = true;
    });
  }

  /** As `POST /v1/nodes/{name}/recover`. The caller withdraws if `stillMeant` turns false before it is filed. */
  request(node: string, wish: RequestOptions, stillMeant: () => boolean) {
    const universe = this.#universe;
    if (!this.#open || this.dryRun) return;
    this.process.after(0, async () => {
      try {
        if (!this.#reporter.knows(node)) return;
        const { request, refusal } = await this.#reporter.assess(node, wish);
        if (refusal) return universe.reach("request: refused", `${node}: ${refusal.reason}`);
        if (!stillMeant()) return;
        await this.#reporter.file(node, { ...request, id: universe.newUid() });
        universe.reach("request: filed", node);
      } catch (error) {
        this.#heard((error as Error).message);
      }
    });
  }

  #heard(problem: string) {
    if (PROGRAM_ERROR.test(problem)) this.#universe.violate("crash", problem);
  }

  #beginTerm() {
    if (this.#closing.signal.aborted) return;
    const universe = this.#universe;
    const { name } = this.process;
    if (!this.dryRun)
      universe.reach(universe.terms++ > 0 ? "event: the leader changed" : "event: a first leader", name);
    const listener: Listener = {
      acted: (record) => {
        const { action, result, node, failures } = record;
        universe.outstanding.audited(this.process, record);
        for (const { message } of failures) this.#heard(message);
        if (result === "done") universe.reach(`step: ${action}`, `${node}, by ${name}`);
        else universe.note(`${name}: ${action} on ${node} is ${result}. ${failures[0]?.message ?? ""}`);
      },
      changed: (node, { phase, verdict, wait, findings }) => {
        this.#heard(wait?.message ?? "");
        if (!universe.trace) return;
        const reasons = [verdict?.state, verdict?.reason, wait?.reason, ...(findings ?? []).map((each) => each.reason)];
        universe.note(`${name}: ${node.name} is ${phase} (${[...new Set(reasons)].filter(Boolean).join(", ")})`);
      },
    };
    const log = { ...silentLog, warn: ({ cause }) => this.#heard(String(cause)) };
    const assertLeading = () => (this.dryRun ? undefined : this.election.assertLeading());
    this.#controller = new Controller(this.#context, { listener, log, assertLeading });
    this.#controller.start();
  }

  #endTerm() {
    if (!this.#controller) return;
    this.#universe.note(`${this.process.name} no longer leads`);
    this.#endedTerms.push(this.#controller.stop());
    this.#controller = undefined;
  }
}
