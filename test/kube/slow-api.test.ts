import { describe, expect, it, vi } from "vitest";
import { heardBetween } from "../../src/cluster/heartbeats.ts";
import { advance, LEADER_LEASES, NODE_LEASES, throughout, virtualCluster, within } from "./virtual-cluster.ts";

vi.mock("../../src/kube/transport.ts", async () => ({
  Transport: (await import("./virtual-api.ts")).VirtualTransport,
}));

const NODES = { apiVersion: "v1", plural: "nodes" };

describe.each([
  ["takes 3 s", { latencyMs: 3000 }],
  ["throttles one request in five", { throttled: 0.2 }],
  ["does both", { latencyMs: 3000, throttled: 0.2 }],
])("F5 on an API server that %s", (_, trouble) => {
  it("the leader keeps its term", async () => {
    const { api, startLeader, startBridge } = virtualCluster();
    Object.assign(api, trouble);
    const [leader, standby] = [await startLeader(), await startBridge()];
    await advance(300_000);
    expect([leader.count("no longer leading"), standby.count("leading")]).toEqual([0, 0]);
  });

  it.each([1, 2])("a dead kubelet is found silent, and a live one is not (seed %i)", async (seed) => {
    const { api, addNode, startLeader } = virtualCluster(seed);
    const [dead] = [addNode("dead"), addNode("live")];
    Object.assign(api, trouble);
    const { stateOf } = await startLeader();
    await throughout(60_000, () => expect([stateOf("dead"), stateOf("live")]).not.toContain("silent"));
    dead.runs = false;
    await within(60_000, () => stateOf("dead") === "silent");
  });
});

it.each([
  ["429s", { throttled: 1 }],
  ["answers that take 9 s", { latencyMs: 9000 }],
  ["answers that take 18 s", { latencyMs: 18_000 }],
])("F5 an outage made of %s is no missed heartbeat", async (_, trouble) => {
  const { api, addNode, startLeader } = virtualCluster();
  const kubelet = addNode("a");
  const { stateOf } = await startLeader();
  const notSilent = () => expect(stateOf("a")).not.toBe("silent");
  Object.assign(api, trouble);
  kubelet.runs = false;
  await throughout(120_000, notSilent);
  Object.assign(api, { throttled: 0, latencyMs: 2 });
  kubelet.runs = true;
  await throughout(30_000, notSilent);
});

it("F10 a kubelet with no Lease is heard through its status", async () => {
  const { addNode, startLeader } = virtualCluster();
  const kubelet = addNode("a", "status");
  const { stateOf } = await startLeader();
  await advance(11_000);
  await throughout(60_000, () => expect(stateOf("a")).toBe("beating"));
  kubelet.runs = false;
  await within(14_000, () => stateOf("a") === "silent");
});

it("an edit or a deletion of a Lease is no heartbeat, though each brings a new resourceVersion", async () => {
  const { api, addNode, startLeader } = virtualCluster();
  addNode("a").runs = false;
  const { stateOf, cache } = await startLeader();
  await within(14_000, () => stateOf("a") === "silent");
  const mark = cache.heartbeats.mark("a");
  api.put(NODE_LEASES, api.get(NODE_LEASES, "a"));
  api.remove(NODE_LEASES, "a");
  expect([stateOf("a"), heardBetween(mark, cache.heartbeats.mark("a"))]).toEqual(["silent", false]);
});

describe("the leader's Lease", () => {
  it("grows with the round trip, up to 60 s, and shrinks again", async () => {
    const { api, startLeader } = virtualCluster();
    const { bridge } = await startLeader();
    const seconds: number[] = [];
    for (const latencyMs of [2, 3000, 7000, 2]) {
      api.latencyMs = latencyMs;
      await advance(90_000);
      expect(bridge.election.leading).toBe(true);
      seconds.push(api.get(LEADER_LEASES, "nodebridge").spec.leaseDurationSeconds);
    }
    expect(seconds).toEqual([15, 36, 60, 15]);
  });

  it.each([2, 3000])("outlasts a renewal lost on a dead connection, at a round trip of %i ms", async (latencyMs) => {
    const { api, startLeader } = virtualCluster();
    const { count } = await startLeader();
    api.latencyMs = latencyMs;
    await advance(20_000);
    let renewals = 0;
    api.loses = ({ method }) => (method === "PUT" && ++renewals === 1 ? "request" : undefined);
    await advance(60_000);
    expect([count("cannot read or renew"), count("no longer leading")]).toEqual([1, 0]);
  });

  it("binds its holder from the send when it shrinks, though the answer is lost", async () => {
    const { api, startLeader, startBridge } = virtualCluster();
    api.latencyMs = 5000;
    const [leader, standby] = [await startLeader(), await startBridge()];
    await advance(30_000);
    api.latencyMs = 2;
    const holder = leader.bridge.election.lease!.spec!.holderIdentity!;
    let cut = false;
    api.loses = ({ body }) => {
      if (!body?.includes(holder)) return undefined;
      if (cut) return "request";
      cut = body.includes('"leaseDurationSeconds":15');
      return cut ? "answer" : undefined;
    };
    await within(60_000, () => cut);
    await advance(10_000);
    expect(leader.bridge.election.leading).toBe(false);
    await within(6000, () => standby.bridge.election.leading);
  });
});

describe("a shutdown", () => {
  it.each([
    ["releases the Lease on a slow API server", { latencyMs: 3000 }, ""],
    ["gives up on one that hangs", { loses: () => "request" }, expect.stringMatching(/./)],
  ])("%s, within the pod's grace period", async (_, trouble, holder) => {
    const { api, addNode, startLeader } = virtualCluster();
    addNode("a").runs = false;
    const { bridge } = await startLeader();
    await advance(9000);
    Object.assign(api, trouble);
    await advance(5000);
    let closed = false;
    void bridge.close().then(() => (closed = true));
    await within(25_000, () => closed);
    expect(api.get(LEADER_LEASES, "nodebridge").spec.holderIdentity).toEqual(holder);
  });
});

describe("the client", () => {
  it("reads again after 5 s on a dead connection", async () => {
    const { api, addNode, newClient } = virtualCluster();
    addNode("a");
    api.loses = () => (api.requests.length === 1 ? "request" : undefined);
    let node: unknown;
    void newClient()
      .get(NODES, { name: "a" })
      .then((found) => (node = found));
    await within(5100, () => node);
  });

  it("learns that a server takes 12 s, for its reads and its watches", async () => {
    const { api, addNode, newClient } = virtualCluster();
    addNode("a");
    api.latencyMs = 12_000;
    const client = newClient();
    const watch = { resourceVersion: "1", timeoutSeconds: 30, onOpen() {}, onEvent() {} };
    const calls = async () => {
      await client.get(NODES, { name: "a" });
      await client.get(NODES, { name: "a" });
      await client.watch(NODES, {}, { ...watch, signal: new AbortController().signal });
    };
    await Promise.all([calls(), advance(90_000)]);
    expect(api.requests).toHaveLength(4);
  });

  it("waits out Retry-After between five tries of a throttled write", async () => {
    const { api, newClient } = virtualCluster();
    api.throttled = 1;
    const write = newClient()
      .patch(NODES, { name: "a" }, {})
      .catch((error: unknown) => error);
    await advance(990);
    expect(api.requests).toHaveLength(1);
    await advance(20_000);
    expect([await write, api.requests.length]).toMatchObject([{ kind: "throttled" }, 5]);
  });
});
