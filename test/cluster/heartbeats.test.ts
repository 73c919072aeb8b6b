import { expect, it } from "vitest";
import { heardBetween } from "../../src/cluster/heartbeats.ts";
import { slimNode } from "../../src/cluster/objects.ts";
import { ClusterCache } from "../../src/cluster/cache.ts";
import { KubeError } from "../../src/kube/errors.ts";

function listening() {
  let [now, version] = [0, 0];
  const cache = new ClusterCache({ now: () => now, wall: () => 0, after: () => () => {} }, 2000);
  const renew = () => cache.leases.put({ name: "n", uid: "u", version: String(++version), renewalMs: 10_000 });
  renew();
  cache.heartbeats.listen();
  const stateAfter = async (ms: number, read = () => {}) => {
    now += ms;
    await cache.heartbeats.confirm("n", async () => read());
    return cache.heartbeats.of("n").state;
  };
  const update = (ready: object) => {
    const metadata = { name: "n", uid: "node", resourceVersion: String(++version) };
    cache.nodes.put(
      slimNode({ metadata, status: { conditions: [{ type: "Ready", status: "True", ...ready }] } }, () => true),
    );
  };
  const call = (seconds: number, error?: KubeError) =>
    cache.heartbeats.noteCall({ method: "GET", resource: "leases", seconds, error });
  return { cache, renew, update, call, stateAfter, pass: (ms: number) => (now += ms) };
}

it("takes a listed Lease for no heartbeat", async () => {
  expect(await listening().stateAfter(0)).toBe("undecided");
});

it("calls a kubelet silent after an interval and the grace, and not before", async () => {
  const { renew, stateAfter } = listening();
  renew();
  expect([await stateAfter(11_999), await stateAfter(1)]).toEqual(["beating", "silent"]);
  renew();
  expect(await stateAfter(0)).toBe("beating");
});

it("needs a fresh read to agree", async () => {
  const { cache, renew, stateAfter, pass } = listening();
  pass(60_000);
  expect(cache.heartbeats.of("n").state).toBe("undecided");
  expect(await stateAfter(0, renew)).toBe("beating");
});

it("does not count a read that began too early", async () => {
  const { stateAfter, pass } = listening();
  expect(await stateAfter(11_000, () => pass(5000))).toBe("undecided");
});

it("counts anew after an API error", async () => {
  const { cache, stateAfter, pass } = listening();
  pass(11_000);
  cache.heartbeats.interrupt();
  expect([await stateAfter(11_999), await stateAfter(1)]).toEqual(["undecided", "silent"]);
});

it("counts nothing while the watch is down", async () => {
  const { cache, stateAfter } = listening();
  cache.heartbeats.setWatchDown(true);
  expect(await stateAfter(60_000)).toBe("undecided");
  cache.heartbeats.setWatchDown(false);
  expect([await stateAfter(11_999), await stateAfter(1)]).toEqual(["undecided", "silent"]);
});

it("takes the deletion of a Lease for no heartbeat", async () => {
  const { cache, stateAfter, pass } = listening();
  pass(11_000);
  cache.leases.remove({ name: "n", uid: "u" });
  expect(await stateAfter(1000)).toBe("silent");
});

it("hears a status post, whatever it says, and no other change of the Node", async () => {
  const { update, stateAfter } = listening();
  update({ status: "Unknown", reason: "NodeStatusNeverUpdated", lastHeartbeatTime: "created" });
  expect(await stateAfter(0)).toBe("undecided");
  update({ status: "False", lastHeartbeatTime: "first" });
  expect([await stateAfter(0), await stateAfter(12_000)]).toEqual(["beating", "silent"]);
  update({ status: "Unknown", reason: "NodeStatusUnknown", lastHeartbeatTime: "first" });
  expect(await stateAfter(0)).toBe("silent");
});

it("gives marks that tell a heartbeat from a deletion, across processes", () => {
  const { cache, renew, update } = listening();
  const heard = (change: () => void) => {
    const before = cache.heartbeats.mark("n");
    change();
    return heardBetween(before, cache.heartbeats.mark("n"));
  };
  const post = () => update({ lastHeartbeatTime: "first" });
  expect([heard(renew), heard(post), heard(post)]).toEqual([true, true, false]);
  expect(heard(() => cache.leases.remove({ name: "n", uid: "u" }))).toBe(false);
  expect(heard(() => cache.nodes.remove({ name: "n", uid: "node" }))).toBe(false);
  expect(heardBetween(cache.heartbeats.mark("n"), listening().cache.heartbeats.mark("unseen"))).toBe(false);
});

const throttled = new KubeError("throttled", "429", 429);

it("leaves out the time from a 429 to the next answer, and allows the kubelet three of its own", async () => {
  const { call, stateAfter, pass } = listening();
  pass(11_000);
  call(0, throttled);
  pass(3000);
  call(0);
  expect([await stateAfter(3999), await stateAfter(1)]).toEqual(["undecided", "silent"]);
});

it("counts anew after five 429s in a row", async () => {
  const { call, stateAfter, pass } = listening();
  pass(11_000);
  for (let count = 0; count < 5; count++) call(0, throttled);
  call(0);
  expect([await stateAfter(14_999), await stateAfter(1)]).toEqual(["undecided", "silent"]);
});

it("waits longer on a slow API server, where a live kubelet's renewals are further apart", async () => {
  const { call, renew, stateAfter } = listening();
  renew();
  call(3);
  expect([await stateAfter(16_999), await stateAfter(1)]).toEqual(["beating", "silent"]);
});

it("takes what only an older process remembers for no heartbeat, but one heard before a deletion for one", () => {
  const { cache, renew, update } = listening();
  update({ lastHeartbeatTime: "first" });
  const early = cache.heartbeats.mark("n");
  renew();
  update({});
  cache.leases.remove({ name: "n", uid: "u" });
  const [remembered, newcomer] = [cache.heartbeats.mark("n"), listening().cache.heartbeats.mark("unseen")];
  expect([heardBetween(newcomer, remembered), heardBetween(early, remembered)]).toEqual([false, true]);
  renew();
  expect(heardBetween(newcomer, cache.heartbeats.mark("n"))).toBe(true);
});
