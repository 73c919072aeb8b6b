/** R11 on dead nodes: what stays after a recovery, and a VM that the node's identifiers do not settle. */
import { randomUUID } from "node:crypto";
import { expect } from "vitest";
import { ATTACHMENTS, CSI_NODES, eventually, type LabNode, PODS, type Scene } from "../../lab/index.ts";
import { pasteRefusal, pasteRemedy } from "../remedies.ts";
import { breakDetach, expectHandsOff, expectMoved, expectWait, hang, watchedPair } from "../steps.ts";
import { policy, type Scenario } from "./waiting-pods.ts";

const NODE_ID = "csi.alpha.kubernetes.io/node-id";
/** On KubeVirt a VM that was never seen running is down only after this long. */
const BRIDGE = { policy, provider: { absenceGrace: "2s" } };

/** The node dies unseen, and then its CSI node id reads `id`, or nothing at all. */
async function diesWithId(scene: Scene, id: string | null, nodeGoes: boolean) {
  const pair = await scene.pair();
  const { node, app } = pair;
  const { admin } = scene.lab.plane;
  breakDetach(scene, app.volume);
  scene.attacher.unreconciled.add(app.volume.handle);
  await hang(node);
  await node.kill();
  const { name } = scene.attachment(app.volume, node).metadata;
  await admin.patch(ATTACHMENTS, { name }, { metadata: { annotations: { [NODE_ID]: id } } });
  await admin.patch(CSI_NODES, { name: node.name }, { spec: { drivers: [] } });
  if (nodeGoes) await node.deleteObject();
  else
    await admin.patch(CSI_NODES, { name: node.name }, { spec: { drivers: [{ name: app.volume.driver, nodeID: id }] } });
  return pair;
}

const expectEvidence = (node: LabNode, ...facts: string[]) =>
  eventually(() => expect(node.record?.verdict?.evidence).toEqual(expect.arrayContaining(facts)));

export function deadNodeScenarios(scenario: Scenario): void {
  scenario("G5 a finalizer keeps an evicted pod", async (scene) => {
    const pair = await watchedPair(scene, {}, policy);
    const { namespace, name } = pair.app.pods[0].metadata;
    await scene.lab.plane.admin.patch(PODS, { namespace, name }, { metadata: { finalizers: ["example.com/backup"] } });

    await pair.node.kill();

    await eventually(() => expect(pair.node.record?.wait?.message).toContain("example.com/backup"));
    await pasteRemedy(scene, pair.node, "PodFinalizer");
    await expectMoved(scene, pair);
  });

  scenario("G6 the CSI node id names another VM, which runs", async (scene) => {
    const other = await scene.infra.createVm(scene.nextName("stranger"));
    const pair = await diesWithId(scene, other.csiNodeId, false);
    const { node } = pair;
    const bridge = await scene.startBridge(BRIDGE);
    await expectEvidence(
      node,
      `The providerID ${node.vm.providerId} names VM ${node.vm.name}.`,
      `The CSI node id ${other.csiNodeId} names VM ${other.name}.`,
    );

    await pasteRemedy(scene, node, "kubevirt,vsphere:AmbiguousVm", { bridge });

    await expectMoved(scene, pair);
    expect((await scene.infra.bridgeWrites()).filter(({ vm }) => vm === other.name)).toEqual([]);
  });

  for (const [what, fitsNone] of [
    ["a CSI node id that fits no VM", true],
    ["no CSI node id", false],
  ] as const) {
    scenario(`G6 the Node has gone, its attachment has ${what}, and a stopped VM holds the disk`, async (scene) => {
      const nobody = scene.infra.type === "vsphere" ? randomUUID() : "tenant/nobody";
      const pair = await diesWithId(scene, fitsNone ? nobody : null, true);
      const { node, spare } = pair;
      const bridge = await scene.installBridge(BRIDGE);
      const recover = (...flags: string[]) => bridge.cli("recover", node.name, "-o", "json", ...flags);
      const [dryRun, refused] = [recover("--dry-run"), recover("--vm", spare.vm.name, "--yes")];
      const [{ report }, wrong] = (await Promise.all([dryRun, refused])).map(({ stdout }) => JSON.parse(stdout));
      expect(report.vm.evidence).toContain(`VM ${node.vm.name} holds its volume.`);
      expect(wrong).toMatchObject({ outcome: "Refused", reason: "VmNotNameable", remedy: report.next.remedy });
      await expectHandsOff(scene, 0);

      await pasteRefusal(scene, "VmNotNameable", refused, { bridge });

      await eventually(async () => expect([node.attachments, await node.disks()]).toEqual([[], []]));
      expect(node.record?.vm).toMatchObject({ name: node.vm.name, named: true });
    });
  }
}

/** For a lab that loses hosts anyway: on KubeVirt a silent host puts every VM that was never seen running in doubt. */
export function unknownVmScenarios(scenario: Scenario): void {
  scenario("G7 a VM in an unknown state has each of its volumes listed once", async (scene) => {
    const host = scene.nextName("host");
    const [bridge, { node, app }] = await Promise.all([scene.useSharedBridge(), watchedPair(scene, { host })]);
    await hang(node);
    await scene.infra.loseHost(host, "live");
    await expectWait(node, "unknown", "HostUnreachable");

    const { stdout } = await bridge.cli("explain", node.name, "--no-wait", "-o", "json");

    expect(JSON.parse(stdout).volumes).toMatchObject([{ persistentVolume: app.volume.name, place: "unreadable" }]);
    await scene.infra.restoreHost(host);
  });
}
