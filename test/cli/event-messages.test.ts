import { expect, it } from "vitest";
import { eventsOfChange, eventsOfStep } from "../../src/report/event-messages.ts";

const waiting = (remedy: string, benign?: boolean): any => ({
  phase: "Waiting",
  wait: { reason: "Slow", message: "m", remedy, benign },
});

it("warns once, when a wait that was to pass by itself comes to need a person", () => {
  expect(eventsOfChange(waiting("Wait.", true), {})).toEqual([]);
  expect(eventsOfChange(waiting("Look."), waiting("Wait.", true))).toMatchObject([{ level: "warn", reason: "Slow" }]);
  expect(eventsOfChange(waiting("Look."), waiting("Look."))).toEqual([]);
});

it.each([
  { volumes: [], level: "info" },
  { volumes: [{}], level: "warn" },
])("tells of a recovery with $volumes.length volumes at level $level", ({ volumes, level }) => {
  const record: any = { action: "record", failures: [], volumes, recovery: { evidence: [] } };
  expect(eventsOfStep(record)).toMatchObject([{ reason: "RecoveryStarted", level }]);
});
