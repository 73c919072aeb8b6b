import { expect } from "vitest";
import { userOf } from "../../lab/control-plane.ts";
import { eventually, type LabNode, type Scene, throughout } from "../../lab/index.ts";
import type { KubeVirtInfra } from "../../lab/kubevirt/index.ts";
import type { Child } from "../../lab/process.ts";
import { letPass, pasteRemedy } from "../remedies.ts";
import { expectBack, expectMoved, expectWait } from "../steps.ts";
import { audits, exits, expectEvents, ownPair, type Scenario } from "./tools.ts";

async function powerCalls(scene: Scene, node: LabNode): Promise<string[]> {
  const writes = await scene.infra.bridgeWrites();
  return writes
    .filter(({ vm, action }) => vm === node.vm.name && action.startsWith("power"))
    .map(({ action }) => action);
}

async function onDeadHost(scene: Scene) {
  const host = scene.nextName("host");
  const [bridge, node, spare] = await Promise.all([scene.startBridge(), scene.addNode({ host }), scene.addNode()]);
  const app = await scene.run("StatefulSet", { on: node });
  await scene.confirmed();
  await scene.infra.loseHost(host, "die");
  await expectWait(node, "unknown", /./);
  return { host, bridge, node, spare, app };
}

/** A wait before the taint says nothing of the disk. */
const heldAfterTaint = ({ stderr }: Child): boolean => /tainted the node.*Waiting \(/s.test(stderr);

export function fencingScenarios(scenario: Scenario): void {
  scenario("C1 powerOffAfter fences a silent worker and restarts it, but never a special node", async (scene) => {
    const kubevirt = scene.infra.type === "kubevirt" ? (scene.infra as KubeVirtInfra) : undefined;
    const [pair, controlPlane, cordoned, own] = await Promise.all([
      scene.pair(),
      scene.addNode({ labels: { "node-role.kubernetes.io/control-plane": "" } }),
      scene.addNode(),
      scene.addNode(),
    ]);
    const { node, spare } = pair;
    const special = [controlPlane, cordoned, own];
    await cordoned.patch({ spec: { unschedulable: true } });
    for (const each of special) await each.addTaint({ key: "lab/special", effect: "NoSchedule" });
    const bridge = await scene.installBridge({ policy: { powerOffAfter: "15s", maxUnhealthy: "100%" } });
    const controller = bridge.spawn(["run"], { env: { NODE_NAME: own.name } });
    await scene.confirmed();

    for (const each of [node, ...special]) each.kubelet.stop();

    await pair.app.runsOn(spare, 150_000);
    await eventually(async () => expect(await powerCalls(scene, node)).toEqual(["powerOff", "powerOn"]));
    await expectEvents(scene, node.name, "PowerOffRequested", "VmRestarted");
    node.kubelet.start();
    await expectBack(node);
    expect(await node.disks()).toEqual([]);
    expect(controller.stdout).toContain('"action":"powerOff"');
    if (kubevirt) expect(kubevirt.world.vms.get(node.vm.name).spec.runStrategy).toBe("Always");
    for (const each of special) {
      await expectWait(each, "running", "NeverPoweredOff");
      expect(await powerCalls(scene, each)).toEqual([]);
    }
  });

  scenario("C1 --power-off fences on request, and leaveOff leaves the VM off", async (scene) => {
    const { bridge, pair, node, spare } = await ownPair(scene, { policy: { afterPowerOff: "leaveOff" } });
    node.kubelet.stop();

    const [running, alive] = await Promise.all([
      exits(3, bridge.cli("recover", node.name, "--yes")),
      exits(3, bridge.cli("recover", spare.name, "--power-off", "--yes")),
    ]);
    expect(running.text).toContain(`nodebridge recover ${node.name} --power-off`);
    expect(alive.text).toContain("KubeletAlive");
    expect(await scene.forced()).toEqual([]);

    await pasteRemedy(scene, node, "loop:VmRunning", { bridge });
    await expectMoved(scene, pair);
    await throughout(3000, () => node.record?.verdict?.state === "stopped");
    expect(await powerCalls(scene, node)).toEqual(["powerOff"]);
    expect(audits(bridge).find(({ action }) => action === "powerOff")).toMatchObject({
      caller: userOf(bridge.account),
    });
  });

  scenario("C4 confirmFenced stands in for a host that is out of reach", async (scene) => {
    const { host, bridge, node, spare, app } = await onDeadHost(scene);

    const [plain, misnamed] = await Promise.all([
      exits(3, bridge.cli("recover", node.name, "--yes")),
      exits(3, bridge.cli("recover", node.name, "--confirm-fenced", spare.vm.name, "--yes")),
    ]);
    expect(plain.text).toContain("unknown");
    expect(misnamed.text).toContain("OtherVmNamed");
    expect(await scene.forced()).toEqual([]);

    const command = bridge.spawn(["recover", node.name, "--confirm-fenced", node.record!.vm!.name, "--yes"]);
    await eventually(() => node.outOfService.length > 0);
    const word = `${userOf(bridge.account)} has confirmed that VM ${node.record!.vm!.name} is off.`;
    expect(node.record?.recoveries?.[0]?.evidence).toContain(word);
    // The disk is not free until the infrastructure says so.
    await eventually(() => heldAfterTaint(command));
    expect(node.attachments).toHaveLength(1);

    // Each provider's own remedy.
    await (scene.infra.type === "kubevirt"
      ? (scene.infra as KubeVirtInfra).taintHost(host)
      : scene.infra.restoreHost(host));
    await exits(0, command);
    await expectMoved(scene, { node, spare, app });
    // A lost host would hold up other scenarios' proofs by absence.
    await scene.infra.restoreHost(host);
  });

  scenario(
    "C4 a host that turns Ready in a new boot holds the confirmFenced request until its report on the launcher",
    async (scene) => {
      const { host, bridge, node, spare, app } = await onDeadHost(scene);
      const command = bridge.spawn(["recover", node.name, "--confirm-fenced", node.record!.vm!.name, "--yes"]);
      await eventually(() => heldAfterTaint(command));

      await (scene.infra as KubeVirtInfra).announceHost(host);
      await letPass(node, "HostRebooted", async () => {
        await throughout(2000, () => node.attachments.length === 1 && node.outOfService.length > 0);
        await scene.infra.restoreHost(host);
      });
      await exits(0, command);
      await expectMoved(scene, { node, spare, app });
    },
    { only: "kubevirt" },
  );
}
