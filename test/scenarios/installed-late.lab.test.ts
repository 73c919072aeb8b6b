/** The damage was done before the bridge was installed, so it has no record of any of these VMs. */
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { ATTACHMENTS, eventually, Lab, PODS, type Scene } from "../lab/index.ts";
import { PROVIDERS } from "../lab/lab.ts";
import { pasteRemedy } from "./remedies.ts";
import { breakDetach, expectHandsOff, expectMoved, expectWait, PAST_SILENCE_MS, type Pair } from "./steps.ts";

/** The Node is deleted and its pod collected. Kubernetes now waits six minutes before it even asks for a detach. */
async function abandon(scene: Scene, { node, app }: Pair): Promise<void> {
  await node.deleteObject();
  const { namespace, name, uid } = app.pods[0].metadata;
  await scene.lab.plane.admin.delete(PODS, { namespace, name }, { preconditions: { uid }, gracePeriodSeconds: 0 });
}

const HISTORIES = {
  async deleted(scene: Scene, pair: Pair) {
    const { node, app } = pair;
    const { admin } = scene.lab.plane;
    breakDetach(scene, app.volume, `failed to find VM with domain.firmware.uuid ${node.vm.systemUuid}`);
    await scene.infra.deleteVm(node.vm.name);
    await abandon(scene, pair);
    const { name, uid } = node.attachments[0].metadata;
    const attachError = { message: "context deadline exceeded", time: "2020-01-01T00:00:00Z" };
    await admin.patch(ATTACHMENTS, { name, subresource: "status" }, { status: { attachError } });
    await admin.delete(ATTACHMENTS, { name }, { preconditions: { uid } });
    await eventually(() => expect(node.attachments).toMatchObject([{ status: { attached: true, detachError: {} } }]));
  },
  async stopped(scene: Scene, pair: Pair) {
    breakDetach(scene, pair.app.volume);
    await pair.node.kill();
    await abandon(scene, pair);
  },
  async forgotten(scene: Scene, { node, app }: Pair) {
    await app.delete();
    await eventually(() => expect(node.attachments).toEqual([]));
    await scene.infra.publish(app.volume.handle, node.vm.csiNodeId);
    await node.kill();
    await node.deleteObject();
  },
  running: (_: Scene, { node }: Pair) => node.deleteObject(),
};

let lab: Lab;
const casts = new Map<string, Pair & { scene: Scene }>();

beforeAll(async () => {
  lab = await Lab.start({ throttled: false });
  await Promise.all(
    lab.infras.flatMap((infra) =>
      Object.entries(HISTORIES).map(async ([history, play]) => {
        const scene = await lab.scene(infra, `${history}-${infra.type}`);
        const pair = await scene.pair();
        await play(scene, pair);
        casts.set(scene.name, { scene, ...pair });
      }),
    ),
  );
  expect([...casts.values()].filter(({ app, spare }) => app.runningOn.includes(spare.name))).toEqual([]);
  const providers = (await lab.providerConfigs()).map((provider) => ({ ...provider, absenceGrace: "5s" }));
  await (await lab.installBridge({ name: "nodebridge", config: { providers, policy: { stuckAfter: "3s" } } })).start();
});

afterAll(async () => {
  const violations = lab?.violations();
  await lab?.stop();
  expect(violations).toEqual([]);
});

describe.concurrent.each(PROVIDERS)("[%s]", (type) => {
  test("A3 the VM and its Node were deleted", async () => {
    const { node, spare, app } = casts.get(`deleted-${type}`)!;
    await eventually(() => expect(node.record).toMatchObject({ verdict: { state: "gone" } }), { timeoutMs: 200_000 });
    await eventually(() => expect(node.attachments).toEqual([]));
    await app.runsOn(spare);
  });

  test("A4 the Node was deleted, and the stopped VM still has its disk", async () => {
    const { scene, ...pair } = casts.get(`stopped-${type}`)!;
    await expectMoved(scene, pair);
  });

  test("A9 a stopped VM holds a volume, with no Node and no attachment to lead to it", async () => {
    const { scene, node, app } = casts.get(`forgotten-${type}`)!;
    const name = `vm.${node.vm.name}`;
    const reported = { wait: { reason: "ForgottenVm" }, findings: [{ kind: "orphan", subject: app.volume.name }] };
    await eventually(() => expect(lab.cluster.records.get(name)?.status).toMatchObject(reported));
    expect(await node.disks()).toEqual([app.volume.handle]);

    const swept = {
      name,
      infra: node.infra,
      get record() {
        return lab.cluster.records.get(name)?.status;
      },
    };
    await pasteRemedy(scene, swept, "ForgottenVm", { bridge: lab.bridges[0] });

    expect(await node.disks()).toEqual([]);
    expect(lab.cluster.records.all().filter(({ status }) => status.vm?.forgotten)).toHaveLength(PROVIDERS.length);
  });

  test("C7 the Node was deleted, and its VM runs", async () => {
    const { scene, node } = casts.get(`running-${type}`)!;
    await expectWait(node, "running", "NodeDeletedVmRunning");
    await expectHandsOff(scene, PAST_SILENCE_MS);
  });
});
