import { expect, it, vi } from "vitest";
import { storeRecord } from "../../src/controller/act.ts";
import { aRequest } from "../policy/builders.ts";

const [first, second] = [aRequest({ id: "first" }), aRequest({ id: "second" })];

it.each([
  ["keeps a pending request", first, undefined, first],
  ["removes the request that it has ended", first, first, undefined],
  ["does not bring back a request that was withdrawn meanwhile", undefined, undefined, undefined],
  ["keeps a request that replaced the one it has ended", second, first, second],
])("a reconcile's write %s", async (_, stored, ended, want) => {
  const writeRecord = vi.fn();
  const records = new Map([["w0", { request: stored }]]);
  const context: any = { owner: "us", cluster: { cache: { records }, writeRecord } };

  await storeRecord(context, "w0", { status: {} }, ended, () => {});

  expect(writeRecord.mock.calls[0][2]).toEqual({ request: want, status: { owner: "us" } });
});
