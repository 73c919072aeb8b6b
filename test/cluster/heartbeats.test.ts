import { expect, it } from "vitest";
import { heardBetween } from "../../src/cluster/heartbeats.ts";
import { slimNode } from "../../src/cluster/objects.ts";
import { ClusterView } from "../../src/cluster/cache.ts";
import { KubeError } from "../../src/kube/errors.ts";

function listening() {
  let [now, version] = [0, 0];
  const view = new ClusterView({ now: () => now, wall: () => 0, after: () => () => {} }, 2000);
  const renew = () => view.leases.put({ name: "n", uid: "u", version: String(++version), renewalMs: 10_000 });
  renew();
  view.heartbeats.listen();
  const stateAfter = async (ms: number, read = () => {}) => {
    now += ms;
    await view.heartbeats.confirm("n", async () => read());
    return view.heartbeats.of("n").state;
  };
  const update = (ready: object) => {
    const metadata = { name: "n", uid: "node", resourceVersion: String(++version) };
    view.nodes.put(
      slimNode({ metadata, status: { conditions: [{ type: "Ready", status: "True", ...ready }] } }, () => true),
    );
  };
  const call = (seconds: number, error?: KubeError) =>
    view.heartbeats.noteCall({ method: "GET", resource: "leases", seconds, error });
  return { view, renew, update, call, stateAfter, pass: (ms: number) => (now += ms) };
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
  const { view, renew, stateAfter, pass } = listening();
  pass(60_000);
  expect(view.heartbeats.of("n").state).toBe("undecided");
  expect(await stateAfter(0, renew)).toBe("beating");
});

it("does not count a read that began too early", async () => {
  const { stateAfter, pass } = listening();
  expect(await stateAfter(11_000, () => pass(5000))).toBe("undecided");
});

it("counts anew after an API error", async () => {
  const { view, stateAfter, pass } = listening();
  pass(11_000);
  view.heartbeats.interrupt();
  expect([await stateAfter(11_999), await stateAfter(1)]).toEqual(["undecided", "silent"]);
});

it("counts nothing while the watch is down", async () => {
  const { view, stateAfter } = listening();
  view.heartbeats.setDeaf(true);
  expect(await stateAfter(60_000)).toBe("undecided");
  view.heartbeats.setDeaf(false);
  expect([await stateAfter(11_999), await stateAfter(1)]).toEqual(["undecided", "silent"]);
});

it("takes the deletion of a Lease for no heartbeat", async () => {
  const { view, stateAfter, pass } = listening();
  pass(11_000);
  view.leases.remove({ name: "n", uid: "u" });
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
  const { view, renew, update } = listening();
  const heard = (change: () => void) => {
    const before = view.heartbeats.mark("n");
    change();
    return heardBetween(before, view.heartbeats.mark("n"));
  };
  const post = () => update({ lastHeartbeatTime: "first" });
  expect([heard(renew), heard(post), heard(post)]).toEqual([true, true, false]);
  expect(heard(() => view.leases.remove({ name: "n", uid: "u" }))).toBe(false);
  expect(heard(() => view.nodes.remove({ name: "n", uid: "node" }))).toBe(false);
  expect(heardBetween(view.heartbeats.mark("n"), listening().view.heartbeats.mark("unseen"))).toBe(false);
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
  const { view, renew, update } = listening();
  update({ lastHeartbeatTime: "first" });
  const early = view.heartbeats.mark("n");
  renew();
  update({});
  view.leases.remove({ name: "n", uid: "u" });
  const [remembered, newcomer] = [view.heartbeats.mark("n"), listening().view.heartbeats.mark("unseen")];
  expect([heardBetween(newcomer, remembered), heardBetween(early, remembered)]).toEqual([false, true]);
  renew();
  expect(heardBetween(newcomer, view.heartbeats.mark("n"))).toBe(true);
});
