/** `npm run bench`: measures the built product against its targets. `docs/performance.md` has the method. */
import { writeFileSync } from "node:fs";
import { availableParallelism, cpus, totalmem } from "node:os";
import { parseArgs, styleText } from "node:util";
import { messageOf } from "../../src/support/errors.ts";
import { buildBundle, bundlePath } from "../lab/bundle.ts";
import { PROVIDERS } from "../lab/lab.ts";
import { chartOf } from "./chart.ts";
import { churn } from "./churn.ts";
import * as deaths from "./deaths.ts";
import { failover } from "./failover.ts";
import { type Figure, isMet, lineOf, progress, type Settings } from "./figures.ts";
import { fleets, mass, memory, rest } from "./fleet.ts";
import { hosts, hungHost } from "./hosts.ts";
import { kubelets } from "./kubelets.ts";
import { attacherLeader, ourLeader } from "./leaders.ts";
import { growth, replays, scale, stored } from "./scale.ts";
import { now, secondsBetween, stopLabs } from "./stage.ts";
import { volumes } from "./volumes.ts";

const FULL: Settings = {
  providers: PROVIDERS,
  deaths: 10,
  fleet: 100,
  sizes: [100, 500, 5000],
  stored: 1000,
  restSeconds: 60,
  churnMinutes: 30,
  profile: false,
};
const QUICK = ["hosts", "failover", "overhead", "headline"];
const TABLE = [
  "kubelets",
  "hosts",
  "hung-host",
  "hung-guest",
  "attacher",
  "leader",
  "deleted",
  "short-lease",
  "slow",
  "reconfigure",
  "headline",
];

/** Sections that read one experiment share one run of it. */
function once<T>(experiment: (settings: Settings) => Promise<T>): (settings: Settings) => Promise<T> {
  let result: Promise<T> | undefined;
  return (settings) => (result ??= experiment(settings));
}
const [raced, fleet, replayed] = [once(deaths.stops), once(fleets), once(replays)];

const SECTIONS: Record<string, [title: string, measure: (settings: Settings) => Promise<Figure[]>]> = {
  churn: ["Nodes join, die and leave", churn],
  scale: ["The largest cluster, replayed", async (settings) => scale(await replayed(settings))],
  growth: ["Cost against size", async (settings) => growth(await replayed(settings))],
  stored: ["A real API server against the replay", stored],
  memory: ["Resident memory", async (settings) => memory(await fleet(settings))],
  rest: ["Requests at rest", async (settings) => rest(await fleet(settings))],
  mass: ["Half the VMs stop together, behind a slow provider", async (settings) => mass(await fleet(settings))],
  volumes: ["One node with 30 volumes, against a taint and a force-delete", volumes],
  kubelets: ["The VM stops under a database on real kubelets, against a taint at NotReady", kubelets],
  hosts: ["A KubeVirt host loses power, against a fence at NotReady", hosts],
  "hung-host": ["A KubeVirt host hangs, against a power-off at NotReady", hungHost],
  "hung-guest": ["The guest hangs, against a power-off at NotReady", deaths.hungGuest],
  attacher: ["The leader of vSphere's CSI attacher dies with the node", attacherLeader],
  leader: ["Our leader dies with the node", ourLeader],
  deleted: ["The VM is deleted, against a taint at NotReady", deaths.deleted],
  "short-lease": ["The VM stops, with a kubelet Lease of 4 s and a grace of 1 s", deaths.shortLease],
  slow: ["Each provider call takes 1 s, against a script that reads before and after", deaths.slowProvider],
  reconfigure: ["The VM stops, and each reconfigure takes vSphere 4 s", deaths.slowReconfigure],
  failover: ["The leader is killed during a recovery", failover],
  overhead: ["Against the same writes with no checks", async (settings) => deaths.overhead(await raced(settings))],
  headline: ["The VM stops, against a taint at NotReady", async (settings) => deaths.headline(await raced(settings))],
};

const USAGE = `Usage: npm run bench [-- OPTIONS]
  --only NAME[,NAME]  ${Object.keys(SECTIONS).join(", ")}
  --quick             only ${QUICK.join(", ")}
  --table             only the kinds of death: ${TABLE.join(", ")}
  --profile           print the timeline of the bridge's first death in each arm
  --images FOLDER     keep the images of kubelets there, and build none if they exist
  --chart FILE        draw the headline's deaths as an SVG
  --deaths N          for each arm, on each provider; the hosts and the rival in kubelets take half (${FULL.deaths})
  --fleet N           nodes for memory, rest and mass (${FULL.fleet})
  --sizes N,N,N       nodes for scale and growth (${FULL.sizes.join(",")})
  --stored N          nodes for stored (${FULL.stored})
  --rest SECONDS      how long the fleet is watched at rest (${FULL.restSeconds})
  --churn MINUTES     how long nodes come and go, sampled every five minutes (${FULL.churnMinutes})
kubelets needs root. LAB_PROVIDERS=kubevirt or vsphere narrows it to one provider. It exits with 1 if a target is missed.`;

function parseOptions() {
  const [flag, text] = [{ type: "boolean" }, { type: "string" }] as const;
  const numeric = { deaths: text, fleet: text, sizes: text, stored: text, rest: text, churn: text };
  const flags = { quick: flag, table: flag, profile: flag, help: { ...flag, short: "h" } };
  const { values } = parseArgs({
    options: { ...flags, only: text, chart: text, images: text, ...numeric },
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
    profile: values.profile ?? FULL.profile,
    images: values.images,
  };
  const wanted = values.only?.split(",") ?? (values.quick ? QUICK : values.table ? TABLE : Object.keys(SECTIONS));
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
  console.log("Kubernetes is real; the CSI drivers, KubeVirt, vCenter and, unless said, the kubelets are stand-ins.");
  let allMet = true;
  for (const name of names) {
    const [title, figuresOf] = SECTIONS[name];
    console.log(`\n${styleText("bold", `${name}: ${title}`)}`);
    const startedAt = now();
    try {
      const figures = await figuresOf(settings);
      if (name === "headline" && chart !== undefined) writeFileSync(chart, chartOf(await raced(settings)));
      for (const figure of figures) console.log(lineOf(figure));
      allMet &&= figures.every(isMet);
    } catch (error) {
      console.log(`  ${styleText("red", "FAILED")}  ${messageOf(error)}`);
      allMet = false;
    }
    progress(`${name} took ${secondsBetween(startedAt, now()).toFixed(0)} s`);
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
