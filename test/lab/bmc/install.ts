import { createHash, randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readFileSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { REPO, run } from "../process.ts";

const REQUIREMENTS = join(import.meta.dirname, "requirements.txt");

/** The folder that holds sushy-tools, which is installed once for each Python and each state of requirements.txt. */
export async function installSushy(): Promise<string> {
  const hash = createHash("sha256").update(readFileSync(REQUIREMENTS));
  hash.update(await run("python3", ["--version"]));
  const folder = join(REPO, ".tools/bin", `sushy-${hash.digest("hex").slice(0, 16)}`);
  if (existsSync(folder)) return folder;

  // The rename is atomic, so a test file that installs at the same time never finds half of it.
  const draft = `${folder}.${randomUUID()}`;
  mkdirSync(draft, { recursive: true });
  try {
    await run("python3", ["-m", "pip", "install", "--quiet", "--no-deps", "--target", draft, "-r", REQUIREMENTS]);
    renameSync(draft, folder);
  } catch (error) {
    rmSync(draft, { recursive: true, force: true });
    if (!existsSync(folder)) throw error;
  }
  return folder;
}
