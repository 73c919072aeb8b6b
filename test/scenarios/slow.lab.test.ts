/** Everything works, but slowly: calls, tasks, the API server and its webhooks. */
import { expect } from "vitest";
import { userOf } from "../lab/control-plane.ts";
import { type Bridge, eventually, type LabNode, type Scene, sleep, throughout, useLab } from "../lab/index.ts";
import type { Call, FaultProxy, Reply } from "../lab/proxy.ts";
import type { SceneBridgeOptions } from "../lab/scene.ts";
import type { VSphereInfra } from "../lab/vsphere/index.ts";
import { audits } from "./operator/tools.ts";
import { followRemedy } from "./remedies.ts";
import {
  breakDetach,
  expectHandsOff,
  expectMoved,
  hang,
  isWrite,
  NODE_PATCH,
  PAST_SILENCE_MS,
  proxiedPair,
} from "./steps.ts";

const { scenario } = useLab();

const DETACHING = "nodebridge.io/detaching";
const WEBHOOKS = { apiVersion: "admissionregistration.k8s.io/v1", plural: "validatingwebhookconfigurations" };
/** As API Priority and Fairness sends it. */
const THROTTLED: Reply = {
  status: 429,
  headers: { "retry-after": "1", "content-type": "text/plain; charset=utf-8" },
  body: "Too many requests, please try again later.\n",
};

const hasDetachTaint = (node: LabNode) => node.taints.some(({ key }) => key === DETACHING);

function auditedAsDetached(bridge: Bridge): string[] {
  const done = audits(bridge).filter(({ action, result }) => action === "detach" && result === "done");
  return done.flatMap(({ volumes }) => volumes.map(({ handle }: any) => handle));
}

/** Only the bridge can free the disk, and no back-off of the attacher's adds to the wait. */
async function unaidedPair(scene: Scene, options?: SceneBridgeOptions) {
  const pair = await proxiedPair(scene, { policy: { stuckAfter: "5m" }, ...options });
  breakDetach(scene, pair.app.volume);
  scene.attacher.unreconciled.add(pair.app.volume.handle);
  return pair;
}

function throttleOneInFive(proxy: FaultProxy): void {
  let count = 0;
  proxy.fail(THROTTLED, () => ++count % 5 === 0);
}

for (const [title, seconds, killed] of [
  ["F1 a pod wants an orphan whose detach waits 28 s in vCenter", 28, false],
  ["F1 the leader is killed meanwhile, and the task outlasts its successor's deadlines", 40, true],
] as const) {
  scenario<VSphereInfra>(
    title,
    async (scene) => {
      const infra = await scene.proxy(scene.infra.upstream);
      const [bridge, node, orphan] = await Promise.all([
        scene.startBridge({
          infraVia: infra,
          policy: { stuckAfter: "3s", detachOrphans: true },
          config: killed ? { deadlines: { provider: "8s" } } : {},
        }),
        scene.addNode(),
        scene.addVolume(),
      ]);
      await scene.confirmed();
      const release = await scene.infra.holdTasks(node.vm.name);
      const begun = infra.after(/ReconfigVM_Task/);
      await scene.infra.publish(orphan.handle, node.vm.csiNodeId);
      await begun;

      const app = await scene.run("Pod", { volumes: [orphan], wait: false });
      if (killed) await bridge.kill().then(() => bridge.start());

      await throughout(seconds * 1000, () =>
        expect({ shielded: hasDetachTaint(node), done: auditedAsDetached(bridge) }).toEqual({
          shielded: true,
          done: [],
        }),
      );
      await release();

      await app.runsOn(node);
      await eventually(() => expect(node.taints).toEqual([]));
      expect(await node.disks()).toEqual([orphan.handle]);
      expect(infra.calls.filter(({ operation }) => operation === "ReconfigVM_Task")).toHaveLength(1);
    },
    { only: "vsphere" },
  );
}

for (const [seconds, only] of [
  [12, "vsphere"],
  [5, undefined],
] as const) {
  scenario(
    `F3 each call to the provider takes ${seconds} s`,
    async (scene) => {
      const pair = await unaidedPair(scene);
      pair.infra.delay(seconds * 1000);

      await pair.node.kill();

      await pair.app.runsOn(pair.spare, 240_000);
      await expectMoved(scene, pair);
      expect(auditedAsDetached(pair.bridge)).toEqual([pair.app.volume.handle]);
    },
    { only },
  );
}

scenario(
  "F5 one request in five is throttled, in both clusters",
  async (scene) => {
    const pair = await unaidedPair(scene);
    for (const proxy of [pair.api, pair.infra]) throttleOneInFive(proxy);

    await pair.node.kill();

    await expectMoved(scene, pair);
  },
  { only: "kubevirt", realLeases: true },
);

scenario(
  "F5 each request to the API server takes 3 s",
  async (scene) => {
    const pair = await unaidedPair(scene);
    pair.api.delay(3000);

    await pair.node.kill();

    await expectMoved(scene, pair);
  },
  { only: "vsphere", realLeases: true },
);

scenario(
  "F5 a webhook on Nodes hangs for its 10 s, and is then ignored",
  async (scene) => {
    // With no proxy between, the API server drops a write whose sender has given up.
    const [pair, webhook] = await Promise.all([
      unaidedPair(scene, { apiVia: undefined }),
      scene.proxy(scene.lab.plane),
    ]);
    webhook.fail("hang");
    const hook = {
      name: "hanging.lab.example.com",
      clientConfig: { url: webhook.url, caBundle: Buffer.from(webhook.caPem).toString("base64") },
      rules: [{ apiGroups: [""], apiVersions: ["v1"], operations: ["UPDATE"], resources: ["nodes", "nodes/status"] }],
      // The other scenes share kube-controller-manager, which writes to one Node at a time.
      matchConditions: [
        { name: "bridge", expression: `request.userInfo.username == "${userOf(pair.bridge.account)}"` },
      ],
      failurePolicy: "Ignore",
      timeoutSeconds: 10,
      sideEffects: "None",
      admissionReviewVersions: ["v1"],
    };
    await scene.lab.plane.admin.create(WEBHOOKS, {}, { metadata: { name: scene.name }, webhooks: [hook] });

    await pair.node.kill();

    await expectMoved(scene, pair);
    expect(webhook.calls.map(({ body }) => body)).toContainEqual(expect.stringContaining("nodeshutdown"));
  },
  { only: "vsphere", realLeases: true },
);

for (const [name, fault] of Object.entries({ "throttles everything": THROTTLED, "answers 503": 503 })) {
  scenario(
    `F5 an API server that ${name} is still no missed heartbeat`,
    async (scene) => {
      const { node, api, bridge } = await proxiedPair(scene, { policy: { powerOffAfter: "1s", maxUnhealthy: "100%" } });

      // The bridge keeps its own Lease, which has a priority level of its own, and so keeps its clocks.
      const restore = api.fail(fault, ({ path }) => !path.includes(`/leases/${bridge.lease}`));
      api.sever();
      await hang(node, 40);
      await sleep(PAST_SILENCE_MS + 12_000);
      restore();
      // A kubelet tries again within 7 s.
      await sleep(7000);
      node.kubelet.start();

      await expectHandsOff(scene, 10_000);
      await eventually(() => expect(node.record).toMatchObject({ phase: "Healthy" }));
    },
    { only: "vsphere" },
  );
}

scenario(
  "Late: a detach gets no answer and lands afterwards, and is neither repeated nor called done",
  async (scene) => {
    const pair = await unaidedPair(scene, { config: { deadlines: { provider: "10s" } } });
    const { node, app, infra, bridge } = pair;
    const sameAs = (first: Call) => (call: Call) =>
      call.isWrite && call.path === first.path && call.operation === first.operation;
    const landing = infra.before(isWrite, async (call) => {
      await eventually(() => call.abandoned === true);
      await throughout(8000, () => {
        expect(infra.calls.filter(isWrite)).toEqual([call]);
        expect(auditedAsDetached(bridge)).toEqual([]);
        expect(scene.attachment(app.volume, node).metadata.finalizers).toHaveLength(1);
      });
      expect(node.record).toMatchObject({ phase: "Recovering", outstanding: { step: "detach" } });
    });

    await node.kill();

    const late = await landing;
    await expectMoved(scene, pair);
    expect(infra.calls.filter(sameAs(late))).toEqual([late]);
    expect(auditedAsDetached(bridge)).toEqual([app.volume.handle]);
    expect(node.record?.outstanding).toBeUndefined();
  },
);

scenario(
  "Outrun: a step that can't get started is a finding, a log line and a metric",
  async (scene) => {
    const pair = await proxiedPair(scene, { policy: { stuckAfter: "5s" } });
    const { node, api, bridge } = pair;
    const metrics = async () => (await bridge.probe("/metrics")).body;
    const series = 'nodebridge_findings{kind="step",reason="StepNotStarting"} 1';
    let count = 0;
    const desist = api.always("before", NODE_PATCH, () =>
      node.patch({ metadata: { annotations: { "lab/rewritten": String(++count) } } }),
    );

    await node.kill();

    const finding = { kind: "step", reason: "StepNotStarting", remedy: expect.not.stringMatching(/^Nothing/) };
    await eventually(() => expect(node.record?.findings).toMatchObject([finding]));
    await eventually(async () => expect(await metrics()).toContain(series));
    const line = { level: "warn", node: node.name, reason: "StepNotStarting" };
    await eventually(() => expect(bridge.logs()).toContainEqual(expect.objectContaining(line)));
    expect(node.outOfService).toEqual([]);

    await followRemedy(node, "StepNotStarting", desist);

    await expectMoved(scene, pair);
    await eventually(async () => expect(await metrics()).not.toContain(series));
  },
  { only: "vsphere" },
);
