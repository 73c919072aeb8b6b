/** Many volumes or many nodes at once. */
import { expect, vi } from "vitest";
import { eventually, failWith, throughout, useLab } from "../lab/index.ts";
import type { VSphereInfra } from "../lab/vsphere/index.ts";
import {
  expectFinding,
  expectMoved,
  isWrite,
  PAST_SILENCE_MS,
  proxiedPair,
  quickenTasks,
  watchedPair,
} from "./steps.ts";

const { scenario } = useLab();

scenario("A7 thirty volumes move together", async (scene) => {
  const { node, spare, app } = await watchedPair(scene);
  const apps = [app, ...(await Promise.all(Array.from({ length: 29 }, () => scene.run("StatefulSet", { on: node }))))];
  await quickenTasks(node);
  const unpublish = vi.fn(failWith("rpc error: code = Internal desc = broken"));
  for (const { volume } of apps) {
    scene.attacher.intercept("unpublish", volume.handle, unpublish);
    scene.attacher.unreconciled.add(volume.handle);
  }

  await node.kill();

  await Promise.all(apps.map((each) => each.runsOn(spare, 200_000)));
  await expectMoved(scene, { node, spare, app });
  // The replacements' attaches would queue behind these.
  expect(unpublish).not.toHaveBeenCalled();
  expect((await scene.forced()).filter((write) => write.startsWith("detach "))).toEqual([`detach ${node.vm.name}`]);
  for (const each of apps) expect([...each.placements.values()]).toEqual([node.name, spare.name]);
});

scenario<VSphereInfra>(
  "A7 one detach keeps failing, and holds up no other",
  async (scene) => {
    const pair = await watchedPair(scene);
    const { node, spare, app } = pair;
    const others = await Promise.all(Array.from({ length: 5 }, () => scene.run("StatefulSet", { on: node })));
    const mend = await scene.infra.failDetach(app.volume.handle, "The device is busy.");

    await node.kill();

    await Promise.all(others.map((each) => each.runsOn(spare)));
    await expectFinding(node, "DetachRefused");
    // Between retries: during one, the wait is for that.
    const refused = { phase: "Recovering", wait: { message: expect.stringContaining("is busy") } };
    await eventually(() => expect(node.record).toMatchObject(refused));
    expect(await node.disks()).toEqual([app.volume.handle]);
    expect(scene.attachment(app.volume, node).metadata.finalizers).toHaveLength(1);
    await mend();
    await expectMoved(scene, pair);
  },
  { only: "vsphere" },
);

scenario("A11 ten of forty VMs stop together", async (scene) => {
  const proxy = await scene.proxy(scene.infra.upstream);
  const nodes = await scene.addNodes(40);
  const doomed = nodes.slice(0, 10);
  const apps = await Promise.all(doomed.map((on) => scene.run("StatefulSet", { on })));
  await scene.startBridge({ infraVia: proxy });
  await scene.confirmed();
  // No detach lands until all ten nodes are tainted, so recoveries made in turn would never finish.
  const allTainted = eventually(() => doomed.every((node) => node.outOfService.length > 0));
  proxy.always("before", isWrite, () => allTainted.then(() => {}));

  await Promise.all(doomed.map((node) => node.kill()));

  await allTainted;
  await eventually(() => apps.every((app) => app.runningOn.length === 1), { timeoutMs: 150_000 });
  await eventually(() => doomed.every((node) => node.record?.phase === "Recovered"));
  expect((await Promise.all(doomed.map((node) => node.disks()))).flat()).toEqual([]);
  expect(nodes.slice(10).flatMap((node) => node.outOfService)).toEqual([]);
});

scenario("settled: a second pass over healthy, recovered and reported nodes writes nothing", async (scene) => {
  const pair = await proxiedPair(scene, { policy: { stuckAfter: "1s" } });
  const { node, spare, bridge, infra } = pair;
  await scene.infra.publish((await scene.addVolume()).handle, spare.vm.csiNodeId);
  await node.kill();
  await expectMoved(scene, pair);
  // With so short a stuckAfter, a slow recovery leaves findings of its own, whose end is a write.
  await eventually(() => {
    expect(spare.record?.findings?.map(({ reason }) => reason)).toEqual(["OrphanDisk"]);
    expect(node.record?.findings ?? node.record?.outstanding ?? node.object.status.volumesAttached).toBeUndefined();
    expect(node.record?.wait?.reason).toBe("Recovered");
  });
  await bridge.kill("SIGTERM");
  const writes = () => [bridge.writes(), infra.calls.filter(isWrite)];
  const before = writes();

  await bridge.start();

  await throughout(PAST_SILENCE_MS, () => expect(writes()).toEqual(before));
  expect(bridge.child.running).toBe(true);
});
