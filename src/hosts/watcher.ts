/** The wiring of `watch-hosts`: the cache, the sources, the election, and a loop for each term. */
import { type Election, newIdentity } from "../kube/leader.ts";
import { CLOSE_MS, Leadership } from "../kube/leadership.ts";
import { parseSelector } from "../kube/selector.ts";
import type { ObjectRef } from "../provider/interface.ts";
import { type Clock, endsWithin, sleep, systemClock } from "../support/clock.ts";
import { ConfigError } from "../support/errors.ts";
import type { Log } from "../support/log.ts";
import { HostCache, type InfraClient } from "./cache.ts";
import type { HostsContext, HostsListener } from "./context.ts";
import { HostLoop } from "./loop.ts";
import { coverageOf, refOf } from "./observe.ts";
import type { HostsPolicy } from "./policy/settings.ts";
import type { ProofSource } from "./sources/interface.ts";

const SURVEY_MS = { settled: 5 * 60_000, unmatched: 60_000, newHost: 5000, look: 1000 };

export interface WatcherOptions {
  client: InfraClient;
  /** By their keys in the config. */
  sources: ReadonlyMap<string, ProofSource>;
  policy: HostsPolicy;
  lease: ObjectRef;
  log: Log;
  listener: HostsListener;
  /** The host that this process runs on. */
  ownHost?: string;
  /** Writes nothing at all, and takes no Lease. */
  dryRun?: boolean;
  clock?: Clock;
  /** Its name in the Lease, which no other process may have. */
  identity?: string;
}

export class HostWatcher {
  readonly context: HostsContext;
  readonly election: Election;
  readonly #options: WatcherOptions;
  readonly #closing = new AbortController();
  readonly #leadership: Leadership<HostLoop>;
  #relisting = false;

  constructor(options: WatcherOptions) {
    const { client, sources, policy, lease, log, ownHost, dryRun = false, clock = systemClock } = options;
    const selector = parseSelector(policy.hostSelector);
    if (!selector) throw new ConfigError("hostSelector is not a label selector.");
    const cache = new HostCache(client, selector, clock, policy.heartbeatGrace);
    this.#options = options;
    this.context = {
      client,
      cache,
      sources,
      policy,
      clock,
      owner: `${lease.namespace}/${lease.name}`,
      ownHost,
      dryRun,
    };
    this.#leadership = new Leadership(client, {
      ...lease,
      identity: options.identity ?? newIdentity(),
      clock,
      log,
      dryRun,
      begin: () => this.#beginTerm(),
      onRestore: () => cache.hosts.rewind(),
    });
    this.election = this.#leadership.election;
    for (const store of [cache.hosts, cache.leases]) {
      store.onChange((now, before) => this.loop?.enqueue((now ?? before)?.name ?? ""));
      store.onRelisting(() => this.#followRestore());
    }
  }

  /** Undefined on a standby. */
  get loop(): HostLoop | undefined {
    return this.#leadership.term;
  }

  /** Lists and then watches, and writes nothing. If a list fails it throws, and may be called again. */
  async open(): Promise<void> {
    const { cache, sources } = this.context;
    await cache.follow(this.#closing.signal, this.#options.log);
    await Promise.all([...sources.values()].map(async (each) => each.watch?.((host) => this.loop?.enqueue(host))));
  }

  /** Campaigns for the Lease, and runs the loop while it holds it. A standby surveys too, so that it is ready. */
  lead(): void {
    if (this.#closing.signal.aborted) return;
    void this.#keepSurveying();
    this.#leadership.campaign();
  }

  /** Lets each source look at its equipment. Only a host that is being heard can be matched. */
  async survey(): Promise<void> {
    const { cache, sources } = this.context;
    const surveys = [...sources].map(async ([key, source]) =>
      source.survey?.(() =>
        Array.from(cache.hosts.values(), (host) => ({
          ...refOf(host, key),
          bootId: host.bootId,
          heartbeat: cache.heartbeats.mark(host.name),
          beating: cache.heartbeats.of(host.name).state === "beating",
        })),
      ),
    );
    await Promise.all(surveys);
    this.loop?.enqueueAll();
  }

  /** Stops writing, hands the Lease over, and closes the sources. The caller closes the client. */
  async close(): Promise<void> {
    const { clock, sources } = this.context;
    this.#closing.abort();
    await this.#leadership.stepDown();
    await endsWithin(clock, CLOSE_MS, () => Promise.allSettled([...sources.values()].map((each) => each.close())));
  }

  /** Soon after a host with no match is first heard, now and then while it has none, and otherwise seldom. */
  async #keepSurveying(): Promise<void> {
    const { cache, clock } = this.context;
    const { signal } = this.#closing;
    let [surveyedAt, heard] = [-Infinity, new Set<string>()];
    while (!signal.aborted) {
      const beating = cache.watched().filter(({ name }) => cache.heartbeats.of(name).state === "beating");
      const lacking = beating.filter((host) => coverageOf(this.context, host).some(({ provable }) => !provable));
      const isNew = lacking.some(({ name }) => !heard.has(name));
      if (clock.now() - surveyedAt >= SURVEY_MS[isNew ? "newHost" : lacking.length > 0 ? "unmatched" : "settled"]) {
        heard = new Set(beating.map(({ name }) => name));
        await this.survey();
        surveyedAt = clock.now();
      }
      await sleep(clock, SURVEY_MS.look, signal);
    }
  }

  /** A restore of etcd shows in one store first, and voids both. */
  #followRestore(): void {
    const { hosts, leases, heartbeats } = this.context.cache;
    const relisting = hosts.relisting || leases.relisting;
    if (relisting === this.#relisting) return;
    this.#relisting = relisting;
    if (relisting) {
      for (const store of [hosts, leases]) if (!store.relisting) store.rewind();
      heartbeats.startAfresh();
      this.election.startAfresh();
    } else heartbeats.listen();
    this.#leadership.setRelisting(relisting);
  }

  #beginTerm(): HostLoop {
    const loop = new HostLoop(this.context, this.#options.listener, () => this.election.assertLeading());
    loop.enqueueAll();
    return loop;
  }
}
