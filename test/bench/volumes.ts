/** A node with 30 StatefulSets dies, under the bridge and under a taint with a force-delete. */
import { OUT_OF_SERVICE } from "../lab/cluster.ts";
import type { LabInfra } from "../lab/infra.ts";
import type { Lab } from "../lab/lab.ts";
import { eventually } from "../lab/wait.ts";
import { faster, type Figure, progress, type Settings } from "./figures.ts";
import { taintAndForceDelete } from "./rivals.ts";
import { die, fair, range, runningOn, secondsBetween, sleepUntil, withLab } from "./stage.ts";

const VOLUMES = 30;

export function volumes({ providers, deaths }: Settings): Promise<Figure[]> {
  return withLab({ providers }, async (lab) => {
    await lab.sharedBridge();
    progress(`starting ${VOLUMES} StatefulSets for each arm`);
    return (await Promise.all(lab.infras.map((infra) => compare(lab, fair(infra), deaths)))).flat();
  });
}

async function compare(lab: Lab, infra: LabInfra, deaths: number): Promise<Figure[]> {
  const [bridge, rival] = [await shuttle(lab, infra, "bridge"), await shuttle(lab, infra, "rival")];
  const [ours, theirs, writes]: number[][] = [[], [], []];
  const detaches = async () => (await infra.bridgeWrites()).filter(({ action }) => action === "detach").length;
  // The arms alternate, because a driver has one attacher and its request limit is what they are bound by.
  for (const round of range(deaths)) {
    const before = await detaches();
    ours.push(await bridge(round, deaths));
    writes.push((await detaches()) - before);
    theirs.push(await rival(round, deaths));
    progress(`${infra.type}, round ${round + 1}: ${ours[round].toFixed(1)} s against ${theirs[round].toFixed(1)} s`);
  }
  return [
    faster(`${infra.type}, both witnesses to ${VOLUMES} pods Running`, ours, theirs, "a force-delete", 1.5),
    { what: `${infra.type}, most detach writes for one death`, value: Math.max(...writes), unit: "", atMost: 1 },
  ];
}

/** Two nodes that die in turn. Each call kills the one with the pods, times their move, and starts it again. */
async function shuttle(lab: Lab, infra: LabInfra, arm: "bridge" | "rival") {
  const scene = await lab.scene(infra, `${arm}-${infra.type}`);
  if (arm === "bridge") await scene.useSharedBridge();
  let node = await scene.addNode();
  const apps = await Promise.all(range(VOLUMES).map(() => scene.run("StatefulSet", { on: node })));
  let spare = await scene.addNode();

  return async (round: number, deaths: number): Promise<number> => {
    if (arm === "bridge") await scene.confirmed();
    await eventually(() => spare.ready && spare.taints.length === 0);
    const { witnessedAt } = await die(node, round, deaths);
    await sleepUntil(witnessedAt);
    if (arm === "rival") await taintAndForceDelete(lab, node);
    const seconds = secondsBetween(witnessedAt, await runningOn(lab, scene.name, apps, spare));

    await eventually(() => node.attachments.length === 0 && (arm === "rival" || node.record?.phase === "Recovered"));
    await node.start();
    if (arm === "rival") {
      await node.patch({ spec: { taints: node.taints.filter(({ key }) => key !== OUT_OF_SERVICE) } });
    }
    [node, spare] = [spare, node];
    return seconds;
  };
}
