import { expect, it, vi } from "vitest";
import { ownedBy, withOwnTaint } from "../../src/cluster/taints.ts";
import { advance, virtualCluster, within } from "../kube/virtual-cluster.ts";

vi.mock("../../src/kube/transport.ts", async () => ({
  Transport: (await import("../kube/virtual-api.ts")).VirtualTransport,
}));

async function withoutCrd() {
  const { api, addNode, startLeader } = virtualCluster();
  const kubelet = addNode("a");
  kubelet.runs = false;
  const leader = await startLeader();
  const { cluster, owner } = leader.bridge.context;
  await within(15_000, () => leader.stateOf("a") === "silent" && api.get("nodevms", "a"));
  const node = cluster.cache.nodes.get("a")!;
  const tainted = ownedBy(withOwnTaint(node, "NoExecute", "2030-01-01T00:00:00Z"), owner);
  await Promise.all([cluster.setTaints(node, tainted, () => {}), advance(1000)]);
  api.deleteCrd();
  const isTainted = () => JSON.stringify(api.get("nodes", "a").spec.taints).includes("out-of-service");
  return { api, kubelet, isTainted, ...leader };
}

it("F16 with the CRD deleted, a node that is back loses its taint", async () => {
  const { kubelet, isTainted } = await withoutCrd();
  await advance(30_000);
  expect(isTainted()).toBe(true);
  kubelet.runs = true;
  await within(12_000, () => !isTainted());
});

it("F16 the log gives the remedy once, and nothing spins", async () => {
  const { api, logs } = await withoutCrd();
  const [said, asked] = [logs.length, api.requests.length];
  await advance(100_000);
  expect(logs.slice(said).filter(({ message }) => !message.startsWith("watch "))).toMatchObject([
    { message: "the NodeVM CRD has been deleted", remedy: expect.stringContaining("kubectl apply") },
  ]);
  expect(api.requests.slice(asked).filter((request) => request.includes("nodevms")).length).toBeLessThan(25);
});

it("F16 records are stored and watched again once the CRD is back", async () => {
  const { api, cache, count } = await withoutCrd();
  await advance(30_000);
  api.hasCrd = true;
  await within(12_000, () => api.get("nodevms", "a"));
  const { metadata } = api.put("nodevms", api.get("nodevms", "a"));
  expect(cache.records.get("a")).toMatchObject({ uid: metadata.uid, version: metadata.resourceVersion });
  expect([count("CRD is back"), count("starting afresh")]).toEqual([1, 0]);
});
