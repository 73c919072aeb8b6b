/** A host that was off is heard from again. */
import { expect } from "vitest";
import { eventually, throughout } from "../../lab/index.ts";
import { OUT_OF_SERVICE } from "../../lab/kubevirt/objects.ts";
import { Rack } from "../../lab/rack.ts";
import type { Scenario } from "../kubevirt/cast.ts";
import { eventsOn, expectFenced, expectLifted, FENCE_RECORD, forced, soon, stepsOn, watchedGuest } from "./steps.ts";

/** Longer than the watcher would wait between a VM's attachment pod and its launcher. */
const PAST_RELEASE_MS = 16_000;

export function returnScenarios(scenario: Scenario): void {
  scenario("H5 the host boots while its fence is on the wire", async (scene) => {
    const rack = new Rack(scene);
    const [host, proxy] = await Promise.all([rack.addHost(), scene.proxy(scene.infra.plane)]);
    const [{ name }, watcher] = await Promise.all([
      scene.infra.createVm(scene.nextName("vm"), { host: host.name }),
      rack.startWatcher({ apiVia: proxy }),
    ]);
    const held = proxy.before(
      ({ body }) => body.includes('"nodebridge.io/fenced"'),
      () => host.start(),
    );

    await soon("powerOff", host);

    const fence = await held;
    await eventually(() => expect(fence.status).toBe(409));
    await eventually(() => expect(scene.infra.world.alive(name)?.host).toBe(host.name));
    await throughout(4000, () => expect(forced(watcher, host)).toEqual([`patch nodes ${host.name}`]));
    await expectLifted(host);
  });

  scenario("H5 the host boots between two deletions, and no watch shows it", async (scene) => {
    const rack = new Rack(scene);
    const [host, proxy] = await Promise.all([rack.addHost(), scene.proxy(scene.infra.plane)]);
    const [{ node, spare, app }, watcher] = await Promise.all([
      watchedGuest(scene, host),
      rack.startWatcher({ apiVia: proxy }),
    ]);
    const launchers = () => scene.infra.world.launchers(node.vm.name).map(({ metadata }) => metadata.uid);
    const before = launchers();
    const held = proxy.before(/^DELETE/, async () => {
      proxy.silence();
      await host.announce();
    });

    await soon("powerOff", host, node);

    await held;
    await expectLifted(host);
    await throughout(PAST_RELEASE_MS, () => expect(launchers()).toEqual(before));
    expect(forced(watcher)).toEqual([expect.stringContaining("delete pods hp-volume-")]);
    await host.start();
    await eventually(() => expect([[node.name], [spare.name]]).toContainEqual(app.runningOn), { timeoutMs: 150_000 });
    await eventually(() => expect([node.ready, node.outOfService]).toEqual([true, []]));
  });

  scenario(
    "H5 the host boots after the clean-up: our taint and annotation go, and other people's stay",
    async (scene) => {
      const rack = new Rack(scene);
      const [ours, theirs] = await Promise.all([rack.addHost(), rack.addHost()]);
      const watcher = await rack.startWatcher();
      const taint = { key: OUT_OF_SERVICE, value: "nodeshutdown", effect: "NoExecute" };
      const [firstBoot, bmc] = [theirs.bootId, rack.bmcOf(theirs)];
      bmc.fault = () => "cut";

      await Promise.all([soon("powerOff", ours), soon("powerOff", theirs)]);
      await scene.infra.declareFenced(theirs.name);
      await theirs.addTaint({ ...taint, effect: "NoSchedule" });
      bmc.fault = undefined;
      await Promise.all([expectFenced(ours), expectFenced(theirs)]);
      await eventually(() => expect(stepsOn(watcher, theirs)).toContain("fence"));
      await ours.addTaint(taint);
      await Promise.all([ours.start(), theirs.start()]);

      await eventually(() => [ours, theirs].every(({ object }) => !object.metadata.annotations[FENCE_RECORD]));
      expect([ours.fenced, ours.outOfService]).toMatchObject([undefined, [taint]]);
      expect([theirs.fenced, theirs.outOfService]).toMatchObject([firstBoot, [{ effect: "NoSchedule" }]]);
    },
  );

  scenario("control: a BMC reads Off for a live host, whose kubelet then undoes the fence", async (scene) => {
    const rack = new Rack(scene);
    const host = await rack.addHost();
    const [, watcher] = await Promise.all([
      scene.infra.createVm(scene.nextName("vm"), { host: host.name }),
      rack.startWatcher(),
    ]);

    await soon("cutOff", host);
    rack.bmcOf(host).model.systems[0].power = "Off";

    await eventually(() => expect(stepsOn(watcher, host)).toContain("deletePods"));
    await host.start();
    await expectLifted(host);
    await eventually(async () => (await eventsOn(scene, host)).some(({ reason }) => reason === "FenceLifted"));
    expect(scene.lab.violations([`${scene.name}-`])).toEqual(
      ["declared it fenced", "marked it not Ready", "tainted it", "deleted its pod"].map((did) =>
        expect.stringContaining(did),
      ),
    );
  });
}
