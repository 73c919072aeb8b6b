/** One bridge carries thousands of healthy nodes, while real ones die among them. */
import type { Bridge } from "../lab/bridge.ts";
import type { InfraType } from "../lab/lab.ts";
import { eventually, sleep } from "../lab/wait.ts";
import { type Figure, median, progress, type Settings, short, spread } from "./figures.ts";
import { loadedNode, VOLUMES_PER_NODE } from "./fleet.ts";
import { type Crowd, gather } from "./replay/crowd.ts";
import { STEM } from "./replay/tape.ts";
import { die, fair, inBatches, now, range, runningOn, secondsBetween, withLab } from "./stage.ts";
import { usageOf } from "./usage.ts";

const SETTLE_MS = 5000;
/** One whole cycle of the watches, and three of the heartbeats. */
const REST_SECONDS = 30;
const DEATH_SPACING_MS = 1500;

export type Trial = Awaited<ReturnType<typeof trial>>;

export async function replays(settings: Settings): Promise<Trial[][]> {
  const byProvider = [];
  for (const provider of settings.providers) {
    const trials = [];
    for (const size of settings.sizes) trials.push(await trial(provider, size, false, settings));
    byProvider.push(trials);
  }
  return byProvider;
}

function trial(provider: InfraType, size: number, stored: boolean, { deaths }: Settings) {
  return withLab({ providers: [provider], throttled: false }, async (lab) => {
    progress(`${provider}: ${stored ? "storing" : "replaying"} ${size} nodes`);
    const infra = fair(lab.infra(provider));
    const scene = await lab.scene(infra, STEM);
    try {
      const model = await loadedNode(scene);
      const casts = await inBatches(range(deaths), 5, async (round) => {
        const own = await lab.scene(infra, `real${round}`);
        return { own, ...(await own.pair()) };
      });
      const crowd = await gather(scene, model, size, stored);
      const { apiVia, infraVia } = crowd;
      const bridge = await scene.installBridge({ apiVia, infraVia, policy: { nodeSelector: "" } });

      const start = await startOf(bridge, crowd, size);
      await Promise.all(casts.map(({ own }) => own.confirmed()));
      await sleep(SETTLE_MS);
      const before = usageOf(bridge.child);
      await sleep(REST_SECONDS * 1000);
      const { cpuSeconds, residentMiB } = usageOf(bridge.child);

      const recoveries = await Promise.all(
        casts.map(async ({ own, node, spare, app }, round) => {
          await sleep(round * DEATH_SPACING_MS);
          const { witnessedAt } = await die(node, round, deaths);
          return secondsBetween(witnessedAt, await runningOn(lab, own.name, [app], spare));
        }),
      );
      if (!allHealthy(crowd, size)) throw new Error("The bridge has come to doubt a healthy copy.");
      if (bridge.output.includes("starting afresh")) throw new Error("The replay looked like a restore of etcd.");
      const cores = (cpuSeconds - before.cpuSeconds) / REST_SECONDS;
      return { provider, size, ...start, residentMiB, cores, peakMiB: usageOf(bridge.child).peakMiB, recoveries };
    } finally {
      // Only the model is in this scene. The hidden truth's word on the rest is heard when the lab ends.
      await scene.end();
    }
  });
}

function allHealthy(crowd: Crowd, size: number): boolean {
  const isHealthy = (status: any) => status.phase === "Healthy" && status.vm.confirmed && !status.findings;
  return crowd.records().filter(isHealthy).length === size;
}

/** A first installation, which has a NodeVM to write for every node. */
async function startOf(bridge: Bridge, crowd: Crowd, size: number) {
  const launchedAt = now();
  await bridge.launch();
  await eventually(async () => (await bridge.probe("/readyz")).status === 200, { intervalMs: 20 });
  const readySeconds = secondsBetween(launchedAt, now());
  await eventually(() => allHealthy(crowd, size), { timeoutMs: 300_000, intervalMs: 250 }).catch(() => {
    const odd = crowd.records().find(({ phase, findings }) => phase !== "Healthy" || findings);
    throw new Error(`The copies never all counted as healthy: ${JSON.stringify(odd)}\n${bridge.output.slice(-2000)}`);
  });
  const matchedSeconds = secondsBetween(launchedAt, now());
  return { readySeconds, matchedSeconds, startCpuSeconds: usageOf(bridge.child).cpuSeconds };
}

export function scale(byProvider: Trial[][]): Figure[] {
  return byProvider.flatMap(([small, , { provider, size, peakMiB, residentMiB, cores, recoveries }]) => {
    const where = `${provider}, ${size} nodes and ${size * VOLUMES_PER_NODE} attachments`;
    return [
      {
        what: `${where}, peak resident`,
        value: peakMiB,
        unit: "MiB",
        atMost: 400,
        detail: `${short(residentMiB)} MiB at rest`,
      },
      { what: `${where}, at rest`, value: cores * 1000, unit: "millicores", atMost: 200 },
      {
        what: `${where}, both witnesses to pod Running`,
        value: median(recoveries) / median(small.recoveries),
        unit: `times its time at ${small.size} nodes`,
        atMost: 1.5,
        detail: `${spread(recoveries)} against ${spread(small.recoveries)}`,
      },
    ];
  });
}

const COSTS = [
  ["time until ready", "readySeconds", "s"],
  ["time until every node is matched", "matchedSeconds", "s"],
  ["CPU time until then", "startCpuSeconds", "s"],
  ["peak resident", "peakMiB", "MiB"],
  ["CPU at rest", "cores", "cores"],
] as const;

export function growth(byProvider: Trial[][]): Figure[] {
  return byProvider.flatMap(([, from, to]) =>
    COSTS.map(([what, key, unit]) => ({
      what: `${from.provider}, ${from.size} to ${to.size} nodes, ${what}`,
      value: to[key] / from[key],
      unit: "times",
      atMost: to.size / from.size,
      detail: `${short(from[key])} to ${short(to[key])} ${unit}`,
    })),
  );
}

/** The same size twice, to show how far the replay can be trusted. */
export async function stored(settings: Settings): Promise<Figure[]> {
  const [provider] = settings.providers;
  const real = await trial(provider, settings.stored, true, settings);
  const replayed = await trial(provider, settings.stored, false, settings);
  const where = `${provider}, ${real.size} nodes stored`;
  return [
    ...COSTS.map(([what, key, unit]) => ({
      what: `${where}, ${what}`,
      value: real[key],
      unit,
      detail: `replayed ${short(replayed[key])}`,
    })),
    {
      what: `${where}, both witnesses to pod Running`,
      value: median(real.recoveries),
      unit: "s",
      detail: `replayed ${short(median(replayed.recoveries))}`,
    },
  ];
}
