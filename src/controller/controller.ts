/** Decides when each node gets a turn. Nodes run side by side; one node never has two turns at once. */
import type { Guard } from "../cluster/cluster.ts";
import type { NodeStatus } from "../cluster/nodevm.ts";
import { ownTaint } from "../cluster/taints.ts";
import { messageOf, StaleError } from "../support/errors.ts";
import type { Log } from "../support/log.ts";
import { backoffMs } from "../support/retry.ts";
import { Admission } from "./admission.ts";
import type { Listener } from "./listener.ts";
import type { Context } from "./observe/observe.ts";
import { NodeState } from "./node-state.ts";
import { isOurs, reportStall, type Rest, takeTurn, type Turn } from "./reconcile.ts";

const SWEEP_MS = 1000;
/** Turns started in one go when every node is woken, so that sockets and timers are served in between. */
const WAKE_BATCH = 100;
const ROUTINE_WRITERS = 4;
const PROMPT_RETRIES = 3;
const LONGEST_RETRY_MS = 5000;

export interface ControllerOptions {
  listener: Listener;
  log: Log;
  /** Throws unless this process may write. */
  assertLeading: Guard;
  /** Looks after this node alone, for a one-off recovery. */
  only?: string;
}

interface Slot {
  session: NodeState;
  running: Promise<void> | undefined;
  again: boolean;
  storeRoutine: boolean;
  untroubled: boolean;
  /** Its last turn ended with no word from its provider. */
  unheard: boolean;
  failures: number;
  failingSince: number;
  interrupt: AbortController | undefined;
  vmKeys: string[];
  cancelTimer: (() => void) | undefined;
}

/** One term of leadership. What it holds in memory ends with it. */
export class Controller {
  readonly #context: Context;
  readonly #options: ControllerOptions;
  readonly #slots = new Map<string, Slot>();
  readonly #namesOfVm = new Map<string, Set<string>>();
  readonly #toWake = new Set<string>();
  readonly #unstored = new Set<string>();
  readonly #admission = new Admission();
  #routineWriters = 0;
  #cancelSweep: (() => void) | undefined;
  #cancelBatch: (() => void) | undefined;
  #stopped = false;

  constructor(context: Context, options: ControllerOptions) {
    this.#context = context;
    this.#options = options;
  }

  start(): void {
    this.enqueueAll();
    this.#sweep();
  }

  /** No write starts after this call. Resolves when those under way have ended. */
  async stop(): Promise<void> {
    this.#stopped = true;
    this.#cancelSweep?.();
    this.#cancelBatch?.();
    for (const slot of this.#slots.values()) slot.cancelTimer?.();
    await Promise.all([...this.#slots.values()].flatMap((slot) => slot.running ?? []));
  }

  /** Each node's status as the loop holds it, which may be ahead of its record. */
  *statuses(): Generator<[string, NodeStatus]> {
    for (const [name, slot] of this.#slots) yield [name, slot.session.status];
  }

  /** A copy of what the loop remembers of a node, for a look that must not disturb it. */
  stateOf(name: string): NodeState | undefined {
    return this.#slots.get(name)?.session.fork();
  }

  heartbeat(name: string): void {
    const slot = this.#slots.get(name);
    // A provider's first list wakes every node. Until then a heartbeat can only lift a taint, and would slow that list.
    const unheard = slot?.unheard && this.#context.providersStarting();
    const tainted = ownTaint(this.#context.cluster.cache.nodes.get(name));
    if (tainted) slot?.interrupt?.abort();
    if (unheard ? tainted : !slot?.untroubled) this.wake(name);
  }

  vmChanged(provider: string, vmId: string | undefined): void {
    if (vmId === undefined) return this.enqueueAll();
    for (const name of this.#namesOfVm.get(`${provider}/${vmId}`) ?? []) this.wake(name);
  }

  /** A disk of this volume may now count as an orphan, or have stopped counting as one. */
  volumeChanged(handle: string): void {
    for (const [name, slot] of this.#slots) if (slot.session.strangeHandles?.includes(handle)) this.wake(name);
  }

  enqueueAll(): void {
    for (const name of this.#context.cluster.cache.names()) this.#toWake.add(name);
    if (!this.#cancelBatch) this.#wakeBatch();
  }

  wake(name: string): void {
    if (this.#stopped || (this.#options.only ?? name) !== name) return;
    let slot = this.#slots.get(name);
    if (!slot) {
      if (!isOurs(this.#context, name)) return;
      slot = {
        session: new NodeState(),
        running: undefined,
        again: false,
        storeRoutine: false,
        untroubled: false,
        unheard: false,
        failures: 0,
        failingSince: 0,
        interrupt: undefined,
        vmKeys: [],
        cancelTimer: undefined,
      };
      this.#slots.set(name, slot);
    }
    slot.again = true;
    slot.running ??= this.#run(name, slot);
  }

  #wakeBatch(): void {
    let count = 0;
    for (const name of this.#toWake) {
      if (count++ === WAKE_BATCH) break;
      this.#toWake.delete(name);
      this.wake(name);
    }
    const more = this.#toWake.size > 0 && !this.#stopped;
    this.#cancelBatch = more ? this.#context.clock.after(0, () => this.#wakeBatch()) : undefined;
  }

  /** A missed heartbeat is no event, so it has to be looked for. This costs no request. */
  #sweep(): void {
    const { heartbeats } = this.#context.cluster.cache;
    for (const [name, slot] of this.#slots) if (slot.failures === 0 && heartbeats.isOverdue(name)) this.wake(name);
    this.#cancelSweep = this.#context.clock.after(SWEEP_MS, () => this.#sweep());
  }

  async #run(name: string, slot: Slot): Promise<void> {
    // Lets the rest of a burst of events arrive, so that they share one turn.
    await Promise.resolve();
    while (slot.again && !this.#stopped) {
      slot.again = false;
      slot.cancelTimer?.();
      const recheckInMs = await this.#turn(name, slot);
      if (this.#stopped || recheckInMs === undefined) continue;
      slot.cancelTimer = this.#context.clock.after(Math.ceil(recheckInMs), () => this.wake(name));
      // A failing turn waits out its back-off, whatever woke it meanwhile.
      if (slot.failures > PROMPT_RETRIES) slot.again = false;
    }
    slot.running = undefined;
    if (isOurs(this.#context, name)) return;
    slot.cancelTimer?.();
    this.#index(name, slot, {});
    this.#slots.delete(name);
    if (!this.#context.cluster.cache.leases.get(name)) this.#context.cluster.cache.heartbeats.forget(name);
  }

  /** Returns when to look again, if no event comes first. */
  async #turn(name: string, slot: Slot): Promise<number | undefined> {
    const { session, storeRoutine } = slot;
    const { listener, log } = this.#options;
    const assertLeading: Guard = () => {
      if (this.#stopped) throw new StaleError("this term of leadership has ended");
      this.#options.assertLeading();
    };
    slot.storeRoutine = false;
    slot.untroubled = false;
    slot.unheard = false;
    let rest: Rest | undefined;
    let leave: (() => void) | undefined;
    const admit = async (down: boolean): Promise<void> => {
      leave ??= await this.#admission.enter(session.status.vm?.provider, down);
      assertLeading();
    };
    const context = this.#context;
    const wake = (): void => this.wake(name);
    const { signal: interrupt } = (slot.interrupt = new AbortController());
    const turn: Turn = { context, name, session, listener, assertLeading, storeRoutine, wake, admit, interrupt };
    try {
      rest = await takeTurn(turn);
    } catch (error) {
      const stale = error instanceof StaleError;
      log[stale ? "debug" : "warn"]({ node: name, cause: messageOf(error) }, "turn cut short; observing again");
      if (slot.failures++ === 0) slot.failingSince = context.clock.now();
      const failingForMs = context.clock.now() - slot.failingSince;
      if (slot.failures > PROMPT_RETRIES && failingForMs >= context.policy.stuckAfter && !this.#stopped) {
        await reportStall(turn, error);
      }
      return stale && slot.failures <= PROMPT_RETRIES ? 0 : backoffMs(slot.failures, 100, LONGEST_RETRY_MS);
    } finally {
      leave?.();
      slot.interrupt = undefined;
      // A change to a VM that came before we knew whose it was would otherwise be missed.
      if (this.#index(name, slot, session.status)) slot.again = true;
    }
    slot.failures = 0;
    slot.untroubled = rest?.untroubled ?? false;
    slot.unheard = rest === undefined;
    if (rest?.unstored) this.#storeLater(name);
    return rest?.wait.recheckInMs;
  }

  /** True if the node has a VM that it did not have. */
  #index(name: string, slot: Slot, { vm, earlier = [] }: NodeStatus): boolean {
    const keys = [...(vm ? [vm] : []), ...earlier].map((identity) => `${identity.provider}/${identity.id}`);
    const added = keys.filter((key) => !slot.vmKeys.includes(key));
    for (const key of slot.vmKeys.filter((each) => !keys.includes(each))) {
      const names = this.#namesOfVm.get(key);
      names?.delete(name);
      if (names?.size === 0) this.#namesOfVm.delete(key);
    }
    for (const key of added) this.#namesOfVm.set(key, (this.#namesOfVm.get(key) ?? new Set<string>()).add(name));
    if (added.length > 0 || keys.length !== slot.vmKeys.length) slot.vmKeys = keys;
    return added.length > 0;
  }

  /** Thousands of first records, or a provider's outage, must not fill the queue ahead of a recovery. */
  #storeLater(name: string): void {
    this.#unstored.add(name);
    if (this.#routineWriters < ROUTINE_WRITERS) void this.#writeRoutine();
  }

  async #writeRoutine(): Promise<void> {
    this.#routineWriters++;
    for (const name of this.#unstored) {
      this.#unstored.delete(name);
      const slot = this.#slots.get(name);
      if (!slot || this.#stopped) continue;
      slot.storeRoutine = true;
      this.wake(name);
      // A node in a long turn stores its own record, and must not hold up the line.
      if (slot.untroubled || slot.session.status.phase !== "Recovering") await slot.running;
    }
    this.#routineWriters--;
  }
}
