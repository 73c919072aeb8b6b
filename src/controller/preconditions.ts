/** Checks, at the last moment before a write leaves, that what it was decided on still holds: R1, R6, R8 and R10. */
import type { Guard } from "../cluster/cluster.ts";
import { ageOf, type Instant, instant, sleep } from "../support/clock.ts";
import { StaleError } from "../support/errors.ts";
import type { Observation } from "../policy/types.ts";
import type { Context } from "./context.ts";
import { evidenceLifeMs } from "../policy/settings.ts";
import { sharersOf } from "./observe/shared-vm.ts";

const REREAD_MS = 3000;

export class Preconditions {
  readonly #context: Context;
  readonly #observation: Observation;
  readonly assertLeading: Guard;
  /** When the last reads of the cluster began, and when the provider last answered. */
  #cluster: Instant;
  #provider: Instant;

  constructor(context: Context, observation: Observation, assertLeading: Guard) {
    this.#context = context;
    this.#observation = observation;
    this.assertLeading = assertLeading;
    this.#cluster = this.#provider = observation.confirmedAt;
  }

  readonly guard: Guard = () => {
    const { clock, policy } = this.#context;
    this.assertLeading();
    const isOld = (read: Instant): boolean => ageOf(read, clock) > evidenceLifeMs(policy);
    if (isOld(this.#cluster)) throw new StaleError("the last read of the cluster is too old");
    if (isOld(this.#provider)) throw new StaleError("the last read of the VM is too old");
    const change = this.change();
    if (change) throw new StaleError(change);
  };

  /** R3: a kubelet reports a volume in use before it mounts it, even for a pod that ignores our taint. */
  readonly guardUnused: Guard = () => {
    const { name, node } = this.#observation;
    this.guard();
    if (this.#context.cluster.cache.nodes.get(name)?.volumesInUse.some((entry) => !node?.volumesInUse.includes(entry)))
      throw new StaleError("the kubelet has taken up another volume");
  };

  readonly confirmed = (agoMs: number): void => {
    this.#provider = instant(this.#context.clock, agoMs);
  };

  /** What has happened since the observation that could have led to another decision. */
  change(): string | undefined {
    const { name, kubelet, request, pause, vm, sharers } = this.#observation;
    const { cache } = this.#context.cluster;
    const { state } = cache.heartbeats.of(name);
    if ((state === "silent") !== (kubelet.state === "silent")) return `the kubelet is now ${state}`;
    if (request && cache.records.get(name)?.request?.id !== request.id) return "the request was withdrawn";
    if (!request && !pause && this.#context.pause()) return "a pause has begun";
    if (state !== "silent") return undefined;
    const heard = sharersOf(cache, name, vm.identity).find(
      (now) => !now.silent && (sharers.find((then) => then.name === now.name)?.silent ?? true),
    );
    return heard && `the VM is now heard as node ${heard.name}`;
  }

  /** Reads the cluster again and again until `signal` aborts, so that a slow provider still gets its write. */
  async keepFresh(signal: AbortSignal, afterRead: () => void): Promise<void> {
    const { clock } = this.#context;
    for (let began = this.#cluster; ;) {
      await sleep(clock, began.at + REREAD_MS - clock.now(), signal);
      if (signal.aborted) return;
      began = instant(clock);
      try {
        this.assertLeading();
      } catch {
        return;
      }
      // The next round does not wait for this one, or a throttled read would age the evidence twice over.
      void this.#reread(began).then(afterRead);
    }
  }

  async #reread(began: Instant): Promise<void> {
    const { cluster } = this.#context;
    const { name, sharers } = this.#observation;
    const kubelets = [name, ...sharers.map((each) => each.name)].map((each) => cluster.readHeartbeat(each));
    const reads = await Promise.allSettled([...kubelets, cluster.refresh("records", name)]);
    if (began.at > this.#cluster.at && reads.every(({ status }) => status === "fulfilled")) this.#cluster = began;
  }
}
