/** Steps and checks that several scenario files share. */
import { expect } from "vitest";
import {
  ATTACHMENTS,
  attachmentName,
  eventually,
  failWith,
  type LabNode,
  RETURNING,
  type Scene,
  throughout,
} from "../lab/index.ts";
import type { Call } from "../lab/proxy.ts";
import type { NodeOptions, SceneBridgeOptions } from "../lab/scene.ts";
import type { VSphereInfra } from "../lab/vsphere/index.ts";
import type { LabVolume, Workload } from "../lab/workloads.ts";

export interface Pair {
  node: LabNode;
  spare: LabNode;
  app: Workload;
}

export const isWrite = (call: Call) => call.isWrite;
export const NODE_PATCH = /^PATCH \/api\/v1\/nodes\/[^/]+$/;

/** A StatefulSet on one of two nodes, whose matches the shared bridge has confirmed. */
export async function watchedPair(
  scene: Scene,
  options?: NodeOptions,
  policy?: Record<string, unknown>,
): Promise<Pair> {
  const [, pair] = await Promise.all([scene.useSharedBridge(policy), scene.pair(options)]);
  await scene.confirmed();
  return pair;
}

/** The same under a bridge of the scene's own, with a fault proxy before each API. */
export async function proxiedPair(scene: Scene, options?: SceneBridgeOptions) {
  const [api, infra] = await Promise.all([scene.proxy(scene.lab.plane), scene.proxy(scene.infra.upstream)]);
  const [bridge, pair] = await Promise.all([
    scene.startBridge({ apiVia: api, infraVia: infra, ...options }),
    scene.pair(),
  ]);
  await scene.confirmed();
  return { ...pair, bridge, api, infra };
}

/** The driver can't detach this volume, so whatever frees it is the bridge. */
export function breakDetach(scene: Scene, { handle }: LabVolume, message = "rpc error: code = Internal desc = broken") {
  return scene.attacher.intercept("unpublish", handle, failWith(message));
}

/** For a test of the order of the steps: pods don't wait for a slow detach, and a busy machine could make it one. */
export async function quickenTasks({ infra, vm }: LabNode): Promise<void> {
  if (infra.type === "vsphere") await (infra as VSphereInfra).markVm(vm.name, { taskMs: 500 });
}

/** The kubelet stops after a last heartbeat of this many seconds, and its Node turns NotReady now and not in 50 s. */
export async function hang(node: LabNode, leaseSeconds = 4): Promise<void> {
  node.kubelet.leaseSeconds = leaseSeconds;
  await node.kubelet.heartbeat();
  node.kubelet.stop();
  const conditions = node.object.status.conditions.map((each: object) => ({ ...each, status: "Unknown" }));
  await node.patch({ status: { conditions } }, "status");
}

/** A VolumeAttachment that kube-controller-manager has forgotten, and so will never delete. */
export async function forgottenAttachment(scene: Scene, volume: LabVolume, node: LabNode): Promise<void> {
  const spec = { attacher: volume.driver, nodeName: node.name, source: { persistentVolumeName: volume.name } };
  await scene.lab.plane.admin.create(ATTACHMENTS, {}, { metadata: { name: attachmentName(volume, node.name) }, spec });
  await eventually(() => scene.attachment(volume, node) !== undefined);
}

export async function expectMoved(scene: Scene, { node, spare, app }: Pair): Promise<void> {
  // Kubernetes may make the attachment anew just before the pod goes, and the back-offs then add up.
  await app.runsOn(spare, 240_000);
  await eventually(() => expect(node.record?.phase).toBe("Recovered"));
  await eventually(() => expect(node.attachments).toEqual([]));
  // The attacher's periodic reconcile may have put the disk back for a moment.
  await eventually(async () => expect(await node.disks()).toEqual([]));
  expect(scene.lab.truth.mountersOf(app.volume.handle)).toEqual([spare.vm.name]);
}

export async function expectBack(node: LabNode): Promise<void> {
  await eventually(
    () => expect({ taints: node.taints, phase: node.record?.phase }).toEqual({ taints: [], phase: "Healthy" }),
    { timeoutMs: 180_000 },
  );
}

/** As `expectBack`, without waiting until new pods may come. */
export async function expectLifted(node: LabNode): Promise<void> {
  const taints = () => node.taints.filter(({ key }) => key !== RETURNING);
  await eventually(() => expect([taints(), node.record?.phase]).toEqual([[], "Healthy"]));
}

/** The NodeVM comes to give this verdict, and this reason to wait with a remedy. */
export async function expectWait(node: LabNode, state: string, reason: string | RegExp): Promise<void> {
  const code = typeof reason === "string" ? reason : expect.stringMatching(reason);
  const wanted = { verdict: { state }, wait: { reason: code, remedy: expect.stringMatching(/\w/) } };
  await eventually(() => expect(node.record).toMatchObject(wanted));
}

export async function expectFinding(node: LabNode, reason: string): Promise<void> {
  await eventually(() => expect(node.record?.findings).toContainEqual(expect.objectContaining({ reason })));
}

/** No bridge has written anything but records here, nor does one for a while longer. */
export async function expectHandsOff(scene: Scene, ms = 5000): Promise<void> {
  await throughout(ms, () =>
    expect(scene.writes().filter(({ resource }) => !/nodevms|events/.test(resource))).toEqual([]),
  );
  expect(await scene.forced()).toEqual([]);
}

/** Longer than a kubelet must be silent for the bridge to call it so. */
export const PAST_SILENCE_MS = 18_000;
