/** An attachment or a disk is stuck although no node has died. */
import { expect } from "vitest";
import {
  ATTACHMENTS,
  DEADLINE_EXCEEDED,
  eventually,
  failWith,
  finalizerOf,
  gate,
  type LabNode,
  type Scene,
  sleep,
  useLab,
  VOLUMES,
} from "../lab/index.ts";
import type { LabVolume } from "../lab/workloads.ts";
import { pasteRemedy } from "./remedies.ts";
import {
  breakDetach,
  expectFinding,
  expectHandsOff,
  forgottenAttachment,
  NODE_PATCH,
  proxiedPair,
  watchedPair,
} from "./steps.ts";
import { deadNodeScenarios } from "./stuck/dead-nodes.ts";
import { renewalScenarios, waitingPodScenarios } from "./stuck/waiting-pods.ts";

// Short, so that a bridge that would wrongly step in does so while a scenario still looks.
const policy = { stuckAfter: "3s" };
const sweeping = { policy: { ...policy, detachOrphans: true } };
const PAST_STUCK_MS = 12_000;
const { scenario } = useLab({ policy });

renewalScenarios(scenario);
waitingPodScenarios(scenario);
deadNodeScenarios(scenario);

const expectGone = (scene: Scene, volume: LabVolume, node: LabNode) =>
  eventually(() => expect(scene.attachment(volume, node)).toBeUndefined());

/** A volume that the driver can neither attach nor detach. */
async function brokenVolume(scene: Scene) {
  const volume = await scene.addVolume();
  const undo = [
    scene.attacher.intercept("publish", volume.handle, failWith("no free slot")),
    breakDetach(scene, volume),
  ];
  return { volume, mend: () => undo.forEach((each) => each()) };
}

/** The pod has gone, but the detach fails for ever and the disk stays on the VM. */
async function failingDetach(scene: Scene) {
  const pair = await scene.pair();
  breakDetach(scene, pair.app.volume);
  await pair.app.delete();
  await eventually(() => scene.attachment(pair.app.volume, pair.node).status.detachError !== undefined);
  return { ...pair, volume: pair.app.volume };
}

scenario("B1 a failed attach outlives its pod and claim, and the PV hangs in Terminating", async (scene) => {
  const node = await scene.addNode();
  const [{ volume: deleting }, { volume: forgotten }] = await Promise.all([brokenVolume(scene), brokenVolume(scene)]);
  const app = await scene.run("StatefulSet", { on: node, volumes: [deleting], wait: false });
  await forgottenAttachment(scene, forgotten, node);
  await eventually(() => node.attachments.filter(({ status }) => status.attachError).length === 2);
  await app.delete();
  const volumes = () =>
    [deleting, forgotten].map(({ name }) => scene.lab.cluster.volumes.get(name)?.metadata.finalizers);
  for (const volume of [deleting, forgotten]) await scene.deleteVolume(volume);
  await eventually(() => expect(volumes()).toEqual([[finalizerOf(deleting.driver)], [finalizerOf(deleting.driver)]]));
  expect(scene.attachment(forgotten, node).metadata.deletionTimestamp).toBeUndefined();

  await scene.useSharedBridge();

  await eventually(() => expect(volumes()).toEqual([undefined, undefined]));
  expect(node.attachments).toEqual([]);
  expect((await scene.forced()).filter((write) => !write.includes("volumeattachments"))).toEqual([]);
});

scenario("B2 the volume was deleted at the back end, so every detach answers NotFound", async (scene) => {
  const { node, volume } = await failingDetach(scene);
  const other = await scene.run("StatefulSet", { on: node });
  await scene.infra.unpublish(volume.handle, node.vm.csiNodeId);
  await scene.infra.deleteDisk(volume.handle);
  breakDetach(scene, volume, `rpc error: code = NotFound desc = volume ${volume.handle} not found`);
  const { name } = scene.attachment(volume, node).metadata;

  await scene.useSharedBridge();

  await expectGone(scene, volume, node);
  expect(new Set(await scene.forced())).toEqual(new Set([`patch volumeattachments ${name}`]));
  expect(other.runningOn).toEqual([node.name]);
});

scenario("B5 a disk on a running VM with no attachment is reported", async (scene) => {
  const { node, app } = await watchedPair(scene);
  const orphan = await scene.addVolume();

  await scene.infra.publish(orphan.handle, node.vm.csiNodeId);

  await expectFinding(node, "OrphanDisk");
  await expectHandsOff(scene, PAST_STUCK_MS);
  expect(await node.disks()).toContain(orphan.handle);

  await pasteRemedy(scene, node, "OrphanDisk", { bridge: await scene.useSharedBridge() });
  expect(await node.disks()).toEqual([app.volume.handle]);
});

scenario("B5 with detachOrphans it is detached, behind a taint of our own", async (scene) => {
  const { node, app, infra } = await proxiedPair(scene, sweeping);
  const [orphan, notOurs] = [await scene.addVolume(), await scene.infra.createDisk(scene.nextName("foreign"))];
  const detached = infra.before(
    (call) => call.isWrite,
    () =>
      expect(node.taints).toMatchObject([{ key: expect.stringMatching(/^nodebridge\.io\//), effect: "NoSchedule" }]),
  );

  for (const { handle } of [notOurs, orphan]) await scene.infra.publish(handle, node.vm.csiNodeId);

  await detached;
  await eventually(async () =>
    expect(new Set(await node.disks())).toEqual(new Set([app.volume.handle, notOurs.handle])),
  );
  await eventually(() => expect(node.taints).toEqual([]));
  expect([...app.placements.values()]).toEqual(app.runningOn);
});

scenario("B6 the attacher adds its finalizer between our read and our delete", async (scene) => {
  const { node, api } = await proxiedPair(scene, { policy });
  const volume = await scene.addVolume();
  const resume = scene.attacher.stop(volume.handle);
  const raced = api.before(/^DELETE .*volumeattachments/, async () => {
    resume();
    await eventually(() => scene.attachment(volume, node).status.attached);
  });

  await forgottenAttachment(scene, volume, node);

  const call = await raced;
  await eventually(() => expect(call.status).toBe(409));
  await sleep(PAST_STUCK_MS);
  // Whatever the second look decides, the disk must not be left on the VM without its attachment.
  expect((await node.disks()).includes(volume.handle)).toBe(scene.attachment(volume, node) !== undefined);
  expect((await scene.forced()).filter((write) => !write.startsWith("delete volumeattachments"))).toEqual([]);
});

for (const method of ["DELETE", "PATCH"]) {
  scenario(`B7 the attachment is made anew just before our ${method}`, async (scene) => {
    const { node, api } = await proxiedPair(scene, { policy });
    const { volume, mend } = await brokenVolume(scene);
    const { admin } = scene.lab.plane;
    let renewed: any;
    const raced = api.before(new RegExp(`^${method} .*volumeattachments`), async () => {
      const { name, uid } = scene.attachment(volume, node).metadata;
      await admin.delete(ATTACHMENTS, { name }, { preconditions: { uid } });
      await admin.patch(ATTACHMENTS, { name }, { metadata: { finalizers: null } });
      await expectGone(scene, volume, node);
      mend();
      await scene.run("Pod", { on: node, volumes: [volume] });
      renewed = scene.attachment(volume, node);
    });

    await forgottenAttachment(scene, volume, node);

    const call = await raced;
    await eventually(() => expect([409, 422]).toContain(call.status));
    await sleep(PAST_STUCK_MS);
    expect(scene.attachment(volume, node)).toEqual(renewed);
  });
}

/** While the bridge is down, a new VM takes the name of a node that has a stuck attachment. */
async function replaced(scene: Scene, retire: (old: LabNode) => unknown) {
  const [bridge, { node: old, volume }] = await Promise.all([scene.startBridge({ policy }), failingDetach(scene)]);
  await scene.confirmed();
  await bridge.kill();
  old.kubelet.stop();
  await retire(old);
  await old.deleteObject();
  const node = await scene.addNode({ identity: { name: old.name } });
  const restart = async () => {
    await bridge.start();
    await eventually(() => expect(node.record?.vm?.name).toContain(node.vm.name));
  };
  return { old, node, volume, restart };
}

scenario("B9 a replaced node's old attachment is released once the disk is free of both VMs", async (scene) => {
  const { old, node, volume, restart } = await replaced(scene, () => {});
  await restart();
  await expectHandsOff(scene, PAST_STUCK_MS);

  await old.kill();

  await eventually(() => scene.attachment(volume, node) === undefined, { timeoutMs: 150_000 });
  expect(await old.disks()).toEqual([]);
  expect((await scene.forced()).filter((write) => write.includes(" nodes "))).toEqual([]);
});

scenario("B9 it stays while the new VM holds the disk", async (scene) => {
  const { node, volume, restart } = await replaced(scene, async (old) => {
    for (const handle of await old.disks()) await scene.infra.unpublish(handle, old.vm.csiNodeId);
    await old.kill();
  });
  await scene.infra.publish(volume.handle, node.vm.csiNodeId);

  await restart();

  await expectFinding(node, "DetachStuck");
  await expectHandsOff(scene, PAST_STUCK_MS);
});

scenario("B10 an attach reported an error but landed, and the pod has gone", async (scene) => {
  // The driver must have time to finish, or the bridge would rightly step in again.
  const { node, app } = await watchedPair(scene, {}, { stuckAfter: "20s" });
  const volume = await scene.addVolume();
  scene.attacher.intercept("publish", volume.handle, async (call) => {
    await call();
    throw new Error(DEADLINE_EXCEEDED);
  });

  await forgottenAttachment(scene, volume, node);

  await expectGone(scene, volume, node);
  expect(await node.disks()).toEqual([app.volume.handle]);
  expect((await scene.forced()).filter((write) => !write.startsWith("delete volumeattachments"))).toEqual([]);
});

scenario(
  "B11 an attachment outlives its PV: kept while the disk is on the VM, released once it is not",
  async (scene) => {
    const { node, volume } = await failingDetach(scene);
    const other = await scene.run("StatefulSet", { on: node });
    await scene.deleteVolume(volume);
    await scene.lab.plane.admin.patch(VOLUMES, { name: volume.name }, { metadata: { finalizers: null } });
    await eventually(() => scene.lab.cluster.volumes.get(volume.name) === undefined);
    await scene.useSharedBridge();
    await expectFinding(node, "DetachStuck");
    await expectHandsOff(scene, PAST_STUCK_MS);

    await scene.infra.unpublish(volume.handle, node.vm.csiNodeId);

    await expectGone(scene, volume, node);
    expect(other.runningOn).toEqual([node.name]);
  },
);

scenario("B12 a restarted VM lacks a disk that its attachment promises", async (scene) => {
  const { node, app } = await scene.pair();
  node.kubelet.bootMs = Infinity;
  // Otherwise vSphere's attacher would mend it within a minute.
  scene.attacher.unreconciled.add(app.volume.handle);
  await node.kill();
  await node.start();
  await scene.infra.unpublish(app.volume.handle, node.vm.csiNodeId);
  node.kubelet.boot();

  await scene.useSharedBridge();

  await expectFinding(node, "DiskMissing");
  await expectHandsOff(scene, PAST_STUCK_MS);
});

scenario("C10 volumes that pods use are uncertain and missing from the Node's status", async (scene) => {
  const { node, app } = await watchedPair(scene, {}, sweeping.policy);
  const second = await scene.run("StatefulSet", { on: node });
  scene.attacher.stop(second.volume.handle);

  node.kubelet.reportsVolumes = false;
  await node.patch({ status: { volumesAttached: null, volumesInUse: null } }, "status");
  const where = { name: scene.attachment(second.volume, node).metadata.name, subresource: "status" };
  await scene.lab.plane.admin.patch(ATTACHMENTS, where, { status: { attached: false } });

  await expectHandsOff(scene, PAST_STUCK_MS);
  expect([app.runningOn, second.runningOn]).toEqual([[node.name], [node.name]]);
});

scenario("C11 an attach is merely slow", async (scene) => {
  const { node } = await watchedPair(scene);
  const [volume, done] = [await scene.addVolume(), gate()];
  // The first call runs out of time, and the second hangs.
  const calls = [failWith(DEADLINE_EXCEEDED)];
  scene.attacher.intercept("publish", volume.handle, (call) => calls.pop()?.(call) ?? done.opened.then(call));

  const app = await scene.run("StatefulSet", { on: node, volumes: [volume], wait: false });

  await eventually(() => scene.attachment(volume, node).status.attachError !== undefined);
  await expectHandsOff(scene, PAST_STUCK_MS);
  done.open();
  await app.runsOn(node);
  expect(await scene.forced()).toEqual([]);
});

scenario("C16 a pod that needs an orphan disk arrives just as we are about to detach it", async (scene) => {
  const { node, api } = await proxiedPair(scene, sweeping);
  const volumes = [await scene.addVolume()];
  const raced = api.after(NODE_PATCH, async () => {
    await scene.run("Pod", { volumes, pod: { nodeName: node.name } });
  });

  await scene.infra.publish(volumes[0]!.handle, node.vm.csiNodeId);

  await raced;
  await eventually(() => scene.lab.truth.mountersOf(volumes[0]!.handle).length === 1);
  await sleep(PAST_STUCK_MS);
  expect(node.taints).toEqual([]);
  expect((await scene.forced()).filter((write) => !write.startsWith("patch nodes"))).toEqual([]);
});
