import { expect, it, onTestFinished } from "vitest";
import { sleep, systemClock } from "../../src/support/clock.ts";

it("takes a time that has passed for now, with no warning on stderr", async () => {
  const warnings: Error[] = [];
  const note = (warning: Error) => warnings.push(warning);
  process.on("warning", note);
  onTestFinished(() => void process.off("warning", note));

  await sleep(systemClock, -24_000);

  expect(warnings).toEqual([]);
});
