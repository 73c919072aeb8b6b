/** What the scenarios of `watch-hosts` share. */
import { expect } from "vitest";
import { type Bridge, EVENTS, eventually, type LabNode } from "../../lab/index.ts";
import type { LabHost } from "../../lab/kubevirt/host.ts";
import type { Variant } from "../../lab/kubevirt/index.ts";
import { claimOf, isHotplug } from "../../lab/kubevirt/objects.ts";
import type { KubeVirtScene } from "../kubevirt/cast.ts";
import { audits } from "../operator/tools.ts";
import { expectMoved, type Pair } from "../steps.ts";

export const FENCE_RECORD = "nodebridge.io/fence-record";

/** A StatefulSet on a VM of each kind on this host, and one spare node on another. */
export async function guestsOn(scene: KubeVirtScene, host: LabHost, ...kinds: Partial<Variant>[]): Promise<Pair[]> {
  const [spare, ...nodes] = await Promise.all([
    scene.addNode(),
    ...kinds.map((kind) => scene.addNode({ host: host.name, infra: scene.infra.variant(kind) })),
  ]);
  return Promise.all(nodes.map(async (node) => ({ node, spare, app: await scene.run("StatefulSet", { on: node }) })));
}

/** One such pair, whose matches the shared bridge has confirmed. */
export async function watchedGuest(scene: KubeVirtScene, host: LabHost, kind: Partial<Variant> = {}): Promise<Pair> {
  const [, [pair]] = await Promise.all([scene.useSharedBridge(), guestsOn(scene, host, kind)]);
  await scene.confirmed();
  return pair;
}

/** Short Leases first, so that the host and these nodes are missed in 3 s and not in 12. */
export async function soon(fault: "powerOff" | "cutOff" | "hang", host: LabHost, ...nodes: LabNode[]): Promise<void> {
  for (const { kubelet } of nodes) kubelet.leaseSeconds = 4;
  await Promise.all([host.shortenLease(), ...nodes.map(({ kubelet }) => kubelet.heartbeat())]);
  await host[fault]();
}

/** The steps that a watcher has recorded for this host, beside its match. */
export function stepsOn(watcher: Bridge, host: LabHost, result = "done"): string[] {
  return audits(watcher)
    .filter((each) => each.host === host.name && each.result === result && each.action !== "match")
    .map(({ action }) => action);
}

export function eventsOn({ infra }: KubeVirtScene, host: LabHost): Promise<any[]> {
  return infra.admin.list(EVENTS, { fieldSelector: `source=nodebridge,involvedObject.name=${host.name}` });
}

/** The watcher's last word on the host comes to be that it is silent, for this reason. */
export async function expectSilent(watcher: Bridge, host: LabHost, reason: string | RegExp): Promise<void> {
  const wanted = { state: "Silent", reason: typeof reason === "string" ? reason : expect.stringMatching(reason) };
  await eventually(() => expect(watcher.logs().findLast((line) => line.host === host.name)).toMatchObject(wanted));
}

/** The hosts for which this gauge of the watcher is 1. */
export async function gauge(watcher: Bridge, name: "lost" | "fenced"): Promise<string[]> {
  const { body } = await watcher.probe("/metrics");
  return Array.from(
    body.matchAll(new RegExp(`^nodebridge_host_${name}\\{host="(.+)"\\} 1$`, "gm")),
    ([, host]) => host,
  );
}

/** From the audit log: every write to these hosts and their VMs, refused ones too, other than a BMC's match. */
export function forced(watcher: Bridge, ...hosts: LabHost[]): string[] {
  const isMatch = ({ metadata, spec }: any = {}) =>
    !spec && Object.keys(metadata?.annotations ?? { none: "" }).every((key) => key.includes("/matched-"));
  return watcher
    .writes()
    .filter(({ resource, body }) => resource !== "events" && !isMatch(body))
    .filter(({ resource, name }) => resource !== "nodes" || hosts.some((host) => host.name === name))
    .map(({ verb, resource, name }) => `${verb} ${resource} ${name}`);
}

export async function expectFenced(host: LabHost): Promise<void> {
  const { bootID } = host.object.status.nodeInfo;
  const wanted = { fenced: bootID, ready: false, outOfService: [{ effect: "NoSchedule" }] };
  const seen = () => ({ fenced: host.fenced, ready: host.ready, outOfService: host.outOfService });
  await eventually(() => expect(seen()).toMatchObject(wanted), { timeoutMs: 150_000 });
}

export async function expectLifted(host: LabHost): Promise<void> {
  const seen = () => [host.ready, host.fenced, host.object.metadata.annotations[FENCE_RECORD], host.outOfService];
  await eventually(() => expect(seen()).toEqual([true, undefined, undefined, []]));
}

/** The pod runs on the spare, and the VM does as its run strategy says, without the disk. */
export async function expectRecovered(scene: KubeVirtScene, host: LabHost, pair: Pair): Promise<void> {
  const { world } = scene.infra;
  const vm = pair.node.vm.name;
  await pair.app.runsOn(pair.spare, 150_000);
  await eventually(() => world.launchers(vm).every(({ spec }) => spec.nodeName !== host.name));
  if (["Manual", "Once"].includes(world.variants.get(vm)!.runStrategy)) {
    await expectMoved(scene, pair);
    expect(world.alive(vm)).toBeUndefined();
    return;
  }
  await eventually(() => world.alive(vm) !== undefined, { what: `${vm} to start again` });
  expect(world.vmis.get(vm).spec.volumes.filter(isHotplug).map(claimOf)).toEqual([]);
  expect(world.guests(vm).slice(1)).toMatchObject([{ disks: [] }]);
  await eventually(() =>
    expect([pair.node.ready, pair.node.outOfService, pair.node.attachments]).toEqual([true, [], []]),
  );
  expect(scene.lab.truth.mountersOf(pair.app.volume.handle)).toEqual([pair.spare.vm.name]);
}
