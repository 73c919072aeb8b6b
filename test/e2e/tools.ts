/** What the end-to-end test needs beyond the lab's tools. */
import { existsSync, mkdirSync, renameSync } from "node:fs";
import { delimiter, join } from "node:path";
import { withApt } from "../../scripts/apt.mjs";
import { buildGo } from "../lab/go.ts";
import { REPO } from "../lab/process.ts";

export const DEBIAN = join(REPO, ".tools/debian");

const PACKAGES = ["containerd", "runc", "containernetworking-plugins", "buildah", "busybox-static"];
/** Programs that most machines have, and the package of each. */
const USUAL = { ip: "iproute2", "mkfs.ext4": "e2fsprogs" };
const SYSTEM_PATH = ["/usr/sbin", "/usr/bin", "/sbin", "/bin"];

const isInstalled = (program: string) => SYSTEM_PATH.some((folder) => existsSync(join(folder, program)));

export const buildDisktool = () => buildGo("disktool", join(import.meta.dirname, "disktool"));

export function unpackDebian(): void {
  if (existsSync(DEBIAN)) return;
  const lacking = Object.entries(USUAL).flatMap(([program, name]) => (isInstalled(program) ? [] : name));
  const names = [...PACKAGES, ...lacking];
  if (!isInstalled("apt-get")) throw new Error(`Run this on Debian: it needs apt-get to fetch ${names.join(", ")}.`);
  console.error(`Unpacking ${names.join(", ")} into .tools/debian. This happens once.`);
  mkdirSync(join(REPO, ".tools"), { recursive: true });
  withApt(join(REPO, ".tools"), (apt) => renameSync(apt.unpack(apt.withDependencies(names)), DEBIAN));
}

/** The variables under which the unpacked programs run, when their folder is at `root`. */
export function debianEnv(root: string, path: string[] = []) {
  const triplet = `${process.arch === "arm64" ? "aarch64" : "x86_64"}-linux-gnu`;
  return {
    PATH: [...path, ...SYSTEM_PATH.map((folder) => root + folder), ...SYSTEM_PATH].join(delimiter),
    LD_LIBRARY_PATH: [`${root}/usr/lib/${triplet}`, `${root}/lib/${triplet}`].join(delimiter),
  };
}
