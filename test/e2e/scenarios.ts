/** Each scenario starts from where the one before it ends. run.ts has the order. */
import assert from "node:assert/strict";
import { isReady, LEASES, NODES, OUT_OF_SERVICE } from "../lab/cluster.ts";
import { uniqueName } from "../lab/csi.ts";
import type { Database } from "./database.ts";
import type { Machine } from "./machine.ts";
import { PLUGIN } from "./manifests.ts";
import type { Release } from "./release.ts";
import { type Stage, until } from "./stage.ts";

export interface Cast extends Stage {
  database: Database;
  release: Release;
}

const COMMITS_BEFORE_A_CUT = 100;
const UNSTAGE_MS = 15_000;
const secondsSince = (from: number, to = performance.now()) => ((to - from) / 1000).toFixed(1);

/** Fails if the bridge does more than keep records during `work`. */
async function handsOff({ release }: Cast, work: () => Promise<unknown>): Promise<void> {
  const before = await release.forced();
  await work();
  assert.deepEqual(await release.forced(), before);
}

export async function podsAreUnprivileged({ lab, release, say }: Cast): Promise<void> {
  const exec = (pod: any, ...command: string[]) =>
    lab.plane.kubectl("exec", "--namespace=kube-system", pod.metadata.name, "--", ...command);
  for (const pod of release.pods) {
    const ids = (await exec(pod, "id")).match(/\d+/g);
    assert.deepEqual([...new Set(ids)], ["65532"], `The pod's user and groups are ${ids?.join()}.`);
  }
  await exec(release.pods[0], "nodebridge", "check", "--config=/etc/nodebridge/config/config.yaml");
  say("two pods run as 65532:65532, and nodebridge check passes in one");
}

/** Gives the seconds from the death to the next commit. */
export async function powerCut(cast: Cast, victim: Machine, spare: Machine, role = ""): Promise<number> {
  const { infra, database, release, recordOf, taintsOf, say } = cast;
  await Promise.all([release.guards([victim]), database.allow(spare), database.commitsOn(victim)]);
  const enough = database.commits.length + COMMITS_BEFORE_A_CUT;
  await until("more commits", () => database.commits.length >= enough);
  const control = `control-${victim.name}`;
  const written = await database.call(`writeUnsynced/${control}`);
  await database.commitsOn(victim);

  await infra.kill(victim.name);

  const { acknowledgedAt } = await database.commitsOn(spare, victim.cutAt);
  const [{ acknowledged, lost }, kept] = [await database.audit(), await database.call(`sizeOf/${control}`)];
  say(
    `power cut on ${victim.name}${role}: next commit after ${secondsSince(victim.cutAt, acknowledgedAt)} s, on ${spare.name}`,
  );
  say(`  ${lost} of ${acknowledged} commits lost, integrity check ok, ${kept} of ${written} unsynced bytes kept`);
  assert(kept < written, "The unsynced control file is whole, so that was no power cut.");
  await until("the recovery to finish", () => recordOf(victim).phase === "Recovered");
  assert(taintsOf(victim).includes(OUT_OF_SERVICE));
  assert.deepEqual(await infra.disksOf(victim.name), []);
  return (acknowledgedAt - victim.cutAt) / 1000;
}

/** The database is pinned to the dead node, so it brings its old volume back as early as it is let in. */
export async function nodeReturns(cast: Cast, node: Machine): Promise<void> {
  const { infra, cluster, database, taintsOf, takesPods, say } = cast;
  const bootId = () => cluster.nodes.get(node.name).status.nodeInfo.bootID;
  const oldBoot = bootId();
  await database.allow(node);
  await database.deletePod();
  await until("the volume to be detached", () => cluster.attachments.all().length === 0);

  const startedAt = performance.now();
  await infra.start(node.name);

  await until("the taint to be lifted", () => !taintsOf(node).includes(OUT_OF_SERVICE));
  const lifted = secondsSince(startedAt);
  await until("the pod to be scheduled", () => database.pod.spec.nodeName === node.name);
  const admitted = secondsSince(startedAt);
  await Promise.all([takesPods(node), database.commitsOn(node)]);
  assert.notEqual(bootId(), oldBoot);
  const plugin = cluster.pods
    .all()
    .find(({ metadata, spec }) => metadata.labels.app === PLUGIN && spec.nodeName === node.name);
  const pluginStarted = Date.parse(plugin.status.containerStatuses[0].state.running.startedAt);
  const scheduled = database.pod.status.conditions.find(({ type }) => type === "PodScheduled").lastTransitionTime;
  assert(Date.parse(scheduled) - pluginStarted >= UNSTAGE_MS, "The pod came too soon after the CSI node plugin.");
  say(`${node.name} returns: back in service after ${lifted} s, and open to pods after ${admitted} s`);
}

/** A kubelet that got its old volume back too early stops reporting it as in use before it has unmounted it. */
export async function busyMountKeepsItsDisk(cast: Cast, node: Machine, next: Machine): Promise<void> {
  const { infra, cluster, database, say } = cast;
  const { handle } = database.volume;
  const status = () => cluster.nodes.get(node.name).status;
  await database.allow(next);
  const letGo = node.keepBusy(handle);

  await database.deletePod();

  // The kubelet mends this with its next report, which is then known to be later than the pod's end.
  const patch = { status: { nodeInfo: { osImage: "stale" } } };
  cluster.nodes.put(await cluster.client.patch(NODES, { name: node.name, subresource: "status" }, patch));
  await until("the kubelet's next report", () => status().nodeInfo.osImage !== "stale");
  assert.deepEqual(status().volumesInUse, [uniqueName(database.volume)], "The kubelet has let go of a mounted volume.");
  assert.deepEqual(await infra.disksOf(node.name), [handle]);
  assert.equal(node.mountsOf(handle).length, 1);
  letGo();
  await database.commitsOn(next);
  say(`a busy mount on ${node.name} kept its disk until it was unmounted`);
}

export async function pause(cast: Cast, node: Machine): Promise<void> {
  const { infra, database, release, recordOf, say } = cast;
  await release.guards([node]);
  const { uid } = database.pod.metadata;
  let reason = "";

  await handsOff(cast, async () => {
    await infra.freeze(node.name);
    await until("the bridge to miss a heartbeat", () => recordOf(node).phase !== "Healthy");
    const { verdict, wait } = recordOf(node);
    assert.equal(verdict.state, "running");
    reason = wait.reason;
    await infra.thaw(node.name);
    await Promise.all([database.commitsOn(node), release.guards([node])]);
  });

  assert.equal(database.pod.metadata.uid, uid);
  say(`a pause of ${node.name} forced nothing (${reason}), and the same pod commits again`);
}

/** The kubelet takes 45 s to give up on a dead connection, which is longer than `powerOffAfter`. */
export async function blackHoledKubelet(cast: Cast, node: Machine): Promise<void> {
  const { api, cluster, recordOf, say } = cast;
  const where = { namespace: "kube-node-lease", name: node.name };
  const heartbeat = async () => (await cluster.client.get<any>(LEASES, where)).spec.renewTime;
  const boot = node.boot!;
  const first = await heartbeat();
  const last = await until("a heartbeat", () => heartbeat().then((now) => now !== first && now));
  const startedAt = performance.now();

  const allowNewConnections = api.blackHole(node.address);

  // This comes some seconds before the kubelet connects anew. A busy machine must not turn that order round.
  await until("the power-off to be due", () => !boot.running || recordOf(node).wait?.reason === "AwaitingNotReady");
  allowNewConnections();
  await until("the kubelet to connect anew", async () => !boot.running || (await heartbeat()) !== last);
  assert(isReady(cluster.nodes.get(node.name)));
  assert(boot.running, `${node.name} was powered off, though it was healthy and Ready.`);
  say(`a black-holed kubelet on ${node.name} was silent for ${secondsSince(startedAt)} s, and was not powered off`);
}

export async function uninstall(cast: Cast, dead: Machine, alive: Machine): Promise<void> {
  const { cluster, database, release, taintsOf, say } = cast;
  assert(taintsOf(dead).includes(OUT_OF_SERVICE));

  await release.uninstall();

  const trace = () => JSON.stringify(cluster.nodes.all().map(({ metadata, spec }) => [metadata, spec]));
  await until("every taint and annotation to go", () => !/out-of-service|nodebridge/.test(trace()));
  await until("every pod and NodeVM to go", () => release.pods.length + cluster.records.all().length === 0);
  assert.equal(await release.lease(), undefined);
  await database.commitsOn(alive);
  say(`an uninstall with ${dead.name} dead left no taint, NodeVM or Lease`);
}
