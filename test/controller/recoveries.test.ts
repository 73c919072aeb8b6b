/** What ends a recovery whose node this leader has never heard. */
import { expect, it } from "vitest";
import { withProgress } from "../../src/controller/recoveries.ts";
import { aNode, anObservation, aRecovery, aVm, kubelet } from "../policy/builders.ts";

const returningSince = (timeAdded: string) => [{ key: "nodebridge.io/returning", effect: "NoSchedule", timeAdded }];

it.each([
  ["ends it if the last leader had lifted its taint", returningSince("2029-12-31T23:59:00Z"), "Returned"],
  ["keeps it under the taint of an earlier return", returningSince("2029-12-31T23:57:00Z"), "InProgress"],
  ["keeps it if someone else has removed its taint", [], "InProgress"],
])("%s", (_, taints, outcome) => {
  const status = { recoveries: [aRecovery({ recorded: "2029-12-31T23:58:00.000Z" })] };
  const seen = anObservation({ node: aNode({ taints }), kubelet: kubelet("silent"), vm: aVm("running"), status });
  expect(withProgress(seen, true).recoveries?.[0].outcome).toBe(outcome);
});
