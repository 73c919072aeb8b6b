import { expect, it } from "vitest";
import { effectsOf } from "../../src/controller/expectations.ts";
import { anObservation, aVm } from "../policy/builders.ts";

it.each([
  ["the VM is stopped", aVm("stopped"), true],
  ["the same boot runs", aVm("running"), false],
  ["another boot runs", aVm("running", {}, { incarnation: "next" }), true],
  [
    "another boot runs, and the first may too",
    aVm("running", {}, { incarnation: "next", earlierBootMayRun: true }),
    false,
  ],
])("R9 whether a power-off is done when %s", (_, vm, done) => {
  const [effect] = effectsOf({ step: "powerOff", provider: "p", vmId: "vm-id", incarnation: "boot" } as any);
  expect(effect.shows(anObservation({ vm }))).toBe(done);
});
