/** The run on one provider. main.ts starts it, and cleans up after it. */
import assert from "node:assert/strict";
import { Database } from "./database.ts";
import { conclude } from "./conclude.ts";
import { Release } from "./release.ts";
import * as scenarios from "./scenarios.ts";
import { type Orders, type Result, startStage } from "./stage.ts";

const orders: Orders = JSON.parse(process.argv[2]!);
const stage = await startStage(orders);
const { lab, machines } = stage;
const release = new Release(stage);

async function play(): Promise<Result> {
  const [volume] = await Promise.all([stage.addVolume("data"), ...machines.all.map(stage.takesPods)]);
  stage.say("three kubelets are Ready, each with its containerd and CSI node plugin");
  const database = new Database(stage, volume);
  const cast = { ...stage, database, release };

  await release.install();
  await release.guards([]);
  const plain = machines.all.find(({ name }) => release.pods.every(({ spec }) => spec.nodeName !== name))!;
  await database.allow(plain);
  await release.guards(machines.all);
  await scenarios.podsAreUnprivileged(cast);
  const leader = await release.leader();
  const standby = machines.all.find((machine) => machine !== leader && machine !== plain)!;

  const first = await scenarios.powerCut(cast, plain, standby);
  await scenarios.nodeReturns(cast, plain);
  // Not beside the black hole: with two nodes silent, maxUnhealthy would be what holds the power-off.
  await scenarios.pause(cast, plain);
  await Promise.all([scenarios.busyMountKeepsItsDisk(cast, plain, leader), scenarios.blackHoledKubelet(cast, standby)]);
  await release.guards(machines.all);
  // On a starved machine the lead may have changed hands since.
  const victim = await release.leader();
  if (victim !== leader) await database.allow(victim).then(() => database.deletePod());
  const second = await scenarios.powerCut(cast, victim, plain, ", which ran the bridge's leader too");
  await scenarios.uninstall(cast, victim, plain);

  lab.truth.judge(release.writes());
  lab.truth.judgeStops(await stage.infra.bridgeWrites());
  assert.deepEqual(lab.truth.take(), []);
  return { seconds: [first, second], lost: (await database.audit()).lost };
}

await conclude(play(), orders, stage, release);
