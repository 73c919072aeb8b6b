/** What only vSphere has: CNS, snapshots, in-tree volumes, HA, and several vCenters of several ages. */
import { randomUUID } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { parse } from "yaml";
import {
  attachmentName,
  ATTACHMENTS,
  eventually,
  finalizerOf,
  type LabNode,
  NODE_VMS,
  type Scene,
  throughout,
  useLab,
} from "../lab/index.ts";
import type { InfraOptions } from "../lab/infra.ts";
import type { VmMarks, VmOptions } from "../lab/vsphere/controls.ts";
import { type ApiVersion, BRIDGE_USER, startVSphere, swapUuid, type VSphereInfra } from "../lab/vsphere/index.ts";
import { followRemedy } from "./remedies.ts";
import {
  breakDetach,
  expectBack,
  expectFinding,
  expectHandsOff,
  expectLifted,
  expectMoved,
  expectWait,
  type Pair,
  PAST_SILENCE_MS,
  proxiedPair,
  watchedPair,
} from "./steps.ts";

type Here = Scene<VSphereInfra>;

const policy = { stuckAfter: "3s" };
const RECONFIGURE = /ReconfigVM_Task/;
const MIGRATIONS = { apiVersion: "cns.vmware.com/v1alpha1", plural: "cnsvspherevolumemigrations" };
const MIGRATIONS_CRD = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: { name: cnsvspherevolumemigrations.cns.vmware.com }
spec:
  group: cns.vmware.com
  scope: Cluster
  names: { kind: CnsVSphereVolumeMigration, plural: cnsvspherevolumemigrations }
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema: { openAPIV3Schema: { type: object, x-kubernetes-preserve-unknown-fields: true } }
`;

/** The cluster has one CSI driver, which takes each volume to the vCenter that has it. */
const homes = new Map<string, VSphereInfra>();
async function startFirstVCenter(options: InfraOptions): Promise<VSphereInfra> {
  const first = await startVSphere(options);
  return {
    ...first,
    publish: (handle, nodeId) => (homes.get(handle) ?? first).publish(handle, nodeId),
    unpublish: (handle, nodeId) => (homes.get(handle) ?? first).unpublish(handle, nodeId),
  };
}

const lab = useLab({ providers: ["vsphere"], start: { vsphere: startFirstVCenter }, policy });
const scenario = lab.scenario<VSphereInfra>;

async function anotherVCenter(scene: Here, apiVersion?: ApiVersion): Promise<VSphereInfra> {
  const vCenter = await startVSphere({ physics: scene.lab.truth, directory: scene.lab.directory, apiVersion });
  scene.defer(vCenter.stop);
  return vCenter;
}

function startBridgeFor(scene: Here, sections: string[], provider?: Record<string, unknown>) {
  const configFile = join(scene.lab.directory, `${scene.nextName("vsphere")}.conf`);
  writeFileSync(configFile, sections.join("\n"));
  return scene.startBridge({ policy, provider: { configFile, ...provider } });
}

/** As `scene.pair`, in any vCenter and with a driver that can't detach. */
async function pairIn(scene: Here, infra: VSphereInfra, options?: VmOptions, volumeCount = 1): Promise<Pair> {
  const addNode = async () => scene.addNode({ infra, vm: await infra.createVm(scene.nextName("node"), options) });
  const addVolume = async () => {
    const volume = await scene.addVolume({ from: infra });
    if (infra !== scene.infra) homes.set(volume.handle, infra);
    breakDetach(scene, volume);
    return volume;
  };
  const volumes = await Promise.all(Array.from({ length: volumeCount }, addVolume));
  const [node, spare] = await Promise.all([addNode(), addNode()]);
  // The scene's other pairs are in places where these volumes can't go.
  const nodeSelector = { "lab/pair": node.name };
  await Promise.all([node, spare].map((each) => each.patch({ metadata: { labels: nodeSelector } })));
  return { node, spare, app: await scene.run("StatefulSet", { on: node, volumes, pod: { nodeSelector } }) };
}

const expectReported = (node: LabNode, finding: object) =>
  eventually(() => expect(node.record?.findings).toContainEqual(expect.objectContaining(finding)));

/** The NodeVM says this, as its reason to wait or as a finding. */
const expectShown = (node: LabNode, words: RegExp) =>
  eventually(() => expect(JSON.stringify([node.record?.wait, node.record?.findings])).toMatch(words));

const detachesOf = async (scene: Here, node: LabNode) =>
  (await scene.forced()).filter((write) => write === `detach ${node.vm.name}`).length;

scenario("B3 CNS has lost a volume whose disk is on a dead VM", async (scene) => {
  const { node, spare, app } = await watchedPair(scene);
  const { handle } = app.volume;
  await scene.infra.loseFromCns(handle);

  await node.kill();

  await eventually(() => scene.attachment(app.volume, node) === undefined);
  expect(await node.disks()).toEqual([]);
  expect(await scene.infra.describeDisk(handle)).toMatchObject({ id: handle });
  await expectReported(node, { kind: "backend", subject: handle, message: expect.stringContaining("CNS") });
  await eventually(() => expect(scene.attachment(app.volume, spare).status.attachError).toBeDefined());
});

/** The pod has gone from a live node, and the driver can't detach a volume that CNS has lost. */
async function lostOnLiveNode(scene: Here) {
  const { node, app } = await scene.pair();
  const other = await scene.run("StatefulSet", { on: node });
  await scene.infra.loseFromCns(app.volume.handle);
  await app.delete();
  await eventually(() =>
    expect(scene.attachment(app.volume, node).status.detachError.message).toContain("not found in QueryVolume"),
  );
  return { node, volume: app.volume, other };
}

scenario("B4 on a live node it is reported", async (scene) => {
  const { node, volume } = await lostOnLiveNode(scene);

  await scene.useSharedBridge();

  await expectReported(node, { reason: "DetachStuck", message: expect.stringContaining("not found in QueryVolume") });
  await expectReported(node, { kind: "backend", subject: volume.handle });
  await expectHandsOff(scene, 10_000);
});

scenario("B4 with detachOrphans it is detached, and only then released", async (scene) => {
  const { node, volume, other } = await lostOnLiveNode(scene);
  const proxy = await scene.proxy(scene.infra.upstream);
  const detaching = proxy.before(RECONFIGURE, () => {
    expect(scene.attachment(volume, node)).toBeDefined();
  });

  await scene.startBridge({ infraVia: proxy, policy: { ...policy, detachOrphans: true } });

  await eventually(() => scene.attachment(volume, node) === undefined);
  expect(await node.disks()).toEqual([other.volume.handle]);
  await detaching;
  await eventually(() => expect(node.taints).toEqual([]));
  expect([...other.placements.values()]).toEqual(other.runningOn);
});

scenario("B8 in-tree volumes, in a PV and inline, are matched by their path", async (scene) => {
  const inTreeDisk = () => scene.infra.createDisk(scene.nextName("vmdk"), { kind: "inTree" });
  const [node, spare] = await Promise.all([scene.addNode(), scene.addNode(), scene.useSharedBridge()]);
  const volume = await scene.addVolume({ disk: await inTreeDisk(), inTree: true });
  const inline = { ...(await inTreeDisk()), name: "inline", driver: scene.infra.driver };
  const pod = {
    containers: [{ name: "app", image: "app", volumeMounts: [{ name: "data", mountPath: "/data" }] }],
    volumes: [{ name: "data", vsphereVolume: { volumePath: inline.handle } }],
  };
  const [app, inlineApp] = await Promise.all([
    scene.run("StatefulSet", { on: node, volumes: [volume] }),
    scene.run("StatefulSet", { on: node, volumes: [], pod }),
  ]);
  for (const each of [volume, inline]) breakDetach(scene, each);
  expect(new Set(await node.disks())).toEqual(new Set([volume.handle, inline.handle]));
  await scene.confirmed();

  await node.kill();

  await expectMoved(scene, { node, spare, app });
  await inlineApp.runsOn(spare);
  expect(scene.lab.truth.mountersOf(inline.handle)).toEqual([spare.vm.name]);
});

scenario("B8 a migrated volume, which the VM names by another path, is matched by its id", async (scene) => {
  const { plane } = scene.lab;
  const disk = await scene.infra.createDisk(scene.nextName("vmdk"), { kind: "migrated" });
  const { id } = await scene.infra.describeDisk(disk.handle);
  await plane.apply(MIGRATIONS_CRD);
  const migration = {
    apiVersion: MIGRATIONS.apiVersion,
    kind: "CnsVSphereVolumeMigration",
    metadata: { name: id },
    spec: { volumepath: disk.handle, volumeid: id },
  };
  await eventually(() => plane.admin.create(MIGRATIONS, {}, migration));
  const [node, spare] = await Promise.all([scene.addNode(), scene.addNode(), scene.useSharedBridge()]);
  const app = await scene.run("StatefulSet", { on: node, volumes: [await scene.addVolume({ disk, inTree: true })] });
  breakDetach(scene, app.volume);
  await scene.confirmed();

  await node.kill();

  await expectMoved(scene, { node, spare, app });
});

scenario(
  "B11 an inline volume that may be one of the VM's disks under another path is only reported",
  async (scene) => {
    const [node] = await Promise.all([scene.addNode(), scene.useSharedBridge()]);
    const { handle } = await scene.infra.createDisk(scene.nextName("vmdk"), { kind: "inTree" });
    await scene.infra.publish(handle, node.vm.csiNodeId);
    const volume = { driver: scene.infra.driver, handle: handle.replace(/] .*\//, "] renamed/") };
    const inlineVolumeSpec = {
      accessModes: ["ReadWriteOnce"],
      csi: { driver: volume.driver, volumeHandle: volume.handle },
    };
    const spec = { attacher: volume.driver, nodeName: node.name, source: { inlineVolumeSpec } };
    const metadata = { name: attachmentName(volume, node.name), finalizers: [finalizerOf(volume.driver)] };
    scene.attacher.stop(volume.handle);
    const { admin } = scene.lab.plane;
    const { uid } = (await admin.create<any>(ATTACHMENTS, {}, { metadata, spec })).metadata;
    await admin.delete(ATTACHMENTS, { name: metadata.name }, { preconditions: { uid } });

    await expectFinding(node, "VolumeUnidentified");

    await expectHandsOff(scene);
    expect(node.attachments).toHaveLength(1);
  },
);

scenario("A7 F4 one disk of eight refuses: the rest move, and it is retried alone and explained", async (scene) => {
  const [bridge, { node, spare, app }] = await Promise.all([scene.useSharedBridge(), scene.pair()]);
  const volumes = await Promise.all(Array.from({ length: 7 }, () => scene.addVolume()));
  const others = await scene.run("StatefulSet", { on: node, volumes });
  const mend = await scene.infra.failDetach(app.volume.handle, "The datastore is out of space.");
  for (const volume of [app.volume, ...volumes]) breakDetach(scene, volume);
  await scene.confirmed();
  const auditedAsDetached = () =>
    bridge
      .logs()
      .filter(
        ({ audit }) => audit?.node === node.name && audit.action === "detach" && /done|partial/.test(audit.result),
      )
      .flatMap(({ audit }) => audit.volumes.map(({ handle }) => handle));

  await node.kill();

  await others.runsOn(spare, 150_000);
  await expectShown(node, /out of space/);
  await eventually(() => expect(new Set(auditedAsDetached())).toEqual(new Set(volumes.map(({ handle }) => handle))));
  await throughout(3000, () => expect(scene.attachment(app.volume, node)).toBeDefined());
  // Four disks, then two, then one.
  expect((await scene.infra.tasksOf(node.vm.name)).filter((state) => state === "success")).toHaveLength(3);
  expect(await node.disks()).toEqual([app.volume.handle]);

  await mend();

  await expectMoved(scene, { node, spare, app });
});

scenario("F7 a Tanzu guest cluster's volume keeps its attachment, and check says what to expect", async (scene) => {
  const disk = await scene.infra.createDisk(scene.nextName("disk"), { kind: "supervisor" });
  const [bridge, node, volume] = await Promise.all([
    scene.useSharedBridge(),
    scene.addNode(),
    scene.addVolume({ disk }),
  ]);
  await scene.run("StatefulSet", { on: node, volumes: [volume] });
  breakDetach(scene, volume);
  await scene.confirmed();

  await node.kill();

  await expectFinding(node, "VolumeUnidentified");
  expect((await bridge.cli("check")).stdout).toMatch(/the\s+taint\s+and\s+the\s+eviction\s+only/);
  await throughout(3000, () => expect(scene.attachment(volume, node)).toBeDefined());
  expect([await node.disks(), await detachesOf(scene, node)]).toEqual([[disk.handle], 0]);
  expect(JSON.stringify(bridge.logs().filter((line) => line.node === node.name))).not.toMatch(
    /DiskMissing|MissingFromCns/,
  );
});

scenario("F8 a volume that left a VM with a plain second disk is free, though CNS gives no path", async (scene) => {
  const infra = await anotherVCenter(scene, "6.7.3");
  const [{ node, spare, app }] = await Promise.all([
    pairIn(scene, infra),
    startBridgeFor(scene, [infra.configSection()]),
  ]);
  const plain = await infra.createDisk(scene.nextName("scratch"), { kind: "inTree" });
  await infra.plug(plain.handle, node.vm.name);
  await scene.confirmed();

  await node.kill();

  await app.runsOn(spare);
  await eventually(() => expect([node.attachments, node.record?.phase]).toEqual([[], "Recovered"]));
  expect(await node.disks()).toEqual([plain.handle]);
});

scenario("Snapshot: a disk that one holds keeps its attachment until the snapshot is deleted", async (scene) => {
  const { node, spare, app } = await watchedPair(scene);
  const deleteSnapshot = await scene.infra.snapshot(node.vm.name);
  const later = await scene.run("StatefulSet", { on: node });
  for (const { volume } of [app, later]) breakDetach(scene, volume);

  await node.kill();

  await later.runsOn(spare);
  await expectShown(node, /snapshot/i);
  await throughout(5000, () => expect(scene.attachment(app.volume, node)).toBeDefined());
  expect(await node.disks()).toEqual([app.volume.handle]);
  expect(await scene.forced()).not.toContain(`other ${node.vm.name}`);

  await deleteSnapshot();

  await expectMoved(scene, { node, spare, app });
});

scenario("File volumes are released with no write to vCenter", async (scene) => {
  const [node, spare] = await Promise.all([scene.addNode(), scene.addNode(), scene.useSharedBridge()]);
  const volumes = [await scene.addVolume({ shared: true })];
  const app = await scene.run("StatefulSet", { on: node, volumes });
  breakDetach(scene, app.volume);
  await scene.confirmed();

  await node.kill();

  await expectMoved(scene, { node, spare, app });
  expect(await detachesOf(scene, node)).toBe(0);
});

for (const swappedUuid of [false, true]) {
  scenario(
    `UUID of the guest, ${swappedUuid ? "swapped" : "in vCenter's order"}, is enough to match`,
    async (scene) => {
      const vm = await scene.infra.createVm(scene.nextName("node"), { swappedUuid });
      const identity = { providerId: undefined, systemUuid: vm.systemUuid.toUpperCase(), drivers: {} };
      const [, node, spare] = await Promise.all([
        scene.useSharedBridge(),
        scene.addNode({ vm, identity }),
        scene.addNode(),
      ]);
      const app = await scene.run("StatefulSet", { on: node, volumes: [] });
      await scene.confirmed();

      await node.kill();

      await eventually(() => expect(node.record).toMatchObject({ vm: { name: expect.stringContaining(vm.name) } }));
      await eventually(() => expect(node.record?.verdict?.state).toBe("stopped"));
      await app.runsOn(spare);
    },
  );
}

scenario("UUID clues in both byte orders agree on one VM", async (scene) => {
  const [pair] = await Promise.all([pairIn(scene, scene.infra, { swappedUuid: true }), scene.useSharedBridge()]);
  await scene.confirmed();

  await pair.node.kill();

  await expectMoved(scene, pair);
});

scenario("UUID of the guest fits two VMs, one in each byte order", async (scene) => {
  const vm = await scene.infra.createVm(scene.nextName("node"));
  const twin = await scene.infra.createVm(scene.nextName("twin"), { uuid: swapUuid(vm.systemUuid) });
  const node = await scene.addNode({ vm, identity: { providerId: undefined, drivers: {} } });

  await Promise.all([scene.useSharedBridge(), node.kill()]);

  await expectShown(node, new RegExp(twin.name));
  await expectHandsOff(scene, PAST_SILENCE_MS);
});

const DOUBTFUL: VmMarks[] = [
  { faultToleranceState: "enabled" },
  { vmFailoverInProgress: true },
  { connectionState: "orphaned" },
  { connectionState: "inaccessible" },
  { hidden: true },
];

scenario("Doubt: a VM that is off but protected, unreadable, hidden or starting is left alone", async (scene) => {
  // An unreadable VM would hold up every proof by absence in its vCenter.
  const infra = await anotherVCenter(scene);
  const [starting, ...marked] = await scene.addNodes(DOUBTFUL.length + 1, { infra });
  await startBridgeFor(scene, [infra.configSection()], { absenceGrace: "2s" });
  await scene.confirmed();

  for (const [index, marks] of DOUBTFUL.entries()) await infra.markVm(marked[index]!.vm.name, marks);
  for (const node of scene.nodes) await node.kill();
  await infra.beginPowerOn(starting!.vm.name);

  await expectHandsOff(scene, PAST_SILENCE_MS);
  for (const node of marked) await expectWait(node, "unknown", /\w/);
  expect(starting!.record?.verdict?.state).toMatch(/unknown|running/);
});

scenario("H8 HA restarts the VM of a dead host, and the node recovers in place", async (scene) => {
  const infra = await anotherVCenter(scene);
  const [{ node, app }] = await Promise.all([
    pairIn(scene, infra, { host: "esx-1" }),
    startBridgeFor(scene, [infra.configSection()]),
  ]);
  await scene.confirmed();

  await infra.loseHost("esx-1", "die");
  await expectWait(node, "unknown", "HostUnreachable");
  await expectHandsOff(scene, PAST_SILENCE_MS);
  await infra.failOver(node.vm.name);

  await app.runsOn(node);
  await expectBack(node);
  expect(await scene.forced()).toEqual([]);
});

scenario(
  "H8 HA registers a lost host's VMs elsewhere: only trustHa recovers one, and not with a file volume",
  async (scene) => {
    const infra = await anotherVCenter(scene);
    const [bridge, pair, sharing] = await Promise.all([
      startBridgeFor(scene, [infra.configSection()]),
      pairIn(scene, infra, { host: "esx-1" }),
      infra.createVm(scene.nextName("node"), { host: "esx-1" }).then((vm) => scene.addNode({ infra, vm })),
    ]);
    const { node, spare } = pair;
    const share = await scene.addVolume({ from: infra, shared: true });
    homes.set(share.handle, infra);
    await scene.run("StatefulSet", { on: sharing, volumes: [share] });
    await infra.migrate(spare.vm.name).then((finish) => finish());
    await scene.confirmed();

    await infra.loseHost("esx-1", "die");
    for (const each of [node, sharing]) await infra.registerElsewhere(each.vm.name);
    await expectShown(node, /lost host esx-1.*registered, powered off, on host spare.dc1/);
    await expectHandsOff(scene, PAST_SILENCE_MS);

    await bridge.kill("SIGTERM");
    const config = parse(readFileSync(bridge.configPath, "utf8"));
    bridge.configure({ ...config, providers: [{ ...config.providers[0], trustHa: true }] });
    await bridge.start();
    await expectMoved(scene, pair);
    await expectShown(sharing, /lost host esx-1.*has a file volume/);
    expect([sharing.outOfService, sharing.attachments.length]).toEqual([[], 1]);
  },
);

scenario("H7 a VM that is confirmed fenced is taken out of the inventory long after the request", async (scene) => {
  const infra = await anotherVCenter(scene);
  const [bridge, pair] = await Promise.all([
    startBridgeFor(scene, [infra.configSection()]),
    pairIn(scene, infra, { host: "esx-1" }),
  ]);
  const { node, spare } = pair;
  await infra.migrate(spare.vm.name).then((finish) => finish());
  await scene.confirmed();
  await infra.loseHost("esx-1", "die");
  await expectWait(node, "unknown", "HostUnreachable");

  const command = bridge.spawn(["recover", node.name, "--confirm-fenced", node.vm.name, "--yes"]);
  await eventually(() => expect(node.record?.recoveries?.[0]?.steps.evicted).toBeDefined());
  const aged = { spec: { request: { at: new Date(Date.now() - 3_600_000).toISOString() } } };
  await scene.lab.plane.admin.patch(NODE_VMS, { name: node.name }, aged);
  await eventually(() => expect(node.record?.lastRequest?.outcome).toBe("Expired"));
  expect((await command.exited).stderr).toContain("govc vm.unregister");
  await bridge.kill("SIGTERM");
  expect(node.attachments).toHaveLength(1);

  await followRemedy(node, "vsphere:HostUnreachable", async (remedy) => {
    const { uuid } = await infra.describeVm(node.vm.name);
    expect(remedy).toContain(`\`govc vm.unregister -vm.uuid ${uuid}\``);
    await infra.unregisterVm(node.vm.name);
    await bridge.start();
  });
  await expectMoved(scene, pair);
  expect(await infra.bridgeWrites()).toEqual([]);
});

scenario("HA restarts the VM in mid-recovery, between our taint and our detach", async (scene) => {
  const { node, app, api } = await proxiedPair(scene, { policy });
  const mend = breakDetach(scene, app.volume);
  node.kubelet.bootMs = 8000;
  const restarted = api.after(/^PATCH \/api\/v1\/nodes\/[^/]+$/, () => scene.infra.failOver(node.vm.name));

  await node.kill();

  await restarted;
  await expectWait(node, "running", "VmReturned");
  expect(await node.disks()).toEqual([app.volume.handle]);
  mend();
  await expectBack(node);
  await eventually(() => expect(app.runningOn).toHaveLength(1));
  expect(await detachesOf(scene, node)).toBe(0);
});

scenario("HA restarts the VM while our detach is on its way", async (scene) => {
  const { node, app, infra } = await proxiedPair(scene, { policy });
  node.kubelet.bootMs = 8000;
  const restarted = infra.before(RECONFIGURE, () => scene.infra.failOver(node.vm.name));

  await node.kill();

  await restarted;
  await expectBack(node);
  await scene.attacher.reconcile(app.volume.handle);
  await eventually(() => expect(app.runningOn).toHaveLength(1), { timeoutMs: 150_000 });
  expect(scene.lab.truth.mountersOf(app.volume.handle)).toEqual(app.runningOn);
});

scenario("F2 a dead VM is started while our detach is queued, which is cancelled", async (scene) => {
  const { node, app } = await watchedPair(scene);
  const { name } = node.vm;
  const mend = breakDetach(scene, app.volume);
  const release = await scene.infra.holdTasks(name);
  await node.kill();
  await eventually(async () => expect(await scene.infra.tasksOf(name)).toEqual(["queued"]));

  await scene.infra.start(name);

  await eventually(async () => expect(await scene.infra.tasksOf(name)).toEqual(["cancelled"]));
  await release();
  expect(await node.disks()).toEqual([app.volume.handle]);
  mend();
  await expectLifted(node);
});

scenario("Versions: one bridge recovers nodes in vCenters 6.7U3, 7 and 8, with one login each", async (scene) => {
  const vCenters = await Promise.all((["6.7.3", "7.0.3", "8.0.3"] as const).map((each) => anotherVCenter(scene, each)));
  const sections = vCenters.map((each) => each.configSection());
  const [bridge, ...pairs] = await Promise.all([
    startBridgeFor(scene, sections),
    ...vCenters.map((each) => pairIn(scene, each)),
  ]);
  await scene.confirmed();

  await Promise.all(pairs.map(({ node }) => node.kill()));

  await Promise.all(pairs.map((pair) => expectMoved(scene, pair)));
  await bridge.kill("SIGTERM");
  for (const [index, vCenter] of vCenters.entries()) {
    expect(await vCenter.bridgeWrites()).toMatchObject([{ vm: pairs[index]!.node.vm.name, action: "detach" }]);
    expect(await vCenter.counts()).toMatchObject({ logins: 1, failedLogins: 0, sessions: 0 });
  }
});

scenario("F18 while one vCenter is silent, a VM in the other is stopped, but none is gone", async (scene) => {
  const [up, down] = await Promise.all([anotherVCenter(scene), anotherVCenter(scene)]);
  const proxy = await scene.proxy(down.upstream);
  const sections = [up.configSection(), down.configSection({ via: proxy })];
  const [stopped, deleted] = await Promise.all([
    pairIn(scene, up),
    pairIn(scene, up),
    startBridgeFor(scene, sections, { absenceGrace: "2s" }),
  ]);
  await scene.confirmed();

  const mend = proxy.fail(503);
  await up.deleteVm(deleted.node.vm.name);
  await expectWait(deleted.node, "unknown", "ProviderError");
  await stopped.node.kill();

  await expectMoved(scene, stopped);
  await expectShown(deleted.node, new RegExp(new URL(proxy.url).host));
  expect([deleted.node.taints, deleted.node.attachments.length]).toEqual([[], 1]);
  mend();
  await expectMoved(scene, deleted);
});

scenario("Several vCenters: a UUID that two of them have matches neither", async (scene) => {
  const other = await anotherVCenter(scene);
  const { node } = await scene.pair();
  const twin = await other.createVm(scene.nextName("twin"), { uuid: node.vm.systemUuid });

  await startBridgeFor(scene, [scene.infra.configSection(), other.configSection()]);
  await node.kill();

  await expectShown(node, new RegExp(twin.name));
  await expectHandsOff(scene, PAST_SILENCE_MS);
});

scenario("Datacenters: nodes in the configured ones recover, and a VM outside them is not touched", async (scene) => {
  const infra = await anotherVCenter(scene);
  const [outside, ...inside] = await Promise.all(
    ["north", "east", "eu/west"].map((datacenter) => pairIn(scene, infra, { datacenter })),
  );
  await startBridgeFor(scene, [infra.configSection({ datacenters: ["east", "west"] })], { absenceGrace: "2s" });
  await Promise.all(inside.map(({ node }) => node.confirmed()));

  await Promise.all([outside!, ...inside].map(({ node }) => node.kill()));

  await Promise.all(inside.map((pair) => expectMoved(scene, pair)));
  await expectWait(outside!.node, "unknown", /\w/);
  expect((await scene.forced()).filter((write) => write.endsWith(` ${outside!.node.name}`))).toEqual([]);
});

scenario("Paging: VMs, tasks and volumes come two to a page", async (scene) => {
  const infra = await anotherVCenter(scene);
  await infra.configure({ pageSize: 2 });
  await infra.createBystanders(scene.nextName("bystander"), 100);
  const pair = await pairIn(scene, infra, {}, 5);
  await startBridgeFor(scene, [infra.configSection()]);
  await scene.confirmed();
  const lost = pair.app.volumes[2]!.handle;
  await infra.loseFromCns(lost);

  await pair.node.kill();

  await eventually(() => expect(pair.node.attachments).toEqual([]));
  expect(await pair.node.disks()).toEqual([]);
  await expectReported(pair.node, { kind: "backend", subject: lost });
  expect(pair.node.record?.findings?.filter(({ kind }) => kind === "backend")).toHaveLength(1);
  const { calls } = await infra.counts();
  expect(calls["ContinueRetrievePropertiesEx"]).toBeGreaterThan(0);
  expect(calls["CnsQueryVolume"]).toBeGreaterThan(1);
});

scenario("Logins: an expired one is renewed once, and a changed password does not lock the account", async (scene) => {
  const infra = await anotherVCenter(scene);
  const [pair] = await Promise.all([pairIn(scene, infra), startBridgeFor(scene, [infra.configSection()])]);
  await scene.confirmed();

  await infra.expireSessions();
  await pair.node.kill();

  await expectMoved(scene, pair);
  expect(await infra.counts()).toMatchObject({ logins: 2, sessions: 1 });

  await infra.setUser(BRIDGE_USER, { password: randomUUID() });
  await infra.expireSessions();

  await eventually(async () => (await infra.counts()).failedLogins > 0);
  await throughout(15_000, async () => expect((await infra.counts()).failedLogins).toBeLessThan(3));
});
