/** `npm run e2e`: builds the images, runs a cluster for each provider side by side, and removes all that they leave. */
import { existsSync, mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync } from "node:fs";
import { constants, tmpdir } from "node:os";
import { basename, join, resolve } from "node:path";
import { parseArgs } from "node:util";
import { messageOf } from "../../src/support/errors.ts";
import { PROVIDERS } from "../lab/lab.ts";
import { Child } from "../lab/process.ts";
import { buildSimulator } from "../lab/vsphere/build.ts";
import { Cgroup } from "./cgroup.ts";
import { imageBuild } from "./images.ts";
import type { Orders, Result } from "./stage.ts";
import { buildDisktool, DEBIAN, debianEnv, unpackDebian } from "./tools.ts";

const { values } = parseArgs({ options: { images: { type: "string" }, script: { type: "string" } } });
const children: Child[] = [];

/** The end of a PID namespace's first process ends all the others. That one is a shell, which reaps orphans. */
function isolated(namespaces: string[], command: string[], env: object = {}): Child {
  const args = [...namespaces, "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", '"$@"; exit $?', "sh"];
  const child = new Child("unshare", [...args, ...command], { env: { ...process.env, ...env } });
  children.push(child);
  return child;
}

async function runAll(directory: string, cgroup: Cgroup): Promise<Result[]> {
  const [disktool] = await Promise.all([buildDisktool(), PROVIDERS.includes("vsphere") && buildSimulator()]);
  const images = resolve(values.images ?? join(directory, "images"));
  if (!existsSync(join(images, "lab.tar"))) {
    console.log("Building the image from the Dockerfile.");
    const { code, stdout, stderr } = await isolated([], await imageBuild(join(directory, "build"), images)).exited;
    if (code !== 0) throw new Error(`The image could not be built:\n${stdout}${stderr}`);
  }

  console.log(`Starting real nodes on each of ${PROVIDERS.join(" and ")}, under cgroup v${cgroup.version}.`);
  const runs = PROVIDERS.map(async (type): Promise<Result> => {
    const own = join(directory, type);
    mkdirSync(own);
    const result = join(directory, `${type}.json`);
    const cgroups = cgroup.child(type).delegate().folders;
    const orders: Orders = { type, directory: own, images, disktool, cgroups, result };
    const command = [process.execPath, values.script ?? join(import.meta.dirname, "run.ts"), JSON.stringify(orders)];
    const child = isolated(["--net"], command, { TMPDIR: own });
    for (const stream of ["stdout", "stderr"] as const) {
      child.process[stream]!.on("data", (text) => process[stream].write(text));
    }
    if ((await child.exited).code !== 0) throw new Error(`The run on ${type} failed.`);
    return JSON.parse(readFileSync(result, "utf8"));
  });
  return Promise.all(runs);
}

function summary(results: Result[]): string {
  const times = results.flatMap(({ seconds }) => seconds).toSorted((a, b) => a - b);
  const median = (times[(times.length - 1) >> 1]! + times[times.length >> 1]!) / 2;
  const lost = results.reduce((sum, result) => sum + result.lost, 0);
  return `${times.length} kills, ${lost} acknowledged commits lost, median ${median.toFixed(1)} s from death to the next commit`;
}

async function main(): Promise<number> {
  process.umask(0o022);
  const interrupted = new Promise<number>((done) => {
    for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"] as const) {
      process.on(signal, () => done(128 + constants.signals[signal]));
    }
    // Whoever read our output has gone.
    for (const stream of [process.stdout, process.stderr]) stream.on("error", () => done(1));
  });
  unpackDebian();
  Object.assign(process.env, debianEnv(DEBIAN, [process.env["PATH"]!]));

  const directory = mkdtempSync(join(realpathSync(tmpdir()), "nodebridge-e2e-"));
  // So that an interrupted build leaves nothing elsewhere.
  process.env["TMPDIR"] = directory;
  let cgroup: Cgroup | undefined;
  try {
    cgroup = Cgroup.create(basename(directory));
    const outcome = await Promise.race([runAll(directory, cgroup.delegate()), interrupted]);
    if (typeof outcome === "number") return outcome;
    console.log(summary(outcome));
    return outcome.some(({ lost }) => lost > 0) ? 1 : 0;
  } finally {
    // Mounts and links go with their namespaces, and loop devices with their last user.
    const ended = children.map((child) => child.kill());
    await cgroup?.remove();
    await Promise.all(ended);
    rmSync(directory, { recursive: true, force: true, maxRetries: 5 });
  }
}

process.exit(
  await main().catch((error) => {
    console.error(messageOf(error));
    return 1;
  }),
);
