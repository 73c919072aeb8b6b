/** R11 on live nodes: a pod waits, the NodeVM says for what, and its remedy ends the wait. */
import { expect } from "vitest";
import { ATTACHMENTS, eventually, type LabNode, type Scene, uniqueName, type useLab } from "../../lab/index.ts";
import type { LabVolume, Workload } from "../../lab/workloads.ts";
import { followRemedy, letPass, pasteRemedy } from "../remedies.ts";
import { expectHandsOff, forgottenAttachment } from "../steps.ts";

export type Scenario = ReturnType<typeof useLab>["scenario"];
export const policy = { stuckAfter: "3s" };

const ADMISSION = "admissionregistration.k8s.io/v1";
const POLICIES = { apiVersion: ADMISSION, plural: "validatingadmissionpolicies" };
const BINDINGS = { apiVersion: ADMISSION, plural: "validatingadmissionpolicybindings" };

async function twoNodes(scene: Scene) {
  const [bridge, node, spare, volume] = await Promise.all([
    scene.useSharedBridge(policy),
    scene.addNode(),
    scene.addNode(),
    scene.addVolume(),
  ]);
  return { bridge, node, spare, volume };
}

const podOn = (scene: Scene, { name }: LabNode, volume: LabVolume) =>
  scene.run("Pod", { volumes: [volume], pod: { nodeName: name } });

async function expectNamed(scene: Scene, node: LabNode, reason: string, { name }: Workload) {
  const finding = expect.objectContaining({ reason, pods: [`${scene.name}/${name}`] });
  await eventually(() => expect(node.record?.findings).toContainEqual(finding));
}

export function waitingPodScenarios(scenario: Scenario): void {
  scenario("G1 an attachment that Kubernetes has forgotten keeps the volume from a pod", async (scene) => {
    const { bridge, node, spare, volume } = await twoNodes(scene);
    await forgottenAttachment(scene, volume, node);
    await eventually(() => scene.attachment(volume, node).status.attached === true);
    const app = await podOn(scene, spare, volume);
    await expectNamed(scene, node, "UnusedAttachment", app);
    await expectHandsOff(scene, 1000);

    await pasteRemedy(scene, node, "UnusedAttachment", { bridge });

    await app.runsOn(spare);
    expect([await node.disks(), node.taints]).toEqual([[], []]);
  });

  scenario("G2 a pod has the volume, and then its unmount hangs", async (scene) => {
    const { node, spare, volume } = await twoNodes(scene);
    await (await podOn(scene, node, volume)).runsOn(node);
    node.kubelet.volumes.busy.add(volume.handle);
    const app = await podOn(scene, spare, volume);
    await expectNamed(scene, node, "VolumeInUse", app);

    await pasteRemedy(scene, node, "VolumeInUse");

    await expectNamed(scene, node, "UnmountStuck", app);
    await followRemedy(node, "UnmountStuck", () => {
      node.kubelet.volumes.busy.clear();
      node.kubelet.wake();
    });
    await app.runsOn(spare);
    expect(await scene.forced()).toEqual([]);
  });

  scenario(
    "G2 nothing holds the volume, and Kubernetes makes no attachment",
    async (scene) => {
      const { node, volume } = await twoNodes(scene);
      const allow = await denyAttachments(scene, node);
      const app = await podOn(scene, node, volume);
      await expectNamed(scene, node, "AttachNotStarted", app);

      await letPass(node, "AttachNotStarted", allow);

      await app.runsOn(node);
    },
    { only: "kubevirt" },
  );
}

export function renewalScenarios(scenario: Scenario): void {
  scenario("G3 the disk is on the VM, and each attach fails until it has been detached", async (scene) => {
    const { bridge, node, volume } = await twoNodes(scene);
    const mend = scene.attacher.intercept("publish", volume.handle, async (call) => {
      await call();
      throw new Error("rpc error: code = Internal desc = the disk already exists");
    });
    scene.attacher.intercept("unpublish", volume.handle, (call) => call().then(mend));
    const app = await podOn(scene, node, volume);
    await expectNamed(scene, node, "AttachConflict", app);
    await expectHandsOff(scene, 1000);

    await pasteRemedy(scene, node, "AttachConflict", { bridge });

    // An attach that is under way when its attachment goes waits two minutes for it, and then backs off.
    await app.runsOn(node, 200_000);
  });

  scenario("G3 the attachment says attached, and the VM lacks the disk", async (scene) => {
    const { bridge, node, volume } = await twoNodes(scene);
    scene.attacher.unreconciled.add(volume.handle);
    const mend = scene.attacher.intercept("publish", volume.handle, async () => {});
    const app = await podOn(scene, node, volume);
    await expectNamed(scene, node, "DiskMissing", app);
    mend();

    await pasteRemedy(scene, node, "DiskMissing", { bridge });

    // Kubernetes looks for missing attachments once a minute.
    await app.runsOn(node, 120_000);
  });

  scenario("G4 volumesAttached names a volume that is not there, on a live node and a dead one", async (scene) => {
    const { bridge, node, volume } = await twoNodes(scene);
    const foreign = { name: "kubernetes.io/iscsi/target", devicePath: "/dev/sdx" };
    const plant = () =>
      node.patch({ status: { volumesAttached: [{ name: uniqueName(volume), devicePath: "" }, foreign] } }, "status");
    await scene.confirmed();
    await plant();

    await pasteRemedy(scene, node, "StaleVolumesAttached", { bridge });
    await eventually(() => expect(node.object.status.volumesAttached).toEqual([foreign]));

    await plant();
    await node.kill();
    await eventually(() => expect(node.object.status.volumesAttached).toEqual([foreign]));
  });
}

/** Resolves once the API server refuses every attachment to the node. The result ends that. */
async function denyAttachments(scene: Scene, { name }: LabNode) {
  const { admin } = scene.lab.plane;
  const rule = { apiGroups: ["storage.k8s.io"], apiVersions: ["v1"], resources: ["volumeattachments"] };
  const matchConstraints = { resourceRules: [{ ...rule, operations: ["CREATE"] }] };
  const validations = [{ expression: `object.spec.nodeName != "${name}"` }];
  await admin.create(POLICIES, {}, { metadata: { name }, spec: { matchConstraints, validations } });
  const binding = { metadata: { name }, spec: { policyName: name, validationActions: ["Deny"] } };
  const { metadata } = await admin.create<any>(BINDINGS, {}, binding);
  const spec = { attacher: "nobody", nodeName: name, source: { persistentVolumeName: "none" } };
  const probe = () => admin.create(ATTACHMENTS, {}, { metadata: { generateName: `${name}-` }, spec });
  await eventually(() => expect(probe()).rejects.toThrow("ValidatingAdmissionPolicy"), { intervalMs: 500 });
  return () => admin.delete(BINDINGS, { name }, { preconditions: { uid: metadata.uid } });
}
