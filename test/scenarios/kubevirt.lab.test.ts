/** What only KubeVirt has: run strategies, hot-plug modes, the CSI driver's ages, Harvester, hosts and tenants. */
import { expect } from "vitest";
import { Attacher } from "../lab/attacher.ts";
import { CSI_DRIVERS, eventually, type Lab, OUT_OF_SERVICE, throughout, useLab } from "../lab/index.ts";
import type { KubeVirtInfra } from "../lab/kubevirt/index.ts";
import { cast, hang, type KubeVirtScene, SHARED, silence, writesTo } from "./kubevirt/cast.ts";
import { finalizerScenarios } from "./kubevirt/finalizers.ts";
import { proofScenarios } from "./kubevirt/proofs.ts";
import { restartScenarios } from "./kubevirt/restarts.ts";
import { writeScenarios } from "./kubevirt/writes.ts";
import { pasteRemedy } from "./remedies.ts";
import { breakDetach, expectBack, expectFinding, expectHandsOff, expectMoved, expectWait } from "./steps.ts";
import { PAST_SILENCE_MS } from "./steps.ts";

const { scenario: anyScenario } = useLab({ providers: ["kubevirt"], policy: SHARED });
const scenario = anyScenario<KubeVirtInfra>;

// First, because the later ones leave lost hosts behind.
scenario(
  "D6 a Ready node that virt-handler has left blocks no proof by absence",
  async (scene) => {
    const [pair] = await Promise.all([scene.pair(), scene.infra.addFormerHost(scene.nextName("host"))]);
    breakDetach(scene, pair.app.volume);
    await hang(pair.node);
    await scene.infra.deleteVm(pair.node.vm.name);

    await scene.startBridge({ provider: { absenceGrace: "1s" } });

    await expectMoved(scene, pair);
    expect(pair.node.record?.verdict?.state).toBe("gone");
  },
  { alone: true },
);

// The longest, so it starts early.
scenario(
  "forced: a force-deleted launcher counts after its grace period and its host's next heartbeat",
  async (scene) => {
    const pair = await cast(scene, { runStrategy: "Manual" });
    await scene.infra.forceDeleteLauncher(pair.node.vm.name);
    await expectWait(pair.node, "unknown", "AwaitingHost");
    await expectHandsOff(scene, PAST_SILENCE_MS);
    const beating = () => scene.infra.heartbeats().then(() => pair.node.record?.verdict?.state === "stopped");
    await eventually(beating, { intervalMs: 5000 });
    await expectMoved(scene, pair);
  },
);

restartScenarios(scenario);
proofScenarios(scenario);
writeScenarios(scenario);
finalizerScenarios(scenario);

for (const [runStrategy, writes, after] of [
  ["Manual", ["detach", "deleteInstance"], "Manual"],
  ["Once", ["detach"], "Halted"],
  ["RerunOnFailure", ["detach"], "RerunOnFailure"],
  ["Always", ["detach"], "Halted"],
] as const) {
  scenario(`${runStrategy}: the disk moves, and the VM stays off`, async (scene) => {
    const pair = await cast(scene, { runStrategy, hotplug: "legacy", killedBy: "stop" });
    breakDetach(scene, pair.app.volume);
    await pair.node.kill();
    await expectMoved(scene, pair);
    expect(await writesTo(scene, pair)).toEqual(writes);
    expect(scene.infra.world.vms.get(pair.node.vm.name).spec.runStrategy).toBe(after);
    expect(scene.lab.truth.stateOf(pair.node.vm.name)).toBe("off");
  });
}

scenario("restart: a VM that KubeVirt starts again after a crash is left to come back by itself", async (scene) => {
  const { node, app } = await cast(scene);
  const before = node.record?.vm?.memory;
  await scene.infra.crash(node.vm.name);
  await eventually(() => node.record?.vm?.memory !== before);
  await app.runsOn(node);
  await expectBack(node);
  await expectHandsOff(scene, PAST_SILENCE_MS);
});

for (const variant of [
  { driverAge: "before-2024-08", derivedUuid: true },
  { driverAge: "2024-08" },
  { driverAge: "2025-03", hotplug: "legacy" },
] as const) {
  scenario(`driver of ${variant.driverAge}: the disk moves`, async (scene) => {
    const pair = await cast(scene, variant);
    await pair.node.kill();
    await expectMoved(scene, pair);
  });
}

scenario("requests: the driver's add and remove requests are stuck behind a finished instance", async (scene) => {
  const pair = await cast(scene, { runStrategy: "Manual", hotplug: "legacy" });
  const { node, app } = pair;
  const late = await scene.addVolume();
  await node.kill();
  const { world } = scene.infra;
  // Both calls wait for a controller that can't act on them.
  const calls = [
    scene.infra.unpublish(app.volume.handle, node.vm.csiNodeId),
    scene.infra.publish(late.handle, node.vm.csiNodeId),
  ];
  void Promise.allSettled(calls);
  await eventually(() => expect(world.vms.get(node.vm.name).status.volumeRequests).toHaveLength(2));
  await expectMoved(scene, pair);
  expect(world.vms.get(node.vm.name).status.volumeRequests).toBeUndefined();
});

let harvesterAttacher: Promise<Attacher> | undefined;
async function installHarvester(lab: Lab, infra: KubeVirtInfra): Promise<Attacher> {
  await lab.plane.admin.create(CSI_DRIVERS, {}, { metadata: { name: infra.driver }, spec: { attachRequired: true } });
  return new Attacher(lab.cluster, infra, { throttled: false, signal: new AbortController().signal });
}

async function harvesterCast(scene: KubeVirtScene) {
  const variant = { driverAge: "harvester", runStrategy: "RerunOnFailure" } as const;
  await (harvesterAttacher ??= installHarvester(scene.lab, scene.infra.variant(variant)));
  return cast(scene, variant, { account: "namespace" });
}

scenario("harvester: the disk moves with namespace rights alone, also when the VM is deleted", async (scene) => {
  const pair = await harvesterCast(scene);
  expect(pair.node.object.spec.providerID).toMatch(/^harvester:\/\//);
  await scene.infra.deleteVm(pair.node.vm.name);
  await expectMoved(scene, pair);
  expect(pair.node.record?.verdict?.state).toBe("gone");
});

scenario("harvester: its driver takes our taint off a node that has come back", async (scene) => {
  const pair = await harvesterCast(scene);
  const { node } = pair;
  await node.kill();
  await expectMoved(scene, pair);
  node.kubelet.stop();
  await node.start();
  await expectWait(node, "running", /./);
  await node.patch({ spec: { taints: node.taints.filter(({ key }) => key !== OUT_OF_SERVICE) } });
  node.kubelet.start();
  await expectBack(node);
  expect(await node.disks()).toEqual([]);
});

scenario("harvester: its driver's taint is no proof, and stays its own after a real death", async (scene) => {
  const pair = await harvesterCast(scene);
  const { node } = pair;
  const theirs = { key: OUT_OF_SERVICE, value: "nodeshutdown", effect: "NoSchedule" };
  node.kubelet.stop();
  await scene.infra.freeze(node.vm.name);
  await node.addTaint(theirs);
  await expectHandsOff(scene, PAST_SILENCE_MS);
  await node.kill();
  await expectMoved(scene, pair);
  expect(node.outOfService).toMatchObject([theirs]);
});

scenario("A11 a dead host is declared fenced once, for all its VMs", async (scene) => {
  const pair = await cast(scene, { hotplug: "legacy" });
  const { node, spare, host } = pair;
  const neighbour = await scene.addNode({ host });
  const second = { node: neighbour, spare, app: await scene.run("StatefulSet", { on: neighbour }) };
  await scene.confirmed();

  await scene.infra.loseHost(host, "die");
  await expectWait(node, "unknown", "HostUnreachable");
  expect(node.record?.wait?.remedy).toContain(`nodebridge fence ${host}`);
  await expectHandsOff(scene, PAST_SILENCE_MS);

  await scene.infra.declareFenced(host);
  // Under either kind of hot-plug, the instance lists the disk until the dead host's pods have gone.
  for (const each of [node, neighbour]) await expectFinding(each, "InstanceLingers");
  await throughout(3000, () => expect([...node.attachments, ...neighbour.attachments]).toHaveLength(2));
  await pasteRemedy(scene, node, "InstanceLingers");
  await Promise.all([pair, second].map((each) => expectMoved(scene, each)));
});

scenario("F11 a healthy host is declared fenced by mistake, and is cut off while the bridge is down", async (scene) => {
  const { infra } = scene;
  const { node, host, app, bridge } = await cast(scene, { runStrategy: "Manual" }, { provider: {} });
  await infra.declareFenced(host);
  await eventually(async () => {
    await infra.heartbeats();
    expect(node.record?.findings).toContainEqual(expect.objectContaining({ reason: "FenceLapsed" }));
  });

  await bridge.kill();
  await silence(node);
  await infra.loseHost(host, "live");
  await infra.taintHost(host);
  await bridge.start();

  await expectWait(node, "unknown", "HostUnreachable");
  expect(node.record?.wait?.message).toContain("heard from after it was declared fenced");
  await expectHandsOff(scene);
  expect(scene.lab.truth.mountersOf(app.volume.handle)).toEqual([node.vm.name]);
});

scenario("taint: with trustHostTaint, a fencing agent's taint on the host is proof", async (scene) => {
  const pair = await cast(scene, {}, { provider: { trustHostTaint: true } });
  await silence(pair.node);
  await scene.infra.loseHost(pair.host, "die");
  await scene.infra.taintHost(pair.host);
  await expectMoved(scene, pair);
});

for (const [rights, reason] of [
  ["hosts", "HostUnreachable"],
  ["namespace", "HostsUnreadable"],
] as const) {
  scenario(
    `timer: a cut-off host is tainted on a timer and its guest runs on, with ${rights} rights`,
    async (scene) => {
      const { node, host, app } = await cast(scene, { runStrategy: "Manual" }, { account: rights });
      node.kubelet.stop();
      await scene.infra.loseHost(host, "live");
      await scene.infra.taintHost(host);
      await eventually(() => scene.infra.world.vmis.get(node.vm.name).status.phase === "Failed");
      await expectWait(node, "unknown", reason);
      await expectHandsOff(scene, PAST_SILENCE_MS);
      expect(scene.lab.truth.mountersOf(app.volume.handle)).toEqual([node.vm.name]);
    },
  );
}

scenario("away: a VM that has migrated to another cluster is not dead", async (scene) => {
  const { node } = await cast(scene);
  node.kubelet.stop();
  await scene.infra.migrateAway(node.vm.name);
  await expectWait(node, "unknown", "MigratedAway");
  await expectHandsOff(scene, PAST_SILENCE_MS);
});

scenario("C15 a tenant points a Node, a PV and a NodeVM at another tenant's VM and disk", async (scene) => {
  const { infra, lab } = scene;
  const neighbour = infra.variant({ labels: { cluster: "tenant-b" } });
  const [theirs, disk] = await Promise.all([
    neighbour.createVm(scene.nextName("theirs")),
    neighbour.createDisk(scene.nextName("theirs")),
  ]);
  await neighbour.publish(disk.handle, theirs.csiNodeId);
  await neighbour.kill(theirs.name);
  await scene.addVolume({ disk });
  const policy = { detachOrphans: true, powerOffAfter: "1s", stuckAfter: "1s" };
  await scene.startBridge({ provider: { vmSelector: "cluster=tenant-a" }, policy });

  const { providerId, systemUuid } = theirs;
  const [pointed, recorded] = await Promise.all([
    scene.addNode({ identity: { providerId, systemUuid, drivers: {} } }),
    scene.addNode(),
  ]);
  await recorded.confirmed();
  pointed.kubelet.stop();
  await expectWait(pointed, "unknown", "OutsideSelector");

  // With no Node to match anew, the record is all that the bridge has.
  await recorded.deleteObject();
  recorded.kubelet.stop();
  const vm = {
    id: `${theirs.name}/${infra.world.vms.get(theirs.name).metadata.uid}`,
    name: theirs.name,
    confirmed: true,
  };
  await expectWait(recorded, "running", "NodeDeletedVmRunning");
  await lab.plane.admin.patch(
    { apiVersion: "nodebridge.io/v1alpha1", plural: "nodevms" },
    { name: recorded.name },
    { status: { vm } },
  );
  await expectWait(recorded, "unknown", "OutsideSelector");

  await throughout(PAST_SILENCE_MS, async () =>
    expect((await infra.bridgeWrites()).map((write) => write.vm)).not.toContain(theirs.name),
  );
  expect(await infra.disksOf(theirs.name)).toEqual([disk.handle]);
  expect(JSON.stringify([pointed.record, recorded.record])).not.toContain(disk.handle);
});
