/** F16: a request that no controller could hear of is refused at once. */
import { Readable } from "node:stream";
import { afterEach, beforeEach, expect, it, vi } from "vitest";
import { followRequests } from "../../src/cli/follow-request.ts";
import { Routes } from "../../src/http/routes.ts";
import { aRequest } from "../policy/builders.ts";
import { aContext, putRecord } from "./context.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

it("recover ends at the controller's next renewal of its Lease", async () => {
  const context = aContext();
  const lease = { spec: { holderIdentity: "controller", renewTime: "1" } };
  const reporter = { file: async (name, request) => (putRecord(context, name, {}, request), request) };
  const printer: any = { skip() {}, read() {}, advise() {} };
  const call: any = {
    flags: { timeout: 300_000 },
    terminal: { note() {}, progress() {} },
    stop: new AbortController().signal,
  };
  const session: any = { source: "provider", bridge: { context, reporter, election: { lease } } };
  const assessment: any = { report: { node: "n", next: { step: "record" } }, request: aRequest() };
  const ended = vi.fn();
  void followRequests(session, [assessment], call, { printer }).then(([result]) => ended(result));

  await vi.advanceTimersByTimeAsync(2000);
  expect(ended).not.toHaveBeenCalled();
  lease.spec.renewTime = "2";
  await vi.advanceTimersByTimeAsync(100);

  expect(ended.mock.lastCall?.[0]).toMatchObject({
    reason: "CrdMissing",
    remedy: expect.stringContaining("kubectl apply"),
  });
});

it("the API answers 503", async () => {
  vi.useRealTimers();
  const authorizer = { authenticate: async () => ({ username: "admin" }), authorize: async () => {} };
  const reporter = () => ({ knows: () => true, lacksCrd: true });
  const request = Object.assign(Readable.from([]), { method: "POST", url: "/v1/nodes/n/recover", headers: {} });

  const reply = new Routes({ authorizer, reporter } as any).handle(request as any);

  await expect(reply).rejects.toMatchObject({ reply: { status: 503, body: { error: { reason: "CrdMissing" } } } });
});
