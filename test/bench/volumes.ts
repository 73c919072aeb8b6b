/** A node with 30 StatefulSets dies, under the bridge and under a taint with a force-delete. */
import { OUT_OF_SERVICE } from "../lab/cluster.ts";
import type { LabInfra } from "../lab/infra.ts";
import type { Lab } from "../lab/lab.ts";
import type { LabNode } from "../lab/node.ts";
import { eventually } from "../lab/wait.ts";
import type { Workload } from "../lab/workloads.ts";
import { against, faster, type Figure, median, progress, type Settings } from "./figures.ts";
import { taintAndForceDelete } from "./rivals.ts";
import { die, fair, moment, range, runningOn, secondsBetween, sleepUntil, withLab } from "./stage.ts";

const VOLUMES = 30;
const STAGES = ["the old attachments are gone", "the new pods are scheduled", "their disks are attached"];

/** Seconds from both witnesses until the pods run, and until each of `STAGES`. */
type Move = { seconds: number; stages: number[] };

export function volumes({ providers, deaths }: Settings): Promise<Figure[]> {
  return withLab({ providers }, async (lab) => {
    await lab.sharedBridge();
    progress(`starting ${VOLUMES} StatefulSets for each arm`);
    return (await Promise.all(lab.infras.map((infra) => compare(lab, fair(infra), deaths)))).flat();
  });
}

async function compare(lab: Lab, infra: LabInfra, deaths: number): Promise<Figure[]> {
  const [bridge, rival] = [await shuttle(lab, infra, "bridge"), await shuttle(lab, infra, "rival")];
  const [ours, theirs]: Move[][] = [[], []];
  const writes: number[] = [];
  const detaches = async () => (await infra.bridgeWrites()).filter(({ action }) => action === "detach").length;
  // The arms alternate, because a driver has one attacher and its request limit is what they are bound by.
  for (const round of range(deaths)) {
    const before = await detaches();
    ours.push(await bridge(round, deaths));
    writes.push((await detaches()) - before);
    theirs.push(await rival(round, deaths));
    const times = [ours, theirs].map((moves) => `${moves[round].seconds.toFixed(1)} s`);
    progress(`${infra.type}, round ${round + 1}: ${times.join(" against ")}`);
  }
  const both = (pick: (move: Move) => number) => [ours.map(pick), theirs.map(pick)] as const;
  const profile = STAGES.map((stage, index) => {
    const [own, other] = both(({ stages }) => stages[index]);
    return { what: `${infra.type}, until ${stage}`, value: median(own), unit: "s", detail: against(own, other) };
  });
  const totals = both(({ seconds }) => seconds);
  return [
    faster(`${infra.type}, both witnesses to ${VOLUMES} pods Running`, ...totals, "a force-delete", 1.5),
    ...profile,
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

  return async (round: number, deaths: number): Promise<Move> => {
    if (arm === "bridge") await scene.confirmed();
    await eventually(() => spare.ready && spare.taints.length === 0);
    const { witnessedAt } = await die(node, round, deaths);
    const reached = stagesOf(lab, scene.name, apps, node, spare);
    await sleepUntil(witnessedAt);
    if (arm === "rival") await taintAndForceDelete(lab, node);
    const moments = await Promise.all([runningOn(lab, scene.name, apps, spare), ...reached]);
    const [seconds, ...stages] = moments.map((at) => secondsBetween(witnessedAt, at));

    await eventually(() => node.attachments.length === 0 && (arm === "rival" || node.record?.phase === "Recovered"));
    await node.start();
    if (arm === "rival") {
      await node.patch({ spec: { taints: node.taints.filter(({ key }) => key !== OUT_OF_SERVICE) } });
    }
    [node, spare] = [spare, node];
    return { seconds, stages };
  };
}

function stagesOf({ cluster }: Lab, namespace: string, apps: Workload[], node: LabNode, spare: LabNode) {
  const scheduled = ({ name }: Workload) => cluster.pods.get(`${namespace}/${name}-0`)?.spec.nodeName === spare.name;
  const attached = () => spare.attachments.filter(({ status }) => status?.attached).length;
  return [
    moment(cluster.attachments, STAGES[0], () => node.attachments.length === 0),
    moment(cluster.pods, STAGES[1], () => apps.every(scheduled)),
    moment(cluster.attachments, STAGES[2], () => attached() === apps.length),
  ];
}
