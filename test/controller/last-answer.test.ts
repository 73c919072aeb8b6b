/** R6: which steps of a recovery share a slow provider's answer, and what ends that. */
import { afterEach, beforeEach, expect, it, vi } from "vitest";
import { Cluster } from "../../src/cluster/cluster.ts";
import { Reconciler } from "../../src/controller/reconcile.ts";
import { anAttachment, aPod, aRequest, aVm } from "../policy/builders.ts";
import { aContext, beat, putNode, putRecord, silence } from "./context.ts";

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

const after = (ms: number) => new Promise((resolve) => setTimeout(resolve, ms));

/** Recovers a silent node whose VM is stopped, and lists each read of the VM and each step. */
async function recover({ readMs = 1000, writeMs = 10, holdsDisk = true, onTaint = vi.fn() }: any = {}) {
  const log: string[] = [];
  let disks = holdsDisk ? [{ id: "d", handles: ["h"], removable: true }] : [];
  let pods = [aPod({ claims: ["claim"] })];
  const { identity, inspection } = aVm("stopped");
  const context = aContext({
    identify: async () => ({ kind: "matched", vm: identity }),
    inspect: () => after(readMs).then(() => (log.push("read"), { ...inspection, disks })),
    detach: async () => (log.push("detach"), (disks = []), { tasks: ["t"], failed: [] }),
  });
  const { cache } = context;
  const write = (step: string, land: () => unknown) => after(writeMs).then(() => (log.push(step), void land()));
  const change = (over: object) =>
    putNode(context, "n", { ...cache.nodes.get("n"), ...over, version: String(1000 + log.length) });
  context.cluster = Object.assign(new Cluster({} as any, cache, () => true), {
    storesRecords: false,
    refresh: async () => {},
    podsOn: async () => pods,
    setTaints: (_, tainted) => write("taint", () => (change(tainted), onTaint(context))),
    clearVolumesInUse: () => write("clearInUse", () => change({ volumesInUse: [] })),
    removeAttacherFinalizer: (attachment) => write("release", () => cache.attachments.tombstone(attachment)),
    forceDeletePod: () => write("evict", () => (pods = [])),
  });
  putNode(context, "n", { volumesInUse: ["kubernetes.io/csi/csi.example.com^h"] });
  putRecord(context, "n", { vm: identity, verdict: { state: "stopped" } });
  const volume = { driver: "csi.example.com", handle: "h" };
  cache.persistentVolumes.put({ name: "pv", uid: "pv-uid", version: "1", volume });
  cache.attachments.put(anAttachment({ node: "n", version: "1", persistentVolume: "pv" }));
  await silence(context, "n");

  const run: any = { listener: {}, assertLeading() {}, admit: async () => {}, enqueue() {} };
  const reconciled = new Reconciler(context, "n").reconcile(run);
  await vi.advanceTimersByTimeAsync(60_000);
  await reconciled;
  return log.join(" ");
}

it("reads a slow provider once before the detach, and once between that and the eviction", async () => {
  expect(await recover()).toMatch(/^read taint clearInUse detach read release evict read/);
});

it("reads it anew for a release, even if the disk was free already", async () => {
  expect(await recover({ holdsDisk: false })).toMatch(/^read taint clearInUse read release evict read/);
});

it.each([
  ["a provider that answers at once", { readMs: 0 }],
  ["a step that takes half as long as the read", { readMs: 400, writeMs: 200 }],
  ["a step that takes half a second", { readMs: 5000, writeMs: 500 }],
])("reads after every write with %s", async (_, given) => {
  expect(await recover(given)).toMatch(/taint read clearInUse read detach read release read evict/);
});

it.each([
  ["the attachment changes", ({ cache }) => cache.attachments.put({ ...cache.attachments.get("va"), version: "2" })],
  [
    "another machine registers the Node",
    ({ cache }) => cache.nodes.put({ ...cache.nodes.get("n"), systemUuid: "other", version: "1003" }),
  ],
  [
    "a request comes",
    ({ cache }) => cache.records.put({ ...cache.records.get("n"), request: aRequest(), version: "9999" }),
  ],
  [
    "the machine was suspended",
    ({ clock }) =>
      (clock.wall = (
        (wall) => () =>
          wall() + 600
      )(clock.wall)),
  ],
])("reads anew if %s", async (_, onTaint) => {
  expect(await recover({ onTaint })).toMatch(/^read taint read/);
});

it("forces nothing more once the kubelet is heard", async () => {
  expect(await recover({ onTaint: (context) => beat(context, "n") })).not.toMatch(/clearInUse|detach|release|evict/);
});
