/** The VM is dead, and its volumes must move. */
import { expect } from "vitest";
import { startCloudController } from "../lab/cloud-controller.ts";
import { ATTACHMENTS } from "../lab/cluster.ts";
import { eventually, gate, OUT_OF_SERVICE, throughout, useLab } from "../lab/index.ts";
import {
  breakDetach,
  expectBack,
  expectFinding,
  expectMoved,
  expectWait,
  isWrite,
  NODE_PATCH,
  proxiedPair,
  quickenTasks,
  watchedPair,
} from "./steps.ts";

const { scenario } = useLab();

scenario(
  "A1 a StatefulSet and a Deployment move before the Node turns NotReady; A2 the VM returns",
  async (scene) => {
    const { node, spare, app } = await watchedPair(scene);
    const apps = [app, await scene.run("Deployment", { on: node })];

    await node.kill();

    await Promise.all(apps.map((each) => each.runsOn(spare)));
    expect(node.ready).toBe(true);
    await expectMoved(scene, { node, spare, app });
    expect(node.outOfService).toMatchObject([{ value: "nodeshutdown", effect: "NoExecute" }]);
    expect(node.record).toMatchObject({
      verdict: { state: "stopped", evidence: expect.arrayContaining([expect.any(String)]) },
      recoveries: [{ outcome: "Recovered", volumes: [{}, {}] }],
    });
    await throughout(3000, () => {
      for (const each of apps) expect([...each.placements.values()]).toEqual([node.name, spare.name]);
    });

    await node.start();

    await expectBack(node);
    expect(await node.disks()).toEqual([]);
    await scene.run("StatefulSet", { on: node });
    for (const each of apps) expect(each.runningOn).toEqual([spare.name]);
  },
  { realLeases: true },
);

scenario("A1 with no bridge, the pod stays stuck", async (scene) => {
  const { node, app } = await scene.pair();

  await node.kill();

  await node.notReady();
  await throughout(10_000, () => expect(app.runningOn).toEqual([]));
  expect(node.attachments).toHaveLength(1);
  expect(await node.disks()).toEqual([app.volume.handle]);
});

scenario("A1 the steps come in the safe order, and need no help from the driver", async (scene) => {
  const pair = await proxiedPair(scene);
  const { node, app, api, infra } = pair;
  breakDetach(scene, app.volume);
  scene.attacher.unreconciled.add(app.volume.handle);
  await quickenTasks(node);
  const { name, uid } = node.attachments[0].metadata;
  const look = async () => ({
    taints: node.outOfService.map(({ effect }) => effect),
    disks: (await node.disks()).length,
    // Read live, and by its UID: while the pod's deletion is held, Kubernetes may make another.
    attachments: Number((await scene.lab.plane.admin.get(ATTACHMENTS, { name }))?.metadata.uid === uid),
  });
  // The proxy would take a result for a fault.
  const sight = (wanted: object) => async () => {
    await eventually(async () => expect(await look()).toEqual(wanted), { timeoutMs: 3000 });
  };
  const steps = Promise.all([
    infra.before(isWrite, sight({ taints: ["NoSchedule"], disks: 1, attachments: 1 })),
    api.before(/^PATCH .*volumeattachments/, sight({ taints: ["NoSchedule"], disks: 0, attachments: 1 })),
    api.before(/^DELETE .*pods/, sight({ taints: ["NoSchedule"], disks: 0, attachments: 0 })),
  ]);

  await node.kill();

  await Promise.all([steps, expectMoved(scene, pair)]);
  expect(pair.bridge.requests().filter(({ code }) => code === 403)).toEqual([]);
});

scenario("A4 the Node is deleted in the middle of the recovery", async (scene) => {
  const pair = await proxiedPair(scene);
  breakDetach(scene, pair.app.volume);
  const deleted = pair.infra.before(isWrite, () => pair.node.deleteObject());

  await pair.node.kill();

  await Promise.all([deleted, expectMoved(scene, pair)]);
});

scenario(
  "A4 the Node is deleted before the recovery",
  async (scene) => {
    const pair = await watchedPair(scene);
    breakDetach(scene, pair.app.volume);

    await pair.node.kill();
    await pair.node.deleteObject();

    await expectMoved(scene, pair);
  },
  { realLeases: true },
);

scenario("A5 the VM stops long after its Node turned NotReady", async (scene) => {
  const pair = await watchedPair(scene);
  const { node } = pair;
  node.kubelet.stop();
  await node.notReady();
  await eventually(() => node.taints.some(({ key }) => key === "node.kubernetes.io/unreachable"));
  await expectWait(node, "running", "VmRunning");
  expect(await scene.forced()).toEqual([]);

  await node.kill();

  await expectMoved(scene, pair);
});

for (const [how, identity] of Object.entries({
  "the Node has another name than its VM": (scene: string) => ({ name: `${scene}-worker.corp.example.com` }),
  "it has another name and no providerID": (scene: string) => ({ name: `${scene}-custom`, providerId: undefined }),
  "only its CSI node id names the VM": (scene: string) => ({
    name: `${scene}-bare`,
    providerId: undefined,
    systemUuid: "",
  }),
})) {
  scenario(`A6 ${how}`, async (scene) => {
    const pair = await watchedPair(scene, { identity: identity(scene.name) });
    expect(pair.node.record?.vm?.name).toContain(pair.node.vm.name);

    await pair.node.kill();

    await expectMoved(scene, pair);
  });
}

scenario("A8 other drivers, shared volumes, DaemonSets and tolerant pods are left alone", async (scene) => {
  const { node, spare, app } = await watchedPair(scene);
  const shared = await scene.addVolume({ shared: true });
  const network = await scene.addVolume({ from: "network" });
  const [foreign, here, there, tolerant, daemon] = await Promise.all([
    scene.run("StatefulSet", { on: node, volumes: [network] }),
    scene.run("StatefulSet", { on: node, volumes: [shared] }),
    scene.run("StatefulSet", { on: spare, volumes: [shared] }),
    scene.run("StatefulSet", { on: node, pod: { tolerations: [{ key: OUT_OF_SERVICE, operator: "Exists" }] } }),
    scene.run("DaemonSet", { volumes: [] }),
  ]);
  await eventually(() => daemon.runningOn.length === 2);
  const ours = new Set([app.volume, shared].map((volume) => scene.attachment(volume, node).metadata.name));
  const sharedThere = scene.attachment(shared, spare).metadata.uid;

  await node.kill();

  await Promise.all([app, foreign, here].map((each) => each.runsOn(spare)));
  await expectFinding(node, "PodToleratesTaint");
  await eventually(() => expect(daemon.pods.map(({ spec }) => spec.nodeName)).toEqual([spare.name]));
  const touched = scene.writes().filter(({ resource }) => resource === "volumeattachments");
  expect(new Set(touched.map(({ name }) => name))).toEqual(ours);
  expect(await node.disks()).toEqual([tolerant.volume.handle]);
  expect(tolerant.pods).toMatchObject([{ spec: { nodeName: node.name } }]);
  expect([...there.placements.values()]).toEqual([spare.name]);
  expect(scene.attachment(shared, spare).metadata.uid).toBe(sharedThere);
  expect(spare.taints).toEqual([]);
});

scenario("A9 a drained VM is powered off with disks still attached, with and without attachments", async (scene) => {
  const { node, app } = await watchedPair(scene);
  const bridge = await scene.lab.sharedBridge();
  const explain = async () => JSON.parse((await bridge.cli("explain", node.name, "-o", "json")).stdout);
  breakDetach(scene, app.volume);
  await node.patch({ spec: { unschedulable: true } });
  await app.delete();
  const [orphan, notOurs] = [await scene.addVolume(), await scene.infra.createDisk(scene.nextName("foreign"))];
  for (const { handle } of [orphan, notOurs]) await scene.infra.publish(handle, node.vm.csiNodeId);
  expect(await explain()).toMatchObject({ safeToDelete: { safe: false } });

  const finish = await scene.infra.beginShutdown(node.vm.name);
  await finish();

  await eventually(async () => expect(await node.disks()).toEqual([notOurs.handle]), { intervalMs: 500 });
  await eventually(() => expect(node.attachments).toEqual([]));
  await scene.infra.unpublish(notOurs.handle, node.vm.csiNodeId);
  expect(await explain()).toMatchObject({ safeToDelete: { safe: true } });
});

scenario("A10 with deleteNodeAfter, the Node goes once its volumes are free", async (scene) => {
  const { node, spare, app, api } = await proxiedPair(scene, { policy: { deleteNodeAfter: "1s" } });
  const deleted = api.before(/^DELETE \/api\/v1\/nodes\//, async () => {
    expect([await node.disks(), node.attachments]).toEqual([[], []]);
  });

  await node.kill();

  await Promise.all([deleted, app.runsOn(spare), eventually(() => node.object === undefined)]);
  expect(spare.object).toBeDefined();
});

scenario("A13 the old VM starts while its disk is being attached elsewhere", async (scene) => {
  const { node, spare, app } = await watchedPair(scene);
  const [attaching, returned] = [gate(), gate()];
  scene.attacher.intercept("publish", app.volume.handle, async (call) => {
    attaching.open();
    await returned.opened;
    await call();
  });
  node.kubelet.bootMs = 0;
  await node.kill();

  await attaching.opened;
  await node.start();
  await expectBack(node);
  returned.open();

  await app.runsOn(spare);
  expect(await node.disks()).toEqual([]);
  expect(scene.lab.truth.mountersOf(app.volume.handle)).toEqual([spare.vm.name]);
});

scenario("A14 the taint is lifted although a disk is still stuck", async (scene) => {
  const { node, app, infra } = await proxiedPair(scene);
  breakDetach(scene, app.volume);
  const refused = infra.before(isWrite, () => 500);
  infra.fail(500, isWrite);
  await node.kill();
  await refused;
  await eventually(() => node.outOfService.length > 0);

  await node.start();

  await eventually(() => expect(node.outOfService).toEqual([]));
  expect(await node.disks()).toEqual([app.volume.handle]);
  await app.runsOn(node);
});

scenario("A14 the taint is lifted although the provider is down", async (scene) => {
  const pair = await proxiedPair(scene);
  await pair.node.kill();
  await expectMoved(scene, pair);
  pair.infra.fail("hang");

  await pair.node.start();

  await eventually(() => expect(pair.node.taints).toEqual([]));
});

scenario("C8 the VM starts again after the taint, before the detach", async (scene) => {
  const { node, app, api } = await proxiedPair(scene);
  const restarted = api.after(NODE_PATCH, () => node.start());

  await node.kill();
  await restarted;

  await app.runsOn(node);
  await expectBack(node);
  expect([...app.placements.values()]).toEqual([node.name]);
  expect((await scene.forced()).filter((write) => !write.startsWith("patch nodes"))).toEqual([]);
  expect(node.record?.recoveries).toMatchObject([{ outcome: "Returned" }]);
});

scenario("C8 the VM starts again while the detach is on its way", async (scene) => {
  const { node, app, infra } = await proxiedPair(scene);
  // As docs/safety.md assumes, the boot outlasts the detach.
  node.kubelet.bootMs = 20_000;
  const restarted = infra.before(isWrite, () => node.start());

  await node.kill();
  await restarted;

  await app.runsOn(node, 150_000);
  await expectBack(node);
  expect([...app.placements.values()]).toEqual([node.name]);
});

scenario("C8 the VM starts again while a crash has left its attachment without a finalizer", async (scene) => {
  const { node, app, api, bridge } = await proxiedPair(scene);
  const crashed = api.after(/^PATCH .*volumeattachments/, () => bridge.kill().then(() => {}));

  await node.kill();
  await crashed;
  await node.start();
  await bridge.start();

  await app.runsOn(node, 150_000);
  await expectBack(node);
  expect(await node.disks()).toEqual([app.volume.handle]);
  expect(scene.attachment(app.volume, node).metadata.finalizers).toHaveLength(1);
});

scenario(
  "retention: the NodeVM goes some time after a cloud controller manager has deleted the Node",
  async (scene) => {
    const pair = await proxiedPair(scene, { policy: { retention: "3s" } });
    const { node, spare } = pair;
    scene.defer(startCloudController(scene.lab.cluster, (name) => name === node.name));
    await node.kill();
    await pair.app.runsOn(spare, 150_000);
    expect(await node.disks()).toEqual([]);
    await throughout(5000, () => node.record !== undefined || node.object === undefined);

    await eventually(() => node.object === undefined);

    await eventually(() => node.record === undefined);
    expect(spare.record?.phase).toBe("Healthy");
  },
);
