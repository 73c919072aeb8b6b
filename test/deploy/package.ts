/** The ways in which the product leaves the checkout. Each gives a way to run `nodebridge`. */
import { chmodSync, cpSync, existsSync, mkdirSync, readFileSync, realpathSync, symlinkSync } from "node:fs";
import { delimiter, dirname, join, relative, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { expect } from "vitest";
import { Child, REPO, run } from "../lab/process.ts";

const NPM_ENV = {
  ...process.env,
  npm_config_prefer_offline: "true",
  npm_config_audit: "false",
  npm_config_update_notifier: "false",
};
const NOT_IN_A_CLONE = ["node_modules", ".tools", ".git", "dist"];
const PATHS = (process.env["PATH"] ?? "").split(delimiter);

/** `dist` has an SBOM, and the licence text of each package in it. */
export function expectLicenses(dist: string): void {
  const { bomFormat, components } = JSON.parse(readFileSync(join(dist, "sbom.cdx.json"), "utf8"));
  const texts = readFileSync(join(dist, "THIRD-PARTY-LICENSES.txt"), "utf8").split(/\n={80}\n\n/);
  expect(bomFormat).toBe("CycloneDX");
  const names = components.map(({ name }: any) => name);
  // Direct, scoped, indirect, and compiled into another package.
  expect(names).toEqual(expect.arrayContaining(["soap", "@kubernetes/client-node", "sax", "jsep"]));
  expect(names).not.toContain("vitest");
  expect(texts.map((text) => text.split("\n")[0])).toEqual(
    components.map(({ name, version, licenses }: any) => `${name} ${version} (${licenses[0].expression})`),
  );
  for (const text of texts) expect(text).toMatch(/permission/i);
}

function copyCheckout(to: string): string {
  cpSync(REPO, to, { recursive: true, filter: (path) => !NOT_IN_A_CLONE.includes(relative(REPO, path)) });
  return to;
}

/** Users may have an older Node.js than the tests run on, so an installed bin gets the oldest supported one at hand. */
async function oldestNode(): Promise<string> {
  const folders = PATHS.filter((folder) => existsSync(join(folder, "node")));
  const majors = await Promise.all(
    folders.map((folder) => run(join(folder, "node"), ["-p", "parseInt(process.versions.node)"])),
  );
  const oldest = Math.min(...majors.map(Number).filter((major) => major >= 20));
  return folders[majors.map(Number).indexOf(oldest)]!;
}

async function installGlobally(what: string, folder: string) {
  const prefix = join(folder, "prefix");
  await run("npm", ["install", "--global", `--prefix=${prefix}`, what], { cwd: folder, env: NPM_ENV });
  const env = { PATH: await oldestNode(), HOME: "/nonexistent" };
  return {
    root: join(prefix, "lib/node_modules/node-lifecycle-bridge"),
    start: (args: string[]) => new Child(join(prefix, "bin/nodebridge"), args, { env, cwd: folder }),
  };
}

export async function fromArchive(folder: string) {
  const cwd = copyCheckout(join(folder, "clone"));
  symlinkSync(join(REPO, "node_modules"), join(cwd, "node_modules"));
  const archive = (await run("npm", ["pack", "--silent"], { cwd, env: NPM_ENV })).trim();
  return installGlobally(join(cwd, archive), folder);
}

export async function fromGit(folder: string) {
  const cwd = copyCheckout(join(folder, "clone"));
  const settings = ["user.name=lab", "user.email=lab@example.invalid", "commit.gpgsign=false"].flatMap((each) => [
    "-c",
    each,
  ]);
  for (const args of [["init"], ["add", "."], ["commit", "--no-verify", "-m", "lab"]])
    await run("git", [...settings, ...args], { cwd });
  return installGlobally(`git+${pathToFileURL(cwd).href}`, folder);
}

/** Stands in for the base image. Another user may be unable to reach the tests' own Node.js, so it is copied. */
async function copyNode(root: string): Promise<string> {
  const node = realpathSync(process.execPath);
  const prefix = dirname(dirname(node));
  const libraries = [...(await run("ldd", [node])).matchAll(/=> (\S+)/g)].map((match) => resolve(match[1]!));
  for (const path of [node, ...libraries.filter((each) => each.startsWith(`${prefix}/`))]) {
    cpSync(realpathSync(path), join(root, "usr", relative(prefix, path)));
  }
  return join(root, "usr/bin");
}

/** Follows the Dockerfile with no container engine: each stage is a folder. An instruction that it lacks is an error. */
export async function fromDockerfile(folder: string) {
  const read = (name: string) => readFileSync(join(REPO, name), "utf8").split("\n");
  const context = read(".dockerignore").flatMap((line) => (line.startsWith("!") ? line.slice(1) : []));
  const image = { root: "", workdir: "/", path: "", uid: 0, gid: 0, entrypoint: "" };
  for (const line of read("Dockerfile").filter((each) => /^\w/.test(each))) {
    const [instruction, ...words] = line.split(" ");
    const here = (path: string) => join(image.root, resolve(image.workdir, path));
    if (instruction === "FROM") {
      Object.assign(image, { root: join(folder, words.includes("AS") ? words.at(-1)! : "final"), workdir: "/" });
    } else if (instruction === "WORKDIR") image.workdir = words[0]!;
    else if (instruction === "COPY") {
      const stage = words[0]!.startsWith("--from=") ? words.shift()!.slice("--from=".length) : undefined;
      const target = here(words.pop()!);
      mkdirSync(target, { recursive: true });
      for (const source of words) {
        if (!stage && !context.includes(source)) throw new Error(`.dockerignore leaves out ${source}`);
        const to = source.endsWith("/") ? target : join(target, source.split("/").at(-1)!);
        cpSync(join(stage ? join(folder, stage) : REPO, source), to, { recursive: true, verbatimSymlinks: true });
      }
    } else if (line.startsWith("RUN npm ci ")) {
      // The dearest step, and `npm run e2e` takes it in a real build.
      symlinkSync(join(REPO, "node_modules"), here("node_modules"));
    } else if (instruction === "RUN") await run("/bin/sh", ["-c", words.join(" ")], { cwd: here("."), env: NPM_ENV });
    else if (instruction === "ENV") image.path = here(/^PATH=(.*):\$PATH$/.exec(words[0]!)![1]!);
    else if (instruction === "USER") [image.uid, image.gid] = words[0]!.split(":").map(Number) as [number, number];
    else if (instruction === "ENTRYPOINT") [image.entrypoint] = JSON.parse(words.join(" "));
    else if (instruction !== "LABEL" && instruction !== "CMD") throw new Error(`Cannot follow: ${line}`);
  }

  const { root, path, uid, gid, entrypoint } = image;
  const isRoot = process.getuid?.() === 0;
  const node = isRoot ? await copyNode(root) : dirname(process.execPath);
  const empty = join(root, "empty");
  mkdirSync(empty);
  chmodSync(folder, 0o755);
  await run("chmod", ["-R", "a-w", root]);
  // Conda's OpenSSL looks for its config inside the checkout, which may be closed to that user.
  const env = { PATH: node, HOME: empty, TMPDIR: empty, OPENSSL_CONF: "/dev/null" };
  const options = { cwd: empty, env, ...(isRoot ? { uid, gid } : {}) };
  return { root: dirname(path), uid, start: (args: string[]) => new Child(join(path, entrypoint), args, options) };
}
