/** Decides when each node is reconciled. */
import { type ClusterCache, vmKey } from "../cluster/cache.ts";
import type { Guard } from "../cluster/cluster.ts";
import type { NodeStatus } from "../cluster/nodevm.ts";
import { ownTaint } from "../cluster/taints.ts";
import { messageOf, StaleError } from "../support/errors.ts";
import type { Log } from "../support/log.ts";
import { backoffMs } from "../support/retry.ts";
import { Admission } from "./admission.ts";
import { type Context, isOurs } from "./context.ts";
import type { Listener } from "./listener.ts";
import type { NodeState } from "./node-state.ts";
import { Reconciler, type Result, type Run } from "./reconcile.ts";
import type { HeadStart } from "./standby.ts";
import { type Requeue, WorkQueue } from "./workqueue.ts";

const SWEEP_MS = 1000;
const ROUTINE_WRITERS = 4;
const PROMPT_RETRIES = 3;
const LONGEST_RETRY_MS = 5000;

export interface ControllerOptions {
  listener: Listener;
  log: Log;
  /** Throws unless this process may write. */
  assertLeading: Guard;
  /** Reconciles these nodes alone, for a one-off recovery. */
  only?: readonly string[];
}

interface Entry {
  reconciler: Reconciler;
  /** Undefined while a reconcile runs, and after one that failed. */
  result?: Result;
  storeRoutine?: boolean;
  failing?: { count: number; since: number };
  interrupt?: AbortController;
  vmKeys: string[];
}

/** Enqueues a node with the current term's controller, if there is one, for whatever changes in the cache. */
export function enqueueOnChanges(cache: ClusterCache, current: () => Controller | undefined): void {
  const byName = (now?: { name: string }, before?: { name: string }): void =>
    current()?.enqueue((now ?? before)?.name ?? "");
  // A holder reads from the pod's own node whether the pod still waits, and that can change twice between scans.
  const withHolders = (name = ""): void => {
    current()?.enqueue(name);
    for (const { node, holders } of cache.waiters.get(name) ?? []) {
      if (node === name) for (const holder of holders) current()?.enqueue(holder);
    }
  };
  cache.nodes.onChange((now, before) => withHolders((now ?? before)?.name));
  cache.csiNodes.onChange(byName);
  cache.records.onChange(byName);
  cache.attachments.onChange((now, before) => withHolders((now ?? before)?.node));
  cache.leases.onChange((now) => now && current()?.heartbeat(now.name));
  cache.persistentVolumes.onChange((now, before) => {
    const handle = (now ?? before)?.volume?.handle;
    if (handle !== undefined && !(now && before)) current()?.volumeChanged(handle);
  });
}

/** One term of leadership. What it holds in memory ends with it. */
export class Controller {
  readonly #context: Context;
  readonly #options: ControllerOptions;
  readonly #queue: WorkQueue;
  readonly #entries = new Map<string, Entry>();
  readonly #namesOfVm = new Map<string, Set<string>>();
  readonly #unstored = new Set<string>();
  readonly #admission = new Admission();
  #routineWriters = 0;
  #cancelSweep: (() => void) | undefined;

  constructor(context: Context, options: ControllerOptions) {
    this.#context = context;
    this.#options = options;
    this.#queue = new WorkQueue(context.clock, {
      accepts: (name) => (options.only?.includes(name) ?? true) && isOurs(context, name),
      process: (name) => this.#process(name),
      forgets: (name) => this.#forgets(name),
    });
  }

  /** The node of a `headStart` goes first. */
  start(headStart?: HeadStart): void {
    if (headStart && isOurs(this.#context, headStart.name)) {
      const { name, state } = headStart;
      this.#entries.set(name, { reconciler: new Reconciler(this.#context, name, state), vmKeys: [] });
      this.enqueue(name);
    }
    this.enqueueAll();
    this.#sweep();
  }

  /** No write starts after this call. Resolves when those under way have ended. */
  stop(): Promise<void> {
    this.#cancelSweep?.();
    return this.#queue.stop();
  }

  /** Each node's status as the loop holds it, which may be ahead of its record. */
  *statuses(): Generator<[string, NodeStatus]> {
    for (const [name, { reconciler }] of this.#entries) yield [name, reconciler.state.status];
  }

  stateOf(name: string): NodeState | undefined {
    return this.#entries.get(name)?.reconciler.state;
  }

  heartbeat(name: string): void {
    const { result, interrupt } = this.#entries.get(name) ?? {};
    // A provider's first list enqueues every node. Until then a heartbeat can only lift a taint, and would slow that list.
    const starting = result?.skipped && this.#context.providersStarting();
    const tainted = ownTaint(this.#context.cluster.cache.nodes.get(name));
    if (tainted) interrupt?.abort();
    if (starting ? tainted : !result?.steady) this.enqueue(name);
  }

  vmChanged(provider: string, id: string | undefined): void {
    if (id === undefined) return this.enqueueAll();
    for (const name of this.#namesOfVm.get(vmKey({ provider, id })) ?? []) this.enqueue(name);
  }

  /** A disk of this volume may now count as an orphan, or have stopped counting as one. */
  volumeChanged(handle: string): void {
    for (const [name, { reconciler }] of this.#entries) {
      if (reconciler.state.unnamedHandles?.includes(handle)) this.enqueue(name);
    }
  }

  enqueue(name: string): void {
    void this.#queue.add(name);
  }

  enqueueAll(): void {
    this.#queue.addAll(this.#context.cluster.cache.names());
  }

  /** A missed heartbeat is no event, so it has to be polled for. This costs no request. */
  #sweep(): void {
    const { heartbeats } = this.#context.cluster.cache;
    for (const [name, { failing }] of this.#entries) if (!failing && heartbeats.isOverdue(name)) this.enqueue(name);
    this.#cancelSweep = this.#context.clock.after(SWEEP_MS, () => this.#sweep());
  }

  readonly #assertLeading: Guard = () => {
    if (this.#queue.stopped) throw new StaleError("this term of leadership has ended");
    this.#options.assertLeading();
  };

  async #process(name: string): Promise<Requeue> {
    const entry = this.#entries.get(name) ?? { reconciler: new Reconciler(this.#context, name), vmKeys: [] };
    this.#entries.set(name, entry);
    let leave: (() => void) | undefined;
    const run: Run = {
      listener: this.#options.listener,
      assertLeading: this.#assertLeading,
      storeRoutine: entry.storeRoutine === true,
      interrupt: (entry.interrupt = new AbortController()).signal,
      enqueue: () => this.enqueue(name),
      admit: async (down) => {
        leave ??= await this.#admission.enter(entry.reconciler.state.status.vm?.provider, down);
        this.#assertLeading();
      },
    };
    entry.result = entry.storeRoutine = undefined;
    try {
      entry.result = await entry.reconciler.reconcile(run);
    } catch (error) {
      return await this.#failed(name, entry, run, error);
    } finally {
      leave?.();
      entry.interrupt = undefined;
      // A change to a VM that came before we knew whose it was would otherwise be missed.
      if (this.#indexVms(name, entry, entry.reconciler.state.status)) this.enqueue(name);
    }
    entry.failing = undefined;
    if (entry.result.unstored) this.#storeLater(name);
    return { afterMs: entry.result.requeueAfterMs };
  }

  async #failed(name: string, entry: Entry, run: Run, error: unknown): Promise<Requeue> {
    const { clock, policy } = this.#context;
    const stale = error instanceof StaleError;
    this.#options.log[stale ? "debug" : "warn"]({ node: name, cause: messageOf(error) }, "reconcile failed; retrying");
    const failing = (entry.failing ??= { count: 0, since: clock.now() });
    const backOff = ++failing.count > PROMPT_RETRIES;
    if (backOff && clock.now() - failing.since >= policy.stuckAfter && !this.#queue.stopped) {
      await entry.reconciler.reportStall(run, error);
    }
    return { afterMs: stale && !backOff ? 0 : backoffMs(failing.count, 100, LONGEST_RETRY_MS), backOff };
  }

  #forgets(name: string): boolean {
    if (isOurs(this.#context, name)) return false;
    const [entry, { cache }] = [this.#entries.get(name), this.#context.cluster];
    if (entry) this.#indexVms(name, entry, {});
    this.#entries.delete(name);
    if (!cache.leases.get(name)) cache.heartbeats.forget(name);
    return true;
  }

  /** True if the node has a VM that it did not have. */
  #indexVms(name: string, entry: Entry, { vm, earlier = [] }: NodeStatus): boolean {
    const keys = [...(vm ? [vm] : []), ...earlier].map(vmKey);
    const added = keys.filter((key) => !entry.vmKeys.includes(key));
    for (const key of entry.vmKeys.filter((each) => !keys.includes(each))) {
      const names = this.#namesOfVm.get(key);
      names?.delete(name);
      if (names?.size === 0) this.#namesOfVm.delete(key);
    }
    for (const key of added) this.#namesOfVm.set(key, (this.#namesOfVm.get(key) ?? new Set<string>()).add(name));
    if (added.length > 0 || keys.length !== entry.vmKeys.length) entry.vmKeys = keys;
    return added.length > 0;
  }

  /** Thousands of first records, or a provider's outage, must not fill the client's queue ahead of a recovery. */
  #storeLater(name: string): void {
    this.#unstored.add(name);
    if (this.#routineWriters < ROUTINE_WRITERS) void this.#writeRoutine();
  }

  async #writeRoutine(): Promise<void> {
    this.#routineWriters++;
    for (const name of this.#unstored) {
      this.#unstored.delete(name);
      const entry = this.#entries.get(name);
      if (!entry) continue;
      entry.storeRoutine = true;
      const done = this.#queue.add(name);
      // A node in a long reconcile stores its own record, and must not hold up the line.
      if (entry.result?.steady || entry.reconciler.state.status.phase !== "Recovering") await done;
    }
    this.#routineWriters--;
  }
}
