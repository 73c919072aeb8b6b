/** `npm run bench`: measures the built product against its targets. `docs/performance.md` has the method. */
import { writeFileSync } from "node:fs";
import { availableParallelism, cpus, totalmem } from "node:os";
import { parseArgs, styleText } from "node:util";
import { messageOf } from "../../src/support/errors.ts";
import { buildBundle, bundlePath } from "../lab/bundle.ts";
import { PROVIDERS } from "../lab/lab.ts";
import { chartOf } from "./chart.ts";
import { churn } from "./churn.ts";
import { failover } from "./failover.ts";
import { type Figure, isMet, lineOf, type Settings } from "./figures.ts";
import { fleets, mass, memory, rest } from "./fleet.ts";
import { hosts } from "./hosts.ts";
import { headline, overhead, race } from "./race.ts";
import { growth, replays, scale, stored } from "./scale.ts";
import { stopLabs } from "./stage.ts";
import { volumes } from "./volumes.ts";

const FULL: Settings = {
  providers: PROVIDERS,
  deaths: 10,
  fleet: 100,
  sizes: [100, 500, 5000],
  stored: 1000,
  restSeconds: 60,
  churnMinutes: 30,
};
const QUICK = ["hosts", "failover", "overhead", "headline"];

/** Sections that read one experiment share one run of it. */
function once<T>(experiment: (settings: Settings) => Promise<T>): (settings: Settings) => Promise<T> {
  let result: Promise<T> | undefined;
  return (settings) => (result ??= experiment(settings));
}
const [raced, fleet, replayed] = [once(race), once(fleets), once(replays)];

const SECTIONS: Record<string, [title: string, measure: (settings: Settings) => Promise<Figure[]>]> = {
  churn: ["Nodes join, die and leave", churn],
  scale: ["The largest cluster, replayed", async (settings) => scale(await replayed(settings))],
  growth: ["Cost against size", async (settings) => growth(await replayed(settings))],
  stored: ["A real API server against the replay", stored],
  memory: ["Resident memory", async (settings) => memory(await fleet(settings))],
  rest: ["Requests at rest", async (settings) => rest(await fleet(settings))],
  mass: ["Half the VMs stop together, behind a slow provider", async (settings) => mass(await fleet(settings))],
  volumes: ["One node with 30 volumes, against a taint and a force-delete", volumes],
  hosts: ["A KubeVirt host loses power, against a fence at NotReady", hosts],
  failover: ["The leader is killed during a recovery", failover],
  overhead: ["Against the same writes with no checks", async (settings) => overhead(await raced(settings), settings)],
  headline: ["Against a taint at NotReady", async (settings) => headline(await raced(settings), settings)],
};

const USAGE = `Usage: npm run bench [-- OPTIONS]
  --only NAME[,NAME]  ${Object.keys(SECTIONS).join(", ")}
  --quick             only ${QUICK.join(", ")}
  --chart FILE        draw the headline's deaths as an SVG
  --deaths N          for each arm, on each provider; hosts takes half (${FULL.deaths})
  --fleet N           nodes for memory, rest and mass (${FULL.fleet})
  --sizes N,N,N       nodes for scale and growth (${FULL.sizes.join(",")})
  --stored N          nodes for stored (${FULL.stored})
  --rest SECONDS      how long the fleet is watched at rest (${FULL.restSeconds})
  --churn MINUTES     (${FULL.churnMinutes})
LAB_PROVIDERS=kubevirt or vsphere narrows it to one provider. It exits with 1 if a target is missed.`;

function parseOptions() {
  const [flag, text] = [{ type: "boolean" }, { type: "string" }] as const;
  const numeric = { deaths: text, fleet: text, sizes: text, stored: text, rest: text, churn: text };
  const { values } = parseArgs({
    options: { quick: flag, help: { ...flag, short: "h" }, only: text, chart: text, ...numeric },
  });
  const numbers = (name: keyof typeof numeric, count: number, least: number) => {
    const given = values[name]?.split(",").map(Number);
    if (!given || (given.length === count && given.every((each) => Number.isInteger(each) && each >= least)))
      return given;
    throw new Error(
      `--${name} takes ${count === 1 ? "a whole number" : `${count} whole numbers`} of ${least} or more.`,
    );
  };
  const settings: Settings = {
    ...FULL,
    deaths: numbers("deaths", 1, 1)?.[0] ?? FULL.deaths,
    fleet: numbers("fleet", 1, 2)?.[0] ?? FULL.fleet,
    sizes: numbers("sizes", 3, 1)?.toSorted((a, b) => a - b) ?? FULL.sizes,
    stored: numbers("stored", 1, 1)?.[0] ?? FULL.stored,
    restSeconds: numbers("rest", 1, 1)?.[0] ?? FULL.restSeconds,
    churnMinutes: numbers("churn", 1, 1)?.[0] ?? FULL.churnMinutes,
  };
  const wanted = values.only?.split(",") ?? (values.quick ? QUICK : Object.keys(SECTIONS));
  const unknown = wanted.find((name) => !Object.hasOwn(SECTIONS, name));
  if (unknown !== undefined) throw new Error(`There is no section "${unknown}".`);
  if (values.chart !== undefined && !wanted.includes("headline"))
    throw new Error("--chart needs the headline section.");
  if (process.platform !== "linux") throw new Error("The benchmark reads /proc, so it needs Linux.");
  return { ...values, settings, names: Object.keys(SECTIONS).filter((name) => wanted.includes(name)) };
}

/** True if every target was met. A section that fails does not stop the rest. */
async function measure({ names, settings, chart }: ReturnType<typeof parseOptions>): Promise<boolean> {
  bundlePath();
  const machine = `${availableParallelism()} cores of ${cpus()[0]?.model}, ${Math.round(totalmem() / 2 ** 30)} GiB`;
  console.log(`${machine}, Node.js ${process.versions.node}.`);
  console.log("Kubernetes is real; the kubelets, CSI drivers, KubeVirt and vCenter are stand-ins.");
  let allMet = true;
  for (const name of names) {
    const [title, figuresOf] = SECTIONS[name];
    console.log(`\n${styleText("bold", `${name}: ${title}`)}`);
    try {
      const figures = await figuresOf(settings);
      if (name === "headline" && chart !== undefined) writeFileSync(chart, chartOf(await raced(settings)));
      for (const figure of figures) console.log(lineOf(figure));
      allMet &&= figures.every(isMet);
    } catch (error) {
      console.log(`  ${styleText("red", "FAILED")}  ${messageOf(error)}`);
      allMet = false;
    }
  }
  return allMet;
}

let options: ReturnType<typeof parseOptions>;
try {
  options = parseOptions();
} catch (error) {
  console.error(`${messageOf(error)}\n${USAGE}`);
  process.exit(2);
}
if (options.help) {
  console.log(USAGE);
  process.exit(0);
}

const interrupted = new Promise<false>((resolve) =>
  ["SIGINT", "SIGTERM", "SIGHUP"].forEach((signal) => process.on(signal, () => resolve(false))),
);
const removeBundle = await buildBundle();
try {
  process.exitCode = (await Promise.race([interrupted, measure(options)])) ? 0 : 1;
} finally {
  await stopLabs();
  removeBundle();
}
process.exit();
