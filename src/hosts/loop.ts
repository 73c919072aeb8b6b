/** One term of leadership: observe a host, decide, take one step, and again. */
import { type Requeue, WorkQueue } from "../controller/workqueue.ts";
import { messageOf, StaleError } from "../support/errors.ts";
import { backoffMs } from "../support/retry.ts";
import { act, guardOf, outcomeOf, recordOf } from "./act.ts";
import { Clearing } from "./clearing.ts";
import type { HostsContext, HostsListener, HostStatus } from "./context.ts";
import { beginRead, OldReadError } from "./freshness.ts";
import type { Host } from "./objects.ts";
import { askSources, observe, outageKey, type Reads, type SourceReader } from "./observe.ts";
import { decideHost } from "./policy/decide.ts";
import { OUTSTANDING_MS } from "./policy/force-off.ts";
import { because, HOST_STEPS } from "./policy/reasons.ts";
import type { HostAction, HostObservation, HostStep } from "./policy/types.ts";

/** A pod may have been bound to the host just before the taint. */
const CLEARED_RECHECK_MS = { first: 1000, longest: 30_000 };
const MOST_ROUNDS = 20;

function unread(): never {
  throw new StaleError("the host was not read anew");
}

/** What this term remembers of a host. A new leader only waits longer without it. */
interface Memory {
  status?: HostStatus;
  failures: number;
  skipped?: string;
  forcedOff?: { at: string | undefined; seenAt: number };
  refusedAt?: number;
  clearing?: { outage: string; work: Clearing; emptyLists: number };
  asking: Set<string>;
}

export class HostLoop {
  readonly #context: HostsContext;
  readonly #listener: HostsListener;
  readonly #isLeading: () => void;
  readonly #queue: WorkQueue;
  readonly #memory = new Map<string, Memory>();
  /** The host whose power-off is being recorded or sent. */
  #forcing: string | undefined;

  constructor(context: HostsContext, listener: HostsListener, assertLeading: () => void) {
    this.#context = context;
    this.#listener = listener;
    this.#isLeading = assertLeading;
    const { hosts } = context.cache;
    this.#queue = new WorkQueue(context.clock, {
      accepts: (name) => hosts.get(name) !== undefined,
      process: (name) => this.#process(name),
      forgets: (name) => hosts.get(name) === undefined && (this.#memory.delete(name) || true),
    });
  }

  enqueue(name: string): void {
    void this.#queue.add(name);
  }

  enqueueAll(): void {
    this.#queue.addAll(Array.from(this.#context.cache.hosts.values(), ({ name }) => name));
  }

  stop(): Promise<void> {
    return this.#queue.stop();
  }

  statusOf(name: string): HostStatus | undefined {
    return this.#memory.get(name)?.status;
  }

  readonly #assertLeading = (): void => {
    if (this.#queue.stopped) throw new StaleError("this term has ended");
    this.#isLeading();
  };

  #memoryOf(name: string): Memory {
    const memory = this.#memory.get(name) ?? { failures: 0, asking: new Set() };
    this.#memory.set(name, memory);
    return memory;
  }

  async #process(name: string): Promise<Requeue> {
    const memory = this.#memoryOf(name);
    const last: { step?: HostStep } = {};
    try {
      const afterMs = await this.#reconcile(name, last);
      memory.failures = 0;
      return { afterMs };
    } catch (error) {
      const host = this.#context.cache.hosts.get(name);
      // R11: an API server that is always too slow would otherwise hold the step up unreported.
      if (host && (!(error instanceof StaleError) || error instanceof OldReadError)) {
        const step = (HOST_STEPS as Record<string, string>)[last.step?.do ?? ""] ?? "read the host and its VMs";
        const silent = this.#context.cache.heartbeats.of(name).state === "silent";
        const state = !silent ? "Healthy" : last.step?.do === "freeVms" ? "Fenced" : "Silent";
        this.#report(host, { state, cause: because.stepFailed(step, messageOf(error)) });
      }
      // No back-off holds a change back: the host's return must be seen at once.
      return { afterMs: backoffMs(++memory.failures, 50, 10_000) };
    }
  }

  /** Gives the time until the host is due again. */
  async #reconcile(name: string, last: { step?: HostStep }): Promise<number | undefined> {
    const context = this.#context;
    const { cache, policy } = context;
    let reads: Reads = {};
    for (let round = 0; round < MOST_ROUNDS && !this.#queue.stopped; round++) {
      const host = cache.hosts.get(name);
      if (!host) return undefined;
      const observation = observe(context, host, reads, (peer) => this.#forcedOffForMs(peer));
      const step = (last.step = decideHost(observation, policy));
      if (step.do === "freeVms") return this.#freeVms(host);
      if (step.do === "wait") {
        this.#noteSkipped(host, step.skipped);
        this.#report(host, { state: step.state, cause: step.cause });
        return step.recheckInMs;
      }
      if (step.do === "read") {
        reads = { ...reads, assertFresh: beginRead(context.clock) };
        await cache.refresh(name);
      } else if (step.do === "ask") {
        const outage = outageKey(context, host);
        const readings = await askSources(context, host, this.#readerFor(name));
        reads = { asked: { outage, readings } };
      } else {
        await this.#act(observation, step, reads);
        reads = step.do === "withdraw" ? { asked: reads.asked } : {};
      }
    }
    return CLEARED_RECHECK_MS.first;
  }

  #readerFor(name: string): SourceReader {
    const { asking } = this.#memoryOf(name);
    return async (source, read) => {
      if (asking.has(source)) return undefined;
      asking.add(source);
      return read().finally(() => asking.delete(source));
    };
  }

  async #act(observation: HostObservation, action: HostAction, { assertFresh = unread }: Reads): Promise<void> {
    const { host } = observation;
    const { clock } = this.#context;
    const startedAt = clock.now();
    const tell = (error?: unknown): void =>
      this.#listener.acted?.(recordOf(host, action, (clock.now() - startedAt) / 1000, error));
    if (action.do === "forceOff") this.#forcing = host.name;
    try {
      await act(this.#context, observation, action, { assertLeading: this.#assertLeading, assertFresh });
      tell();
    } catch (error) {
      if (error instanceof StaleError) throw error;
      tell(error);
      if (action.do === "forceOff") this.#memoryOf(host.name).refusedAt = clock.now();
      throw error;
    } finally {
      if (action.do === "forceOff") [this.#forcing, this.#memoryOf(host.name).forcedOff] = [undefined, undefined];
    }
  }

  /** By our own clock, from when this term first saw the record. */
  #forcedOffForMs({ name, forceOff }: Host): number | undefined {
    if (this.#forcing === name) return 0;
    const [memory, now] = [this.#memoryOf(name), this.#context.clock.now()];
    // One that was refused can't land, and only waits for its retry.
    if (!forceOff) return memory.refusedAt === undefined ? undefined : OUTSTANDING_MS + now - memory.refusedAt;
    if (memory.forcedOff?.at !== forceOff.at) memory.forcedOff = { at: forceOff.at, seenAt: now };
    return now - memory.forcedOff.seenAt;
  }

  async #freeVms(host: Host): Promise<number> {
    const memory = this.#memoryOf(host.name);
    const outage = outageKey(this.#context, host);
    if (memory.clearing?.outage !== outage) memory.clearing = { outage, work: this.#clearingOf(host), emptyLists: 0 };
    const { clearing } = memory;
    const { left, recheckInMs, error } = await clearing.work.advance();
    if (error !== undefined) throw error;
    const by = host.fence?.by ?? "";
    this.#report(host, { state: "Fenced", cause: left ? because.freeing(by, left) : because.fenced(by) });
    clearing.emptyLists = left ? 0 : clearing.emptyLists + 1;
    return left ? recheckInMs : backoffMs(clearing.emptyLists, CLEARED_RECHECK_MS.first, CLEARED_RECHECK_MS.longest);
  }

  #clearingOf(host: Host): Clearing {
    const context = this.#context;
    const { client, cache, clock, policy } = context;
    const stands = (assertFresh: () => void): Host => {
      const now = cache.hosts.get(host.name);
      const step = now && decideHost(observe(context, now, { assertFresh }), policy);
      if (!now || step?.do !== "freeVms") throw new StaleError("the fence no longer stands");
      return now;
    };
    return new Clearing({
      client,
      clock,
      policy,
      host: host.name,
      confirm: async () => {
        const assertFresh = beginRead(clock);
        await cache.refresh(host.name);
        const guard = guardOf(context, stands(assertFresh), { assertLeading: this.#assertLeading, assertFresh });
        return () => {
          guard();
          stands(assertFresh);
        };
      },
      onStep: ({ namespace, name }, action, startedAt, error) =>
        this.#listener.acted?.({
          host,
          action: action.do,
          ...outcomeOf(error),
          by: host.fence?.by,
          vm: `${namespace}/${name}`,
          ...(action.do === "unplug"
            ? { volumes: action.volumes }
            : { pods: action.pods.map((pod) => `${pod.namespace}/${pod.name}`), alarming: action.timedOut }),
          seconds: (clock.now() - startedAt) / 1000,
        }),
    });
  }

  #noteSkipped(host: Host, action: HostAction | undefined): void {
    const [memory, key] = [this.#memoryOf(host.name), `${action?.do} ${outageKey(this.#context, host)}`];
    if (!action || memory.skipped === key) return;
    memory.skipped = key;
    this.#listener.acted?.({ ...recordOf(host, action, 0), result: "skipped" });
  }

  #report(host: Host, now: HostStatus): void {
    const memory = this.#memoryOf(host.name);
    const before = memory.status;
    memory.status = now;
    if (before?.state !== now.state || before.cause.message !== now.cause.message)
      this.#listener.changed?.(host, now, before);
  }
}
