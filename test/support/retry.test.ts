import { expect, test, vi } from "vitest";
import { StaleError } from "../../src/support/errors.ts";
import { retryOnConflict } from "../../src/support/retry.ts";

test.each([
  ["a conflict five times in all", new StaleError("changed"), 5],
  ["any other error once", new Error("denied"), 1],
])("retryOnConflict tries %s, and throws it", async (_, error, attempts) => {
  const work = vi.fn(() => Promise.reject(error));
  await expect(retryOnConflict(work)).rejects.toBe(error);
  expect(work).toHaveBeenCalledTimes(attempts);
});

test("retryOnConflict waits for no timer", async ({ onTestFinished }) => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const work = async (attempt: number) => (attempt < 3 ? Promise.reject(new StaleError("changed")) : attempt);
  expect(await retryOnConflict(work)).toBe(3);
});
