import { expect, it } from "vitest";
import { agesOf, Stopwatch } from "../../src/controller/observe/ages.ts";
import { anObservation, aVm, kubelet } from "../policy/builders.ts";

/** One record a second. Returns how long the last one's finding counts as shown. */
function shownForMs(reasons: (string | undefined)[]) {
  let [before, age] = [new Map<string, number>(), undefined as number | undefined];
  for (const [second, reason] of reasons.entries()) {
    const stopwatch = new Stopwatch(before, second * 1000);
    const status = { findings: reason ? [{ subject: "ns/pod", reason }] : [] };
    age = agesOf(anObservation({ status, vm: aVm("running"), kubelet: kubelet("beating") }), stopwatch).shown.get(
      `ns/pod/${reason}`,
    );
    before = stopwatch.since;
  }
  return age;
}

it.each([
  ["goes on while another reason interrupts it", ["A", "B", "A"], 2000],
  ["starts with its reason", ["B", "A", "A"], 1000],
  ["ends when its subject has no finding", ["A", undefined, "A"], 0],
])("R11 a finding's time %s", (_, reasons, ms) => {
  expect(shownForMs(reasons)).toBe(ms);
});
