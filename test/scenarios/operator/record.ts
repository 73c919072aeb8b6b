/** What is left to read afterwards, and to wait for meanwhile. */
import { expect } from "vitest";
import { eventually, type LabNode, LEASES, nodebridge, type Scene } from "../../lab/index.ts";
import { samplesOf } from "../../metrics/promtool.ts";
import { expectMoved, expectWait, hang } from "../steps.ts";
import { audits, eventsOn, exits, expectEvents, jsonOf, ownPair, type Scenario } from "./tools.ts";

/** With no config, and so with no provider's credentials. */
const history = (scene: Scene, ...args: string[]) =>
  nodebridge(["history", ...args], { env: { KUBECONFIG: scene.lab.plane.adminKubeconfig, COLUMNS: "80" } });

const kubectlWait = (scene: Scene, { name }: LabNode, condition: string, timeout = "120s") =>
  scene.lab.plane.kubectl("wait", `nodevm/${name}`, `--for=condition=${condition}`, `--timeout=${timeout}`);

export function recordScenarios(scenario: Scenario): void {
  scenario(
    "afterwards: a controller that never heard the kubelet tells the whole outage, and kubectl waits",
    async (scene) => {
      const host = scene.nextName("host");
      const { bridge, pair, node } = await ownPair(scene, {}, { host });
      await Promise.all([
        kubectlWait(scene, node, "Recoverable"),
        expect(kubectlWait(scene, node, "VolumesDetached", "0s")).rejects.toThrow(/not met|timed out/),
        exits(0, bridge.cli("pause", "--reason", "storage upgrade")),
      ]);
      await node.kill();
      await expectWait(node, "stopped", "Paused");
      expect(node.record?.wait?.message).toContain('"storage upgrade"');

      await bridge.kill("SIGTERM");
      await bridge.start();
      await exits(0, bridge.cli("resume"));
      await kubectlWait(scene, node, "VolumesDetached");
      expect(scene.lab.truth.mountersOf(pair.app.volume.handle)).not.toContain(node.vm.name);
      await expectMoved(scene, pair);
      const [{ recoveries }, shown, lease] = await Promise.all([
        jsonOf(0, history(scene, node.name, "--since", "1h", "-o", "json")),
        exits(0, history(scene, node.name)),
        scene.lab.plane.admin.get<any>(LEASES, { namespace: "kube-node-lease", name: node.name }),
      ]);
      expect(recoveries).toMatchObject([{ host }]);
      // The API server's times are in whole seconds, and a renewal may be slow to reach it.
      expect(Math.abs(Date.parse(recoveries[0].lastHeartbeat) - Date.parse(lease.spec.renewTime))).toBeLessThan(3000);
      expect(shown.stdout).toMatch(/Recovered \w+ after the last heartbeat/);
      expect(shown.stdout.split("\n").filter((line) => line.length > 80)).toEqual([]);
      expect(audits(bridge).find(({ action }) => action === "detach")).toMatchObject({ host, fencedBy: null });
      await expectEvents(scene, node.name, "RecoveryStarted");
      const events = await eventsOn(scene, node.name);
      expect(events.find(({ reason }) => reason === "RecoveryStarted").message).toContain(`Host: ${host}.`);
      const later = await exits(0, history(scene, node.name, "--since", new Date().toISOString()));
      expect([later.stdout, later.stderr]).toEqual(["", expect.stringContaining("No recovery is on record")]);

      await node.start();
      await kubectlWait(scene, node, "VolumesDetached=False");
    },
  );

  scenario(
    "scaledown: a drained node whose VM and Node are deleted, in either order, is no recovery",
    async (scene) => {
      const [bridge, nodes] = await Promise.all([scene.startBridge(), scene.addNodes(2)]);
      const [vmFirst, nodeFirst] = nodes;
      const daemon = await scene.run("DaemonSet", { volumes: [] });
      await Promise.all([scene.confirmed(), eventually(() => daemon.pods.length === 2)]);
      for (const node of nodes) await node.patch({ spec: { unschedulable: true } });

      await Promise.all([vmFirst.kill(), hang(nodeFirst)]);
      await nodeFirst.deleteObject();
      await Promise.all([
        eventually(() => vmFirst.record?.phase === "Recovered"),
        expectWait(nodeFirst, "running", "NodeDeletedVmRunning"),
      ]);
      await Promise.all(nodes.map(({ vm }) => scene.infra.deleteVm(vm.name)));
      await vmFirst.deleteObject();
      await eventually(() => nodes.every(({ record }) => record?.absentSince && record.verdict?.state !== "running"));

      const samples = samplesOf((await bridge.probe("/metrics")).body);
      expect(samples).toMatchObject({
        'nodebridge_recoveries_total{outcome="Recovered"}': 0,
        nodebridge_recovery_duration_seconds_count: 0,
      });
      await expectEvents(scene, vmFirst.name, "TaintedOutOfService");
      await bridge.kill("SIGTERM");
      for (const { name } of nodes) {
        const events = await eventsOn(scene, name);
        expect(events.filter(({ type, reason }) => type === "Warning" || reason.startsWith("Recover"))).toEqual([]);
        expect(await jsonOf(0, history(scene, name, "-o", "json"))).toMatchObject({ recoveries: [] });
      }
    },
  );

  scenario(
    "trial: one command sums up observe mode, across a restart",
    async (scene) => {
      const { bridge, node, spare } = await ownPair(scene, { config: { mode: "observe" } });
      await hang(node);
      await expectWait(node, "running", "VmRunning");
      await bridge.kill("SIGTERM");
      await bridge.start();
      await node.kill();
      await expectWait(node, "stopped", "ObserveOnly");
      await node.start();
      node.kubelet.start();
      const { recorded, ended } = await eventually(() => {
        const { steps } = node.record!.recoveries![0]!;
        return steps.ended !== undefined && steps;
      });

      const [summary, shown, other] = await Promise.all([
        jsonOf(0, history(scene, node.name, "--summary", "--since", "7d", "-o", "json")),
        exits(0, history(scene, node.name, "--summary")),
        jsonOf(0, history(scene, spare.name, "--summary", "-o", "json")),
      ]);
      expect(summary).toMatchObject({
        wouldRecover: [{ node: node.name, attachments: 1, endedBy: "Return" }],
        declined: [{ cases: [{ node: node.name, volumes: 1, proceeded: true }] }],
        saving: { seconds: Math.round((Date.parse(ended) - Date.parse(recorded)) / 1000), deaths: 1 },
      });
      expect(shown.stdout).toMatch(/Would have recovered from 1 death[^]*Declined 1 time[^]*saved: up to/);
      expect(other).toMatchObject({ wouldRecover: [], declined: [], saving: { seconds: 0 } });
      expect(await scene.forced()).toEqual([]);
    },
    { only: "vsphere" },
  );
}
