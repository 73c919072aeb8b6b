/** R9: a write to the cluster that got no answer may still land, so the taint that guards it stays. */
import { afterEach, beforeEach, expect, it, vi } from "vitest";
import { Cluster } from "../../src/cluster/cluster.ts";
import { Reconciler } from "../../src/controller/reconcile.ts";
import { KubeError } from "../../src/kube/errors.ts";
import { DEFAULT_POLICY } from "../../src/policy/settings.ts";
import { anAttachment, aVm, detaching, returning } from "../policy/builders.ts";
import { aContext, beat, putNode } from "./context.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const DRIVER = "csi.example.com";
const unanswered = () => new KubeError("unreachable", "the connection broke");

/** A healthy node, with an attachment that its kubelet does not use. Each write is listed with its second. */
function aLiveNode(node: object, policy: object, fail: (write: string, count: number) => Error | undefined) {
  const disks = [{ id: "d", handles: ["h"], removable: true }];
  const { identity, inspection } = aVm("running", {}, { disks });
  const identify = async () => ({ kind: "matched", vm: identity });
  const context = aContext({ identify, inspect: async () => inspection });
  const { cache, clock } = context;
  const writes: [string, number][] = [];
  const send = async (write: string, land: () => void) => {
    writes.push([write, clock.now() / 1000]);
    const error = fail(write, writes.filter(([each]) => each === write).length);
    if (error) throw error;
    land();
  };
  context.policy = { ...DEFAULT_POLICY, stuckAfter: 3000, detachOrphans: true, ...policy };
  context.cluster = Object.assign(new Cluster({} as any, cache, () => true), {
    storesRecords: false,
    refresh: async () => {},
    podsOn: async () => [],
    pendingPods: async () => [],
    setTaints: (_, { taints }) =>
      send(taints.length > 0 ? "taint" : "untaint", () =>
        putNode(context, "n", { ...node, taints, version: String(writes.length + 1) }),
      ),
    deleteAttachment: (attachment) => send("delete", () => cache.attachments.tombstone(attachment)),
  });
  putNode(context, "n", { ...node, version: "1" });
  const volume = { driver: DRIVER, handle: "h" };
  cache.persistentVolumes.put({ name: "pv", uid: "pv-uid", version: "1", volume });
  cache.attachments.put(anAttachment({ node: "n", version: "1", persistentVolume: "pv" }));

  const reconciler = new Reconciler(context, "n");
  const run: any = { listener: {}, assertLeading() {}, admit: async () => {}, enqueue() {} };
  const runFor = async (seconds: number) => {
    for (let second = 0; second < seconds; second++) {
      beat(context, "n");
      await reconciler.reconcile(run);
      await vi.advanceTimersByTimeAsync(1000);
    }
    return writes;
  };
  return { context, runFor };
}

const secondOf = (writes: [string, number][], write: string) => writes.find(([each]) => each === write)?.[1] ?? NaN;
const refusedAfter = (first: Error) => (write: string, count: number) =>
  write === "delete" ? (count === 1 ? first : new KubeError("denied", "no", 403)) : undefined;

it.each([
  ["for as long as a deletion with no answer may land, whatever its retries are told", unanswered(), {}, 35],
  ["for a longer deadline", unanswered(), { workloadDeadline: 50_000 }, 50],
  ["no longer than a deletion that was refused", new KubeError("denied", "no", 403), {}, 0],
])("keeps pods off %s", async (_, error, policy, seconds) => {
  const writes = await aLiveNode({}, policy, refusedAfter(error)).runFor(70);
  expect(secondOf(writes, "untaint") - secondOf(writes, "delete")).toBe(seconds);
});

it("lets pods on as soon as that deletion has landed", async () => {
  const { context, runFor } = aLiveNode({}, {}, refusedAfter(unanswered()));
  await runFor(15);
  context.cache.attachments.tombstone(context.cache.attachments.get("va"));
  expect(secondOf(await runFor(5), "untaint")).toBe(15);
});

it.each([
  ["detaching", detaching()],
  ["returning", returning()],
])("keeps the last leader's %s taint while its deletion may land", async (_, node) => {
  const writes = await aLiveNode(node, { detachOrphans: false }, () => undefined).runFor(40);
  expect(writes).toEqual([["untaint", 35]]);
});

it("lifts the last leader's taint at once if the kubelet uses every attachment", async () => {
  const node = { ...detaching(), volumesInUse: [`kubernetes.io/csi/${DRIVER}^h`] };
  expect(await aLiveNode(node, {}, () => undefined).runFor(5)).toEqual([["untaint", 0]]);
});

it("deletes nothing under a taint that the last leader may be lifting", async () => {
  expect(secondOf(await aLiveNode(detaching(), {}, () => undefined).runFor(40), "delete")).toBe(35);
});

it("deletes nothing under a taint whose lifting got no answer", async () => {
  const fail = (write: string) =>
    write === "delete" ? new KubeError("denied", "no", 403) : write === "untaint" ? unanswered() : undefined;
  const writes = await aLiveNode({}, {}, fail).runFor(60);
  const lifted = writes.findIndex(([write]) => write === "untaint");
  expect(secondOf(writes.slice(lifted), "delete") - writes[lifted][1]).toBe(35);
});
