/**
 * Bounds the turns that read afresh at one time. Without it, in a mass failure, every turn's reads would queue behind
 * all the others' until each proof was too old to act on, and no node would ever be recovered.
 */

/** At the default request limits, this many turns each finish a step well within the life of its evidence. */
const WIDTH = { down: 32, doubtful: 16 };

interface Lane {
  free: number;
  waiting: (() => void)[];
}

export class Admission {
  readonly #lanes = new Map<string, Lane>();

  /**
   * Resolves, first come first served, with the way to leave. Each provider has lanes of its own, so that a slow one
   * holds up no other, and VMs that look `down` have theirs, so that a crowd of silent kubelets holds up no recovery.
   */
  async enter(provider: string | undefined, down: boolean): Promise<() => void> {
    const kind = down ? "down" : "doubtful";
    const key = `${kind}/${provider ?? ""}`;
    const lane = this.#lanes.get(key) ?? { free: WIDTH[kind], waiting: [] };
    this.#lanes.set(key, lane);
    if (lane.free > 0) lane.free--;
    else await new Promise<void>((admit) => lane.waiting.push(admit));
    return () => {
      const next = lane.waiting.shift();
      if (next) next();
      else lane.free++;
    };
  }
}
