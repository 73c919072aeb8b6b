/** Hosts fall silent, and their BMCs read On. */
import { expect } from "vitest";
import { eventually, throughout } from "../../lab/index.ts";
import type { LabHost } from "../../lab/kubevirt/host.ts";
import { Rack } from "../../lab/rack.ts";
import type { Scenario } from "../kubevirt/cast.ts";
import { eventsOn, expectFenced, expectRecovered, expectSilent, forced, gauge, soon, stepsOn } from "./steps.ts";
import { watchedGuest } from "./steps.ts";

const notReady = (hosts: LabHost[]) => eventually(() => hosts.every(({ ready }) => !ready), { timeoutMs: 150_000 });
const resetsOf = (rack: Rack, hosts: LabHost[]) =>
  hosts.flatMap((host) => rack.bmcOf(host).calls.filter(({ path }) => path.endsWith(".Reset")));

export function poweredScenarios(scenario: Scenario): void {
  scenario("H2 with forceOffAfter a hung host is powered off, and those that may be in use are not", async (scene) => {
    const rack = new Rack(scene);
    const [hung, ...spared] = await Promise.all([
      rack.addHost("sushy-tools"),
      rack.addHost(),
      rack.addHost(),
      rack.addHost("stand-in", { "node-role.kubernetes.io/control-plane": "" }),
    ]);
    const [noKubelet, cordoned, controlPlane] = spared;
    const config = { forceOffAfter: "5s", maxUnhealthy: "100%" };
    const [pair, watcher] = await Promise.all([watchedGuest(scene, hung), rack.startWatcher({ config })]);
    await Promise.all([cordoned.cordon(), noKubelet.shortenLease()]);

    await Promise.all([hung.hang(), noKubelet.stopKubelet(), cordoned.cutOff(), controlPlane.cutOff()]);

    await expectSilent(watcher, hung, "AwaitingForceOff");
    await noKubelet.handlerHeartbeat();
    await eventually(() => hung.power === "off", { timeoutMs: 150_000 });
    expect(hung.ready).toBe(false);
    await expectFenced(hung);
    await expectRecovered(scene, hung, pair);
    expect(stepsOn(watcher, hung).slice(0, 3)).toEqual(["forceOff", "fence", "taint"]);
    await notReady(spared);
    await expectSilent(watcher, noKubelet, "HandlerHeard");
    await expectSilent(watcher, cordoned, "HostCordoned");
    await expectSilent(watcher, controlPlane, "ControlPlaneHost");
    expect([...resetsOf(rack, spared), ...spared.flatMap((host) => stepsOn(watcher, host))]).toEqual([]);
    expect(hung.power).toBe("off");
  });

  scenario("H6 a switch fails: no host is forced off, not even the last to come back", async (scene) => {
    const rack = new Rack(scene);
    const [, ...silent] = await Promise.all(Array.from({ length: 4 }, () => rack.addHost()));
    const watcher = await rack.startWatcher({ config: { forceOffAfter: "5s" } });

    await Promise.all(silent.map((host) => host.cutOff()));

    await notReady(silent);
    for (const host of silent) await expectSilent(watcher, host, "TooManyUnhealthy");
    await throughout(4000, () => expect(forced(watcher, ...silent)).toEqual([]));
    await Promise.all(silent.slice(1).map((host) => host.start()));
    await eventually(async () => expect(await gauge(watcher, "lost")).toEqual([silent[0].name]));
    await throughout(4000, () => expect(forced(watcher, ...silent)).toEqual([]));
    expect(resetsOf(rack, rack.hosts)).toEqual([]);
  });

  scenario("H2 a host is cut off with its guest running: nothing is forced, and it is named once", async (scene) => {
    const rack = new Rack(scene);
    const [host] = await Promise.all([rack.addHost(), rack.addHost()]);
    const [{ node, app }, watcher] = await Promise.all([watchedGuest(scene, host), rack.startWatcher()]);

    node.kubelet.stop();
    await soon("cutOff", host);

    await expectSilent(watcher, host, "HostPoweredOn");
    await notReady([host]);
    await throughout(4000, () => expect(forced(watcher, host)).toEqual([]));
    expect([...(await scene.forced()), ...resetsOf(rack, [host])]).toEqual([]);
    expect(await gauge(watcher, "lost")).toEqual([host.name]);
    expect(await eventsOn(scene, host)).toMatchObject([{ type: "Warning", reason: "HostPoweredOn" }]);
    expect(app.runningOn).toEqual([node.name]);

    node.kubelet.start();
    await host.start();
    await eventually(async () => expect(await gauge(watcher, "lost")).toEqual([]));
  });
}
