import { createHash, randomUUID } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync } from "node:fs";
import { join } from "node:path";
import { REPO, run } from "./process.ts";

const FOLDER = join(REPO, ".tools/bin");

/** The path of the Go program in `source`, which is built once for each state of that folder. */
export async function buildGo(name: string, source: string): Promise<string> {
  const hash = createHash("sha256");
  for (const file of readdirSync(source).toSorted()) hash.update(file).update(readFileSync(join(source, file)));
  const program = join(FOLDER, `${name}-${hash.digest("hex").slice(0, 16)}`);
  if (existsSync(program)) return program;

  // The rename is atomic, so a test file that builds at the same time never runs half a program.
  const draft = `${program}.${randomUUID()}`;
  mkdirSync(FOLDER, { recursive: true });
  const env = { ...process.env, CGO_ENABLED: "0" };
  await run("go", ["build", "-buildvcs=false", "-ldflags=-s -w", "-o", draft, "."], { cwd: source, env });
  renameSync(draft, program);
  return program;
}
