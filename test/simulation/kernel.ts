/** Virtual time, seeded chance, and processes that can be frozen or killed. */
import type { Clock } from "../../src/support/clock.ts";
import { Evidence } from "./evidence.ts";

export const EPOCH_MS = Date.UTC(2030, 0, 1);
export const wallTime = (ms: number) => new Date(EPOCH_MS + ms).toISOString().slice(0, 19) + "Z";

export class Dice {
  #state: number;

  constructor(seed: number, stream: number) {
    this.#state = Math.imul(seed + 1, 0x9e3779b1) ^ Math.imul(stream + 1, 0x85ebca6b);
  }

  /** SplitMix32. */
  next() {
    let z = (this.#state = (this.#state + 0x9e3779b9) | 0);
    z = Math.imul(z ^ (z >>> 16), 0x21f0aaad);
    z = Math.imul(z ^ (z >>> 15), 0x735a2d97);
    return ((z ^ (z >>> 15)) >>> 0) / 2 ** 32;
  }

  between = (least: number, most: number) => least + Math.floor(this.next() * (most - least + 1));
  chance = (probability: number) => this.next() < probability;
  pick = <T>(items: readonly T[]) => items[this.between(0, items.length - 1)];
}

interface Timer {
  at: number;
  order: number;
  run: (() => void) | undefined;
  process: Process | undefined;
}

const isBefore = (a: Timer, b: Timer) => a.at < b.at || (a.at === b.at && a.order < b.order);
// Queued from a microtask, a tick runs only once no microtask is left.
const afterMicrotasks = (resolve: () => void) => process.nextTick(resolve);

export class Kernel {
  now = 0;
  halted = false;
  readonly #heap: Timer[] = [];
  readonly #queued = new Set<string>();
  #order = 0;

  /** An event of the model has no process, and must not settle a promise. */
  after(ms: number, run: () => void, owner?: Process): Timer {
    const timer = { at: this.now + ms, order: this.#order++, run, process: owner };
    this.#push(timer);
    return timer;
  }

  /** Does `work` after `ms`, unless the same is queued already. */
  once(key: string, ms: number, work: () => void) {
    if (this.#queued.has(key)) return;
    this.#queued.add(key);
    this.after(ms, () => {
      this.#queued.delete(key);
      work();
    });
  }

  isQueued = (key: string) => this.#queued.has(key);

  /** Returns a function that has `work` run once, a little later, however often it is called until then. */
  loop(delayMs: () => number, work: () => void) {
    let due = false;
    const run = () => {
      due = false;
      work();
    };
    return () => {
      if (!due) this.after(delayMs(), run);
      due = true;
    };
  }

  async runUntil(end: number) {
    await Promise.resolve();
    while (!this.halted && this.#heap.length > 0 && this.#heap[0].at <= end) {
      const timer = this.#pop();
      const { run, process: owner } = timer;
      if (!run || owner?.dead) continue;
      this.now = timer.at;
      if (owner && owner.frozenUntil > this.now) {
        timer.at = owner.frozenUntil;
        this.#push(timer);
        continue;
      }
      run();
      if (owner) await new Promise<void>(afterMicrotasks);
    }
    if (!this.halted) this.now = end;
  }

  #push(timer: Timer) {
    const heap = this.#heap;
    let index = heap.length;
    while (index > 0 && isBefore(timer, heap[(index - 1) >> 1])) {
      heap[index] = heap[(index - 1) >> 1];
      index = (index - 1) >> 1;
    }
    heap[index] = timer;
  }

  #pop() {
    const heap = this.#heap;
    const first = heap[0];
    const last = heap.pop()!;
    if (heap.length === 0) return first;
    let index = 0;
    for (let child = 1; child < heap.length; child = 2 * index + 1) {
      if (child + 1 < heap.length && isBefore(heap[child + 1], heap[child])) child++;
      if (!isBefore(heap[child], last)) break;
      heap[index] = heap[child];
      index = child;
    }
    heap[index] = last;
    return first;
  }
}

/** One run of the bridge, and its clock. */
export class Process implements Clock {
  readonly name: string;
  readonly evidence: Evidence;
  dead = false;
  frozenUntil = 0;
  /** Until when it reaches no server. */
  cutUntil = 0;
  readonly #kernel: Kernel;
  readonly #skewMs: number;
  #lostMs: number;

  constructor(kernel: Kernel, name: string, skewMs: number) {
    this.#kernel = kernel;
    this.name = name;
    this.evidence = new Evidence(kernel);
    this.#skewMs = skewMs;
    this.#lostMs = kernel.now;
  }

  now = () => this.#kernel.now - this.#lostMs;
  wall = () => EPOCH_MS + this.#kernel.now + this.#skewMs;

  after(ms: number, callback: () => void) {
    const due = this.now() + ms;
    const fire = () => {
      if (this.now() >= due) callback();
      else timer = this.#kernel.after(Math.ceil(due - this.now()), fire, this);
    };
    let timer = this.#kernel.after(Math.ceil(ms), fire, this);
    return () => void (timer.run = undefined);
  }

  /** `suspended`: its whole machine stands still, and the monotonic clock with it. */
  freeze(ms: number, suspended: boolean) {
    if (this.frozenUntil > this.#kernel.now) return;
    this.frozenUntil = this.#kernel.now + ms;
    if (suspended) this.#lostMs += ms;
  }
}
