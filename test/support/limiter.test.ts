import { afterEach, beforeEach, expect, it, vi } from "vitest";
import { sleep, systemClock } from "../../src/support/clock.ts";
import { Limiter, type Limits } from "../../src/support/limiter.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

/** When each of five requests starts, if all are made at once. The first one fails. */
async function starts(limits: Limits, takesMs: number): Promise<number[]> {
  const [limiter, begin, times] = [new Limiter(limits), systemClock.now(), [] as number[]];
  const request = async (index: number) => {
    times[index] = systemClock.now() - begin;
    await sleep(systemClock, takesMs);
    if (index === 0) throw new Error("refused");
  };
  const all = Promise.allSettled([0, 1, 2, 3, 4].map((index) => limiter.run(() => request(index))));
  await vi.runAllTimersAsync();
  await all;
  return times;
}

it("starts a burst at once, and the rest in order at the rate", async () => {
  expect(await starts({ concurrency: 10, requestsPerSecond: 10, burst: 2 }, 1)).toEqual([0, 0, 100, 200, 300]);
});

it("bounds the requests in flight, and frees the place of one that fails", async () => {
  expect(await starts({ concurrency: 2, requestsPerSecond: 10, burst: 10 }, 50)).toEqual([0, 0, 50, 50, 100]);
});
