// Runs a command with all that the lab needs on the PATH, first installing what is missing into .tools/env.
// Plain JavaScript for Node 20, since Node 24 may be one of the things to install.
import { spawn, spawnSync } from "node:child_process";
import { accessSync, constants, existsSync, mkdirSync, readFileSync, renameSync } from "node:fs";
import { constants as os } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { withApt } from "./apt.mjs";

const root = join(dirname(fileURLToPath(import.meta.url)), "..");
const prefix = join(root, ".tools", "env");
const ownBin = join(root, ".tools", "bin");
const folders = [
  join(root, "node_modules", ".bin"),
  join(prefix, "bin"),
  ownBin,
  ...(process.env.PATH ?? "").split(delimiter),
];
const env = { ...process.env, PATH: folders.join(delimiter) };

const TOOLS = [
  { spec: "nodejs=24", present: () => atLeast([24, 0], "node", "--version") },
  { spec: "go-nocgo>=1.25", present: () => atLeast([1, 25], "go", "version") },
  {
    spec: "kubernetes-server=1.34.3",
    present: () => ["kube-apiserver", "kube-controller-manager", "kube-scheduler"].every(find),
  },
  { spec: "kubernetes-client=1.34.3", present: () => find("kubectl") },
  { spec: "etcd=3.4.16", present: () => atLeast([3, 4], "etcd", "--version") },
  { spec: "kubernetes-helm", present: () => find("helm") },
  // For sushy-tools, which the lab installs with pip. conda-forge's Python brings pip along.
  { spec: "python=3.12", present: () => atLeast([3, 11], "python3", "--version") && hasPip() },
];

function say(message) {
  console.error(`with-tools: ${message}`);
}

function fail(message) {
  say(message);
  process.exit(1);
}

function find(name) {
  return folders.map((folder) => join(folder, name)).find(isExecutable);
}

function isExecutable(path) {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

function atLeast([major, minor], program, argument) {
  const found = /(\d+)\.(\d+)/.exec(spawnSync(program, [argument], { env, encoding: "utf8" }).stdout ?? "");
  return found !== null && (Number(found[1]) - major || Number(found[2]) - minor) >= 0;
}

function hasPip() {
  const probe = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('pip'))";
  return spawnSync("python3", ["-c", probe], { env }).status === 0;
}

/** Progress goes to stderr, which leaves stdout to the command. */
function install(program, args, remedy) {
  const { status } = spawnSync(program, args, { cwd: root, env, stdio: ["ignore", 2, 2] });
  if (status !== 0) fail(`"${program} ${args.join(" ")}" failed. ${remedy}`);
}

function installTools() {
  const missing = TOOLS.filter((tool) => !tool.present()).map((tool) => tool.spec);
  if (missing.length === 0) return;
  const installer = [...["micromamba", "mamba", "conda"].map(find), process.env.MAMBA_EXE, process.env.CONDA_EXE].find(
    (path) => path && isExecutable(path),
  );
  if (!installer)
    fail(`Install micromamba (https://mamba.readthedocs.io), or put these on the PATH: ${missing.join(", ")}.`);
  say(`Installing ${missing.join(", ")} from conda-forge into .tools/env. This happens once.`);
  const verb = existsSync(join(prefix, "conda-meta")) ? "install" : "create";
  const args = [verb, "--yes", "--prefix", prefix, "--override-channels", "--channel", "conda-forge", ...missing];
  install(installer, args, "Check that conda-forge can be reached, or put those programs on the PATH.");
}

/** conda-forge has no promtool. */
function installPromtool() {
  if (find("promtool")) return;
  const remedy = "Put promtool, which comes with Prometheus, on the PATH: the tests of the alerts need it.";
  if (!find("apt-get")) return say(remedy);
  say("Unpacking promtool from the system's packages into .tools/bin. This happens once.");
  mkdirSync(ownBin, { recursive: true });
  try {
    withApt(join(root, ".tools"), (apt) => {
      // Newer releases have split it out of the prometheus package.
      const files = apt.unpack([apt.has("promtool") ? "promtool" : "prometheus"]);
      renameSync(join(files, "usr/bin/promtool"), join(ownBin, "promtool"));
    });
  } catch (error) {
    say(`${error.message}\n${remedy}`);
  }
}

function packagesMatchLock() {
  const read = (path) => JSON.parse(readFileSync(join(root, path), "utf8")).packages;
  if (!existsSync(join(root, "node_modules/.package-lock.json"))) return false;
  const installed = read("node_modules/.package-lock.json");
  return Object.entries(read("package-lock.json")).every(
    ([path, { version, optional }]) => path === "" || optional || installed[path]?.version === version,
  );
}

const [command, ...args] = process.argv.slice(2);
if (!command) fail("Give a command, such as: node scripts/with-tools.mjs vitest run");
if (process.platform === "win32") fail("The lab needs Linux or macOS. On Windows, run it in WSL.");
if (Number.parseInt(process.versions.node) < 20) fail(`Install Node.js 20 or later; this is ${process.version}.`);

installTools();
if (command === "vitest") installPromtool();
if (!packagesMatchLock()) {
  say("Installing the npm packages.");
  install("npm", ["ci", "--include=dev", "--no-audit", "--no-fund"], "Check that the npm registry can be reached.");
}

const child = spawn(command, args, { env, stdio: "inherit" });
for (const signal of ["SIGINT", "SIGTERM", "SIGHUP"]) process.on(signal, () => child.kill(signal));
child.on("error", (error) => fail(`Cannot run ${command}: ${error.message}`));
child.on("exit", (code, signal) => process.exit(code ?? 128 + os.signals[signal]));
