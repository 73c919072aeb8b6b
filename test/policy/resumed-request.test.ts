import { expect, it } from "vitest";
import { waiting } from "../../src/policy/predicates.ts";
import { because } from "../../src/policy/reasons.ts";
import { resultOf } from "../../src/policy/request.ts";
import { aRecovery, aRequest, WALL } from "./builders.ts";

it.each([
  ["finishes an earlier request's recovery, and restarts the VM, is done", 5000, "Done"],
  ["comes after the recovery's end is refused", -5000, "Refused"],
])("a request that %s", (_, finishedInMs, outcome) => {
  const recovery = { ...aRecovery({ finished: new Date(WALL + finishedInMs).toISOString() }), request: "earlier" };
  const [wait, seen] = [waiting("refused", because.vmReturned), { wallMs: WALL + 6000, requestLapsed: false }];
  expect(resultOf(aRequest() as any, wait, { recoveries: [recovery] } as any, true, seen)?.outcome).toBe(outcome);
});
