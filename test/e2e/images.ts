/** Builds the product's image from its Dockerfile, and the lab's own, on a base made of this machine's Node.js. */
import { cpSync, existsSync, mkdirSync, readFileSync, realpathSync, symlinkSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { findTool, REPO, run } from "../lab/process.ts";
import { buildDisktool, DEBIAN } from "./tools.ts";

export const BRIDGE_IMAGE = { repository: "localhost/node-lifecycle-bridge", tag: "e2e" };
/** The sandbox, the CSI node plugin and the database. */
export const LAB_IMAGE = "localhost/lab:e2e";

/** Prepares `scratch`, and gives the command that writes both images' archives into `output`. */
export async function imageBuild(scratch: string, output: string): Promise<string[]> {
  await makeBase(join(scratch, "base"));
  cpSync(await buildDisktool(), join(scratch, "lab/disktool"));
  cpSync(join(import.meta.dirname, "database-server.mjs"), join(scratch, "lab/database-server.mjs"));
  const npmCache = join(await npmSetting("cache"), "_cacache");
  for (const folder of [npmCache, output]) mkdirSync(folder, { recursive: true });
  const variables = {
    REPO,
    DEBIAN,
    SCRATCH: scratch,
    OUTPUT: output,
    NPM_CACHE: npmCache,
    BASE_IMAGE: [...readFileSync(join(REPO, "Dockerfile"), "utf8").matchAll(/^FROM (\S+)$/gm)].at(-1)![1],
    BRIDGE_IMAGE: `${BRIDGE_IMAGE.repository}:${BRIDGE_IMAGE.tag}`,
    LAB_IMAGE,
  };
  const assignments = Object.entries(variables).map(([name, value]) => `${name}=${value}`);
  return ["env", ...assignments, "sh", join(import.meta.dirname, "build-images.sh")];
}

const npmSetting = async (name: string) => (await run("npm", ["config", "get", name])).trim();

/** Stands in for the Dockerfile's base image, as no registry is asked: busybox, Node.js and npm. */
async function makeBase(root: string): Promise<void> {
  const copy = (from: string, to: string) => cpSync(realpathSync(from), join(root, to), { recursive: true });
  const busybox = ["bin", "usr/bin"].map((folder) => join(DEBIAN, folder, "busybox")).find(existsSync)!;
  copy(busybox, "usr/bin/busybox");
  symlinkSync("usr/bin", join(root, "bin"));
  for (const name of ["sh", "env", "mkdir", "ln", "chmod", "sleep", "id"]) {
    symlinkSync("busybox", join(root, "usr/bin", name));
  }

  copy(process.execPath, "usr/bin/node");
  const libraries = await run("ldd", [process.execPath], { env: { PATH: process.env["PATH"] } });
  for (const [, named, path] of libraries.matchAll(/^\s*(\S+ => )?(\/.*) \(0x/gm)) {
    // The loader has no name, and must be at its own path.
    copy(path!, named ? join("usr/lib", basename(path!)) : path!);
  }

  copy(dirname(dirname(realpathSync(findTool("npm")))), "usr/lib/node_modules/npm");
  symlinkSync("../lib/node_modules/npm/bin/npm-cli.js", join(root, "usr/bin/npm"));
  const bundles = [await npmSetting("cafile"), "/etc/ssl/certs/ca-certificates.crt"];
  copy(bundles.find(existsSync)!, "etc/ca.crt");
  for (const folder of ["root", "tmp"]) mkdirSync(join(root, folder));
  const npmrc = [`registry=${await npmSetting("registry")}`, "cafile=/etc/ca.crt", "prefer-offline=true"];
  writeFileSync(join(root, "root/.npmrc"), `${npmrc.join("\n")}\n`);
  // As in the real one, the Dockerfile's user has no entry.
  writeFileSync(join(root, "etc/passwd"), "root:x:0:0:root:/root:/bin/sh\n");
  writeFileSync(join(root, "etc/group"), "root:x:0:\n");
}
