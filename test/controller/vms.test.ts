/** R1: with the watch down, only a list shows that the VM has come back under another Node's name. */
import { expect, it, vi } from "vitest";
import { snapshot } from "../../src/controller/observe/cluster-reads.ts";
import { observeVms } from "../../src/controller/observe/vms.ts";
import { aVm, WALL } from "../policy/builders.ts";
import { aContext, putNode } from "./context.ts";

const unanswered = { kind: "unanswered" };

it.each([
  ["with no call", undefined, 1],
  ["under an unanswered detach, whose wait may end now", { write: { step: "detach" }, result: unanswered }, 1],
  ["under an unanswered power-off, whose wait may end now", { write: { step: "powerOff" }, result: unanswered }, 1],
  ["but not while a call runs", { write: { step: "powerOff" } }, 0],
])("the Nodes are listed before a power-off, %s", async (_, call, lists) => {
  const { identity, inspection } = aVm("running");
  const context = aContext({
    identify: async () => ({ kind: "matched", vm: identity }),
    inspect: async () => inspection,
  });
  context.cluster.refreshNodes = vi.fn();
  putNode(context, "n");
  const state: any = { status: { fence: { incarnation: inspection.incarnation } }, call };
  await observeVms(context, snapshot(context, "n", state.status, { read: "fresh" }), state, WALL);
  expect(context.cluster.refreshNodes).toHaveBeenCalledTimes(lists);
});
