/** Trying `watch-hosts` out, and looking at it. */
import { expect } from "vitest";
import { eventually, throughout } from "../../lab/index.ts";
import { Rack } from "../../lab/rack.ts";
import type { Scenario } from "../kubevirt/cast.ts";
import { exits, jsonOf } from "../operator/tools.ts";
import { expectFenced, soon, stepsOn } from "./steps.ts";

export function operatorScenarios(scenario: Scenario): void {
  scenario("observe mode and --dry-run say what they would do, and force nothing", async (scene) => {
    const rack = new Rack(scene);
    const [off, hung] = await Promise.all([rack.addHost(), rack.addHost()]);
    const config = { forceOffAfter: "1s", maxUnhealthy: "100%" };
    const [observer, dryRun] = await Promise.all([
      rack.startWatcher({ config: { ...config, mode: "observe" } }),
      rack.startWatcher({ config, args: ["--dry-run"] }),
      scene.infra.createVm(scene.nextName("vm"), { host: off.name }),
    ]);

    await Promise.all([soon("powerOff", off), soon("hang", hung).then(() => hung.markNotReady())]);

    for (const watcher of [observer, dryRun]) {
      const skipped = () => [off, hung].map((host) => stepsOn(watcher, host, "skipped"));
      await eventually(() => expect(skipped()).toEqual([["fence"], ["forceOff"]]));
    }
    await throughout(3000, () => expect(observer.writes().filter(({ resource }) => resource !== "events")).toEqual([]));
    expect(scene.infra.plane.writesBy(dryRun.account)).toEqual([]);
    expect([hung.power, off.pods.length]).toEqual(["on", 1]);
  });

  scenario("check and status say of each host whether its death could be proven", async (scene) => {
    const rack = new Rack(scene);
    const [guarded, bare] = [await rack.addHost(), await rack.addHost("none")];
    const watcher = await rack.startWatcher({ config: { forceOffAfter: "1m" } });
    const { sessions } = rack.bmcOf(guarded).model;
    const held = sessions.size;

    const { checks } = await jsonOf(0, watcher.cli("check", "-o", "json"));
    expect(checks.filter(({ status }: any) => status !== "ok")).toMatchObject([
      { subject: "forceOffAfter", status: "warning" },
      { subject: bare.name, status: "warning", message: expect.stringContaining("could not be proven") },
    ]);
    const proven = { subject: guarded.name, message: "Its death could be proven by Redfish." };
    expect(checks).toContainEqual(expect.objectContaining(proven));
    expect(sessions.size).toBe(held);

    await soon("powerOff", guarded);
    await expectFenced(guarded);
    const [report, table] = await Promise.all([
      jsonOf(0, watcher.cli("status", "-o", "json")),
      exits(0, watcher.cli("status")),
    ]);
    expect(report.hosts).toMatchObject([
      { host: guarded.name, ready: false, provable: true, fence: { by: "Redfish" } },
      { host: bare.name, ready: true, provable: false },
    ]);
    expect(table.stdout).toMatch(new RegExp(`${guarded.name} +Fenced +yes`));
  });
}
