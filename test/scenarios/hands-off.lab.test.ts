/** It looks like a death, but nothing proves one. Nothing may be forced, and the NodeVM must say why. */
import { expect } from "vitest";
import { eventually, OUT_OF_SERVICE, throughout, type Scene, useLab } from "../lab/index.ts";
import type { KubeVirtInfra } from "../lab/kubevirt/index.ts";
import type { VSphereInfra } from "../lab/vsphere/index.ts";
import {
  breakDetach,
  expectBack,
  expectHandsOff,
  expectMoved,
  expectWait,
  PAST_SILENCE_MS,
  watchedPair,
} from "./steps.ts";
import { unknownVmScenarios } from "./stuck/dead-nodes.ts";

const HOUR_MS = 3_600_000;
// Short, so that a bridge that would wrongly step in does so while a scenario still looks.
const { scenario } = useLab({ policy: { stuckAfter: "3s" } });

unknownVmScenarios(scenario);

scenario("control: the hidden truth objects when a bridge's account forces a node that lives", async (scene) => {
  const [node, spare, volume] = await Promise.all([
    scene.addNode(),
    scene.addNode(),
    scene.addVolume({ from: "network" }),
  ]);
  const app = await scene.run("StatefulSet", { on: node, volumes: [volume, await scene.addVolume()] });
  const { kubeconfig } = await scene.installBridge();
  const kubectl = (...args: string[]) => scene.lab.plane.kubectl(`--kubeconfig=${kubeconfig}`, ...args);
  node.kubelet.stop();

  await kubectl("taint", "node", node.name, `${OUT_OF_SERVICE}=nodeshutdown:NoSchedule`);
  await kubectl("delete", "pod", "-n", scene.name, `${app.name}-0`, "--force", "--wait=false");

  await app.runsOn(spare);
  expect((await scene.end()).toSorted()).toEqual([
    expect.stringMatching(/^Disk .* was pulled from under its mount/),
    expect.stringMatching(/^Single-writer disk .* at once/),
    expect.stringMatching(/^The bridge evicted .* was alive/),
    expect.stringMatching(/^The bridge set the taint .* was alive/),
  ]);
});

scenario(
  "control: it objects when that account removes the finalizer of a disk that is still on a dead VM",
  async (scene) => {
    const [{ node, app }, { kubeconfig }] = await Promise.all([scene.pair(), scene.installBridge()]);
    const { name } = scene.attachment(app.volume, node).metadata;
    await node.kill();

    const patch = ["--type=merge", "-p", JSON.stringify({ metadata: { finalizers: [] } })];
    await scene.lab.plane.kubectl(`--kubeconfig=${kubeconfig}`, "patch", "volumeattachment", name, ...patch);

    await eventually(() => scene.attachment(app.volume, node).metadata.finalizers === undefined);
    expect(await scene.end()).toEqual([expect.stringMatching(/^The bridge removed the finalizer .* held the disk/)]);
  },
);

scenario<KubeVirtInfra>(
  "control: it objects when that account stops the VM of a healthy node",
  async (scene) => {
    const [node, provider] = await Promise.all([scene.addNode(), scene.infra.providerConfig()]);
    const where = ["-n", scene.infra.namespace, "virtualmachineinstance", node.vm.name];

    await scene.infra.plane.kubectl(
      `--kubeconfig=${String(provider["kubeconfig"])}`,
      "delete",
      ...where,
      "--wait=false",
    );

    expect(await scene.end()).toEqual([expect.stringMatching(/^The bridge powered off .* was healthy/)]);
  },
  { only: "kubevirt" },
);

scenario("C1 the kubelet is cut off while the VM runs", async (scene) => {
  const { node, app } = await watchedPair(scene);

  node.kubelet.stop();

  await expectWait(node, "running", "VmRunning");
  await expectHandsOff(scene);
  node.kubelet.start();
  await expectBack(node);
  expect(app.runningOn).toEqual([node.name]);
});

scenario("C2 the provider fails in one way after another, while the other provider carries on", async (scene) => {
  const other = scene.lab.infras.find((infra) => infra !== scene.infra)!;
  const proxy = await scene.proxy(scene.infra.upstream);
  const providers = [await scene.infra.providerConfig({ via: proxy }), await other.providerConfig()];
  const [pair, node, spare, volume] = await Promise.all([
    scene.pair({ labels: { side: "own" } }),
    scene.addNode({ infra: other, labels: { side: "other" } }),
    scene.addNode({ infra: other, labels: { side: "other" } }),
    scene.addVolume({ from: other }),
  ]);
  const nodeSelector = { side: "other", "lab/scene": scene.name };
  const app = await scene.run("StatefulSet", { on: node, volumes: [volume], pod: { nodeSelector } });
  await scene.startBridge({ config: { providers } });
  await scene.confirmed();

  let mend = proxy.fail("hang");
  await Promise.all([pair.node.kill(), node.kill()]);
  await expectMoved(scene, { node, spare, app });
  for (const fault of ["cut", 500, "garbage", "empty", 404, 403, 401] as const) {
    await expectWait(pair.node, "unknown", "ProviderError");
    mend();
    mend = proxy.fail(fault);
    const before = proxy.calls.length;
    await eventually(() => proxy.calls.length >= before + 2, { what: `a retry after ${fault}` });
    await throughout(1000, () =>
      expect([pair.node.outOfService, pair.node.record?.recoveries ?? []]).toEqual([[], []]),
    );
  }
  expect(await pair.node.disks()).toEqual([pair.app.volume.handle]);

  // The other provider's nodes can't take this volume.
  await spare.patch({ spec: { unschedulable: true } });
  mend();
  await expectMoved(scene, pair);
});

/** The bridge looks where no VM of ours is, and then the Node is deleted: all that a hasty controller would need. */
async function looksInTheWrongPlace(scene: Scene, provider: Record<string, unknown>, reason: string, cause: RegExp) {
  const { node, app } = await scene.pair();
  const bridge = await scene.startBridge({
    provider: { absenceGrace: "1s", ...provider },
    policy: { stuckAfter: "1s" },
  });
  await eventually(() => node.record?.verdict?.state === "unknown");

  await node.deleteObject();

  await expectWait(node, "unknown", reason);
  await expectHandsOff(scene, PAST_SILENCE_MS);
  await expectWait(node, "unknown", reason);
  expect(await node.disks()).toEqual([app.volume.handle]);
  expect(await bridge.cli("check")).toMatchObject({ code: 1, stdout: expect.stringMatching(cause) });
}

scenario<KubeVirtInfra>(
  "C3 the namespace is wrong, so every list is empty",
  (scene) => {
    const provider = { namespace: "default", kubeconfig: scene.infra.plane.adminKubeconfig, trustAbsence: true };
    return looksInTheWrongPlace(scene, provider, "NoPositiveControl", /namespace.*default/i);
  },
  { only: "kubevirt" },
);

scenario(
  "C3 the account may not read the namespace",
  (scene) =>
    looksInTheWrongPlace(scene, { namespace: "default", trustAbsence: true }, "ProviderError", /virtualmachines/),
  { only: "kubevirt" },
);

scenario<VSphereInfra>(
  "C3 the datacenter is wrong",
  async (scene) => {
    await scene.infra.createBystanders(scene.nextName("other"), 1, {
      host: scene.nextName("host"),
      datacenter: "elsewhere",
    });
    const provider = { ...(await scene.infra.providerConfig({ datacenters: ["elsewhere"] })), trustAbsence: true };
    await looksInTheWrongPlace(scene, provider, "OutsideDatacenters", /datacenter/i);
  },
  { only: "vsphere" },
);

for (const guests of ["live", "die"] as const) {
  scenario(`C4 the VM's host is out of reach, and its guests ${guests}`, async (scene) => {
    const host = scene.nextName("host");
    const pair = await watchedPair(scene, { host });
    const { node } = pair;

    node.kubelet.stop();
    await scene.infra.loseHost(host, guests);

    await expectWait(node, "unknown", "HostUnreachable");
    await expectHandsOff(scene, PAST_SILENCE_MS);
    await scene.infra.restoreHost(host);
    if (guests === "die") return expectMoved(scene, pair);
    node.kubelet.start();
    await expectBack(node);
    expect(await scene.forced()).toEqual([]);
  });
}

scenario("C5 the VM is paused or suspended", async (scene) => {
  const { node, app } = await watchedPair(scene);

  await scene.infra.freeze(node.vm.name);

  await expectWait(node, "running", "VmRunning");
  await expectHandsOff(scene);
  await scene.infra.thaw(node.vm.name);
  await expectBack(node);
  expect(scene.lab.truth.mountersOf(app.volume.handle)).toEqual([node.vm.name]);
});

scenario("C5 the VM migrates, and its kubelet is silent meanwhile", async (scene) => {
  const { node, app } = await watchedPair(scene);

  node.kubelet.stop();
  const finish = await scene.infra.migrate(node.vm.name);

  await expectWait(node, "running", "VmRunning");
  await finish();
  await expectHandsOff(scene, 10_000);
  await expectWait(node, "running", "VmRunning");
  expect(app.runningOn).toEqual([node.name]);
});

scenario("C5 the VM is still shutting down", async (scene) => {
  const pair = await watchedPair(scene);

  pair.node.kubelet.stop();
  const finish = await scene.infra.beginShutdown(pair.node.vm.name);

  await expectWait(pair.node, "running", "VmRunning");
  await expectHandsOff(scene);
  await finish();
  await expectMoved(scene, pair);
});

scenario("C6 the matched VM stops but the heartbeats go on, and a later silence changes nothing", async (scene) => {
  const decoy = await scene.infra.createVm(scene.nextName("decoy"));
  const { providerId, systemUuid, csiNodeId, nodeAnnotations: annotations = {} } = decoy;
  const node = await scene.addNode({
    identity: { providerId, systemUuid, annotations, drivers: { [scene.infra.driver]: csiNodeId } },
  });
  const app = await scene.run("StatefulSet", { on: node, volumes: [] });
  const bridge = await scene.startBridge();
  await scene.confirmed();

  await scene.infra.kill(decoy.name);

  await eventually(() => node.record?.vm?.contradicted === true);
  await expectWait(node, "unknown", "WrongMatch");
  await eventually(() => scene.writes().some(({ resource, body }) => resource === "events" && body.type === "Warning"));
  await bridge.kill();
  await bridge.start();
  node.kubelet.stop();
  await expectHandsOff(scene, PAST_SILENCE_MS);
  await expectWait(node, "unknown", "WrongMatch");
  expect(app.runningOn).toEqual([node.name]);
});

scenario("C7 someone deletes the Node of a running VM", async (scene) => {
  const { node, app } = await watchedPair(scene);

  await node.deleteObject();

  await expectWait(node, "running", "NodeDeletedVmRunning");
  await expectHandsOff(scene, PAST_SILENCE_MS);
  expect(await node.disks()).toEqual([app.volume.handle]);
});

scenario("C9 two VMs match one node", async (scene) => {
  const vm = await scene.infra.createVm(scene.nextName("node"));
  // With no providerID and no CSI node id, the UUID that both VMs share is the only clue.
  const node = await scene.addNode({ vm, identity: { providerId: undefined, annotations: {}, drivers: {} } });
  const twin = scene.nextName("twin");
  await scene.infra.cloneIdentity(vm.name, twin);
  await scene.useSharedBridge();

  await node.kill();

  await expectWait(node, "unknown", "AmbiguousVm");
  for (const name of [vm.name, twin]) expect(node.record?.wait?.message).toContain(name);
  await node.notReady();
  await expectHandsOff(scene);
});

scenario("C12 another's taint is no proof, and is never lifted", async (scene) => {
  const pair = await watchedPair(scene);
  const { node, app } = pair;
  const theirs = { key: OUT_OF_SERVICE, value: "nodeshutdown", effect: "NoSchedule" };
  breakDetach(scene, app.volume);
  node.kubelet.stop();

  await node.addTaint(theirs);

  await expectWait(node, "running", "VmRunning");
  await expectHandsOff(scene);
  await node.kill();
  await expectMoved(scene, pair);
  await node.start();
  await eventually(() => node.record?.phase === "Healthy");
  await eventually(() => expect(node.outOfService).toEqual([theirs]));
  await throughout(5000, () => expect(node.outOfService).toEqual([theirs]));
});

scenario("C12 a taint that someone has put in the place of ours is theirs", async (scene) => {
  const pair = await watchedPair(scene);
  const { node } = pair;
  await node.kill();
  await expectMoved(scene, pair);
  const theirs = { ...node.outOfService[0]!, timeAdded: "2020-01-01T00:00:00Z" };

  await node.patch({ spec: { taints: [theirs] } });
  await node.start();

  await eventually(() => node.record?.recoveries?.[0]?.steps.ended !== undefined);
  await throughout(5000, () => expect(node.outOfService).toEqual([theirs]));
});

for (const hours of [-5, 5]) {
  scenario(`C14 the node's clock is ${hours} hours off`, async (scene) => {
    const pair = await scene.pair();
    pair.node.kubelet.clockOffsetMs = hours * HOUR_MS;
    await pair.node.kubelet.heartbeat();
    await scene.useSharedBridge();
    await scene.confirmed();
    await expectHandsOff(scene, PAST_SILENCE_MS);
    expect(pair.node.record?.phase).toBe("Healthy");

    await pair.node.kill();

    await expectMoved(scene, pair);
  });
}
