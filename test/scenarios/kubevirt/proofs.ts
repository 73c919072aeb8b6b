/** What KubeVirt shows of a live or a dead guest is not always what it seems. */
import { expect } from "vitest";
import { eventually } from "../../lab/index.ts";
import { MIGRATION } from "../../lab/kubevirt/objects.ts";
import { eventsOn } from "../operator/tools.ts";
import { pasteRemedy } from "../remedies.ts";
import { expectHandsOff, expectLifted, expectMoved, expectWait } from "../steps.ts";
import { cast, findingOf, type Scenario, silence } from "./cast.ts";

export function proofScenarios(scenario: Scenario): void {
  scenario("D4 with no sight of hosts, a migration is cancelled, and later the VM stops", async (scene) => {
    const pair = await cast(scene, {}, { account: "namespace" });
    const cancel = await scene.infra.migrateInVain(pair.vm);
    await cancel();

    await scene.infra.stopVm(pair.vm);

    await expectMoved(scene, pair);
  });

  scenario("D4 with no sight of hosts, a boot begins with a temporary pod, and later the VM stops", async (scene) => {
    const pair = await cast(scene, {}, { account: "namespace" });
    scene.infra.unprovision(pair.vm);
    await scene.infra.restartVm(pair.vm);
    await pair.app.runsOn(pair.node);

    await scene.infra.stopVm(pair.vm);

    await expectMoved(scene, pair);
  });

  scenario("D8 a fenced host has begun a migration", async (scene) => {
    const { infra } = scene;
    const pair = await cast(scene, { evictionStrategy: "LiveMigrate" });
    const { node, host, vm } = pair;
    await silence(node);
    await infra.loseHost(host, "die");
    infra.makeRoom(vm);
    await infra.drainHost(host);
    await infra.world.settled(vm, () => infra.world.vmis.get(vm).status.migrationState);
    const target = infra.world.launchers(vm).find(({ metadata }) => metadata.labels[MIGRATION]);
    infra.leaveNoRoom(vm);

    await infra.declareFenced(host);

    await eventually(() => expect(node.record?.wait?.message).toContain(target.metadata.name));
    await expectWait(node, "unknown", "MigrationTargetRemains");
    await expectHandsOff(scene, 0);
    await pasteRemedy(scene, node, "MigrationTargetRemains");
    await expectMoved(scene, pair);
  });

  scenario("D9 one word clears for good a boot on a host whose Node was deleted unfenced", async (scene) => {
    const { infra } = scene;
    const pair = await cast(scene);
    const { node, host, vm, app, bridge } = pair;
    await infra.loseHost(host, "die");
    await infra.taintHost(host);
    await node.start();
    await infra.deleteHost(host);
    await app.runsOn(node);

    await silence(node);
    await infra.stopVm(vm);
    await expectWait(node, "unknown", "HostUnreachable");
    await pasteRemedy(scene, node, "kubevirt:HostUnreachable", { bridge });
    await expectMoved(scene, pair);
    await node.start();
    await expectLifted(node);

    await silence(node);
    await infra.stopVm(vm);

    await eventually(() => expect(node.record).toMatchObject({ phase: "Recovered", verdict: { state: "stopped" } }));
  });

  scenario("R10 a fence on a healthy host is taken off, before and after the host is heard from", async (scene) => {
    const { infra } = scene;
    const host = scene.nextName("host");
    const [node] = await Promise.all([scene.addNode({ host }), scene.useSharedBridge()]);
    // Other scenarios make every host send heartbeats.
    infra.world.cutOff.add(host);
    await infra.declareFenced(host);
    await pasteRemedy(scene, node, "FencedHostIsReady");

    infra.world.cutOff.delete(host);
    await infra.declareFenced(host);
    await eventually(() => infra.heartbeats().then(() => findingOf(node, "FenceLapsed") !== undefined), {
      intervalMs: 1000,
    });
    await pasteRemedy(scene, node, "FenceLapsed");
  });

  scenario("D10 an ordinary stop, boot and scale-down raise no Warning", async (scene) => {
    const { infra } = scene;
    const [node] = await Promise.all([scene.addNode(), scene.useSharedBridge()]);
    const { name: vm } = node.vm;
    await scene.confirmed();
    // The bridge sees each passing state with the kubelet silent, as it does where they last for seconds.
    const seen = (state: string, reason: string) =>
      eventually(() => expect(node.record).toMatchObject({ verdict: { state, reason }, wait: {} }));
    const stopSlowly = async (begin: () => Promise<unknown>) => {
      const [shutDown, exit] = [infra.hold(vm, "shutdown"), infra.hold(vm, "exit")];
      const ended = begin();
      await eventually(() => node.record?.verdict?.reason === "VmStopping");
      await silence(node);
      await seen("running", "VmStopping");
      shutDown();
      await seen("unknown", "LauncherNotTerminated");
      exit();
      await ended;
      await eventually(() => node.record?.phase === "Recovered");
    };

    await stopSlowly(() => infra.stopVm(vm));
    const pull = infra.hold(vm, "pull");
    const started = node.start();
    await seen("running", "VmStarting");
    pull();
    await started;
    await expectLifted(node);
    await stopSlowly(() => infra.deleteVm(vm));
    await node.deleteObject();

    const events = await eventually(async () => {
      const all = await eventsOn(scene, node.name);
      expect(all.filter(({ reason }) => reason === "RecoveryStarted")).not.toEqual([]);
      return all;
    });
    expect(events.filter(({ type }) => type === "Warning").map(({ message }) => message)).toEqual([]);
  });

  scenario("D11 an instance runs on after its VM was deleted", async (scene) => {
    const pair = await cast(scene);
    await scene.infra.orphanInstance(pair.vm);

    await silence(pair.node);

    await expectWait(pair.node, "running", "InstanceWithoutVm");
    await expectHandsOff(scene, 0);
    await pasteRemedy(scene, pair.node, "InstanceWithoutVm");
    await expectMoved(scene, pair);
  });
}
