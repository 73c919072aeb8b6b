import { describe, expect, it, vi } from "vitest";
import type { KubeObject } from "../../src/kube/client.ts";
import { Informer } from "../../src/kube/informer.ts";
import { Store } from "../../src/kube/store.ts";
import { advance, LEADER_LEASES, throughout, virtualCluster, within } from "../kube/virtual-cluster.ts";

vi.mock("../../src/kube/transport.ts", async () => ({
  Transport: (await import("../kube/virtual-api.ts")).VirtualTransport,
}));

describe.each([
  ["break, and then hang", true, "hang"],
  ["break, and then answer 504", true, 504],
  ["stay open and mute", false, "hang"],
] as const)("F14 etcd is restored, and the watches %s", (_, cut, futureWatch) => {
  async function restored() {
    const { api, addNode, startLeader, startBridge } = virtualCluster();
    const [dead] = [addNode("dead"), addNode("live"), addNode("leaseless", "status")];
    api.put("nodes", { metadata: { name: "deleted" } });
    const replicas = [await startLeader(), await startBridge()] as const;
    const restore = api.backUp();
    api.remove("nodes", "deleted");
    api.put("nodes", { metadata: { name: "added" } });
    await advance(200_000);
    dead.runs = false;
    await within(15_000, () => replicas[0].stateOf("dead") === "silent");
    api.futureWatch = futureWatch;
    restore();
    if (cut) api.cutWatches();
    return replicas;
  }

  it("no live kubelet reads as silent, nor a dead one as beating", async () => {
    const [{ stateOf }] = await restored();
    await throughout(60_000, () => {
      expect([stateOf("live"), stateOf("leaseless")]).not.toContain("silent");
      expect(stateOf("dead")).not.toBe("beating");
    });
    expect(["live", "leaseless", "dead"].map(stateOf)).toEqual(["beating", "beating", "silent"]);
  });

  it("both replicas start afresh once, and the leader begins a new term", async () => {
    const replicas = await restored();
    const [{ bridge }] = replicas;
    const term = bridge.controller;
    await advance(10_000);
    for (const { cache, count } of replicas) {
      const names = [...cache.nodes.values()].map(({ name }) => name);
      expect(names.toSorted()).toEqual(["dead", "deleted", "leaseless", "live"]);
      expect(count("starting afresh")).toBe(1);
    }
    expect([undefined, term]).not.toContain(bridge.controller);
  });
});

it("F14 a standby that a restored Lease names waits until the leader's term is over", async () => {
  const { api, startLeader, startBridge } = virtualCluster();
  const [first, second] = [await startLeader(), await startBridge()];
  const restore = api.backUp();
  const holderOf = () => api.get(LEADER_LEASES, "nodebridge").spec.holderIdentity;
  const holder = holderOf();
  api.loses = ({ body }) => (body?.includes(holder) ? "request" : undefined);
  await within(30_000, () => second.bridge.election.leading);
  await advance(60_000);
  // The second now reaches nothing that would tell it of the restore.
  const successor = holderOf();
  api.loses = ({ body }) => (body?.includes(successor) ? "request" : undefined);
  restore();

  await throughout(40_000, () =>
    expect([first, second].filter(({ bridge }) => bridge.election.leading)).not.toHaveLength(2),
  );
  expect(first.bridge.election.leading).toBe(true);
});

it("takes a change that overtakes a read for no restore", async () => {
  const { api, addNode, startLeader } = virtualCluster();
  addNode("a");
  const { bridge, count } = await startLeader();
  const serve = api.serve.bind(api);
  api.serve = async (...call) => {
    const reply = await serve(...call);
    if (call[0].method === "GET") api.put("nodes", api.get("nodes", "a"));
    return reply;
  };
  await Promise.all([bridge.context.cluster.refresh("nodes", "a"), advance(1000)]);
  expect(count("starting afresh")).toBe(0);
});

it("F14 a fresh read alone shows a restore", async () => {
  const { api, addNode, startLeader } = virtualCluster();
  addNode("a");
  const { bridge, count } = await startLeader();
  const restore = api.backUp();
  await advance(60_000);
  api.loses = ({ path }) => (path.includes("kube-system") ? "request" : undefined);
  restore();
  await Promise.all([bridge.context.cluster.readHeartbeat("a"), advance(100)]);
  expect([count("starting afresh"), bridge.controller]).toEqual([1, undefined]);
});

it("F14 an informer by itself follows a restore, and reports only what is gone as deleted", async () => {
  const { api, newClient } = virtualCluster();
  const put = (name: string) => api.put("pods", { metadata: { name } }).metadata.resourceVersion;
  const version = put("kept");
  const restore = api.backUp();
  for (const name of ["kept", "undone"]) put(name);
  const store = new Store();
  const deleted: string[] = [];
  store.onChange((now, before) => now ?? deleted.push(before!.name));
  const slim = ({ metadata: { name, uid, resourceVersion } }: KubeObject) => ({ name, uid, version: resourceVersion });
  const resource = { apiVersion: "v1", plural: "pods" };
  void new Informer(newClient(), { resource, store, slim }).run(new AbortController().signal);
  await advance(1000);

  restore();
  api.cutWatches();
  await advance(1000);

  expect([[...store.values()], deleted]).toMatchObject([[{ name: "kept", version }], ["undone"]]);
});
