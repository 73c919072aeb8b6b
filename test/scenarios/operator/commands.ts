import { expect } from "vitest";
import { userOf } from "../../lab/control-plane.ts";
import { eventually, LEASES, nodebridge, OUT_OF_SERVICE } from "../../lab/index.ts";
import { breakDetach, expectBack, expectFinding, expectMoved, expectWait } from "../steps.ts";
import { audits, eventsOn, exits, expectEvents, jsonOf, ownPair, type Scenario } from "./tools.ts";

export function commandScenarios(scenario: Scenario): void {
  scenario("incident: pause, status, explain, recover beside the leader, history, resume", async (scene) => {
    const { bridge, pair, node, spare, app } = await ownPair(scene);
    const [caller, claim] = [userOf(bridge.account), `${scene.name}/${app.volume.name}`];
    const pod = `${scene.name}/${app.pods[0].metadata.name}`;
    const [healthy] = await Promise.all([exits(0, bridge.cli("status")), exits(0, bridge.cli("pause", "--for", "2h"))]);
    expect(healthy.stdout).toMatch(new RegExp(`^${node.name} +Ready .* running +1 +0 +0 +-$`, "m"));
    expect(healthy.stderr).not.toContain("Listening");
    await node.kill();
    await expectWait(node, "stopped", "Paused");

    const [status, explained, alive, unasked] = await Promise.all([
      exits(0, bridge.cli("status")),
      jsonOf(0, bridge.cli("explain", node.name, "-o", "json")),
      exits(3, bridge.cli("recover", spare.name, "--yes")),
      exits(2, bridge.cli("recover", node.name)),
    ]);
    expect(status.stdout).toMatch(new RegExp(`^${node.name} .* stopped +1 +1 +0 +Paused$`, "m"));
    expect(status.stdout).toMatch(new RegExp(`^${spare.name} +Ready .* running .* -$`, "m"));
    expect(status.stdout).toContain(`Pod:       ${pod} is on a node that is down`);
    expect(status.stdout).toContain(
      `Run:       nodebridge recover ${node.name} --kubeconfig ${bridge.kubeconfig} --config`,
    );
    expect(status.stderr).toContain(`by ${caller}`);
    expect(explained).toMatchObject({
      kubelet: "silent",
      vm: { state: "stopped" },
      pods: [pod],
      safeToDelete: { safe: false },
    });
    expect(explained.vm.evidence).not.toEqual([]);
    expect(alive.text).toContain("KubeletAlive");
    expect(unasked.text).toContain("Pass --yes");
    expect(await scene.forced()).toEqual([]);

    const { text } = await exits(0, bridge.cli("recover", node.name, "--yes", "--reason", "ticket 7"));
    expect(text).toMatch(/Filed with[^]*detached its disks[^]*The controller lifts it/);
    await expectMoved(scene, pair);
    const detach = audits(bridge).findLast(({ action }) => action === "detach");
    const recoveryId = node.record!.recoveries![0]!.id;
    expect(detach).toMatchObject({
      version: 1,
      result: "done",
      recoveryId,
      caller,
      requestReason: "ticket 7",
      claims: [claim],
    });
    expect(detach.tasks).not.toEqual([]);
    expect(audits(bridge).find(({ action }) => action === "evict").pods).toEqual([pod]);
    expect(new Set(audits(bridge).map((record) => Object.keys(record).join())).size).toBe(1);
    await expectEvents(scene, node.name, "Paused", "RecoveryStarted", "DisksDetached", "PodsEvicted", "Recovered");
    await expectEvents(scene, app.volume.name, "RecoveryStarted", "VolumeReleased");
    const [{ involvedObject }] = await eventsOn(scene, app.volume.name);
    expect(involvedObject.uid).toBe(scene.lab.cluster.claims.get(claim).metadata.uid);

    const [history, after, resumed] = await Promise.all([
      exits(0, bridge.cli("history", node.name)),
      exits(0, bridge.cli("explain", `node/${node.name}`)),
      exits(0, bridge.cli("resume")),
    ]);
    expect(history.stdout).toMatch(
      new RegExp(`${node.name}\n +Outcome +Recovered [^]*Asked by +${caller}:\\s+"ticket\\s+7"`),
    );
    expect(after.stdout).toContain("The VM is safe to delete.");
    expect(resumed.stdout).toBe("Resumed.\n");
    await node.start();
    await expectBack(node);
  });

  scenario(
    "takeover: recover does the work when the leader has died, and cleanup removes all that is ours",
    async (scene) => {
      const { bridge, pair, node, spare } = await ownPair(scene);
      const lease = { namespace: "kube-system", name: bridge.lease };
      const { adminKubeconfig, admin } = scene.lab.plane;
      const cleanup = (...args: string[]) =>
        nodebridge(["cleanup", "--config", bridge.configPath, "--kubeconfig", adminKubeconfig, ...args]);
      expect((await exits(3, cleanup("--yes", "--timeout", "3s"))).text).toContain("a controller is still running");
      await bridge.kill();
      await node.kill();

      const result = await jsonOf(0, bridge.cli("recover", node.name, "--yes", "-o", "json"));
      expect(result).toMatchObject({
        outcome: "Done",
        ledBy: "command",
        tainted: true,
        recovery: { outcome: "Recovered" },
      });
      expect(result.actions.map(({ action }: any) => action)).toEqual(
        expect.arrayContaining(["taint", "detach", "evict"]),
      );
      await expectMoved(scene, pair);
      expect((await admin.get<any>(LEASES, lease)).spec.holderIdentity).toBe("");

      const foreign = { key: OUT_OF_SERVICE, value: "by-hand", effect: "PreferNoSchedule" };
      await spare.addTaint(foreign);
      expect(await jsonOf(0, cleanup("--dry-run", "-o", "json"))).toMatchObject({
        nodes: [node.name],
        nodeVms: [node.name, spare.name].toSorted(),
      });
      expect(node.outOfService).not.toEqual([]);
      await exits(0, cleanup("--yes"));
      await eventually(() => expect([node.record, spare.record, ...node.outOfService]).toEqual([undefined, undefined]));
      expect(JSON.stringify(node.object.metadata.annotations)).not.toContain("nodebridge");
      expect(spare.outOfService).toEqual([foreign]);
      expect(await admin.get(LEASES, lease)).toBeUndefined();
    },
  );

  scenario("orphans: B4 and B5 are detached on request", async (scene) => {
    const { bridge, node, app } = await ownPair(scene, { policy: { stuckAfter: "5s" } });
    const [orphan, leaving] = await Promise.all([scene.addVolume(), scene.run("Pod", { on: node })]);
    breakDetach(scene, leaving.volume, "rpc error: code = Internal desc = volume not found in QueryVolume");
    await leaving.delete();
    await scene.infra.publish(orphan.handle, node.vm.csiNodeId);
    await Promise.all([expectFinding(node, "OrphanDisk"), expectFinding(node, "DetachStuck")]);
    const { stdout } = await exits(0, bridge.cli("status"));
    expect(stdout).toMatch(new RegExp(`^${node.name} +Ready .* running +3 +1 +1 `, "m"));
    expect(stdout).toContain(`nodebridge recover ${node.name} --detach-orphans`);
    await expectEvents(scene, orphan.name, "OrphanDisk");

    expect(await scene.forced()).toEqual([]);

    await exits(0, bridge.cli("recover", node.name, "--detach-orphans", "--yes"));
    expect(await node.disks()).toEqual([app.volume.handle]);
    await eventually(() => expect([scene.attachment(leaving.volume, node), ...node.taints]).toEqual([undefined]));
    expect(app.runningOn).toEqual([node.name]);
  });

  scenario(
    "leaving: a time-out leaves a request with the leader, and Ctrl-C takes it back",
    async (scene) => {
      const [bridge, node] = await Promise.all([scene.startBridge({ policy: { stuckAfter: "1h" } }), scene.addNode()]);
      await scene.confirmed();
      await scene.infra.publish((await scene.addVolume()).handle, node.vm.csiNodeId);
      const request = () => scene.lab.cluster.records.get(node.name).spec.request;
      const args = ["recover", node.name, "--detach-orphans", "--yes"];

      const interrupted = bridge.spawn(args);
      await eventually(() => interrupted.stderr.includes("Filed") && request() !== undefined);
      expect((await exits(1, interrupted.kill("SIGINT"))).text).toContain("The request is withdrawn");
      await eventually(() => request() === undefined);

      expect((await exits(1, bridge.cli(...args, "--timeout", "2s"))).text).toMatch(
        /Not finished after 2s[^]*request stands/,
      );
      expect(request()).toMatchObject({ detachOrphans: true });
      expect(await scene.forced()).toEqual([]);
    },
    { only: "kubevirt" },
  );
}
