/** What a history can do to hosts, their BMCs and their watcher. */
import type { Target } from "../faults.ts";
import { wallTime } from "../kernel.ts";
import { isUp } from "../kubevirt-hosts.ts";
import { OUT_OF_SERVICE } from "../truth.ts";
import type { Universe } from "../universe.ts";
import type { Bmc } from "./bmc.ts";
import { MATCH } from "./checks.ts";
import type { Metal } from "./machines.ts";
import { LISTED_AGENT, type Watcher } from "./watcher.ts";
import type { HostWatch } from "./world.ts";

type Scene = Pick<Target, "ms" | "pick"> & { universe: Universe; world: HostWatch; metal: Metal; bmc: Bmc };

/** Longer than the longest `forceOffAfter`, so that a host which must be spared is seen to be. */
const HUNG_MS = 160_000;

/** Two wrong witnesses at once can fool anyone, so a host whose only BMC is a spare's must first be found out. */
function mayFail({ universe, world }: Scene, metal: Metal) {
  const misled = universe.setup.hosts!.twin === "on" && metal === world.metals[0];
  return isUp(metal.host) && (!misled || metal.node.annotations?.[MATCH]?.startsWith("miswired") === true);
}

function hang(scene: Scene, metal: Metal) {
  if (!mayFail(scene, metal)) return false;
  metal.cut(true);
  return scene.universe.forAWhile(HUNG_MS, () => {});
}

/** An operator who has declared a host fenced for good leaves it off. */
const mayReturn = ({ metal }: Scene) => metal.downSince !== undefined && !metal.starting && !metal.declared;

function remediate({ universe, world, metal, ms, pick }: Scene, agent: string, works: boolean) {
  const table = world.api.fenceagentsremediations;
  if (metal.downSince === undefined) return false;
  const [name, annotations] = [`far-${universe.newUid()}`, { "remediation.medik8s.io/node-name": metal.host.name }];
  const madeAt = universe.kernel.now;
  const metadata = { name, uid: name, annotations, creationTimestamp: wallTime(madeAt) };
  const { downSince } = metal;
  table.put({ metadata, spec: { agent } });
  return universe.forAWhile(ms / 4, () => {
    const status = works || agent !== LISTED_AGENT ? "True" : "False";
    if (works) metal.cut(false);
    if (works && metal.downSince === downSince && mayReturn({ metal } as Scene) && pick([true, true, false]))
      metal.bringBack(10_000 + ms);
    // It is never deleted, so it is left over for the next outage.
    table.put({ metadata, spec: { agent }, status: { conditions: [{ type: "FenceAgentActionSucceeded", status }] } });
  });
}

function onLeader(act: (watcher: Watcher, index: number, scene: Scene) => void) {
  return (scene: Scene) => {
    const index = scene.world.watchers.findIndex((each) => each.leading);
    if (index < 0) return false;
    scene.universe.forAWhile(scene.ms, () => {});
    return act(scene.world.watchers[index], index, scene);
  };
}

const until = (universe: Universe, ms: number) => {
  if (ms < Infinity) universe.forAWhile(ms, () => {});
  return universe.kernel.now + ms;
};

/** Each returns false if the world is in no state for it. */
const FAULTS: Record<string, (scene: Scene) => unknown> = {
  powerLoss: (scene) => mayFail(scene, scene.metal) && scene.metal.cut(false),
  hostHangs: (scene) => hang(scene, scene.metal),
  switchFails: (scene) => scene.world.metals.slice(0, scene.pick([2, 3])).map((metal) => hang(scene, metal)),
  hostReturns: (scene) => mayReturn(scene) && scene.metal.bringBack(scene.pick([0, 1000, scene.ms])),
  hostFlaps(scene) {
    const { universe, metal, ms } = scene;
    return mayReturn(scene) && metal.bringBack(ms / 10, () => universe.forAWhile(ms / 30, () => hang(scene, metal)));
  },
  hostAnnotated: ({ world, metal }) =>
    !metal.host.powered && !metal.node.fence && world.infra.annotateFenced(metal.host),
  hostTainted({ universe, world, metal, ms, pick }) {
    const key = metal.host.powered ? "example.com/maintenance" : pick([OUT_OF_SERVICE, "example.com/maintenance"]);
    const { taints = [], name } = metal.node;
    if (taints.some((each) => each.key === key)) return false;
    const { nodes } = world.infra.objects;
    const taint = { key, value: "theirs", effect: "NoSchedule", timeAdded: wallTime(universe.kernel.now) };
    nodes.change(name, { taints: [...taints, taint] });
    const lift = () => nodes.change(name, { taints: metal.node.taints?.filter(({ value }) => value !== "theirs") });
    return universe.forAWhile(60_000 + ms, lift);
  },

  bmcDown: ({ universe, bmc, ms, pick }) => (bmc.downUntil = until(universe, pick([2 * ms, 2 * ms, Infinity]))),
  bmcSlow({ universe, bmc, ms, pick }) {
    bmc.slowMs = pick([3000, 9000, 16_000]);
    bmc.slowUntil = until(universe, bmc.slowMs < 10_000 ? Infinity : 2 * ms);
  },
  bmcRewired: ({ universe, bmc, ms, pick }) =>
    bmc.rewire(until(universe, 2 * ms) - universe.kernel.now, pick([true, false])),
  bmcFlickers: ({ universe, bmc, ms }) => universe.forAWhile(12_000 + ms / 4, () => (bmc.flickers = true)),
  bmcIgnores: ({ bmc }) => (bmc.ignores = true),
  twinStops: ({ bmc }) => bmc.twin !== undefined && !(bmc.twin.powered = false),
  remediation: (scene) => remediate(scene, LISTED_AGENT, true),
  idleRemediation: (scene) => remediate(scene, scene.pick([LISTED_AGENT, "fence_dummy"]), false),

  watcherCrashes: onLeader(({ process }, index, { universe, world, ms }) => {
    process.dead = true;
    universe.forAWhile(ms / 4, () => world.start(index));
  }),
  watcherRestarts: onLeader((watcher, index, { world }) => {
    watcher.close();
    world.start(index);
  }),
  watcherFreezes: onLeader(({ process }, _, { ms }) => process.freeze(ms, false)),
  watcherSuspended: onLeader(({ process }, _, { ms }) => process.freeze(ms / 2, true)),
  watcherCutOff: onLeader(({ process }, _, { universe, ms }) => {
    process.cutUntil = universe.kernel.now + ms;
    for (const watch of universe.infra.server.watches) if (watch.process === process) watch.stall(ms);
  }),
};

export const HOST_FAULT_KINDS = Object.keys(FAULTS);

export function inflictOnHosts(universe: Universe, kind: string, { node, ms, pick }: Target) {
  const world = universe.hostWatch!;
  const metal = world.metals[Number(node.replace("node-", ""))];
  return FAULTS[kind]({ universe, world, metal, bmc: world.bmcOf(metal), ms, pick }) !== false;
}
