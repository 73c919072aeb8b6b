/** What a reconcile leaves for the next. */
import { afterEach, beforeEach, expect, it, vi } from "vitest";
import { Reconciler } from "../../src/controller/reconcile.ts";
import { StaleError } from "../../src/support/errors.ts";
import { aRecovery, aVm, WALL } from "../policy/builders.ts";
import { aContext, putNode, putRecord, silence } from "./context.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

/** A node in recovery, as a new leader finds it. Its provider takes 1 s to identify the VM. */
async function inherited() {
  const { identity, inspection } = aVm("stopped");
  const inspect = vi.fn(async () => inspection);
  const identify = () => new Promise((resolve) => setTimeout(resolve, 1000, { kind: "matched", vm: identity }));
  const context = aContext({ identify, inspect });
  context.cluster.podsOn = () => Promise.reject(new Error("pods can't be listed"));
  putNode(context, "n");
  putRecord(context, "n", { phase: "Recovering", vm: identity, verdict: { state: "stopped" } });
  await silence(context, "n");

  const [reconciler, heard, admit] = [new Reconciler(context, "n"), new AbortController(), vi.fn(async () => {})];
  const run: any = { listener: {}, assertLeading() {}, admit, interrupt: heard.signal };
  const reconcile = async () => {
    const failure = reconciler.reconcile(run).catch((error) => error);
    await vi.advanceTimersByTimeAsync(1000);
    return failure;
  };
  return { reconciler, reconcile, heard, admit, inspect };
}

it("keeps the stored status, which the metrics and the retry's admission go by", async () => {
  const { reconciler, reconcile, admit } = await inherited();
  expect(await reconcile()).toMatchObject({ message: "pods can't be listed" });
  expect(reconciler.state.status).toMatchObject({ phase: "Recovering", vm: { provider: "p" } });
  await reconcile();
  expect(admit).toHaveBeenLastCalledWith(true);
});

it("starts no inspection once the kubelet has been heard", async () => {
  const { reconcile, heard, inspect } = await inherited();
  setTimeout(() => heard.abort(), 500);
  expect(await reconcile()).toBeInstanceOf(StaleError);
  expect(inspect).not.toHaveBeenCalled();
});

it("R10 keeps the word of a request that ends in the second in which its recovery began", async () => {
  const { identity, inspection } = aVm("unknown");
  const inspect = vi.fn(async (_vm, _inquiry) => inspection);
  const context = aContext({ identify: async () => ({ kind: "matched", vm: identity }), inspect });
  context.cluster.podsOn = async () => [];
  context.cluster.writeRecord = async (name, _, { status, request }) => (
    putRecord(context, name, status, request),
    status
  );
  putNode(context, "n");
  await silence(context, "n");
  await vi.advanceTimersByTimeAsync(500);
  const recovery = aRecovery({ recorded: new Date(context.clock.wall()).toISOString() });
  const expired = { id: "r", caller: "ops", at: new Date(WALL - 3_600_000).toISOString(), confirmFenced: "vm" };
  putRecord(context, "n", { vm: identity, recoveries: [recovery] }, expired);

  const reconciler = new Reconciler(context, "n");
  const run: any = { listener: {}, assertLeading() {}, admit() {}, enqueue() {} };
  await reconciler.reconcile(run);
  expect(reconciler.state.status.lastRequest?.outcome).toBe("Expired");
  await reconciler.reconcile(run);
  expect(inspect.mock.lastCall?.[1].fenceStands).toBe(true);
});
