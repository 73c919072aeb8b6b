import { expect, it } from "vitest";
import { attachmentName } from "../../src/cluster/objects.ts";
import { Stopwatch } from "../../src/controller/observe/ages.ts";
import { claimedVolumes, observeVolumes } from "../../src/controller/observe/volumes.ts";
import { anAttachment, aVm } from "../policy/builders.ts";
import { aContext, putNode, putRecord } from "./context.ts";

it.each([
  ["held by the disk that gives its name", "lost", "held"],
  ["free if the VM's disk is another volume's", "other", "free"],
  ["unidentified beside a disk that no PV names", "stranger", "unidentified"],
])("an attachment that has outlived its PV is %s", (_, handle, place) => {
  const [{ cache }, driver] = [aContext(), "csi.example.com"];
  cache.persistentVolumes.put({ name: "pv-2", uid: "u", version: "1", volume: { driver, handle: "other" } });
  const attachment = anAttachment({ name: attachmentName("lost", driver, "n"), node: "n", persistentVolume: "pv" });
  const vm = aVm("stopped", {}, { disks: [{ id: handle, handles: [handle], removable: true }] });
  const around: any = { cache, vm, drivers: [driver], earlier: [], unplaced: new Set(), pods: [] };

  const claimed = claimedVolumes(cache, undefined, [attachment as any], []);

  expect(observeVolumes(claimed, { ...around, stopwatch: new Stopwatch(new Map(), 0) })[0]?.place).toBe(place);
});

it.each([
  ["the VM's other Node", "vm-id", []],
  ["the Node of another VM", "other-id", ["held"]],
])("a disk whose attachment names %s", (_, id, orphans) => {
  const [context, driver] = [aContext(), "csi.example.com"];
  const { cache } = context;
  cache.persistentVolumes.put({ name: "pv", uid: "u", version: "1", volume: { driver, handle: "h" } });
  cache.attachments.put(anAttachment({ name: attachmentName("h", driver, "old"), node: "old", version: "1" }));
  putNode(context, "old");
  putRecord(context, "old", { vm: aVm("stopped", { id }).identity });
  const vm = aVm("stopped", {}, { disks: [{ id: "d", handles: ["h"], removable: true }] });
  const around: any = { name: "n", cache, vm, drivers: [driver], earlier: [], unplaced: new Set(), pods: [] };

  const volumes = observeVolumes([], { ...around, stopwatch: new Stopwatch(new Map(), 0) });

  expect(volumes.map(({ place }) => place)).toEqual(orphans);
});

it("G7 lists each volume of a VM in an unknown state once", () => {
  const [{ cache }, driver] = [aContext(), "csi.example.com"];
  const disks = ["attached", "orphan"].map((handle) => ({ id: handle, handles: [handle], removable: true }));
  for (const { id } of disks)
    cache.persistentVolumes.put({ name: id, uid: id, version: "1", volume: { driver, handle: id } });
  const around: any = { cache, vm: aVm("unknown", {}, { disks }), drivers: [driver], earlier: [], pods: [] };
  const claimed = claimedVolumes(cache, undefined, [anAttachment({ persistentVolume: "attached" }) as any], []);

  const volumes = observeVolumes(claimed, { ...around, unplaced: new Set(), stopwatch: new Stopwatch(new Map(), 0) });

  expect(volumes.map(({ persistentVolume }) => persistentVolume)).toEqual(["attached", "orphan"]);
});

it.each([
  ["is idle", true, true],
  ["is not, if its PV has gone and no pod can be tied to it", false, false],
])("an attached volume that the kubelet does not list %s", (_, hasPv, idle) => {
  const [{ cache }, driver] = [aContext(), "csi.example.com"];
  if (hasPv) cache.persistentVolumes.put({ name: "pv", uid: "u", version: "1", volume: { driver, handle: "h" } });
  const attachment = anAttachment({ name: attachmentName("h", driver, "n"), node: "n", persistentVolume: "pv" });
  const vm = aVm("running", {}, { disks: [{ id: "d", handles: ["h"], removable: true }] });
  const around: any = { cache, vm, drivers: [driver], earlier: [], unplaced: new Set(), pods: [] };

  const claimed = claimedVolumes(cache, undefined, [attachment as any], []);

  expect(observeVolumes(claimed, { ...around, stopwatch: new Stopwatch(new Map(), 0) })).toMatchObject([{ idle }]);
});
