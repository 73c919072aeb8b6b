/**
 * Bounds the reconciles that read live at one time. Without it, in a mass failure, each one's reads would queue behind
 * all the others' until its proof was too old to act on, and no node would ever be recovered.
 */
import pLimit, { type LimitFunction } from "p-limit";

/** At the default request limits, this many each finish a step well within the life of its evidence. */
const WIDTH = { down: 32, doubtful: 16 };

export class Admission {
  readonly #limits = new Map<string, LimitFunction>();

  /**
   * Resolves with the function that leaves. Each provider has limits of its own, so that a slow one holds up no other,
   * and VMs that seem `down` have theirs, so that a crowd of silent kubelets holds up no recovery.
   */
  enter(provider: string | undefined, down: boolean): Promise<() => void> {
    const key = `${down}/${provider}`;
    const limit = this.#limits.get(key) ?? pLimit(down ? WIDTH.down : WIDTH.doubtful);
    this.#limits.set(key, limit);
    return new Promise((admit) => void limit(() => new Promise<void>(admit)));
  }
}
