/** KubeVirt starts a VM again by itself: soon, late, from an old spec, or with no host to go to. */
import { expect } from "vitest";
import { eventually, throughout } from "../../lab/index.ts";
import { pasteRemedy } from "../remedies.ts";
import {
  breakDetach,
  expectFinding,
  expectHandsOff,
  expectLifted,
  expectMoved,
  expectWait,
  type Pair,
} from "../steps.ts";
import { cast, findingOf, type KubeVirtScene, type Scenario, silence, writesTo } from "./cast.ts";

const IMPATIENT = { policy: { stuckAfter: "3s" } };
const PAST_STUCK_MS = 5000;

/** The hidden truth objects to two mounts. Two guests that can merely reach the disk are already wrong here. */
function forbidTwoGuests({ lab: { truth } }: KubeVirtScene, { node, spare, app }: Pair): () => void {
  let both = false;
  const look = () => (both ||= [node, spare].every(({ vm }) => truth.reaches(vm.name, app.volume.handle)));
  truth.on("disks", look);
  return () => {
    truth.off("disks", look);
    expect(both, "the disk was plugged into two guests").toBe(false);
  };
}

async function expectHeld({ node, app }: Pair): Promise<void> {
  await expectFinding(node, "StartDue");
  await throughout(PAST_STUCK_MS, () => {
    expect(node.attachments.map(({ metadata }) => metadata.deletionTimestamp)).toEqual([undefined]);
    expect([...app.placements.values()]).toEqual([node.name]);
  });
}

export function restartScenarios(scenario: Scenario): void {
  scenario("D2 a planned restart with a slow shutdown comes back in place", async (scene) => {
    const { infra } = scene;
    const { node, app, vm } = await cast(scene);
    const [shutDown, create] = [infra.hold(vm, "shutdown"), infra.hold(vm, "create")];
    await infra.restartVm(vm);
    await silence(node);
    await expectWait(node, "running", "VmRunning");

    shutDown();
    await expectWait(node, "stopped", "AwaitingRestart");
    create();

    await app.runsOn(node);
    await expectLifted(node);
    await expectHandsOff(scene, 0);
    expect([...app.placements.values()]).toEqual([node.name]);
  });

  for (const [hotplug, late] of [
    ["legacy", "create"],
    ["declarative", "cache"],
  ] as const) {
    scenario(`D2 the next instance has the disk that was patched out: ${hotplug}, late ${late}`, async (scene) => {
      const { infra } = scene;
      const pair = await cast(scene, { hotplug }, IMPATIENT);
      const { node, app, vm } = pair;
      const verify = forbidTwoGuests(scene, pair);
      const build = infra.hold(vm, late === "create" ? "create" : "start");
      await infra.shutDown(vm);
      const catchUp = late === "cache" ? infra.hold(vm, "cache") : () => {};
      node.kubelet.bootMs = Infinity;
      await eventually(async () => expect(await writesTo(scene, pair)).toEqual(["detach"]));
      await expectHeld(pair);

      build();
      await eventually(() => scene.lab.truth.reaches(vm, app.volume.handle));
      catchUp();
      await infra.world.settled(vm);
      node.kubelet.boot();

      await app.runsOn(node, 150_000);
      await expectLifted(node);
      verify();
    });
  }

  scenario("D2 a VM that gets no instance raises a finding, whose remedy frees the disk", async (scene) => {
    const pair = await cast(scene, {}, IMPATIENT);
    scene.infra.hold(pair.vm, "start");
    await pair.node.kill();
    await expectHeld(pair);

    await eventually(() => expect(findingOf(pair.node, "StartDue")?.remedy).toContain("kubectl"));
    expect(pair.node.attachments).toHaveLength(1);
    await pasteRemedy(scene, pair.node, "StartDue");

    await expectMoved(scene, pair);
  });

  scenario("D2 the disk moves once the next instance exists without it", async (scene) => {
    const pair = await cast(scene, { hotplug: "legacy" }, IMPATIENT);
    const { node, spare, app, vm } = pair;
    const verify = forbidTwoGuests(scene, pair);
    const build = scene.infra.hold(vm, "start");
    await node.kill();
    await expectHeld(pair);
    await scene.infra.world.settled(vm);

    build();
    await app.runsOn(spare);
    await node.start();

    await expectLifted(node);
    expect(await node.disks()).toEqual([]);
    verify();
  });

  for (const [runStrategy, writes] of [
    ["Always", ["detach", "deleteInstance"]],
    ["RerunOnFailure", ["detach", "deleteInstance", "powerOn"]],
  ] as const) {
    scenario(`D3 the next instance has no host to go to, under ${runStrategy}`, async (scene) => {
      const { infra } = scene;
      const pair = await cast(scene, { runStrategy, delaysMs: { backOff: 10_000 } });
      const { node, app, vm } = pair;
      const verify = forbidTwoGuests(scene, pair);
      breakDetach(scene, app.volume);

      infra.leaveNoRoom(vm);
      await (runStrategy === "Always" ? infra.evict(vm) : node.kill());

      await expectMoved(scene, pair);
      await eventually(async () => expect(await writesTo(scene, pair)).toEqual(writes));
      expect(infra.world.vms.get(vm).spec.runStrategy).toBe(runStrategy);
      infra.makeRoom(vm);
      await expectLifted(node);
      expect(await node.disks()).toEqual([]);
      verify();
    });
  }
}
