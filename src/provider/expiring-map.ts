import type { Clock } from "../support/clock.ts";

/** Forgets each entry `lifeMs` after it was last set. */
export class ExpiringMap<Value> {
  /** Oldest first. */
  readonly #entries = new Map<string, { value: Value; setAt: number }>();
  readonly #lifeMs: number;
  readonly #clock: Clock;

  constructor(lifeMs: number, clock: Clock) {
    this.#lifeMs = lifeMs;
    this.#clock = clock;
  }

  get(key: string): Value | undefined {
    for (const [oldest, { setAt }] of this.#entries) {
      if (this.#clock.now() - setAt <= this.#lifeMs) break;
      this.#entries.delete(oldest);
    }
    return this.#entries.get(key)?.value;
  }

  set(key: string, value: Value): Value {
    this.#entries.delete(key);
    this.#entries.set(key, { value, setAt: this.#clock.now() });
    return value;
  }

  delete(key: string): void {
    this.#entries.delete(key);
  }
}
