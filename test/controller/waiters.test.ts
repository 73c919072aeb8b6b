import { afterEach, beforeEach, expect, it, vi } from "vitest";
import { attachmentName } from "../../src/cluster/objects.ts";
import { enqueueOnChanges } from "../../src/controller/controller.ts";
import { WaiterScan, waitersOf } from "../../src/controller/observe/waiters.ts";
import { anAttachment, aPod } from "../policy/builders.ts";
import { aContext, putNode } from "./context.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const driver = "csi.example.com";
const entries = [`kubernetes.io/csi/${driver}^h`];
const ON_OLD = attachmentName("h", driver, "old");

/** The volume is attached to `old`. Returns a function that scans every 5 s, and says how often pods have been listed. */
function aScan(ofNew) {
  const context = aContext();
  const { cache, cluster } = context;
  cluster.pendingPods = vi.fn(async () => [aPod({ node: "new", claims: ["ns/data"] })]);
  cache.persistentVolumes.put({
    name: "pv",
    uid: "u",
    version: "1",
    claim: "ns/data",
    volume: { driver, handle: "h" },
  });
  cache.attachments.put(anAttachment({ name: ON_OLD, node: "old", version: "1", persistentVolume: "pv" }));
  putNode(context, "old", { volumesInUse: entries, volumesAttached: entries });
  putNode(context, "new", ofNew);
  const waiters = new WaiterScan(context);
  const listsAfter = async (seconds) => {
    for (let at = 0; at < seconds; at += 5) await waiters.scan().then(() => vi.advanceTimersByTime(5000));
    return cluster.pendingPods.mock.calls.length;
  };
  return { context, listsAfter };
}

it.each([
  ["at rest", {}],
  ["for another driver's volume", { volumesInUse: ["kubernetes.io/csi/other^h"] }],
  ["for a dead kubelet's last report", { volumesInUse: entries, ready: false }],
])("lists no pods %s", async (_, ofNew) => {
  expect(await aScan(ofNew).listsAfter(600)).toBe(0);
});

it("lists them once in each stuckAfter while one waits, and forgets it when its wait ends", async () => {
  const { context, listsAfter } = aScan({ volumesInUse: entries });
  expect([await listsAfter(30), await listsAfter(30), await listsAfter(30)]).toEqual([0, 1, 2]);
  expect(context.cache.waiters.get("old")).toMatchObject([{ pod: "ns/pod", node: "new", overdue: true }]);

  putNode(context, "new", {});

  expect([await listsAfter(60), context.cache.waiters.size]).toEqual([2, 0]);
});

it.each([
  [
    "is being deleted",
    (cache) => cache.attachments.put({ ...cache.attachments.get(ON_OLD), deleting: true, version: "2" }),
  ],
  ["has gone", (cache) => cache.attachments.tombstone(cache.attachments.get(ON_OLD))],
])("finds a pod whose Node still lists the volume as attached, though its attachment %s", async (_, change) => {
  const { context, listsAfter } = aScan({});
  context.cluster.pendingPods.mockResolvedValue([aPod({ node: "old", claims: ["ns/data"] })]);
  change(context.cache);
  await listsAfter(35);
  expect(waitersOf(context.cache, "old")).toMatchObject([{ pod: "ns/pod", node: "old", overdue: true }]);
});

it.each([
  ["Node", (context) => putNode(context, "new", { volumesInUse: entries })],
  ["attachment", ({ cache }) => cache.attachments.put(anAttachment({ name: "next", node: "new", version: "9" }))],
])("wakes the holder when the %s of the waiting pod's node changes, which a scan may never see", async (_, change) => {
  const { context, listsAfter } = aScan({ volumesInUse: entries });
  const controller: any = { enqueue: vi.fn() };
  enqueueOnChanges(context.cache, () => controller);
  await listsAfter(35);
  change(context);
  expect(controller.enqueue.mock.calls.flat()).toEqual(["new", "old"]);
});
