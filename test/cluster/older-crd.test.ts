import { expect, it, vi } from "vitest";
import { modeOf } from "../../src/cluster/mode.ts";
import { advance, LEADER_LEASES, virtualCluster, within } from "../kube/virtual-cluster.ts";

vi.mock("../../src/kube/transport.ts", async () => ({
  Transport: (await import("../kube/virtual-api.ts")).VirtualTransport,
}));

it("does not write again what an older CRD prunes", async () => {
  const { api, addNode, startLeader } = virtualCluster();
  const put = api.put.bind(api);
  api.put = (collection, object) =>
    put(
      collection,
      collection === "nodevms" ? { ...object, status: { ...object.status, conditions: undefined } } : object,
    );
  addNode("n");
  const { bridge } = await startLeader();
  await advance(30_000);
  const writes = () => api.requests.filter((each) => /^(POST|PATCH) .*nodevms/.test(each)).length;
  const before = writes();

  await advance(60_000);

  expect(bridge.controller?.stateOf("n")?.status.conditions).toHaveLength(2);
  expect([before < 4, writes()]).toEqual([true, before]);
});

it("states its mode on the Lease, which says nothing of a later holder that states none", async () => {
  const { api, startLeader } = virtualCluster();
  await startLeader();
  await within(5000, () => modeOf(api.get(LEADER_LEASES, "nodebridge")) === "recover");
  const lease = api.get(LEADER_LEASES, "nodebridge");
  expect(modeOf({ ...lease, spec: { holderIdentity: "older-release" } })).toBeUndefined();
});
