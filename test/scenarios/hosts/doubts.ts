/** A source of proof that can't be relied on. */
import { expect } from "vitest";
import { render } from "../../deploy/chart.ts";
import { Account } from "../../lab/bmc/model.ts";
import { type Bridge, eventually, sleep, throughout } from "../../lab/index.ts";
import type { LabHost } from "../../lab/kubevirt/host.ts";
import { definition } from "../../lab/kubevirt/install.ts";
import { Rack } from "../../lab/rack.ts";
import type { KubeVirtScene, Scenario } from "../kubevirt/cast.ts";
import { jsonOf } from "../operator/tools.ts";
import { eventsOn, expectFenced, expectRecovered, expectSilent, forced, soon, watchedGuest } from "./steps.ts";

const GROUP = "fence-agents-remediation.medik8s.io";
const REMEDIATIONS = { apiVersion: `${GROUP}/v1alpha1`, plural: "fenceagentsremediations" };
const INLINE_PASSWORD = "inline-ipmi-password";
/** The API server dates objects in whole seconds. */
const NEXT_SECOND_MS = 1100;

/** All that the watcher has said or stored, where a tenant or a log's reader could see it. */
async function publishedBy(scene: KubeVirtScene, watcher: Bridge, hosts: LabHost[]): Promise<string> {
  const events = await Promise.all(hosts.map((host) => eventsOn(scene, host)));
  return JSON.stringify([watcher.output, await watcher.probe("/metrics"), events, hosts.map(({ object }) => object)]);
}

/** Makes a FenceAgentsRemediation as Node Health Check does. The result reports its agent's success. */
async function remediate({ infra, name: namespace }: KubeVirtScene, host: LabHost, agent: string) {
  const metadata = { generateName: `${host.name}-`, annotations: { "remediation.medik8s.io/node-name": host.name } };
  const spec = { agent, sharedparameters: { "--password": INLINE_PASSWORD } };
  const object = { apiVersion: REMEDIATIONS.apiVersion, kind: "FenceAgentsRemediation", metadata, spec };
  const { name } = (await infra.admin.create<any>(REMEDIATIONS, { namespace }, object)).metadata;
  const conditions = [{ type: "FenceAgentActionSucceeded", status: "True", reason: "FenceAgentSucceeded" }];
  return () => infra.admin.patch(REMEDIATIONS, { namespace, name, subresource: "status" }, { status: { conditions } });
}

/** Under the roles that the chart makes for this config. */
async function watchRemediations(scene: KubeVirtScene, rack: Rack): Promise<Bridge> {
  const config = { fenceAgentsRemediation: { namespace: scene.name, agents: ["fence_ipmilan"] } };
  const watcher = await rack.installWatcher({ config });
  const values = { fullnameOverride: watcher.lease, config };
  const items = [
    definition(GROUP, "v1alpha1", "FenceAgentsRemediation", true),
    { apiVersion: "v1", kind: "Namespace", metadata: { name: scene.name } },
    ...(await render("watch-hosts", values)).filter(({ kind }) => kind.includes("Role")),
  ];
  await scene.infra.plane.apply(JSON.stringify({ apiVersion: "v1", kind: "List", items }));
  return watcher.start();
}

export function doubtScenarios(scenario: Scenario): void {
  scenario("H4 a FenceAgentsRemediation counts only for this outage, and with a listed agent", async (scene) => {
    const rack = new Rack(scene);
    const [host, stale, unlisted] = await Promise.all(Array.from({ length: 3 }, () => rack.addHost("none")));
    const [pair, watcher] = await Promise.all([watchedGuest(scene, host), watchRemediations(scene, rack)]);
    await remediate(scene, stale, "fence_ipmilan").then((succeed) => succeed());

    await Promise.all([soon("hang", host, pair.node), soon("cutOff", stale), soon("cutOff", unlisted)]);
    await sleep(NEXT_SECOND_MS);
    await remediate(scene, unlisted, "fence_dummy").then((succeed) => succeed());
    const succeed = await remediate(scene, host, "fence_ipmilan");

    await expectSilent(watcher, host, "RemediationRunning");
    expect(forced(watcher, ...rack.hosts)).toEqual([]);
    await host.powerOff();
    await succeed();
    await expectFenced(host);
    await expectRecovered(scene, host, pair);
    await expectSilent(watcher, stale, "RemediationStale");
    await expectSilent(watcher, unlisted, "AgentNotListed");
    expect(forced(watcher, stale, unlisted).filter((write) => write.includes("nodes"))).toEqual([]);
    expect(await publishedBy(scene, watcher, rack.hosts)).not.toContain(INLINE_PASSWORD);
  });

  scenario("H3 BMCs that are down, hang, refuse the login or give no clear state prove nothing", async (scene) => {
    const rack = new Rack(scene);
    const hosts = await Promise.all(Array.from({ length: 4 }, () => rack.addHost()));
    const [down, hanging, unclear, refusing] = hosts.map((host) => rack.bmcOf(host));
    const watcher = await rack.startWatcher({ config: { forceOffAfter: "1s", maxUnhealthy: "100%" } });
    const account = (refusing.model.account = Object.assign(new Account(), { password: "changed" }));
    refusing.model.sessions.clear();
    down.stop();
    hanging.fault = ({ path }) => (path.includes("/Systems/") ? "hang" : undefined);
    Object.defineProperty(unclear.model.systems[0], "power", {
      get: () => "PoweringOff",
      set() {},
      configurable: true,
    });

    const { checks } = await jsonOf(1, watcher.cli("check", "-o", "json"));
    const bmcs = checks.filter(({ subject }: any) => subject.startsWith("BMC "));
    const warning = { status: expect.stringMatching(/warning|failed/), remedy: expect.stringMatching(/\w/) };
    expect(bmcs).toMatchObject(hosts.map(() => warning));

    await Promise.all(hosts.map((host) => soon("powerOff", host).then(() => host.markNotReady())));

    const reasons = ["BmcUnreachable", "BmcTimeout", "BmcPowerUnclear", "BmcLoginRefused"];
    await Promise.all(hosts.map((host, index) => expectSilent(watcher, host, reasons[index])));
    await throughout(5000, () => expect(forced(watcher, ...hosts)).toEqual([]));
    // One try by `check`, and one by the watcher.
    expect(account.failures).toBeLessThanOrEqual(2);
    const { username, password } = rack.account;
    const published = (await publishedBy(scene, watcher, hosts)) + JSON.stringify(checks);
    for (const secret of [password, btoa(`${username}:${password}`), "stand-in-token"])
      expect(published).not.toContain(secret);
    expect(JSON.stringify(hosts.map(({ object }) => object))).not.toContain("127.0.0.1");

    Object.defineProperty(unclear.model.systems[0], "power", { value: "Off" });
    await expectFenced(hosts[2]);
    await eventually(() => expect(forced(watcher, hosts[0], hosts[1], hosts[3])).toEqual([]));
  });
}
