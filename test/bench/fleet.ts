/** A full-size cluster with nothing replayed: first at rest, then losing nodes one by one, then half of them at once. */
import { DEFAULT_RENEWAL_MS } from "../../src/cluster/objects.ts";
import { isWrite } from "../lab/audit.ts";
import type { Bridge } from "../lab/bridge.ts";
import type { InfraType, Lab } from "../lab/lab.ts";
import type { LabNode } from "../lab/node.ts";
import type { FaultProxy } from "../lab/proxy.ts";
import type { Scene } from "../lab/scene.ts";
import { eventually, sleep } from "../lab/wait.ts";
import { type Figure, median, progress, type Settings, short, spread } from "./figures.ts";
import { die, fair, inBatches, moment, now, range, secondsBetween, withLab } from "./stage.ts";
import { machineCpuSeconds, usageOf } from "./usage.ts";

export const VOLUMES_PER_NODE = 10;
const PROVIDER_DELAY_MS = 100;
const SETTLE_MS = 5000;
/** One lone recovery is over before the next begins. */
const SINGLE_SPACING_MS = 3000;

export type Fleet = Awaited<ReturnType<typeof fleetOn>>;

export async function fleets(settings: Settings): Promise<Fleet[]> {
  const results = [];
  for (const provider of settings.providers) results.push(await fleetOn(provider, settings));
  return results;
}

function fleetOn(provider: InfraType, { fleet: size, deaths, restSeconds }: Settings) {
  // The attacher's usual five requests a second would take ten minutes to set this up.
  return withLab({ providers: [provider], throttled: false }, async (lab) => {
    progress(`${provider}: starting ${size} nodes with ${size * VOLUMES_PER_NODE} volumes`);
    const scene = await lab.scene(fair(lab.infra(provider)), "fleet");
    const nodes = await inBatches(range(size), 10, () => loadedNode(scene));
    const proxy = await scene.proxy(scene.infra.upstream);
    const bridge = await scene.startBridge({ infraVia: proxy });
    await scene.confirmed();
    await sleep(SETTLE_MS);

    progress(`${provider}: resting for ${restSeconds} s`);
    const rest = await restOf(bridge, proxy, restSeconds);

    proxy.delay(PROVIDER_DELAY_MS);
    const doomed = nodes.slice(0, size / 2);
    const loners = nodes.slice(doomed.length, doomed.length + deaths);
    progress(`${provider}: killing ${loners.length} VMs one by one, then ${doomed.length} together`);
    const alone = await Promise.all(
      loners.map(async (node, index) => {
        await sleep(index * SINGLE_SPACING_MS);
        const { diedAt } = await die(node, index, loners.length);
        return secondsBetween(diedAt, await freed(lab, [node]));
      }),
    );
    await recovered(loners);

    await Promise.all(
      doomed.map(async ({ kubelet }, index) => {
        await sleep((index / doomed.length) * DEFAULT_RENEWAL_MS);
        await kubelet.heartbeat();
      }),
    );
    const diedAt = now();
    const kills = doomed.map((node) => node.kill());
    const [{ freedAt, profile }] = await Promise.all([profileOfFreeing(lab, bridge, doomed, diedAt), ...kills]);
    await recovered(doomed);
    const { peakMiB } = usageOf(bridge.child);
    const violations = await scene.end();
    if (violations.length > 0) throw new Error(violations.join("\n"));
    const together = secondsBetween(diedAt, freedAt);
    return { provider, size, rest, alone, together, profile, stopped: doomed.length, peakMiB };
  });
}

/** Its pod is pinned to it, or a replacement could land on a neighbour that is dead and not yet known to be. */
export async function loadedNode(scene: Scene): Promise<LabNode> {
  const [node, ...volumes] = await Promise.all([
    scene.addNode(),
    ...range(VOLUMES_PER_NODE).map(() => scene.addVolume()),
  ]);
  await scene.run("StatefulSet", { on: node, volumes, pod: { nodeSelector: { "kubernetes.io/hostname": node.name } } });
  return node;
}

async function restOf(bridge: Bridge, proxy: FaultProxy, seconds: number) {
  const [from, calls, before] = [Date.now(), proxy.calls.length, usageOf(bridge.child)];
  await sleep(seconds * 1000);
  const after = usageOf(bridge.child);
  const cluster = bridge.requests().filter(({ at, name }) => at >= from && name !== bridge.lease);
  const infra = proxy.calls.slice(calls);
  const infraWatches = infra.filter(
    ({ path, operation }) => /watch=true/.test(path) || operation === "WaitForUpdatesEx",
  );
  const writes = cluster.filter(isWrite).length + infra.filter((call) => call.isWrite).length;
  const watches = cluster.filter(({ verb }) => verb === "watch").length + infraWatches.length;
  return {
    seconds,
    residentMiB: after.residentMiB,
    cores: (after.cpuSeconds - before.cpuSeconds) / seconds,
    writes,
    watches,
    reads: cluster.length + infra.length - writes - watches,
  };
}

/** When the nodes have no attachment left and their VMs no volume. */
async function freed({ cluster }: Lab, nodes: LabNode[]): Promise<number> {
  const names = nodes.flatMap((node) => node.attachments.map(({ metadata }) => metadata.name));
  const gone = () => !names.some((name) => cluster.attachments.get(name));
  const releasedAt = await moment(cluster.attachments, "the old attachments to go", gone);
  const free = async () => (await Promise.all(nodes.map((node) => node.disks()))).flat().length === 0;
  if (await free()) return releasedAt;
  await eventually(free);
  return now();
}

/** The lab shares the cores, so this tells its cost from the bridge's. */
async function profileOfFreeing(lab: Lab, { child }: Bridge, nodes: LabNode[], diedAt: number) {
  const [own, all] = [usageOf(child).cpuSeconds, machineCpuSeconds()];
  const tainted = () => nodes.every((node) => node.outOfService.length > 0);
  const [taintedAt, freedAt] = await Promise.all([
    moment(lab.cluster.nodes, "every taint", tainted),
    freed(lab, nodes),
  ]);
  const profile = {
    "until the last node is tainted": secondsBetween(diedAt, taintedAt),
    "the bridge's CPU time until all are free": usageOf(child).cpuSeconds - own,
    "the machine's CPU time until then": machineCpuSeconds() - all,
  };
  return { freedAt, profile };
}

async function recovered(nodes: LabNode[]): Promise<void> {
  await eventually(() => nodes.every((node) => node.record?.phase === "Recovered"));
}

export function mass(results: Fleet[]): Figure[] {
  return results.flatMap(({ provider, alone, together, profile, stopped }) => [
    {
      what: `${provider}, ${stopped} VMs with ${stopped * VOLUMES_PER_NODE} volumes, death to all free`,
      value: together / median(alone),
      unit: "times one node's time",
      atMost: 3,
      detail: `${short(together)} s against ${spread(alone)}`,
    },
    ...Object.entries(profile).map(([what, value]) => ({ what: `${provider}, ${what}`, value, unit: "s" })),
  ]);
}

export function memory(results: Fleet[]): Figure[] {
  return results.map(({ provider, size, rest, peakMiB, stopped }) => ({
    what: `${provider}, ${size} nodes, peak resident through the recovery of ${stopped} at once`,
    value: peakMiB,
    unit: "MiB",
    atMost: 128,
    detail: `${short(rest.residentMiB)} MiB and ${short(rest.cores * 1000)} millicores at rest`,
  }));
}

export function rest(results: Fleet[]): Figure[] {
  return results.flatMap(({ provider, size, rest: { seconds, writes, reads, watches } }) => [
    { what: `${provider}, writes in ${seconds} s beside the leader's Lease`, value: writes, unit: "", atMost: 0 },
    {
      what: `${provider}, reads in ${seconds} s, for each node`,
      value: reads / size,
      unit: "",
      // Room for a few calls that don't depend on the number of nodes, and none for a poll of them.
      atMost: 0.1,
      detail: `${reads} reads and ${watches} renewed watches in all`,
    },
  ]);
}
