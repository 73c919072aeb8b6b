import { expect, it } from "vitest";
import { slimNode } from "../../src/cluster/objects.ts";
import { ClusterCache } from "../../src/cluster/cache.ts";
import { systemClock } from "../../src/support/clock.ts";

it("finds the Nodes of one machine by providerID or system UUID, in any case", () => {
  const cache = new ClusterCache(systemClock, 0);
  for (const [name, providerID, systemUUID] of [
    ["old", "vsphere://AB", "CD"],
    ["new", "vsphere://ab", "cd"],
    ["other", undefined, "ef"],
  ] as const) {
    const metadata = { name, uid: name, resourceVersion: "1" };
    cache.nodes.put(slimNode({ metadata, spec: { providerID }, status: { nodeInfo: { systemUUID } } }, () => true));
  }
  const names = (id: string) => cache.nodesWithMachine(id).map(({ name }) => name);
  expect([names("vsphere://Ab"), names("cD"), names("ef")]).toEqual([["old", "new"], ["old", "new"], ["other"]]);
});
