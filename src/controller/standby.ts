/** A standby's watch on the leader's node. While that VM runs and the Lease is renewed, it makes no request. */
import { placementOf } from "../cluster/placement.ts";
import type { Election, Rival } from "../kube/leader.ts";
import { decideTakeover, isProvenDown, type Placement } from "../policy/takeover.ts";
import type { Observation, ReadLevel } from "../policy/types.ts";
import { messageOf, StaleError } from "../support/errors.ts";
import type { Log } from "../support/log.ts";
import type { Context } from "./context.ts";
import { INITIAL_STATE, type NodeState } from "./node-state.ts";
import { observe } from "./observe/observe.ts";
import { Preconditions } from "./preconditions.ts";
import { type Requeue, WorkQueue } from "./workqueue.ts";

const RETRY_MS = 250;

/** What has been seen of one holder's node. */
interface Watched {
  placement: Placement;
  state: NodeState;
  downSince?: number;
  /** The Lease's `renewTime` when the VM was first proven down. */
  renewalAtProof?: string;
}

/** The dead leader's node, and the timers that began while we stood by. */
export interface HeadStart {
  name: string;
  state: NodeState;
}

export class Standby {
  readonly #context: Context;
  readonly #election: Pick<Election, "rival" | "lease" | "takeOver">;
  readonly #log: Log;
  /** Keyed by holder. */
  readonly #queue: WorkQueue;
  #watched: Watched | undefined;
  #headStart: HeadStart | undefined;
  #cancelAlarm: (() => void) | undefined;

  constructor(context: Context, election: Pick<Election, "rival" | "lease" | "takeOver">, log: Log) {
    this.#context = context;
    this.#election = election;
    this.#log = log;
    this.#queue = new WorkQueue(context.clock, {
      accepts: () => true,
      process: (holder) => this.#process(holder),
      forgets: (holder) => holder !== this.#watched?.placement.holder,
    });
  }

  leaseChanged(): void {
    const { rival } = this.#election;
    if (rival) this.#headStart = undefined;
    if (rival && rival.holder !== this.#watched?.placement.holder) {
      const placement = placementOf(this.#election.lease);
      this.#watched = placement && { placement, state: INITIAL_STATE };
      this.#enqueue();
    }
    this.#setAlarm();
  }

  vmChanged(provider: string, id: string | undefined): void {
    const vm = this.#context.cluster.cache.records.get(this.#watched?.placement.node ?? "")?.status.vm;
    if (vm?.provider === provider && (id ?? vm.id) === vm.id) this.#enqueue();
  }

  /** Called when a term of ours begins. */
  handOver(): HeadStart | undefined {
    const headStart = this.#headStart;
    this.#watched = this.#headStart = undefined;
    return headStart;
  }

  stop(): void {
    this.#cancelAlarm?.();
    void this.#queue.stop();
  }

  #enqueue(): void {
    if (this.#watched) void this.#queue.add(this.#watched.placement.holder);
  }

  /** A missed renewal is no event, and the provider's watch may be behind. */
  #setAlarm(): void {
    this.#cancelAlarm?.();
    const { rival } = this.#election;
    if (!rival || !this.#watched || this.#queue.stopped) return;
    const dueInMs = rival.handoverMs - rival.unrenewedForMs;
    if (dueInMs <= 0) this.#enqueue();
    this.#cancelAlarm = this.#context.clock.after(dueInMs > 0 ? dueInMs : rival.handoverMs, () => this.#setAlarm());
  }

  async #process(holder: string): Promise<Requeue> {
    const watched = this.#watched;
    if (watched?.placement.holder !== holder) return {};
    try {
      return await this.#look(watched, "cached");
    } catch (error) {
      this.#log.debug({ node: watched.placement.node, cause: messageOf(error) }, "cannot read the leader's node");
      return { afterMs: error instanceof StaleError ? RETRY_MS : undefined };
    }
  }

  async #look(watched: Watched, read: ReadLevel): Promise<Requeue> {
    const { placement } = watched;
    if (this.#election.rival?.holder !== placement.holder) return {};
    const { observation, state } = await observe(this.#context, placement.node, watched.state, { read });
    const { rival } = this.#election;
    if (rival?.holder !== placement.holder || this.#queue.stopped) return {};
    const renewedSinceProof = (watched.renewalAtProof ?? rival.renewal) !== rival.renewal;
    note(watched, observation, state, rival);
    const downForMs = this.#context.clock.now() - (watched.downSince ?? Infinity);
    const step = decideTakeover(observation, { ...rival, placement, downForMs, renewedSinceProof });
    if (step.do === "read") return this.#look(watched, "fresh");
    if (step.do === "wait") return { afterMs: step.recheckInMs };
    const { evidence } = observation.vm.inspection;
    this.#log.info({ holder: rival.holder, node: placement.node, evidence }, "the leader has died with its node");
    this.#headStart = { name: placement.node, state: { ...INITIAL_STATE, since: state.since } };
    this.#election.takeOver(rival, new Preconditions(this.#context, observation, () => {}).guard);
    return {};
  }
}

function note(watched: Watched, { vm, read, confirmedAt }: Observation, state: NodeState, rival: Rival): void {
  if (isProvenDown(vm)) {
    watched.state = state;
    watched.downSince ??= confirmedAt.at;
    if (read === "fresh") watched.renewalAtProof ??= rival.renewal;
  } else if (read === "fresh" || watched.renewalAtProof === undefined) {
    // A cache that lags behind a proof does not undo it.
    watched.state = INITIAL_STATE;
    watched.downSince = undefined;
  }
}
