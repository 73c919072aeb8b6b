/** Nodes join, die, return and leave for good, while connections are cut. The bridge must hold no more at the end. */
import { join } from "node:path";
import { messageOf } from "../../src/support/errors.ts";
import { NAMESPACES } from "../lab/cluster.ts";
import type { LabInfra } from "../lab/infra.ts";
import type { Lab } from "../lab/lab.ts";
import type { Child } from "../lab/process.ts";
import { FaultProxy } from "../lab/proxy.ts";
import { eventually, sleep } from "../lab/wait.ts";
import { type Figure, progress, type Settings, short } from "./figures.ts";
import { fair, range, withLab } from "./stage.ts";
import { socketsOf, usageOf } from "./usage.ts";

const FEWEST_SPELLS = 6;
const SPELL_MINUTES = 5;
const LIFE_EVERY_MS = 15_000;
/** Every open watch and call is cut after this many lives have begun. */
const CUT_EVERY = 8;
/** Before a sample, so that idle connections close and departed nodes' records expire. */
const CALM_MS = 50_000;
/** A week's retention would keep every departed node's record, which is growth by design. */
const POLICY = { retention: "30s" };

type Sample = Record<"heapMiB" | "codeMiB" | "timers" | "sockets" | "residentMiB" | "logins", number>;

export function churn({ providers, churnMinutes }: Settings): Promise<Figure[]> {
  return withLab({ providers, throttled: false }, async (lab) => {
    const proxies = await Promise.all([lab.plane, ...lab.infras.map(({ upstream }) => upstream)].map(startProxy));
    const configs = await Promise.all(lab.infras.map((infra, at) => infra.providerConfig({ via: proxies[at + 1] })));
    const config = { providers: configs, policy: POLICY };
    const bridge = await lab.installBridge({ name: "nodebridge", apiVia: proxies[0], config });
    const child = bridge.spawn(["run"], { env: { NODE_OPTIONS: `--import=${join(import.meta.dirname, "probe.ts")}` } });
    await eventually(() => child.stdout.includes('"leading"'));

    const samples: Sample[] = [];
    const failures: string[] = [];
    let count = 0;
    const live = (infra: LabInfra) =>
      life(lab, fair(infra), `life${count++}`).catch((error) => void failures.push(messageOf(error)));
    const spells = Math.max(FEWEST_SPELLS, Math.round(churnMinutes / SPELL_MINUTES));
    const livesPerSpell = Math.ceil((churnMinutes * 60_000) / spells / LIFE_EVERY_MS);
    try {
      for (const spell of range(spells)) {
        const lives: Promise<void>[] = [];
        for (const index of range(livesPerSpell)) {
          lives.push(...lab.infras.map(live));
          await sleep(LIFE_EVERY_MS);
          if (index % CUT_EVERY === 0) for (const proxy of proxies) proxy.sever();
        }
        await Promise.all(lives);
        await sleep(CALM_MS);
        samples.push(await sample(child, proxies));
        const shown = Object.entries(samples[spell]).map(([key, value]) => `${key} ${short(value)}`);
        progress(`${count} recoveries, ${failures.length} failed: ${shown.join(", ")}`);
      }
    } finally {
      for (const proxy of proxies) proxy.stop();
    }
    return [
      {
        what: `rounds that failed, of ${count} in ${churnMinutes} minutes`,
        value: failures.length,
        unit: "",
        atMost: 0,
        detail: failures[0],
      },
      ...growthOf(samples),
    ];
  });
}

const startProxy = (upstream: LabInfra["upstream"]) => FaultProxy.start(upstream);

/** Two new nodes. One dies and returns; then both VMs are deleted, and their Nodes and the volume after them. */
async function life(lab: Lab, infra: LabInfra, name: string): Promise<void> {
  const scene = await lab.scene(infra, name);
  const { node, spare, app } = await scene.pair();
  await scene.confirmed();
  await node.kill();
  await app.runsOn(spare);
  await eventually(() => node.record?.phase === "Recovered");
  await node.start();
  await eventually(() => node.record?.phase === "Healthy" && node.outOfService.length === 0);
  await app.delete();
  await eventually(() => spare.attachments.length === 0);
  await scene.deleteVolume(app.volume);
  for (const each of [node, spare]) {
    await infra.deleteVm(each.vm.name);
    await each.deleteObject();
  }
  await infra.deleteDisk(app.volume.handle);
  const { metadata } = (await lab.plane.admin.get(NAMESPACES, { name }))!;
  await lab.plane.admin.delete(NAMESPACES, { name }, { preconditions: { uid: metadata.uid } });
}

async function sample(child: Child, proxies: FaultProxy[]): Promise<Sample> {
  child.stderr = "";
  child.signal("SIGUSR2");
  const line = await eventually(() => /^probe (.*)\n/m.exec(child.stderr)?.[1] ?? false);
  const logins = proxies.flatMap(({ calls }) => calls.filter(({ operation }) => operation === "Login")).length;
  return { ...JSON.parse(line), sockets: socketsOf(child), residentMiB: usageOf(child).residentMiB, logins };
}

/** Over the second half, by when the code is compiled and what is kept for ten minutes has begun to be dropped. */
function growthOf(samples: Sample[]): Figure[] {
  const half = Math.floor(samples.length / 2);
  const sinceMiddle = (values: number[]) => values[values.length - 1] - values[half - 1];
  // Idle connections come and go by the dozen, but a lost one raises the floor.
  const ofFloor = (values: number[]) => Math.min(...values.slice(half)) - Math.min(...values.slice(0, half));
  const growth = (what: string, key: keyof Sample, unit: string, atMost?: number, rise = sinceMiddle): Figure => {
    const values = samples.map((each) => each[key]);
    const value = rise(values);
    return { what: `growth in ${what}`, value, unit, atMost, detail: `samples ${values.map(short).join(", ")}` };
  };
  // The bounds allow for noise. One socket or timer lost in each recovery would show as a hundred.
  return [
    growth("heap after a collection", "heapMiB", "MiB", 0.5),
    growth("compiled code, which is part of that", "codeMiB", "MiB"),
    growth("the fewest sockets of each half", "sockets", "", 2, ofFloor),
    growth("timers", "timers", "", 4),
    growth("vCenter logins", "logins", "", 0),
  ];
}
