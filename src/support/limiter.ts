import pLimit, { type LimitFunction } from "p-limit";
import { type Clock, sleep, systemClock } from "./clock.ts";

export interface Limits {
  /** Requests in flight at once. */
  concurrency: number;
  requestsPerSecond: number;
  /** Requests that may start at once after a quiet spell. */
  burst: number;
}

/** Bounds the load that we put on one API: first come, first served. */
export class Limiter {
  readonly #limits: Limits;
  readonly #clock: Clock;
  readonly #inFlight: LimitFunction;
  /** Below zero while requests wait for theirs. */
  #tokens: number;
  #filledAt: number;

  constructor(limits: Limits, clock: Clock = systemClock) {
    this.#limits = limits;
    this.#clock = clock;
    this.#inFlight = pLimit(limits.concurrency);
    this.#tokens = limits.burst;
    this.#filledAt = clock.now();
  }

  run<T>(work: () => Promise<T>): Promise<T> {
    return this.#inFlight(async () => {
      const { requestsPerSecond, burst } = this.#limits;
      const now = this.#clock.now();
      this.#tokens = Math.min(burst, this.#tokens + ((now - this.#filledAt) / 1000) * requestsPerSecond) - 1;
      this.#filledAt = now;
      if (this.#tokens < 0) await sleep(this.#clock, Math.ceil((-this.#tokens / requestsPerSecond) * 1000));
      return work();
    });
  }
}
