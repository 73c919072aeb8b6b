/** What `explain` and `recover` say of a dead node, in each mode. */
import { afterEach, beforeEach, expect, it, vi } from "vitest";
import { NodeReporter } from "../../src/controller/node-report.ts";
import { aRecovery, aVm } from "../policy/builders.ts";
import { aContext, putNode, putRecord, silence } from "./context.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

async function reporterOn(mode, outcome?) {
  const { identity, inspection } = aVm("stopped");
  const context = aContext({
    identify: async () => ({ kind: "matched", vm: identity }),
    inspect: async () => inspection,
  });
  context.policy = { ...context.policy, mode };
  context.cluster.podsOn = async () => [];
  putNode(context, "n");
  putRecord(context, "n", { vm: identity, recoveries: outcome && [{ ...aRecovery(), volumes: [], outcome }] });
  await silence(context, "n");
  return new NodeReporter(context);
}

it.each([
  ["recover", undefined, "Recovering", { step: "record" }],
  ["recover", "InProgress", "Recovering", { step: "taint" }],
  ["observe", undefined, "Waiting", { step: "record" }],
  [
    "observe",
    "Observed",
    "Waiting",
    { step: "wait", reason: "ObserveOnly", message: expect.stringContaining("taint") },
  ],
])(
  "explain in %s mode, with the recovery %s, names what the controller will do",
  async (mode, outcome, phase, next) => {
    expect(await (await reporterOn(mode, outcome)).report("n", true)).toMatchObject({ phase, next });
  },
);

it("observe mode refuses a request, but not its dry run", async () => {
  const reporter = await reporterOn("observe", "Observed");
  expect(await reporter.assess("n", { caller: "admin" })).toMatchObject({ refusal: { reason: "ObserveOnly" } });
  expect(await reporter.assess("n", { caller: "admin" }, true)).toMatchObject({
    refusal: undefined,
    report: { next: { step: "taint" } },
  });
});
