/** Two replicas, and the guards that hold the loop back. */
import { appendFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { type Bridge, eventually, RETURNING, type Scene, sleep, throughout, useLab } from "../lab/index.ts";
import { REPO } from "../lab/process.ts";
import type { SceneBridgeOptions } from "../lab/scene.ts";
import { pasteRefusal, pasteRemedy } from "./remedies.ts";
import {
  breakDetach,
  expectBack,
  expectHandsOff,
  expectLifted,
  expectMoved,
  expectWait,
  NODE_PATCH,
  PAST_SILENCE_MS,
  proxiedPair,
} from "./steps.ts";

const { scenario } = useLab();

const LEASES = { apiVersion: "coordination.k8s.io/v1", plural: "leases" };
const leads = (bridge: Bridge) => bridge.logs().findLast(({ msg }) => msg.endsWith("leading"))?.msg === "leading";
const forcedBy = (bridge: Bridge) => bridge.writes().filter(({ resource }) => resource !== "events");
const leaseOf = (scene: Scene, name: string): Promise<any> =>
  scene.lab.plane.admin.get(LEASES, { namespace: "kube-system", name });

/** The leader, behind proxies, and a standby with an account of its own so that the audit log tells them apart. */
async function twoReplicas(scene: Scene, options?: SceneBridgeOptions) {
  const pair = await proxiedPair(scene, options);
  await eventually(() => leads(pair.bridge));
  const standby = await scene.startBridge({ ...options, lease: pair.bridge.lease });
  breakDetach(scene, pair.app.volume);
  expect([leads(pair.bridge), leads(standby)]).toEqual([true, false]);
  return { ...pair, leader: pair.bridge, standby };
}

scenario("A12 the leader and the CSI controller die with the node", async (scene) => {
  const pair = await twoReplicas(scene);
  scene.attacher.intercept("unpublish", pair.app.volume.handle, () => new Promise(() => {}));
  expect(pair.standby.writes()).toEqual([]);

  await Promise.all([pair.node.kill(), pair.leader.kill()]);

  await expectMoved(scene, pair);
});

scenario("E5 a standby does not wait out the Lease of a leader that died with its node", async (scene) => {
  const pair = await scene.pair();
  const { node, app } = pair;
  // Any pod of the node will do for the leader's own.
  const leader = await scene.startBridge({ env: { NODE_NAME: node.name, POD_UID: app.pods[0].metadata.uid } });
  await scene.confirmed();
  const standby = await scene.startBridge({ lease: leader.lease });
  const renewal = async () => (await leaseOf(scene, leader.lease)).spec.renewTime;
  const first = await renewal();
  await eventually(async () => (await renewal()) !== first);
  breakDetach(scene, app.volume);

  await leader.kill();
  // However slow the machine, this Lease does not run out.
  const where = { namespace: "kube-system", name: leader.lease };
  await scene.lab.plane.admin.patch(LEASES, where, { spec: { leaseDurationSeconds: 3600 } });
  await node.kill();

  await expectMoved(scene, pair);
  expect(standby.logs()).toContainEqual(
    expect.objectContaining({ msg: "the leader has died with its node", node: node.name }),
  );
});

scenario("Standby finishes a killed leader's recovery, and never before the Lease has run out", async (scene) => {
  const pair = await twoReplicas(scene);
  const killed = pair.api.after(NODE_PATCH, () => pair.leader.kill().then(() => {}));

  await pair.node.kill();
  await killed;
  const { renewTime } = (await leaseOf(scene, pair.leader.lease)).spec;

  await expectMoved(scene, pair);
  expect(forcedBy(pair.standby)[0]!.at).toBeGreaterThanOrEqual(Date.parse(renewTime) + 15_000);
  expect(pair.node.record?.recoveries).toHaveLength(1);
});

scenario("SIGTERM releases the Lease, so the standby need not wait for it", async (scene) => {
  const pair = await twoReplicas(scene);

  expect(await pair.leader.kill("SIGTERM")).toMatchObject({ code: 0 });

  await eventually(() => leads(pair.standby));
  const lastPut = pair.api.calls.findLast(({ method, path }) => method === "PUT" && path.includes("leases"));
  expect(lastPut).toMatchObject({ status: 200, body: expect.stringContaining('"holderIdentity":""') });
  await pair.node.kill();
  await expectMoved(scene, pair);
});

scenario("SIGSTOP: a leader resumed after its successor has acted writes nothing", async (scene) => {
  const pair = await twoReplicas(scene);
  const { leader, node, api, infra } = pair;
  // It is frozen holding a fresh proof, with the taint as its next write.
  const recorded = (call: any) => call.isWrite && call.body.includes("InProgress");
  const frozen = api.after(recorded, () => leader.signal("SIGSTOP"));

  await node.kill();
  await frozen;
  await expectMoved(scene, pair);
  await node.start();
  await expectBack(node);
  const sent = () =>
    [...api.calls, ...infra.calls].filter(({ isWrite, path }) => isWrite && !/leases|events/.test(path));
  const before = sent();
  leader.signal("SIGCONT");

  await eventually(() => !leads(leader));
  await throughout(5000, () => expect(sent()).toEqual(before));
  expect([leader.child.running, leads(pair.standby), node.taints]).toEqual([true, true, []]);
});

scenario("Cut off from its Lease, a leader stops before its successor starts", async (scene) => {
  const pair = await twoReplicas(scene);
  const { leader, standby } = pair;
  const timeOf = (bridge: Bridge, message: string) =>
    new Date(bridge.logs().find(({ msg }) => msg === message).time).getTime();

  pair.api.fail("hang", new RegExp(`leases/${leader.lease}$`));

  await eventually(() => leads(standby) && !leads(leader));
  expect(timeOf(leader, "no longer leading")).toBeLessThan(timeOf(standby, "leading"));
  const before = forcedBy(leader);
  await pair.node.kill();
  await expectMoved(scene, pair);
  expect(forcedBy(leader)).toEqual(before);
});

scenario("A15 every VM is powered off and later on again, and the bridge with them", async (scene) => {
  const { node, spare, app, bridge } = await proxiedPair(scene);

  await Promise.all([node.kill(), spare.kill()]);
  await eventually(() => expect([node.record?.phase, spare.record?.phase]).toEqual(["Recovered", "Recovered"]));
  await bridge.kill();
  await Promise.all([node.start(), spare.start()]);
  await bridge.start();

  await Promise.all([expectBack(node), expectBack(spare)]);
  await eventually(() => expect(app.runningOn).toHaveLength(1));
  for (const { object } of [node, spare])
    expect(JSON.stringify(object.metadata.annotations ?? {})).not.toContain("nodebridge.io");
});

scenario("C13 when most of the cluster goes silent, power-offs are held, with an event and a metric", async (scene) => {
  const [bridge, nodes] = await Promise.all([
    scene.startBridge({ policy: { powerOffAfter: "1s" } }),
    scene.addNodes(4),
  ]);
  await scene.confirmed();
  const silent = nodes.slice(1);

  for (const { kubelet } of silent) kubelet.stop();

  for (const node of silent) await expectWait(node, "running", "TooManyUnhealthy");
  await expectHandsOff(scene);
  const events = bridge.writes().filter(({ resource }) => resource === "events");
  expect(events.map(({ body }) => body.reason)).toContain("TooManyUnhealthy");
  expect((await bridge.probe("/metrics")).body).toMatch(/reason="TooManyUnhealthy".*} 3$/m);
});

scenario("C13 an outage of the API server is not a missed heartbeat", async (scene) => {
  const { node, api, bridge } = await proxiedPair(scene, { policy: { powerOffAfter: "1s", maxUnhealthy: "100%" } });

  // Neither the kubelet nor the bridge reaches it, for longer than a power-off would wait.
  const restore = api.fail("cut");
  node.kubelet.stop();
  await node.patch({ status: { conditions: [{ type: "Ready", status: "Unknown" }] } }, "status");
  await sleep(PAST_SILENCE_MS + 10_000);
  restore();
  await eventually(() => leads(bridge));
  node.kubelet.start();

  await expectHandsOff(scene, PAST_SILENCE_MS);
  expect(node.record).toMatchObject({ phase: "Healthy" });
});

scenario(
  "F16 with the CRD deleted, recover fails at once, and a node that is back still loses its taint",
  async (scene) => {
    const { node, bridge } = await proxiedPair(scene);
    const { plane } = scene.lab;
    const crd = join(REPO, "deploy/crds/nodevms.yaml");
    const said = () => bridge.logs().filter(({ msg }) => msg === "the NodeVM CRD has been deleted");
    await node.kill();
    await eventually(() => node.record?.phase === "Recovered");

    try {
      await plane.kubectl("delete", "-f", crd);
      await eventually(() => said().length > 0);
      const refused = bridge.cli("recover", node.name, "--yes", "--timeout", "60s", "-o", "json");
      expect((await refused).code).toBe(1);
      await node.start();
      await eventually(() => expect(node.outOfService).toEqual([]));
      await pasteRefusal(scene, "CrdMissing", refused);
      await eventually(() => node.record !== undefined);
    } finally {
      await plane.apply(readFileSync(crd, "utf8"));
    }

    await expectLifted(node);
    expect(said()).toHaveLength(1);
  },
  { only: "vsphere", alone: true },
);

scenario("Paused, the bridge starts no recovery but still lifts a taint", async (scene) => {
  const pair = await proxiedPair(scene);
  const { node, bridge } = pair;
  const other = await scene.addNode();
  await other.confirmed();
  await other.kill();
  await eventually(() => other.record?.phase === "Recovered");

  expect(await bridge.cli("pause", "--for", "1h")).toMatchObject({ code: 0 });
  await Promise.all([node.kill(), other.start()]);

  await Promise.all([expectWait(node, "stopped", "Paused"), expectBack(other)]);
  expect([node.taints, await node.disks()]).toEqual([[], [pair.app.volume.handle]]);
  await other.patch({ spec: { unschedulable: true } });
  await pasteRemedy(scene, node, "Paused", { pick: /resume/, bridge });
  await expectMoved(scene, pair);
});

scenario("Switched to observe mode, the bridge still lifts the taint that it set", async (scene) => {
  const pair = await proxiedPair(scene);
  const { node, bridge } = pair;
  await node.kill();
  await expectMoved(scene, pair);

  await bridge.kill("SIGTERM");
  appendFileSync(bridge.configPath, "mode: observe\n");
  await Promise.all([bridge.start(), node.start()]);

  await expectBack(node);
  expect(bridge.logs().findLast(({ msg }) => msg === "starting")).toMatchObject({ mode: "observe" });
});

scenario("Excluded nodes are left alone, even once their Nodes are deleted", async (scene) => {
  const selector = `lab/scene=${scene.name},!spared`;
  const [, unselected, ignored, watched] = await Promise.all([
    scene.startBridge({ policy: { nodeSelector: selector } }),
    scene.addNode({ labels: { spared: "yes" } }),
    scene.addNode(),
    scene.addNode(),
  ]);
  await Promise.all([unselected, ignored].map((node) => scene.run("StatefulSet", { on: node })));
  await Promise.all([ignored.confirmed(), watched.confirmed()]);
  await ignored.patch({ metadata: { annotations: { "nodebridge.io/ignore": "true" } } });
  await eventually(() => expect(ignored.record).toMatchObject({ phase: "Excluded", wait: { reason: "Ignored" } }));

  await Promise.all([unselected.kill(), ignored.kill()]);
  await expectHandsOff(scene, PAST_SILENCE_MS);
  await Promise.all([unselected.deleteObject(), ignored.deleteObject()]);

  await expectHandsOff(scene);
  expect(unselected.record).toBeUndefined();
});

scenario(
  "Excluded: check does not judge a node whose taint is another installation's to lift",
  async (scene) => {
    const [bridge, other] = await Promise.all([
      scene.installBridge({ policy: { nodeSelector: `lab/scene=${scene.name},!spared` } }),
      scene.addNode({ labels: { spared: "yes" } }),
      scene.addNode(),
    ]);
    await other.addTaint({ key: RETURNING, effect: "NoSchedule", timeAdded: "2020-01-01T00:00:00Z" });

    expect(await bridge.cli("check")).toMatchObject({ code: 0, stdout: expect.stringContaining("1 node handled") });
  },
  { only: "vsphere" },
);
