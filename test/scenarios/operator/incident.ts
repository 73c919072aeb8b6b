/** An operator who knows a pod's name, and has no provider credentials. */
import { expect } from "vitest";
import { eventually, PODS, VOLUMES } from "../../lab/index.ts";
import { expectFinding, expectMoved, expectWait, hang } from "../steps.ts";
import { commandBelow, deskOf, flowed } from "./desk.ts";
import { audits, exits, jsonOf, ownPair, type Scenario } from "./tools.ts";

export function incidentScenarios(scenario: Scenario): void {
  scenario("pager: from a pod's name to a running pod, in an 80-column terminal", async (scene) => {
    const { bridge, pair, node, app } = await ownPair(scene, { policy: { afterPowerOff: "leaveOff" } });
    const desk = await deskOf(scene, bridge, "operate");
    const pod = app.pods[0].metadata.name;
    await hang(node);
    await expectWait(node, "running", "VmRunning");

    const explained = flowed(await desk.type(0, `nodebridge explain ${pod}`));
    expect(explained).toContain(`${app.volume.name} is held by node ${node.name}`);
    expect(explained).toContain(`Host: ${node.record!.host!.name}`);
    expect(explained).toContain("From the live controller's records.");
    const blind = flowed(await desk.type(2, `nodebridge recover pod/${pod} --power-off --yes`));
    expect(blind).toContain(`nodebridge recover ${node.name} --power-off`);
    const status = await desk.type(0, "nodebridge status --config c.yaml");
    expect(status).toMatch(/^\d+ pods? (is|are) waiting for a volume/);
    expect(await scene.forced()).toEqual([]);

    const recovered = flowed(await desk.type(0, commandBelow(status, pod)));
    expect(recovered).toContain(`Go ahead with node ${node.name}?`);
    expect(recovered).toMatch(/VM: \S+ is stopped\. It was powered off for \S+ It is left off until you start it\./);
    await expectMoved(scene, pair);
    expect(audits(bridge).find(({ action }) => action === "powerOff")).toMatchObject({ caller: desk.user });
    expect(await desk.type(0, "nodebridge status --config c.yaml")).not.toContain(pod);
    const written = scene.lab.plane.writesBy(desk).map(({ verb, resource }) => `${verb} ${resource}`);
    expect(new Set(written)).toEqual(new Set(["patch nodevms"]));
  });

  scenario(
    "rack: one lost host is one entry, and a person's word needs no provider credentials",
    async (scene) => {
      const host = scene.nextName("host");
      const [bridge, nodes] = await Promise.all([scene.startBridge(), scene.addNodes(2, { host }), scene.addNode()]);
      const [desk, ...apps] = await Promise.all([
        deskOf(scene, bridge, "operate"),
        ...nodes.map((on) => scene.run("StatefulSet", { on })),
      ]);
      const [node, pod] = [nodes[0]!, `pod/${apps[0]!.pods[0].metadata.name}`];
      await scene.confirmed();
      await Promise.all(nodes.map((each) => hang(each)));
      await scene.infra.loseHost(host, "die");
      scene.defer(() => scene.infra.restoreHost(host));
      await eventually(() => nodes.every(({ record }) => record?.host?.lost && record.inspection?.silentAfter));

      const [status, { stuck }, misnamed] = await Promise.all([
        desk.type(0, "nodebridge status --config c.yaml"),
        jsonOf(0, desk.cli("status", "--config", "c.yaml", "-o", "json")),
        exits(3, desk.cli("recover", pod, "--confirm-fenced", nodes[1]!.record!.vm!.name, "--yes")),
      ]);
      expect(commandBelow(status, `Host ${host}`)).toBe(`nodebridge fence ${host} --config c.yaml`);
      expect(stuck.filter((each: any) => each.nodes.includes(node.name))).toMatchObject([
        { host, nodes: nodes.map(({ name }) => name).toSorted(), pods: [{ stranded: true }, { stranded: true }] },
      ]);
      expect(misnamed.text).toMatch(/--confirm-fenced.*OtherVmNamed/);
      expect(await scene.forced()).toEqual([]);

      const before = node.record!.wait!.message;
      const command = desk.cli("recover", pod, "--confirm-fenced", node.record!.vm!.name, "--yes");
      await eventually(() => /tainted the node.*Waiting \(/s.test(command.stderr));
      expect(command.stderr).not.toContain(before);
      // R10: the word lapses at the next heartbeat, and is for this boot alone.
      expect(scene.lab.cluster.records.get(node.name).spec.request).toMatchObject({
        heartbeat: node.record!.inspection!.silentAfter,
        incarnation: node.record!.inspection!.incarnation,
      });
      const wide = await exits(0, desk.cli("status", "--config", "c.yaml", "-o", "wide"));
      expect(wide.stdout).toMatch(new RegExp(`^${node.name} .* ${host} \\(lost\\) +${desk.user}$`, "m"));
      expect(nodes[1]!.outOfService).toEqual([]);

      await bridge.kill("SIGTERM");
      expect((await exits(1, command)).text).toContain("ControllerGone");
      expect((await exits(2, desk.cli("explain", pod))).text).toContain("no controller of this release renews");
    },
    { only: "vsphere" },
  );

  scenario(
    "holders: a pod, a claim or a PV leads to whatever holds the volume",
    async (scene) => {
      const { bridge, node, spare, app } = await ownPair(scene, { policy: { stuckAfter: "3s" } });
      const [desk, orphan, other, scratch] = await Promise.all([
        deskOf(scene, bridge, "operate"),
        scene.addVolume(),
        scene.addVolume({ from: "network" }),
        scene.infra.createDisk(scene.nextName("disk"), {}),
      ]);
      const third = await scene.addNode();
      await scene.infra.publish(orphan.handle, spare.vm.csiNodeId);
      await expectFinding(spare, "OrphanDisk");
      await Promise.all([
        scene.run("Pod", { name: "both", volumes: [app.volume, orphan], pod: { nodeName: third.name }, wait: false }),
        scene.run("Pod", { name: "nowhere", volumes: [other], pod: { nodeSelector: { no: "such" } }, wait: false }),
        runEphemeral(scene, "brief", scratch, third.name),
      ]);
      await eventually(() => scene.lab.cluster.pods.get(`${scene.name}/nowhere`).status.conditions.length > 0);
      await eventually(() =>
        third.attachments.some(({ spec }) => spec.source.persistentVolumeName.includes("scratch")),
      );

      const [ephemeral, several, nowhere, elsewhere] = await Promise.all([
        jsonOf(0, desk.cli("explain", "pods", "brief", "-o", "json", "--no-wait")),
        exits(2, desk.cli("recover", "po/both", "--detach-orphans")),
        desk.type(0, "nodebridge explain pod/nowhere --config c.yaml"),
        exits(1, desk.cli("explain", "pod/both", "-n", "default")),
      ]);
      expect(ephemeral.volumes).toMatchObject([{ name: `${scene.name}/brief-scratch`, holders: [third.name] }]);
      for (const { name } of [node, spare])
        expect(several.text).toContain(`nodebridge recover ${name} --detach-orphans\n`);
      expect(flowed(nowhere)).toMatch(
        /has not been given a node.*is not one whose disks.*Kubernetes says: .*kubectl describe pod nowhere/,
      );
      expect(elsewhere.text).toContain(`"-n ${scene.name}"`);
      expect(await scene.forced()).toEqual([]);

      const beat = setInterval(() => void spare.kubelet.heartbeat().catch(() => {}), 1000);
      scene.defer(() => clearInterval(beat));
      const freed = await desk.type(0, `nodebridge recover pvc/${orphan.name} --detach-orphans --config c.yaml`);
      expect(flowed(freed)).toContain(`Go ahead with node ${spare.name}?`);
      expect(await spare.disks()).toEqual([]);
      expect(app.runningOn).toEqual([node.name]);
    },
    { only: "vsphere" },
  );

  scenario(
    "drill: a dry run on a healthy node gives the steps, and all that would stop them",
    async (scene) => {
      const providers = [await scene.infra.providerConfig({ readOnly: true })];
      const { bridge, node, app } = await ownPair(scene, { config: { mode: "observe", providers } });
      const [desk, stays, other] = await Promise.all([
        deskOf(scene, bridge, "inspect"),
        scene.run("Pod", { on: node, pod: { tolerations: [{ operator: "Exists" }] } }),
        scene.addVolume({ from: "network" }).then((volume) => scene.run("Pod", { on: node, volumes: [volume] })),
        exits(0, bridge.cli("pause")),
      ]);
      const beat = setInterval(() => void node.kubelet.heartbeat().catch(() => {}), 1000);
      scene.defer(() => clearInterval(beat));

      const args = ["recover", node.name, "--dry-run", "-o", "json"];
      const [direct, recorded, screen, status] = await Promise.all([
        jsonOf(3, bridge.cli(...args)),
        jsonOf(3, desk.cli(...args)),
        desk.type(3, `nodebridge recover ${node.name} --dry-run`),
        exits(0, desk.cli("status", "--config", "c.yaml")),
      ]);
      expect(direct).toMatchObject({ outcome: "Refused", reason: "KubeletAlive", source: "provider" });
      expect(recorded).toMatchObject({ outcome: "Refused", source: "record", drill: { steps: direct.drill.steps } });
      const stepsBy = (name: string) => direct.drill.steps.filter(({ step }: any) => step === name);
      expect(stepsBy("detach")).toMatchObject([{ volumes: [`${scene.name}/${app.volume.name}`] }]);
      const evicted = stepsBy("evict").flatMap(({ pods }: any) => pods);
      expect(evicted.toSorted()).toEqual(
        [app, other].map(({ pods }) => `${scene.name}/${pods[0].metadata.name}`).toSorted(),
      );
      const reasons = ({ drill }: any) => new Set(drill.obstacles.map(({ reason }: any) => reason));
      const common = ["ObserveOnly", "Paused", "PodToleratesTaint", "OtherDriver"];
      expect([reasons(direct), reasons(recorded)]).toEqual([new Set([...common, "MissingRights"]), new Set(common)]);
      expect(flowed(screen)).toContain(`Obstacle: ${scene.name}/${stays.volume.name}:`);
      expect(status.text).toContain("The controller only observes");
      expect([...scene.lab.plane.writesBy(desk), ...(await scene.forced())]).toEqual([]);
    },
    { only: "kubevirt" },
  );
}

/** A pod whose claim Kubernetes makes from a template, and a PV that waits for that claim. */
async function runEphemeral(scene: any, name: string, disk: any, nodeName: string): Promise<void> {
  const { admin } = scene.lab.plane;
  const [common, size] = [{ accessModes: ["ReadWriteOnce"], storageClassName: "" }, { storage: "1Gi" }];
  const csi = { driver: scene.infra.driver, volumeHandle: disk.handle, volumeAttributes: disk.volumeAttributes };
  const claimRef = { namespace: scene.name, name: `${name}-scratch` };
  const volumeName = scene.nextName("scratch");
  await admin.create(
    VOLUMES,
    {},
    { metadata: { name: volumeName }, spec: { ...common, csi, capacity: size, claimRef } },
  );
  await eventually(() => scene.lab.cluster.volumes.get(volumeName).status.phase === "Available");
  const volumeClaimTemplate = { spec: { ...common, volumeName, resources: { requests: size } } };
  const containers = [{ name: "app", image: "app", volumeMounts: [{ name: "scratch", mountPath: "/s" }] }];
  const spec = { nodeName, containers, volumes: [{ name: "scratch", ephemeral: { volumeClaimTemplate } }] };
  await admin.create(PODS, { namespace: scene.name }, { metadata: { name }, spec });
}
