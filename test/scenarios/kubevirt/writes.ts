/** The calls to virt-api, the rights that they need, and what `check` can tell of them beforehand. */
import { expect } from "vitest";
import { type Bridge, eventually, type LabNode } from "../../lab/index.ts";
import { entryOf } from "../../lab/kubevirt/attachment-pods.ts";
import { NOT_ACCEPTABLE } from "../../lab/kubevirt/virt-api.ts";
import { followRemedy } from "../remedies.ts";
import { breakDetach, expectFinding, expectLifted, expectMoved } from "../steps.ts";
import { cast, EAGER, findingOf, hang, type KubeVirtScene, type Scenario, writesTo } from "./cast.ts";

async function plugOrphan(scene: KubeVirtScene, node: LabNode): Promise<string> {
  // The PV comes last, or the bridge might step in before the attach has ended.
  const disk = await scene.infra.createDisk(scene.nextName("orphan"));
  await scene.infra.publish(disk.handle, node.vm.csiNodeId);
  return (await scene.addVolume({ disk })).handle;
}

/** What `check` says of the provider, a line each. What it says of nodes depends on the other scenes. */
async function check(bridge: Bridge): Promise<{ code: unknown; text: string }> {
  const { code, stdout } = await bridge.cli("check", "-o", "json");
  const checks = JSON.parse(stdout).checks.filter(({ area }: any) => area.startsWith("provider"));
  const lines = checks.map(
    ({ status, subject, message, remedy }: any) => `${status} ${subject}: ${message} ${remedy ?? ""}`,
  );
  return { code, text: lines.join("\n") };
}

export function writeScenarios(scenario: Scenario): void {
  for (const [title, runStrategy, failsProbe] of [
    ["D1 a hung guest is stopped and started through virt-api", "Manual", false],
    ["D5 a hung guest that fails its readiness probe is powered off", "Always", true],
  ] as const) {
    scenario(title, async (scene) => {
      const pair = await cast(scene, { runStrategy }, { policy: EAGER });
      const { node, spare, app, vm } = pair;
      if (failsProbe) await scene.infra.failProbe(vm);

      await hang(node);

      await app.runsOn(spare);
      await eventually(async () => expect(await writesTo(scene, pair)).toEqual(["powerOff", "detach", "powerOn"]));
      await expectLifted(node);
      expect(await node.disks()).toEqual([]);
      expect(scene.infra.world.vms.get(vm).spec.runStrategy).toBe(runStrategy);
    });
  }

  scenario("D1 an orphan leaves the spec and the guest under legacy hot-plug", async (scene) => {
    // Not EAGER's bridge: a real cluster has one kind of hot-plug, and a bridge remembers which it has met.
    const { node, app, vm } = await cast(scene, { hotplug: "legacy" }, { policy: { ...EAGER, stuckAfter: "2s" } });

    const orphan = await plugOrphan(scene, node);

    await eventually(() => entryOf(scene.infra.world.vmis.get(vm), orphan) === undefined);
    expect(await node.disks()).toEqual([app.volume.handle]);
    expect(app.runningOn).toEqual([node.name]);
  });

  scenario("D11 a removed disk stays in a running instance's volumeStatus", async (scene) => {
    const { infra } = scene;
    const { node, app, vm } = await cast(scene, {}, { policy: EAGER });
    infra.hold(vm, "unplug");

    const orphan = await plugOrphan(scene, node);

    await expectFinding(node, "UnplugPending");
    const named = () => entryOf(infra.world.vmis.get(vm), orphan).hotplugVolume.attachPodName;
    await eventually(() => expect(findingOf(node, "UnplugPending")?.message).toContain(named()));
    expect(findingOf(node, "UnplugPending")?.remedy).toContain(`virtctl restart -n ${infra.namespace} ${vm}`);
    await followRemedy(node, "UnplugPending", () => infra.restartVm(vm));
    await app.runsOn(node);
    await eventually(() => expect([node.record?.findings ?? [], node.taints]).toEqual([[], []]));
    expect(await node.disks()).toEqual([app.volume.handle]);
  });

  for (const hotplug of ["legacy", "declarative"] as const) {
    scenario(`D7 an account that may not patch VMs detaches with removevolume: ${hotplug}`, async (scene) => {
      const pair = await cast(scene, { runStrategy: "RerunOnFailure", hotplug }, { account: "no-patch" });
      breakDetach(scene, pair.app.volume);

      await scene.infra.shutDown(pair.vm);

      await expectMoved(scene, pair);
    });
  }

  scenario("check tries each write without changing anything, and fails on a 406", async (scene) => {
    const { infra } = scene;
    const node = await scene.addNode({ infra: infra.variant({ labels: { cluster: scene.name } }) });
    const proxy = await scene.proxy(infra.upstream);
    const provider = { vmSelector: `cluster=${scene.name}` };
    const bridge = await scene.installBridge({ infraVia: proxy, provider, policy: EAGER });
    const objects = () => Promise.all([infra.world.vms.read(node.vm.name), infra.world.vmis.read(node.vm.name)]);
    const before = await objects();

    const passed = await check(bridge);

    expect(passed.text).not.toMatch(/^failed/m);
    expect(passed.text).toMatch(/^ok right to power off: Granted\. Tried/m);
    const tried = proxy.calls
      .filter(({ isWrite }) => isWrite)
      .map(
        ({ method, path, status }) =>
          `${status} ${method} ${path
            .split("/")
            .slice(6)
            .join("/")
            .replace(/nodebridge-check-\w+/, "NONE")}`,
      );
    expect(tried.toSorted()).toEqual([
      `200 PATCH virtualmachines/${node.vm.name}?dryRun=All`,
      "404 DELETE virtualmachineinstances/NONE",
      "404 PUT virtualmachineinstances/NONE/removevolume",
      "404 PUT virtualmachines/NONE/start",
      "404 PUT virtualmachines/NONE/stop",
    ]);
    expect(await objects()).toEqual(before);

    proxy.fail({ status: 406, body: NOT_ACCEPTABLE }, /subresources\.kubevirt\.io/);
    expect(await check(bridge)).toEqual({ code: 1, text: expect.stringMatching(/^failed right to power off.*406/m) });
  });

  scenario("check in observe mode only asks RBAC, says so, and says what recovery would need", async (scene) => {
    const proxy = await scene.proxy(scene.infra.upstream);
    const checkAs = async (readOnly: boolean) => {
      const provider = await scene.infra.providerConfig({ via: proxy, readOnly });
      const bridge = await scene.installBridge({ provider, config: { mode: "observe" } });
      return (await check(bridge)).text;
    };
    await scene.addNode();

    expect(await checkAs(false)).toMatch(/^ok right to detach: Granted by RBAC; not tried/m);
    const lacking = await checkAs(true);

    expect(lacking).toMatch(/^warning right to detach.*with mode: recover, a stopped VM keeps its disks/m);
    expect(lacking).toContain('resources: ["virtualmachines"], verbs: ["patch"]');
    expect(proxy.calls.filter(({ isWrite }) => isWrite)).toEqual([]);
  });
}
