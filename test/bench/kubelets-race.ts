/** One provider's five real nodes: one for the chart's pods, and two for each arm's database, which die in turn. */
import assert from "node:assert/strict";
import { DEFAULT_RENEWAL_MS } from "../../src/cluster/objects.ts";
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
const TAINT = { key: OUT_OF_SERVICE, value: "nodeshutdown", effect: "NoExecute" };

const orders: Orders = JSON.parse(process.argv[2]);
const rounds = Number(process.env["BENCH_ROUNDS"]);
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

/** Resolves in the middle of the round's own share of the heartbeat interval. */
async function turnOf({ name }: Machine, round: number): Promise<void> {
  const renewal = async () =>
    (await cluster.client.get<any>(LEASES, { namespace: "kube-node-lease", name })).spec.renewTime;
  const last = await renewal();
  await until(`a heartbeat of ${name}`, async () => (await renewal()) !== last);
  await sleep(((round + 0.5) / rounds) * DEFAULT_RENEWAL_MS);
}

/** Each `cut` kills the node with the database and gives the seconds to its next commit. `mend` brings that node back. */
async function shuttle(arm: Cut["arm"], prefix: string) {
  let [node, spare] = ["a", "b"].map((letter) => machines.named(`${prefix}-${letter}`)!);
  const database = new Database(stage, await stage.addVolume(`data-${prefix}`), prefix);
  await database.allow(node);
  const taintAtNotReady = async () => {
    await moment(cluster.nodes, `${node.name} to turn NotReady`, () => !isReady(cluster.nodes.get(node.name)));
    await setTaint(node, true);
  };
  return {
    database,
    async cut(round: number): Promise<number> {
      await database.commitsOn(node);
      await Promise.all([database.allow(spare), stage.takesPods(spare), arm === "bridge" && release.guards([node])]);
      await turnOf(node, round);
      const diedAt = now();
      await infra.kill(node.name);
      const [commit] = await Promise.all([database.commitsOn(spare, diedAt), arm === "notReady" && taintAtNotReady()]);
      const seconds = secondsBetween(node.cutAt, commit.acknowledgedAt);
      console.log(`cut ${JSON.stringify({ provider: orders.type, arm, seconds } satisfies Cut)}`);
      return seconds;
    },
    async mend(): Promise<void> {
      if (arm === "bridge") await until("the recovery to finish", () => stage.recordOf(node).phase === "Recovered");
      await infra.start(node.name);
      await until(`${node.name} to return`, () => isReady(cluster.nodes.get(node.name)));
      if (arm === "notReady") await setTaint(node, false);
      [node, spare] = [spare, node];
    },
  };
}

async function play(): Promise<Result> {
  if (orders.type === "vsphere") await (infra as VSphereInfra).configure({ reconfigureMs: 0 });
  await Promise.all(machines.all.map(stage.takesPods));
  const policy = { nodeSelector: `${HOSTNAME} notin (theirs-a,theirs-b)` };
  await release.install(policy, { nodeSelector: { [HOSTNAME]: "system" }, podAntiAffinity: "preferred" });
  const arms = await Promise.all([shuttle("bridge", "ours"), shuttle("notReady", "theirs")]);
  await release.guards([]);

  const seconds: number[] = [];
  for (const round of range(rounds)) {
    const laps = arms.map(async (arm) => {
      seconds.push(await arm.cut(round));
      if (round < rounds - 1) await arm.mend();
    });
    await Promise.all(laps);
  }

  lab.truth.judge(release.writes());
  assert.deepEqual(lab.truth.take(), []);
  const audits = await Promise.all(arms.map(({ database }) => database.audit()));
  return { seconds, lost: audits.reduce((sum, { lost }) => sum + lost, 0) };
}

await conclude(play(), orders, stage, release);
