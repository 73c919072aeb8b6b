/** H7: no BMC can speak for the host, so a person does. */
import { expect } from "vitest";
import { nodebridge } from "../../lab/bridge.ts";
import { eventually, type Scene } from "../../lab/index.ts";
import type { KubeVirtInfra, Variant } from "../../lab/kubevirt/index.ts";
import { Rack } from "../../lab/rack.ts";
import { expectWait } from "../steps.ts";
import { exits, jsonOf, type Scenario } from "./tools.ts";

/** Two nodes on one host, each with a StatefulSet. */
async function onOneHost(scene: Scene, host: string, variant?: Partial<Variant>) {
  const infra = variant && (scene.infra as KubeVirtInfra).variant(variant);
  const nodes = await Promise.all([scene.addNode({ host }), scene.addNode({ host, infra })]);
  const spare = await scene.addNode();
  const apps = await Promise.all(nodes.map((on) => scene.run("StatefulSet", { on })));
  // A replacement must not land on the other dead node, which is Ready for a while yet.
  for (const node of nodes) await node.patch({ spec: { unschedulable: true } });
  // By then a VM may be running again elsewhere, without its disk.
  const moved = async () => {
    for (const [at, app] of apps.entries()) {
      await app.runsOn(spare, 240_000);
      await eventually(() => expect(nodes[at]!.record?.recoveries?.[0]?.outcome).toBe("Recovered"));
      await eventually(async () => expect([nodes[at]!.attachments, await nodes[at]!.disks()]).toEqual([[], []]));
    }
  };
  return { nodes, apps, spare, moved };
}

/** A KubeVirt host with no BMC, and an account with the rights of `watch-hosts`, which the hidden truth judges. */
async function kubevirtHost(scene: Scene, variant: Partial<Variant>) {
  const rack = new Rack(scene as Scene<KubeVirtInfra>);
  const host = await rack.addHost("none");
  const [admin, guests] = await Promise.all([rack.installWatcher(), onOneHost(scene, host.name, variant)]);
  const inInfra = (...args: string[]) => nodebridge(["fence", host.name, ...args, "--kubeconfig", admin.kubeconfig]);
  const die = async () => {
    await host.shortenLease();
    await host.powerOff();
  };
  return { host, admin, inInfra, die, ...guests };
}

export function kubevirtFenceScenarios(scenario: Scenario): void {
  scenario(
    "H7 one fence moves the pods of all of a host's VMs, with no controller, and is lifted by hand",
    async (scene) => {
      const { host, inInfra, die, nodes, apps, moved } = await kubevirtHost(scene, { hotplug: "legacy" });
      const { adminKubeconfig } = (scene.infra as KubeVirtInfra).plane;
      const bridge = await scene.installBridge({ provider: { kubeconfig: adminKubeconfig } });
      const alive = await Promise.all([exits(3, bridge.cli("fence", host.name, "--yes")), exits(3, inInfra("--yes"))]);
      for (const { text } of alive) expect(text).toMatch(/is (still )?heard/);
      const mistaken = await exits(1, bridge.cli("fence", nodes[0].name, "--yes"));
      expect(mistaken.text).toContain(`Did you mean ${host.name}?`);

      await die();

      const [plan, unasked] = await Promise.all([
        exits(0, bridge.cli("fence", host.name, "--dry-run")),
        exits(2, inInfra()),
      ]);
      for (const name of [...nodes.map((node) => node.name), apps[0]!.pods[0].metadata.name])
        expect(plan.stdout).toContain(name);
      expect(unasked.text).toContain("Pass --yes");
      expect([host.fenced, await scene.forced()]).toEqual([undefined, []]);

      const done = await exits(0, bridge.cli("fence", host.name, "--yes", "--reason", "PDU tripped"));
      expect(done.stdout).toContain(`nodebridge fence ${host.name} --lift`);
      expect(host.pods).toEqual([]);
      await moved();
      expect(JSON.parse(host.object.metadata.annotations["nodebridge.io/fence-record"]).reason).toBe("PDU tripped");

      await host.start();
      await exits(0, inInfra("--lift"));
      await eventually(() => expect([host.fenced, host.outOfService]).toEqual([undefined, []]));
    },
  );

  scenario(
    "H7 a tenant's fence stops at the infra cluster's steps, and its administrator's finishes",
    async (scene) => {
      const { host, inInfra, die, nodes, moved } = await kubevirtHost(scene, { runStrategy: "Manual" });
      const bridge = await scene.startBridge();
      await scene.confirmed();
      await die();
      await host.markNotReady();

      const result = await jsonOf(1, bridge.cli("fence", host.name, "--yes", "-o", "json"));
      expect(result).toMatchObject({ outcome: "Stopped", reason: "InstanceLingers", steps: [] });
      expect(result.left[0]).toContain(`\`nodebridge fence ${host.name} --kubeconfig "$INFRA_KUBECONFIG"\``);
      for (const node of nodes) expect([node.outOfService.length, node.attachments.length]).toEqual([1, 1]);

      const { stdout } = await exits(0, inInfra("--yes"));
      for (const node of nodes) expect(stdout).toContain(node.vm.name);
      await moved();
      await host.start();
    },
  );

  scenario("H7 a host that boots under a person's fence keeps its pods, and the word is taken back", async (scene) => {
    const { host, inInfra, die } = await kubevirtHost(scene, {});
    await die();
    const pods = host.pods.map(({ metadata }) => metadata.uid);

    // No bridge takes the disks out, so the command waits for a tenant.
    const command = inInfra("--yes");
    await eventually(() => host.outOfService.length > 0);
    await host.announce();

    expect((await exits(3, command)).stdout).toContain("booted again");
    await eventually(() => expect([host.fenced, host.outOfService]).toEqual([undefined, []]));
    expect(host.pods.map(({ metadata }) => metadata.uid)).toEqual(pods);
    await host.start();
  });
}

export function vsphereFenceScenarios(scenario: Scenario): void {
  scenario(
    "H7 fence on an ESXi taints and evicts, then stops at once with the commands that are left",
    async (scene) => {
      const host = scene.nextName("host");
      // A wait for the disks would outlast the command's time-out.
      const started = scene.startBridge({ policy: { stuckAfter: "10m" } });
      const [bridge, { nodes, moved }] = await Promise.all([started, onOneHost(scene, host)]);
      await scene.confirmed();
      await scene.infra.loseHost(host, "die");
      for (const node of nodes) await expectWait(node, "unknown", "HostUnreachable");

      const { stdout } = await exits(1, bridge.cli("fence", host, "--yes"));

      expect(stdout.match(/govc vm.unregister/g)).toHaveLength(2);
      for (const { record } of nodes) {
        expect(record?.recoveries?.[0]?.steps).toMatchObject({
          tainted: expect.anything(),
          evicted: expect.anything(),
        });
      }
      for (const node of nodes) await (scene.infra as any).unregisterVm(node.vm.name);
      await moved();
      await scene.infra.restoreHost(host);
    },
    { only: "vsphere" },
  );
}
