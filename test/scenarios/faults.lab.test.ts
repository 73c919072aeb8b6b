/** Whatever breaks in the middle of a recovery, it ends in the same state. */
import { expect } from "vitest";
import { eventually, gate, type Scene, sleep, useLab } from "../lab/index.ts";
import type { Call, Fault } from "../lab/proxy.ts";
import { breakDetach, expectLifted, expectMoved, isWrite, type Pair, proxiedPair, quickenTasks } from "./steps.ts";

const { scenario } = useLab();

type Write = [name: string, side: "api" | "infra", matches: (call: Call) => boolean];

const is =
  (line: RegExp, body = /(?:)/) =>
  (call: Call) =>
    line.test(`${call.method} ${call.path}`) && body.test(call.body);
const NODE = /^PATCH \/api\/v1\/nodes\/[^/]+$/;
const isAttachmentDeletion = is(/^DELETE .*volumeattachments/);
const isEviction = is(/^DELETE .*pods/);
const WRITES: Write[] = [
  ["the record", "api", is(/^PATCH .*nodevms/, /^(?!.*"outstanding":\{).*InProgress/)],
  ["the taint", "api", is(NODE, /"NoSchedule"/)],
  ["clearing volumesInUse", "api", is(/^PATCH .*nodes\/.*\/status$/)],
  ["the record of the detach", "api", is(/^PATCH .*nodevms/, /"outstanding":\{/)],
  ["the detach", "infra", isWrite],
  ["the finalizer's removal", "api", is(/^PATCH .*volumeattachments/)],
  ["the attachment's deletion", "api", isAttachmentDeletion],
  ["the eviction", "api", isEviction],
  ["NoExecute", "api", is(NODE, /"NoExecute"/)],
  ["the record of the end", "api", is(/^PATCH .*nodevms/, /"outcome":"Recovered"/)],
];

async function expectEndState(scene: Scene, pair: Pair, { staleCaches = false } = {}) {
  const { node, spare, app } = pair;
  await expectMoved(scene, pair);
  expect(node.outOfService).toMatchObject([{ effect: "NoExecute" }]);
  expect(node.object.status.volumesInUse ?? []).toEqual([]);
  expect(node.record?.recoveries).toMatchObject([{ outcome: "Recovered", volumes: [{ handle: app.volume.handle }] }]);
  expect(node.record?.outstanding).toBeUndefined();
  const [[first], ...later] = [...app.placements];
  const evictions = scene.writes().filter(({ verb, resource }) => verb === "delete" && resource === "pods");
  expect(evictions.filter(({ body }) => body.preconditions.uid !== first)).toEqual([]);
  // Kubernetes' controllers delete a pod by name, so from a stale cache they may delete its replacement too.
  expect([...app.placements.values()]).toEqual([node.name, ...(staleCaches ? later : [1]).map(() => spare.name)]);
  await node.start();
  await expectLifted(node);
  expect(await node.disks()).toEqual([]);
}

/** With the driver's detach broken, only the bridge can reach the end state. */
async function setUp(scene: Scene) {
  // Past `stuckAfter` the pod would go first, and Kubernetes could delete the attachment before the bridge does.
  const policy = { stuckAfter: "5m" };
  // Each hang lasts a deadline, and a detach that may never have been sent is waited for twice as long.
  const pair = await proxiedPair(scene, { policy, config: { deadlines: { workload: "5s", provider: "5s" } } });
  breakDetach(scene, pair.app.volume);
  await quickenTasks(pair.node);
  return pair;
}

/**
 * For a test that awaits each write. Faults can make the detach count as slow. The pod then goes first, and Kubernetes
 * would delete the attachment in the bridge's place.
 */
async function setUpEveryWrite(scene: Scene) {
  const pair = await setUp(scene);
  const deleted = gate();
  pair.api.always("after", isAttachmentDeletion, () => deleted.open());
  pair.api.always("before", isEviction, () => deleted.opened);
  return pair;
}

scenario("Writes of a recovery are exactly those that the bridge is killed after", async (scene) => {
  const pair = await setUp(scene);
  const seen: string[] = [];
  for (const side of ["api", "infra"] as const) {
    const counts = (call: Call) => call.isWrite && !/leases|events/.test(call.path);
    pair[side].always("before", counts, (call) => {
      const name = WRITES.find((write) => write[1] === side && write[2](call))?.[0];
      if (name ?? !call.path.includes("nodevms")) seen.push(name ?? `${call.method} ${call.path}`);
    });
  }

  await pair.node.kill();

  await expectMoved(scene, pair);
  expect([...new Set(seen)]).toEqual(WRITES.map(([name]) => name));
});

for (const [name, side, matches] of WRITES) {
  scenario(`Killed after ${name}, the bridge finishes when it starts again`, async (scene) => {
    const pair = await setUpEveryWrite(scene);
    const killed = pair[side].after(matches, () => pair.bridge.kill().then(() => {}));

    await pair.node.kill();
    await killed;
    await pair.bridge.start();

    await expectEndState(scene, pair);
  });
}

for (const fault of ["hang", "cut", 429] satisfies Fault[]) {
  // A 429 is a refusal. The other two are worst when the write has landed and only its reply is lost.
  const when = fault === 429 ? "before" : "after";
  scenario(`Replies of ${fault} to every kind of write leave the same end`, async (scene) => {
    const pair = await setUpEveryWrite(scene);
    const unmet = new Set(WRITES.map(([name]) => name));
    for (const [name, side, matches] of WRITES) {
      void pair[side][when](matches, () => fault).then(() => unmet.delete(name));
    }

    await pair.node.kill();

    await eventually(() => expect([...unmet]).toEqual([]), { timeoutMs: 150_000 });
    await expectEndState(scene, pair);
  });

  scenario(`Replies of ${fault} to reads on both sides leave the same end`, async (scene) => {
    const pair = await setUp(scene);
    const read = (call: Call) =>
      !call.isWrite && !/watch=true|leases\/[^/]*bridge/.test(call.path) && call.operation !== "WaitForUpdatesEx";
    const spell = async (proxy: typeof pair.api) => {
      const before = proxy.calls.length;
      const end = proxy.fail(fault, read);
      void eventually(() => proxy.calls.slice(before).some(read))
        .then(() => sleep(1000))
        .then(end);
    };
    const met = [pair.api.after(is(NODE), () => spell(pair.infra)), pair.infra.after(isWrite, () => spell(pair.api))];

    await pair.node.kill();

    await Promise.all(met);
    await expectEndState(scene, pair);
  });
}

scenario(
  "Restarts of the API server and of both providers' APIs in mid-recovery leave the same end",
  async (first) => {
    const { lab } = first;
    const second = await lab.scene(lab.infra("vsphere"), "restarts-vsphere");
    const scenes = [first, second];
    const pairs = await Promise.all(scenes.map(setUp));
    const restarted = gate();
    const held = pairs.map((pair) => {
      const arrived = gate();
      void pair.infra.after(isWrite, () => (arrived.open(), restarted.opened));
      return arrived.opened;
    });

    await Promise.all(pairs.map(({ node }) => node.kill()));
    await Promise.all(held);
    await Promise.all([lab.plane.restartApi(), ...lab.infras.map((infra) => infra.restartApi())]);
    restarted.open();

    await Promise.all(scenes.map((scene, index) => expectEndState(scene, pairs[index]!, { staleCaches: true })));
    expect(await second.end()).toEqual([]);
  },
  { only: "kubevirt", alone: true },
);
