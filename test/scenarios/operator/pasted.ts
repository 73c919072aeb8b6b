/** Remedies whose commands no other scenario pastes. */
import { expect } from "vitest";
import { eventually, OUT_OF_SERVICE } from "../../lab/index.ts";
import type { VSphereInfra } from "../../lab/vsphere/index.ts";
import { followRemedy, paste, pasteRefusal, pasteRemedy } from "../remedies.ts";
import { breakDetach, expectMoved, hang, NODE_PATCH, proxiedPair, watchedPair } from "../steps.ts";
import type { Scenario } from "./tools.ts";

export function pastedScenarios(scenario: Scenario): void {
  scenario("Remedy: an ignored node is taken back, and then drained in place of a recovery", async (scene) => {
    const { node, spare, app } = await watchedPair(scene);
    const bridge = await scene.useSharedBridge();
    await node.patch({ metadata: { annotations: { "nodebridge.io/ignore": "true" } } });
    await pasteRemedy(scene, node, "Ignored");

    await pasteRefusal(scene, "KubeletAlive", bridge.cli("recover", node.name, "--power-off", "--yes", "-o", "json"));

    await app.runsOn(spare);
  });

  scenario("Remedy: a pod that tolerates the taint is let go", async (scene) => {
    const [node, spare] = await Promise.all([scene.addNode(), scene.addNode(), scene.useSharedBridge()]);
    const pod = { tolerations: [{ key: OUT_OF_SERVICE, operator: "Exists" }] };
    const app = await scene.run("Deployment", { on: node, pod });
    await scene.confirmed();
    await hang(node);
    await node.kill();
    // Until then, the old ReplicaSet's next pod could be sent straight back.
    await eventually(() =>
      node.taints.some(({ key, effect }) => key.endsWith("/unreachable") && effect === "NoSchedule"),
    );

    await followRemedy(node, "PodToleratesTaint", async (remedy) => {
      const patch = JSON.stringify({ spec: { template: { spec: { tolerations: null } } } });
      await scene.lab.plane.kubectl("patch", "deployment", "-n", scene.name, app.name, "-p", patch);
      await paste(scene, remedy);
    });

    await app.runsOn(spare);
  });

  scenario<VSphereInfra>("Remedy: a volume that matches no disk is released by hand", async (scene) => {
    const disk = await scene.infra.createDisk(scene.nextName("disk"), { kind: "supervisor" });
    const [[node, spare], volume] = await Promise.all([
      scene.addNodes(2),
      scene.addVolume({ disk }),
      scene.useSharedBridge(),
    ]);
    const app = await scene.run("StatefulSet", { on: node, volumes: [volume] });
    breakDetach(scene, volume);
    await scene.confirmed();
    await node.kill();

    await followRemedy(node, "VolumeUnidentified", async (remedy) => {
      await scene.infra.unpublish(disk.handle, node.vm.csiNodeId);
      await paste(scene, remedy);
    });

    await expectMoved(scene, { node, spare, app });
  });

  scenario("Remedy: a record that names no VM is deleted", async (scene) => {
    const [node] = await Promise.all([scene.addNode(), scene.useSharedBridge()]);
    await scene.run("StatefulSet", { on: node });
    await scene.confirmed();
    node.kubelet.stop();
    await node.deleteObject();
    await eventually(() => node.record?.wait !== undefined);
    const patch = JSON.stringify({ status: { vm: { id: "nonsense" } } });
    await scene.lab.plane.kubectl("patch", "nodevm", node.name, "--type=merge", "-p", patch);

    await pasteRemedy(scene, node, "BadRecord");
  });

  scenario("Remedy: a taint that the bridge may not lift is taken off by hand", async (scene) => {
    const pair = await proxiedPair(scene);
    const { node, api } = pair;
    await node.kill();
    await expectMoved(scene, pair);
    api.fail(403, NODE_PATCH);
    await node.start();

    await pasteRemedy(scene, node, "WriteFailed");

    expect(node.outOfService).toEqual([]);
  });

  scenario("Remedy: one of two providers for the same VMs is taken out", async (scene) => {
    const [node, provider] = await Promise.all([scene.addNode(), scene.infra.providerConfig()]);
    const bridge = await scene.startBridge({ config: { providers: [provider, { ...provider, name: "again" }] } });

    await followRemedy(node, "SeveralProviders", async () => {
      await bridge.kill("SIGTERM");
      bridge.configure({ providers: [provider], policy: { nodeSelector: `lab/scene=${scene.name}` } });
      await bridge.start();
    });

    await node.confirmed();
  });
}
