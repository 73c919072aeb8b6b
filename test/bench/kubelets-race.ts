/** One provider's five real nodes: one for the chart's pods, and two for each arm's database, which die in turn. */
import assert from "node:assert/strict";
import { DEFAULT_RENEWAL_MS } from "../../src/cluster/objects.ts";
import { DEFAULT_POLICY } from "../../src/policy/settings.ts";
import { Database } from "../e2e/database.ts";
import { conclude } from "../e2e/conclude.ts";
import type { Machine } from "../e2e/machine.ts";
import { Release } from "../e2e/release.ts";
import { type Orders, type Result, startStage, until } from "../e2e/stage.ts";
import { isReady, LEASES, NODES, OUT_OF_SERVICE } from "../lab/cluster.ts";
import type { VSphereInfra } from "../lab/vsphere/index.ts";
import { eventually, sleep } from "../lab/wait.ts";
import type { Cut } from "./kubelets.ts";
import { fair, moment, now, range, secondsBetween } from "./stage.ts";

const HOSTNAME = "kubernetes.io/hostname";
/** Its multiples spread evenly over an interval, and bear no relation to the order of the deaths. */
const GOLDEN_RATIO = 1.618;
const TAINT = { key: OUT_OF_SERVICE, value: "nodeshutdown", effect: "NoExecute" };

const orders: Orders = JSON.parse(process.argv[2]);
const deaths = Number(process.env["BENCH_DEATHS"]);
const names = ["system", "ours-a", "ours-b", "theirs-a", "theirs-b"];
const stage = await startStage(orders, { names, controllerManagerArgs: [], adapt: fair });
const { lab, infra, cluster, machines } = stage;
const release = new Release(stage);

/** Adds or removes the rival's taint. */
function setTaint({ name }: Machine, wanted: boolean): Promise<unknown> {
  const patch = () => {
    const { metadata, spec } = cluster.nodes.get(name);
    const others = (spec.taints ?? []).filter(({ key }: typeof TAINT) => key !== TAINT.key);
    const taints = wanted ? [...others, TAINT] : others;
    return { metadata: { resourceVersion: metadata.resourceVersion }, spec: { taints } };
  };
  return eventually(() => cluster.client.patch(NODES, { name }, patch()));
}

/** Resolves when this share of the heartbeat interval has passed since the next heartbeat, and gives that one's time. */
async function afterHeartbeat({ name }: Machine, share: number): Promise<number> {
  // A new kubelet can be Ready an interval before it has a Lease.
  const renewal = async () =>
    (await cluster.client.get<any>(LEASES, { namespace: "kube-node-lease", name }))?.spec.renewTime;
  const last = await renewal();
  await until(`a heartbeat of ${name}`, async () => (await renewal()) !== last);
  const beatAt = now();
  await sleep(share * DEFAULT_RENEWAL_MS);
  return beatAt;
}

/** Moves a database between two nodes by cutting the power of the one that has it. `run` gives each cut's seconds. */
async function shuttle(arm: Cut["arm"], prefix: string, rounds: number) {
  let [node, spare] = ["a", "b"].map((letter) => machines.named(`${prefix}-${letter}`)!);
  const database = new Database(stage, await stage.addVolume(`data-${prefix}`), prefix);
  await database.allow(node);
  const ours = arm === "bridge";

  const taintAtNotReady = async () => {
    await moment(cluster.nodes, `${node.name} to turn NotReady`, () => !isReady(cluster.nodes.get(node.name)));
    await setTaint(node, true);
  };

  /** A kubelet's status reports keep the phase of its start. Started at once, it would have the same in every round. */
  const bootSpare = async (round: number) => {
    if (ours) await until("the recovery to finish", () => stage.recordOf(spare).phase === "Recovered");
    await afterHeartbeat(node, (round * GOLDEN_RATIO) % 1);
    await infra.start(spare.name);
    await until(`${spare.name} to return`, () => isReady(cluster.nodes.get(spare.name)));
    if (!ours) await setTaint(spare, false);
  };

  const cut = async (round: number): Promise<number> => {
    await database.commitsOn(node);
    await Promise.all([database.allow(spare), stage.takesPods(spare), ours && release.guards([node])]);
    const beatAt = await afterHeartbeat(node, (round + 0.5) / rounds);
    const diedAt = now();
    await infra.kill(node.name);
    const [scheduledAt, reportedAt, { acknowledgedAt }] = await Promise.all([
      moment(cluster.pods, "the next pod", () => database.pod?.spec.nodeName === spare.name),
      moment(cluster.nodes, "the volume's report", () => cluster.nodes.get(spare.name).status.volumesInUse?.length),
      database.commitsOn(spare, diedAt),
      ours || taintAtNotReady(),
    ]);
    const silentAt = beatAt + DEFAULT_RENEWAL_MS + DEFAULT_POLICY.heartbeatGrace;
    const moments = [node.cutAt, silentAt, scheduledAt, reportedAt, acknowledgedAt];
    const parts = moments.slice(1).map((at, index) => secondsBetween(moments[index], at));
    const seconds = secondsBetween(node.cutAt, acknowledgedAt);
    console.log(`cut ${JSON.stringify({ provider: orders.type, arm, seconds, parts } satisfies Cut)}`);
    return seconds;
  };

  const run = async (): Promise<number[]> => {
    if (ours) await release.guards([spare]);
    await infra.kill(spare.name);
    const seconds: number[] = [];
    for (const round of range(rounds)) {
      await bootSpare(round);
      seconds.push(await cut(round));
      [node, spare] = [spare, node];
    }
    return seconds;
  };
  return { database, run };
}

async function play(): Promise<Result> {
  if (orders.type === "vsphere") await (infra as VSphereInfra).configure({ reconfigureMs: 0 });
  await Promise.all(machines.all.map(stage.takesPods));
  const policy = { nodeSelector: `${HOSTNAME} notin (theirs-a,theirs-b)` };
  await release.install(policy, { nodeSelector: { [HOSTNAME]: "system" }, podAntiAffinity: "preferred" });
  // The rival's rounds take nearly twice as long.
  const arms = await Promise.all([
    shuttle("bridge", "ours", deaths),
    shuttle("notReady", "theirs", Math.ceil(deaths / 2)),
  ]);
  await release.guards([]);
  const seconds = (await Promise.all(arms.map(({ run }) => run()))).flat();

  lab.truth.judge(release.writes());
  assert.deepEqual(lab.truth.take(), []);
  const audits = await Promise.all(arms.map(({ database }) => database.audit()));
  return { seconds, lost: audits.reduce((sum, { lost }) => sum + lost, 0) };
}

await conclude(play(), orders, stage, release);
