/** A host loses power, and its BMC says so. */
import { expect } from "vitest";
import { buildRelease } from "../../lab/bundle.ts";
import { eventually } from "../../lab/index.ts";
import type { Variant } from "../../lab/kubevirt/index.ts";
import { isUnschedulable } from "../../lab/kubevirt/objects.ts";
import { Rack } from "../../lab/rack.ts";
import type { Scenario } from "../kubevirt/cast.ts";
import { expectMoved } from "../steps.ts";
import { eventsOn, expectFenced, expectLifted, expectRecovered, gauge, guestsOn, soon, stepsOn } from "./steps.ts";
import { watchedGuest } from "./steps.ts";

const bothHotplugs = (...strategies: Variant["runStrategy"][]) =>
  strategies.flatMap((runStrategy) =>
    (["legacy", "declarative"] as const).map((hotplug) => ({ runStrategy, hotplug })),
  );
const TENANTS = { b: bothHotplugs("Always"), c: bothHotplugs("RerunOnFailure"), d: bothHotplugs("Manual", "Once") };

export function powerLossScenarios(scenario: Scenario): void {
  scenario("H1 a host with three tenants' VMs loses power", async (scene) => {
    const rack = new Rack(scene);
    const [host, neighbour] = await Promise.all([rack.addHost("sushy-tools"), rack.addHost("sushy-tools")]);
    const tenants = Object.entries(TENANTS).map(async ([letter, kinds]) => {
      const tenant = await scene.lab.scene(await scene.infra.tenant(`tenant-${letter}`), `${scene.name}-${letter}`);
      scene.defer(async () => (await tenant.end()).forEach((violation) => scene.lab.truth.complain(violation)));
      const [, pairs] = await Promise.all([tenant.startBridge(), guestsOn(tenant, host, ...kinds)]);
      await tenant.confirmed();
      return pairs.map((pair) => ({ tenant, pair }));
    });
    const [watcher, ...guests] = await Promise.all([rack.startWatcher(), ...tenants]);

    await host.powerOff();

    await expectFenced(host);
    await Promise.all(guests.flat().map(({ tenant, pair }) => expectRecovered(tenant, host, pair)));
    expect(host.pods).toEqual([]);
    expect(stepsOn(watcher, host).slice(0, 1)).toEqual(["fence"]);
    expect(stepsOn(watcher, neighbour)).toEqual([]);
    expect([await gauge(watcher, "fenced"), await gauge(watcher, "lost")]).toEqual([[host.name], []]);
    const events = await eventsOn(scene, host);
    expect(events).toContainEqual(expect.objectContaining({ reason: "HostFenced" }));
    expect(events.filter(({ type }) => type === "Warning")).toEqual([]);

    await host.start();
    await expectLifted(host);
  });

  scenario("H1 the tenant runs release 90fbe64", async (scene) => {
    const rack = new Rack(scene);
    const host = await rack.addHost();
    const [, pairs] = await Promise.all([
      buildRelease("90fbe64", scene.lab.directory).then((bundle) => scene.startBridge({ bundle })),
      guestsOn(scene, host, ...bothHotplugs("Always"), { runStrategy: "Manual" }),
      rack.startWatcher(),
    ]);
    await scene.confirmed();

    await soon("powerOff", host, ...pairs.map(({ node }) => node));

    await Promise.all(pairs.map((pair) => expectRecovered(scene, host, pair)));
  });

  scenario("H1 no pod moves to a dead neighbour whose kubelet has yet to be missed", async (scene) => {
    const rack = new Rack(scene);
    const host = await rack.addHost();
    const [[first, late]] = await Promise.all([
      guestsOn(scene, host, {}, {}),
      scene.useSharedBridge(),
      rack.startWatcher(),
    ]);
    await scene.confirmed();
    await first.spare.patch({ spec: { unschedulable: true } });
    await late.node.kubelet.heartbeat();

    await soon("powerOff", host, first.node);

    await eventually(() => late.node.outOfService.length > 0);
    await first.spare.patch({ spec: { unschedulable: null } });
    expect([...first.app.placements.values()]).not.toContain(late.node.name);
    await Promise.all([first, late].map((pair) => expectRecovered(scene, host, pair)));
  });

  scenario("H1 a dead neighbour with no disk is tainted before it starts again, and gets no pod", async (scene) => {
    const rack = new Rack(scene);
    const host = await rack.addHost();
    const [[pair]] = await Promise.all([guestsOn(scene, host, {}), scene.useSharedBridge(), rack.startWatcher()]);
    const empty = await scene.addNode({ host: host.name });
    await scene.confirmed();
    await pair.spare.patch({ spec: { unschedulable: true } });
    await empty.kubelet.heartbeat();

    await soon("powerOff", host, pair.node);

    await eventually(() => empty.outOfService.length > 0);
    await pair.spare.patch({ spec: { unschedulable: null } });
    expect([...pair.app.placements.values()]).not.toContain(empty.name);
    await expectRecovered(scene, host, pair);
  });

  scenario("H1 the next instance has no host to go to", async (scene) => {
    const rack = new Rack(scene);
    const host = await rack.addHost();
    const [pair] = await Promise.all([watchedGuest(scene, host), rack.startWatcher()]);
    const vm = pair.node.vm.name;
    scene.infra.leaveNoRoom(vm);

    await soon("powerOff", host, pair.node);

    await eventually(() => isUnschedulable(scene.infra.world.vmis.get(vm)), { timeoutMs: 150_000 });
    await expectMoved(scene, pair);
    scene.infra.makeRoom(vm);
    await expectRecovered(scene, host, pair);
  });

  scenario("H1 a VM whose tenant has no bridge starts again with its disk, after tenantTimeout", async (scene) => {
    const rack = new Rack(scene);
    const host = await rack.addHost();
    const [[{ node, app }], diskless, watcher] = await Promise.all([
      guestsOn(scene, host, {}),
      scene.infra.createVm(scene.nextName("vm"), { host: host.name }),
      rack.startWatcher({ config: { tenantTimeout: "20s" } }),
    ]);

    await soon("powerOff", host);

    await eventually(() => [node.vm, diskless].every(({ name }) => scene.infra.world.alive(name)));
    await app.runsOn(node);
    const writes = watcher.writes();
    const fencedAt = writes.find(({ body }) => body?.metadata?.annotations?.["nodebridge.io/fenced"])!.at;
    const deleted = writes.filter(({ resource }) => resource === "pods");
    expect(deleted.map(({ name }) => name!.slice(0, -6))).toEqual([
      `virt-launcher-${diskless.name}`,
      "hp-volume",
      `virt-launcher-${node.vm.name}`,
    ]);
    expect(deleted[1].at - fencedAt).toBeGreaterThanOrEqual(20_000);
    const warning = expect.objectContaining({ type: "Warning", message: expect.stringContaining(node.vm.name) });
    await eventually(async () => expect(await eventsOn(scene, host)).toContainEqual(warning));
  });

  scenario("H1 the leader dies as its fence lands, and the standby does the rest", async (scene) => {
    const rack = new Rack(scene);
    const [host, proxy] = await Promise.all([rack.addHost(), scene.proxy(scene.infra.plane)]);
    const [pair, leader] = await Promise.all([
      watchedGuest(scene, host, { hotplug: "legacy" }),
      rack.startWatcher({ apiVia: proxy }),
    ]);
    const standby = await (await rack.installWatcher({ lease: leader.lease })).start();
    const killed = proxy.after(
      ({ body, status }) => body.includes('"nodebridge.io/fenced"') && status === 200,
      () => leader.kill().then(() => {}),
    );

    await soon("powerOff", host, pair.node);

    await killed;
    await expectRecovered(scene, host, pair);
    await expectFenced(host);
    expect(stepsOn(standby, host)).toEqual(expect.arrayContaining(["taint", "deletePods"]));
    expect(stepsOn(standby, host)).not.toContain("fence");
    await host.start();
    await expectLifted(host);
  });
}
