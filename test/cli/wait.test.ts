import { expect, it } from "vitest";
import { isSettling } from "../../src/cli/wait.ts";

it.each([
  ["the provider waits to see that the VM stays down", "unknown", "pending", true],
  ["also if the record says that the node was recovered", "unknown", "settled", true],
  ["not if the provider fails", "unknown", "refused", false],
  ["nor once the VM is proven stopped", "stopped", "pending", false],
])("a command waits and reads again: %s", (_, state, stance, want) => {
  const report: any = { vm: { state }, next: { step: "wait", stance } };
  expect(isSettling(report)).toBe(want);
});
