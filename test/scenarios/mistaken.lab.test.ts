/** The cluster is odd, or somebody in it is mistaken. No provider is the subject, so the lighter one serves. */
import { expect } from "vitest";
import { userOf } from "../lab/control-plane.ts";
import { eventually, type LabNode, type Scene, sleep, throughout, useLab } from "../lab/index.ts";
import type { Call } from "../lab/proxy.ts";
import { pastedScenarios } from "./operator/pasted.ts";
import { exits } from "./operator/tools.ts";
import { pasteRemedy } from "./remedies.ts";
import {
  breakDetach,
  expectBack,
  expectHandsOff,
  expectMoved,
  expectWait,
  hang,
  PAST_SILENCE_MS,
  proxiedPair,
} from "./steps.ts";

const { scenario } = useLab({ providers: ["vsphere"] });

const EAGER = { powerOffAfter: "1s", maxUnhealthy: "100%" };
/** A power-off waits for two missed heartbeats. */
const PAST_POWER_OFF_MS = 2 * PAST_SILENCE_MS;

const isOff = ({ lab }: Scene, node: LabNode) => lab.truth.stateOf(node.vm.name) === "off";

pastedScenarios(scenario);

scenario("F6 admission denies our pod deletions, so NoExecute leaves them to Kubernetes", async (scene) => {
  const pair = await proxiedPair(scene, { policy: { stuckAfter: "5s" } });
  const { node, app, bridge } = pair;
  const common = { apiVersion: "admissionregistration.k8s.io/v1", metadata: { name: scene.name } };
  const message = "pods are protected here";
  const resourceRules = [{ apiGroups: [""], apiVersions: ["v1"], operations: ["DELETE"], resources: ["pods"] }];
  const validations = [{ expression: `request.userInfo.username != "${userOf(bridge.account)}"`, message }];
  const items = [
    { ...common, kind: "ValidatingAdmissionPolicy", spec: { matchConstraints: { resourceRules }, validations } },
    {
      ...common,
      kind: "ValidatingAdmissionPolicyBinding",
      spec: { policyName: scene.name, validationActions: ["Deny"] },
    },
  ];
  const { plane } = scene.lab;
  await plane.apply(JSON.stringify({ apiVersion: "v1", kind: "List", items }));
  const tryDeletion = () =>
    plane.kubectl(
      `--as=${userOf(bridge.account)}`,
      "delete",
      "pod",
      "-n",
      scene.name,
      `${app.name}-0`,
      "--dry-run=server",
    );
  await eventually(() => expect(tryDeletion()).rejects.toThrow(message), { intervalMs: 1000 });

  await node.kill();

  const finding = { kind: "pod", message: expect.stringContaining(message) };
  await eventually(() => expect(node.record?.findings).toContainEqual(expect.objectContaining(finding)));
  await eventually(() => expect(node.outOfService).toMatchObject([{ effect: "NoExecute" }]));
  await expectMoved(scene, pair);
});

scenario("F9 a VM reboots under another host name, so a silent Node and a healthy one share it", async (scene) => {
  const [old] = await Promise.all([scene.addNode(), scene.startBridge({ policy: EAGER })]);
  await scene.confirmed();

  old.kubelet.bootMs = Infinity;
  await scene.infra.kill(old.vm.name);
  await old.start();
  const renamed = await scene.addNode({ vm: old.vm, identity: { name: scene.nextName("renamed") } });
  await hang(old);

  await expectHandsOff(scene, PAST_POWER_OFF_MS);
  await eventually(() =>
    expect(old.record?.wait).toMatchObject({
      reason: "VmSharedWithNode",
      message: expect.stringContaining(renamed.name),
    }),
  );
  await pasteRemedy(scene, old, "VmSharedWithNode");
  await expectHandsOff(scene);
  await expectBack(renamed);
});

for (const ready of [true, false]) {
  scenario(`F10 a kubelet has no Lease, and posts every 10 s that it is ${ready ? "" : "not "}Ready`, async (scene) => {
    const [node] = await Promise.all([scene.addNode(), scene.useSharedBridge(EAGER)]);
    await scene.confirmed();

    Object.assign(node.kubelet, { keepsLease: false, ready });
    await scene.lab.plane.kubectl("delete", "lease", "-n", "kube-node-lease", node.name);

    await eventually(() => node.ready === ready);
    await expectHandsOff(scene, PAST_POWER_OFF_MS);
    expect(isOff(scene, node)).toBe(false);
  });
}

scenario("F12 Ctrl-C withdraws a power-off during the last read before the stop", async (scene) => {
  const { node, api, infra, bridge } = await proxiedPair(scene);
  await hang(node);
  await expectWait(node, "running", "VmRunning");
  const command = bridge.spawn(["recover", node.name, "--power-off", "--yes"]);
  const request = () => scene.lab.cluster.records.get(node.name).spec.request;
  // Once the fence is on record, the loop reads the VM and then the pods. The next read is the provider's own.
  const fenced = ({ isWrite, path, body }: Call) => isWrite && path.includes("nodevms") && body.includes('"fence":{');
  await api.after(fenced);
  await api.before(/^GET .*\/pods\?/);

  await infra.before(/RetrievePropertiesEx/, async () => {
    expect((await exits(1, command.kill("SIGINT"))).text).toContain("The request is withdrawn");
    await eventually(() => request() === undefined);
    await sleep(1000);
  });

  await expectHandsOff(scene, 15_000);
  expect(isOff(scene, node)).toBe(false);
  await expectWait(node, "running", "VmRunning");
});

scenario("R10 a request does not lapse over heartbeats that only the leader remembers", async (scene) => {
  const [bridge, node] = await Promise.all([scene.startBridge(), scene.addNode()]);
  await scene.confirmed();
  await hang(node);
  // Somebody writes the condition anew, without its times.
  await node.patch({ status: { conditions: [{ type: "Ready", status: "Unknown" }] } }, "status");
  await expectWait(node, "running", "VmRunning");

  await exits(0, bridge.cli("recover", node.name, "--power-off", "--yes"));

  expect(await scene.forced()).toContain(`powerOff ${node.vm.name}`);
});

for (const how of ["while their Nodes stay", "and their Nodes with them"]) {
  scenario(`F13 all ten VMs vanish at once, ${how}`, async (scene) => {
    const nodes = await scene.addNodes(10);
    const apps = await Promise.all(nodes.map((on) => scene.run("StatefulSet", { on })));
    await scene.startBridge({ provider: { absenceGrace: "1s" } });
    await scene.confirmed();
    for (const { volume } of apps) breakDetach(scene, volume);
    // Kubelets are missed one by one, here two well ahead of the rest.
    for (const { kubelet } of nodes.slice(0, 2)) kubelet.leaseSeconds = 8;
    await Promise.all(nodes.map(({ kubelet }) => kubelet.heartbeat()));

    await Promise.all(nodes.map(({ vm }) => scene.infra.deleteVm(vm.name)));
    if (how.startsWith("and")) await Promise.all(nodes.map((node) => node.deleteObject()));

    await throughout(PAST_SILENCE_MS, () =>
      expect(nodes.flatMap(({ record }) => record?.recoveries ?? [])).toEqual([]),
    );
    for (const node of nodes) await expectWait(node, "gone", "TooManyUnhealthy");
    await expectHandsOff(scene);
  });
}

scenario(
  "F16 a bridge in observe mode lifts the taint that the command left before it was installed",
  async (scene) => {
    const [{ node, spare, app }, command] = await Promise.all([scene.pair(), scene.installBridge()]);
    await hang(node);
    await node.kill();
    await exits(0, command.cli("recover", node.name, "--yes"));
    await app.runsOn(spare);
    await scene.startBridge({ config: { mode: "observe" } });
    await throughout(3000, () => expect(node.outOfService).toHaveLength(1));

    await node.start();

    await eventually(() => expect(node.outOfService).toEqual([]), { timeoutMs: 60_000 });
    await expectBack(node);
    expect(JSON.stringify(node.object.metadata.annotations)).not.toContain("nodebridge.io");
  },
);
