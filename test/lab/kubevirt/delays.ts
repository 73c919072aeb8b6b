/** Each step that takes a real cluster time. These are shorter than the real ones, and a test can hold any of them. */
export const DELAYS_MS = {
  /** virt-controller gets round to a VM and its VMI. */
  controller: 0,
  /** A change of a VM reaches virt-controller's cache. */
  cache: 100,
  /** The boot disk is ready, so that a VMI may be built. */
  start: 0,
  /** That VMI's creation passes admission. */
  create: 100,
  /** WaitForFirstConsumer storage is bound to the temporary pod's host. */
  provision: 100,
  /** A launcher pod's image is pulled. */
  pull: 0,
  /** A guest lets go of a disk. */
  unplug: 0,
  /** A guest's memory is copied to another host. */
  migration: 0,
  /** A guest obeys a request to shut down. */
  shutdown: 100,
  /** `compute` ends, after its VMI has turned final. */
  exit: 300,
  /** The kubelet removes a deleted pod that has ended. */
  reap: 100,
  /** The pod garbage collector removes the pods of a lost host. */
  podGc: 500,
  /** After a VMI that never ran, times the square of the number of such VMIs. KubeVirt's own is 10 s. */
  backOff: 1000,
};

export type Step = keyof typeof DELAYS_MS;

/** Makes steps late without blocking a worker: a controller asks on each turn, and is woken when the answer changes. */
export class Delays {
  readonly #lengthOf: (vm: string, step: Step) => number;
  readonly #wake: (vm: string) => void;
  readonly #held = new Set<string>();
  readonly #over = new Map<string, boolean>();
  readonly #timers = new Map<string, number>();

  constructor(lengthOf: (vm: string, step: Step) => number, wake: (vm: string) => void) {
    this.#lengthOf = lengthOf;
    this.#wake = wake;
  }

  /** Whether the step has had its time, counted from the first question about this `subject`. */
  isOver(vm: string, step: Step, subject = ""): boolean {
    if (this.#held.has(`${vm} ${step}`)) return false;
    const ms = this.#lengthOf(vm, step);
    return ms === 0 || this.hasPassed(vm, `${step} ${subject}`, ms);
  }

  hasPassed(vm: string, subject: string, ms: number): boolean {
    const key = `${vm} ${subject}`;
    if (this.#over.has(key)) return this.#over.get(key)!;
    const count = (change: number) => this.#timers.set(vm, (this.#timers.get(vm) ?? 0) + change);
    const end = () => {
      this.#over.set(key, true);
      count(-1);
      this.#wake(vm);
    };
    this.#over.set(key, false);
    count(1);
    setTimeout(end, Math.max(ms, 0)).unref();
    return false;
  }

  /** The step does not end until the result is called. */
  hold(vm: string, step: Step): () => void {
    this.#held.add(`${vm} ${step}`);
    return () => {
      this.#held.delete(`${vm} ${step}`);
      this.#wake(vm);
    };
  }

  anyUnderWay(vm: string): boolean {
    return Boolean(this.#timers.get(vm));
  }
}
