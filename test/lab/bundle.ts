import { mkdirSync, mkdtempSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { REPO, run } from "./process.ts";

const VARIABLE = "NODEBRIDGE_LAB_BUNDLE";

/** Builds the product into a folder of its own, so that runs side by side don't disturb each other. */
export async function buildBundle(): Promise<() => void> {
  mkdirSync(join(REPO, ".tools"), { recursive: true });
  const folder = mkdtempSync(join(REPO, ".tools/bundle-"));
  const path = join(folder, "nodebridge.js");
  try {
    await run(process.execPath, ["scripts/build.mjs", folder], { cwd: REPO });
    process.env[VARIABLE] = path;
  } catch (error) {
    // Only the tests that run the bridge should fail for this.
    process.env[`${VARIABLE}_ERROR`] = String(error);
  }
  return () => rmSync(folder, { recursive: true, force: true });
}

/** Builds an earlier release from this repository's history, with today's libraries. Gives its bundle. */
export async function buildRelease(commit: string, directory: string): Promise<string> {
  const tree = mkdtempSync(join(directory, `${commit}-`));
  const archive = join(tree, "source.tar");
  await run("git", ["archive", `--output=${archive}`, commit], { cwd: REPO });
  await run("tar", ["-xf", archive], { cwd: tree });
  symlinkSync(join(REPO, "node_modules"), join(tree, "node_modules"));
  await run(process.execPath, ["scripts/build.mjs"], { cwd: tree });
  return join(tree, "dist/nodebridge.js");
}

/** The bundle that `buildBundle` made for this run. */
export function bundlePath(): string {
  const path = process.env[VARIABLE];
  if (!path) throw new Error(process.env[`${VARIABLE}_ERROR`] ?? "Name this test file *.lab.test.ts to get a bundle.");
  return path;
}
