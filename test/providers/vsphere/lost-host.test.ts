import { expect, it } from "vitest";
import { slowVCenters } from "./slow-vcenter.ts";

it("names a VM's host as people know it, and says when vCenter has lost it", async () => {
  const { vCenter, vm, inspect } = slowVCenters();
  expect((await inspect([])).host).toEqual({ name: "esx-1" });
  [vCenter.hostConnection, vm.connection] = ["notResponding", "disconnected"];
  const lost = await inspect([]);
  expect(lost.host).toEqual({ name: "esx-1", lost: true });
  expect(lost.remedy).toMatch(/^[^`]*`nodebridge fence esx-1`/);
});
