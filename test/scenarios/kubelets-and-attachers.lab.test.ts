/** What real kubelets and attachers do that can harm a live node, or outlast a recovery. */
import { expect } from "vitest";
import { leaseName } from "../../src/cluster/election-leases.ts";
import { render } from "../deploy/chart.ts";
import { AttacherElection } from "../lab/attacher-election.ts";
import {
  type Bridge,
  DEADLINE_EXCEEDED,
  eventually,
  gate,
  type LabNode,
  RETURNING,
  type Scene,
  sleep,
  throughout,
  uniqueName,
  useLab,
} from "../lab/index.ts";
import { PLUGIN_REGISTRY } from "../lab/kubelet.ts";
import { pasteRemedy } from "./remedies.ts";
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

/** What the chart adds for `releaseLeasesIn`, for the scene's own bridge. */
async function grantRelease(scene: Scene, { account }: Bridge, namespace: string) {
  const objects = await render("vsphere", { config: { policy: { releaseLeasesIn: [namespace] } } });
  const subjects = [{ kind: "ServiceAccount", namespace: account.namespace, name: account.serviceAccount }];
  for (const object of objects.filter(({ metadata }) => metadata.namespace === namespace)) {
    await scene.lab.plane.apply(JSON.stringify({ ...object, subjects: object.subjects && subjects }));
  }
}

scenario(
  "E4 the attacher's leader dies with the node: its Lease is released in a listed namespace, and named in another",
  async (scene) => {
    const [ended, listed] = [new AbortController(), `${scene.name}-listed`];
    scene.defer(() => ended.abort());
    const { plane, truth } = scene.lab;
    // No Lease runs out within the test.
    const options = { leaseMs: 600_000, retryMs: 500, signal: ended.signal, onLead() {} };
    const elect = (namespace: string, driver: string) =>
      new AttacherElection(plane.admin, driver, { ...options, namespace });
    const [released, alive] = [elect(listed, scene.infra.driver), elect(listed, "other.example")];
    const named = elect(scene.name, scene.infra.driver);
    const [bridge, pair] = await Promise.all([
      scene.installBridge({ policy: { releaseLeasesIn: [listed] } }),
      scene.pair(),
    ]);
    const { node, spare } = pair;
    const pod = { containers: [{ name: "csi-attacher", image: "app" }] };
    const [doomed, survivor] = await Promise.all(
      [node, spare].map(async (on) => (await scene.run("Deployment", { on, volumes: [], pod })).pods[0]),
    );
    await Promise.all([
      released.leadFrom(doomed, truth),
      named.leadFrom(doomed, truth),
      alive.leadFrom(survivor, truth),
    ]);
    expect((await bridge.cli("check")).stdout).toContain(`a Role in namespace ${listed}`);
    await grantRelease(scene, bridge, listed);
    await bridge.start();
    await scene.confirmed();
    const drill = await bridge.cli("recover", node.name, "--dry-run", "-o", "json");
    expect(JSON.parse(drill.stdout).drill).toMatchObject({
      steps: expect.arrayContaining([expect.objectContaining({ leases: [leaseName(released.lease)] })]),
      obstacles: [{ reason: "LeaseHeld", subject: `lease/${leaseName(named.lease)}` }],
    });

    for (const election of [released, named]) election.killLeader();
    await node.kill();

    await Promise.all([expectMoved(scene, pair), eventually(() => released.leading)]);
    await eventually(() => expect(node.record?.recoveries?.[0]?.steps.leasesReleased).toBeDefined());
    expect((await bridge.cli("explain", node.name)).stdout).toContain("LeaseHeld");
    expect((await bridge.cli("history", node.name)).stdout).toContain("1 released");
    expect(named.leading).toBe(false);
    await pasteRemedy(scene, node, "LeaseHeld");
    await eventually(() => named.leading);
    const patches = bridge.requests().filter(({ verb, resource }) => verb === "patch" && resource === "leases");
    expect(new Set(patches.map(({ namespace, name }) => `${namespace}/${name}`))).toEqual(
      new Set([leaseName(released.lease)]),
    );
  },
  { only: "vsphere" },
);
