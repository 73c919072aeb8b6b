/** As in client-go: names are processed side by side, never one twice at once, and adds meanwhile count as one. */
import type { Clock } from "../support/clock.ts";

/** Names started in one go by `addAll`, so that sockets and timers are served in between. */
const BATCH = 100;

export interface Requeue {
  /** When to process the name again, if nothing adds it first. */
  afterMs?: number;
  /** Adds that came meanwhile wait for `afterMs` too. */
  backOff?: boolean;
}

export interface Worker {
  accepts(name: string): boolean;
  /** Never rejects. */
  process(name: string): Promise<Requeue>;
  /** Asked when a name has nothing left to process. True drops its timer too. */
  forgets(name: string): boolean;
}

interface Item {
  dirty: boolean;
  running?: Promise<void>;
  cancelTimer?: () => void;
}

export class WorkQueue {
  readonly #clock: Clock;
  readonly #worker: Worker;
  readonly #items = new Map<string, Item>();
  readonly #backlog = new Set<string>();
  #cancelBatch: (() => void) | undefined;
  #stopped = false;

  constructor(clock: Clock, worker: Worker) {
    this.#clock = clock;
    this.#worker = worker;
  }

  get stopped(): boolean {
    return this.#stopped;
  }

  /** Resolves when the name has nothing left to process. */
  add(name: string): Promise<void> | undefined {
    if (this.#stopped || !(this.#items.has(name) || this.#worker.accepts(name))) return undefined;
    const item = this.#items.get(name) ?? { dirty: true };
    this.#items.set(name, item);
    item.dirty = true;
    return (item.running ??= this.#run(name, item));
  }

  addAll(names: readonly string[]): void {
    for (const name of names) this.#backlog.add(name);
    if (!this.#cancelBatch) this.#addBatch();
  }

  async stop(): Promise<void> {
    this.#stopped = true;
    this.#cancelBatch?.();
    for (const item of this.#items.values()) item.cancelTimer?.();
    await Promise.all([...this.#items.values()].flatMap((item) => item.running ?? []));
  }

  #addBatch(): void {
    for (const name of [...this.#backlog].slice(0, BATCH)) {
      this.#backlog.delete(name);
      void this.add(name);
    }
    const more = this.#backlog.size > 0 && !this.#stopped;
    this.#cancelBatch = more ? this.#clock.after(0, () => this.#addBatch()) : undefined;
  }

  async #run(name: string, item: Item): Promise<void> {
    // Lets the rest of a burst of events arrive.
    await Promise.resolve();
    while (item.dirty && !this.#stopped) {
      item.dirty = false;
      item.cancelTimer?.();
      const { afterMs, backOff } = await this.#worker.process(name);
      if (this.#stopped || afterMs === undefined) continue;
      item.cancelTimer = this.#clock.after(Math.ceil(afterMs), () => void this.add(name));
      if (backOff) item.dirty = false;
    }
    item.running = undefined;
    if (!this.#worker.forgets(name)) return;
    item.cancelTimer?.();
    this.#items.delete(name);
  }
}
