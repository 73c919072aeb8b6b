/** What real kubelets and attachers do that can harm a live node, or outlast a recovery. */
import { expect } from "vitest";
import { AttacherElection } from "../lab/attacher-election.ts";
import {
  DEADLINE_EXCEEDED,
  eventually,
  gate,
  type LabNode,
  LEASES,
  RETURNING,
  type Scene,
  sleep,
  throughout,
  uniqueName,
  useLab,
} from "../lab/index.ts";
import { PLUGIN_REGISTRY } from "../lab/kubelet.ts";
import { breakDetach, expectBack, expectFinding, expectMoved, expectWait, proxiedPair, watchedPair } from "./steps.ts";

const { scenario } = useLab({ policy: { stuckAfter: "3s" } });

const keysOf = (node: LabNode) => node.taints.map(({ key }) => key).filter((key) => key.startsWith("nodebridge.io/"));

function runPlugin(scene: Scene, on: LabNode, tolerations: object[]) {
  const volumes = [{ name: "registry", hostPath: { path: PLUGIN_REGISTRY } }];
  return scene.run("DaemonSet", { on, volumes: [], pod: { volumes, tolerations } });
}

/** The recovered node boots while its old pod is waiting for it, having nowhere else to go. */
async function pinnedToReturningNode(scene: Scene, tolerations: object[], pluginStartMs = 7000) {
  const [node] = await Promise.all([scene.addNode(), scene.useSharedBridge()]);
  node.kubelet.pluginStartMs = pluginStartMs;
  const plugin = await runPlugin(scene, node, tolerations);
  const app = await scene.run("StatefulSet", { on: node });
  await scene.confirmed();
  await node.kill();
  await eventually(() => node.record?.phase === "Recovered");
  await eventually(() => expect(node.object.status.volumesAttached ?? []).toEqual([]));
  await node.start();
  return { node, app, plugin };
}

for (const [how, tolerations] of Object.entries({ everything: [{ operator: "Exists" }], nothing: [] })) {
  scenario(`E1 a pinned pod brings its old volume back, and the CSI node plugin tolerates ${how}`, async (scene) => {
    const { node, app, plugin } = await pinnedToReturningNode(scene, tolerations);
    await app.runsOn(node);
    node.kubelet.volumes.busy.add(app.volume.handle);

    await app.delete();

    await throughout(5000, async () => expect(await node.disks()).toEqual([app.volume.handle]));
    expect(node.object.status.volumesInUse).toEqual([uniqueName(app.volume)]);
    expect([...plugin.placements.values()]).toEqual([node.name]);
    await expectBack(node);
    expect(JSON.stringify(node.object.metadata.annotations)).not.toContain("nodebridge.io");
  });
}

scenario(
  "E1 control: with our taint taken off at once, Kubernetes pulls the mounted disk",
  async (scene) => {
    const { node, app } = await pinnedToReturningNode(scene, [{ operator: "Exists" }], 20_000);
    await eventually(() => expect(keysOf(node)).toEqual([RETURNING]));
    await node.patch({ spec: { taints: [] } });
    await app.runsOn(node);
    node.kubelet.volumes.busy.add(app.volume.handle);

    await app.delete();

    await eventually(async () => expect(await node.disks()).toEqual([]));
    expect(await scene.end()).toEqual([expect.stringMatching(/^Disk .* was pulled from under its mount/)]);
  },
  { only: "vsphere" },
);

scenario(
  "E1 the Node was deleted with our taint, and the same VM registers it anew",
  async (scene) => {
    const pair = await watchedPair(scene);
    const { node } = pair;
    await node.kill();
    await expectMoved(scene, pair);
    await node.deleteObject();

    await node.start();

    await eventually(() => expect(keysOf(node)).toEqual([RETURNING]));
    await expectBack(node);
  },
  { only: "vsphere" },
);

scenario(
  "E1 the next leader lets new pods on, and waits two minutes at most for a plugin that never starts",
  async (scene) => {
    const { node, bridge } = await proxiedPair(scene);
    node.kubelet.pluginStartMs = 3_600_000;
    await runPlugin(scene, node, []);
    await node.kill();
    await eventually(() => node.record?.phase === "Recovered");
    await node.start();
    await eventually(() => expect(keysOf(node)).toEqual([RETURNING]));
    await bridge.kill("SIGTERM");
    const taint = node.taints.find(({ key }) => key === RETURNING)!;
    const dueAt = Date.now() + 30_000;
    await node.patch({ spec: { taints: [{ ...taint, timeAdded: new Date(dueAt - 120_000).toISOString() }] } });

    await bridge.start();

    await expectBack(node);
    expect(Date.now()).toBeGreaterThan(dueAt - 1000);
  },
  { only: "vsphere" },
);

scenario("E2 a healthy kubelet's connection is black-holed, under powerOffAfter and under a request", async (scene) => {
  const [bridge, automatic, asked] = await Promise.all([
    scene.startBridge({ policy: { powerOffAfter: "1s", maxUnhealthy: "100%" } }),
    scene.addNode(),
    scene.addNode(),
  ]);
  await asked.patch({ spec: { unschedulable: true } });
  await scene.confirmed();

  await Promise.all([automatic.blackHole(), asked.blackHole()]);
  const command = bridge.spawn(["recover", asked.name, "--power-off", "--yes"]);

  // Kubernetes' own 50 s are too close to the kubelet's 45 for a slow machine, so each ends as soon as it has shown.
  for (const node of [automatic, asked]) await expectWait(node, "running", "AwaitingNotReady");
  for (const { kubelet } of [automatic, asked]) kubelet.start();
  expect(await command.exited).toMatchObject({ code: 3, stdout: expect.stringContaining("KubeletAlive") });
  await expectBack(automatic);
  expect(await scene.forced()).toEqual([]);
});

scenario("E3 an attach stays inside the driver long after stuckAfter", async (scene) => {
  const { node, spare } = await watchedPair(scene);
  const [volume, called, done] = [await scene.addVolume(), gate(), gate()];
  scene.attacher.intercept("publish", volume.handle, async (call) => {
    called.open();
    await done.opened;
    // KubeVirt's driver would wait two minutes for a disk that the bridge has taken off again.
    await Promise.race([call(), sleep(10_000).then(() => Promise.reject(new Error(DEADLINE_EXCEEDED)))]);
  });
  breakDetach(scene, volume);
  const app = await scene.run("StatefulSet", { on: node, volumes: [volume], wait: false });
  await called.opened;
  // No second attachment, whose attach would wait at the same gate.
  await spare.patch({ spec: { unschedulable: true } });

  await node.kill();

  await expectFinding(node, "AttachMayBeUnderWay");
  await throughout(10_000, () => expect(scene.attachment(volume, node).metadata.finalizers).toHaveLength(1));
  done.open();
  await eventually(() => expect(node.attachments).toEqual([]));
  await spare.patch({ spec: { unschedulable: false } });
  await expectMoved(scene, { node, spare, app });
});

/** The periodic reconcile comes round just after our detach, and the driver's call does what `during` says. */
async function publishedAgain(scene: Scene, during: (call: () => Promise<void>) => Promise<unknown>) {
  const pair = await proxiedPair(scene, { policy: { stuckAfter: "5m" } });
  const { handle } = pair.app.volume;
  const called = gate();
  breakDetach(scene, pair.app.volume);
  const undo = scene.attacher.intercept("publish", handle, (call) => (undo(), called.open(), during(call)));
  const reconcile = async () => {
    await eventually(async () => expect(await pair.node.disks()).toEqual([]));
    await scene.attacher.reconcile(handle);
    await called.opened;
  };
  return { ...pair, reconcile, attachment: () => scene.attachment(pair.app.volume, pair.node) };
}

scenario(
  "E3 the attacher's reconcile puts the disk back between our detach and our release",
  async (scene) => {
    const landed = gate();
    const pair = await publishedAgain(scene, (call) => call().then(landed.open));
    const { node, bridge, infra, api } = pair;
    const crashed = infra.after(/ReconfigVM_Task/, () => bridge.kill().then(() => {}));
    await node.kill();
    await crashed;
    await pair.reconcile();
    await landed.opened;
    const released = api.before(/^PATCH .*volumeattachments/, async () => {
      expect(await node.disks()).toEqual([]);
    });

    await bridge.start();

    await Promise.all([released, expectMoved(scene, pair)]);
  },
  { only: "vsphere" },
);

scenario(
  "E3 that call has timed out, so the finalizer stays until the driver has tried a detach",
  async (scene) => {
    const pair = await publishedAgain(scene, () => Promise.reject(new Error(DEADLINE_EXCEEDED)));
    const { node, bridge, infra, api, attachment } = pair;
    const crashed = infra.after(/ReconfigVM_Task/, () => bridge.kill().then(() => {}));
    await node.kill();
    await crashed;
    await pair.reconcile();
    await eventually(() => expect(attachment().status).toMatchObject({ attached: true, attachError: {} }));
    scene.attacher.unreconciled.add(pair.app.volume.handle);
    const released = api.before(/^PATCH .*volumeattachments/, () =>
      eventually(() => expect(attachment().status.detachError).toBeDefined(), { timeoutMs: 3000 }),
    );

    await bridge.start();

    await Promise.all([released, expectMoved(scene, pair)]);
  },
  { only: "vsphere" },
);

scenario(
  "E3 no read shows that call, and the disk that lands after the recovery is detached",
  async (scene) => {
    const [done, landed] = [gate(), gate()];
    const pair = await publishedAgain(scene, (call) => done.opened.then(call).then(landed.open));
    const { node, spare, api } = pair;
    // Once the disk is on a VM that runs, vSphere's lock refuses the late attach.
    await spare.patch({ spec: { unschedulable: true } });
    const raced = api.before(/^PATCH .*volumeattachments/, pair.reconcile);
    await node.kill();
    await Promise.all([raced, eventually(() => node.record?.phase === "Recovered")]);
    const detaches = async () => (await scene.forced()).filter((write) => write.startsWith("detach ")).length;
    const before = await detaches();

    done.open();
    await landed.opened;

    await eventually(async () => expect([await detaches(), await node.disks()]).toEqual([before + 1, []]));
    await spare.patch({ spec: { unschedulable: false } });
    await expectMoved(scene, pair);
  },
  { only: "vsphere" },
);

scenario(
  "Election: the stand-in attacher's standby waits out a dead leader's Lease",
  async (scene) => {
    const [ended, led] = [new AbortController(), gate()];
    scene.defer(() => ended.abort());
    const { admin } = scene.lab.plane;
    const options = { leaseMs: 3000, retryMs: 300, signal: ended.signal, onLead: led.open };
    const election = new AttacherElection(admin, scene.name, options);
    const holder = async () => (await admin.get<any>(LEASES, election.lease)).spec.holderIdentity;
    await eventually(async () => expect(await holder()).toBe("csi-controller-0"));

    const diedAt = performance.now();
    election.killLeader();

    await led.opened;
    expect(performance.now() - diedAt).toBeGreaterThan(options.leaseMs - options.retryMs);
    expect([election.leading, await holder()]).toEqual([true, "csi-controller-1"]);
  },
  { only: "vsphere" },
);
