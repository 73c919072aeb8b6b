import { afterEach, beforeEach, expect, it, vi } from "vitest";
import { WorkQueue } from "../../src/controller/workqueue.ts";
import { aContext } from "./context.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

/** Each name takes 100 ms to process. */
function aQueue(requeue = {}) {
  const { clock } = aContext();
  const started: string[] = [];
  const process = (name) => {
    started.push(`${name}@${clock.now()}`);
    return new Promise<object>((resolve) => clock.after(100, () => resolve(requeue)));
  };
  return {
    started,
    queue: new WorkQueue(clock, { accepts: (name) => name !== "foreign", process, forgets: () => false }),
  };
}

it.each([
  ["count as one, and wait until it is done", {}, ["a@0", "b@0", "a@100"]],
  ["wait out a back-off too", { afterMs: 300, backOff: true }, ["a@0", "b@0", "a@400", "b@400"]],
])("adds of a name that is being processed %s", async (_, requeue, want) => {
  const { queue, started } = aQueue(requeue);
  queue.addAll(["a", "a", "b", "foreign"]);
  await vi.advanceTimersByTimeAsync(50);
  queue.addAll(["a"]);
  queue.addAll(["a"]);
  await vi.advanceTimersByTimeAsync(400);
  expect(started).toEqual(want);
});

it("starts nothing once it is stopped, and waits for what runs", async () => {
  const { queue, started } = aQueue({ afterMs: 1 });
  const stopped = vi.fn();
  queue.addAll(["a"]);
  await vi.advanceTimersByTimeAsync(50);
  void queue.stop().then(stopped);
  queue.addAll(["a", "b"]);
  await vi.advanceTimersByTimeAsync(49);
  expect(stopped).not.toHaveBeenCalled();
  await vi.advanceTimersByTimeAsync(1000);
  expect([started, stopped.mock.calls.length]).toEqual([["a@0"], 1]);
});
