import { afterEach, beforeEach, expect, it, vi } from "vitest";
import { followRequests } from "../../src/cli/follow-request.ts";
import { aContext, putRecord } from "../controller/context.ts";
import { aRequest } from "../policy/builders.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const waiting = (reason) => ({ phase: "Waiting", wait: { reason, message: reason, remedy: "" } });

function following(nodes, next) {
  const context = aContext();
  context.cluster.storesRecords = true;
  const file = async (name, request) => (putRecord(context, name, waiting("Before"), request), request);
  const election = { lease: { spec: { holderIdentity: "controller" } } };
  const session: any = { source: "record", bridge: { context, reporter: { file }, election } };
  const shown = new Set();
  const terminal = { note() {}, progress: (text) => text && shown.add(text) };
  const call: any = { flags: { timeout: 60_000 }, terminal, stop: new AbortController().signal };
  for (const node of nodes) putRecord(context, node, waiting("Before"));
  const assessments = nodes.map((node) => ({ report: { node, next }, request: aRequest({ id: node }) }));
  const printer: any = { skip() {}, read() {}, advise() {} };
  return { context, shown, results: followRequests(session, assessments, call, { printer }) };
}

it.each([
  ["is not shown", { step: "record" }, "Waiting for the controller..."],
  ["is shown if the request leaves it as it is", { step: "wait", reason: "Before" }, "Waiting (Before): Before"],
])("the wait from before the request %s", async (_, next, first) => {
  const { context, shown } = following(["n"], next);
  await vi.advanceTimersByTimeAsync(500);
  putRecord(context, "n", waiting("After"), aRequest({ id: "n" }));
  await vi.advanceTimersByTimeAsync(500);
  expect([...shown]).toEqual([first, "Waiting (After): After"]);
});

it("each node has its own result, and a controller that stops renewing its Lease ends the rest", async () => {
  const { context, results } = following(["a", "b"], { step: "record" });
  await vi.advanceTimersByTimeAsync(500);
  putRecord(context, "b", { lastRequest: { id: "b", outcome: "Done", reason: "Recovered" } });
  await vi.advanceTimersByTimeAsync(19_000);
  expect(await results).toMatchObject([
    { node: "a", outcome: "Stopped", reason: "ControllerGone" },
    { node: "b", outcome: "Done", ledBy: "controller" },
  ]);
});
