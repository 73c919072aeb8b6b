/** Shows that the tests can fail: removes each safety guard in a scratch copy, and expects a test to object. */
import { spawnSync } from "node:child_process";
import { cpSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { MUTATIONS } from "./mutations/index.ts";
import { HOST_HISTORIES, type Mutation } from "./mutations/mutation.ts";

const root = join(import.meta.dirname, "..");
const COPIED = [
  "src",
  "providers",
  "test",
  "scripts",
  "deploy",
  "docs",
  "package.json",
  "tsconfig.json",
  "vitest.config.ts",
];
const LONGEST_TEST_MS = 600_000;

/** The test's objection, or undefined if it passed. Throws if it failed in any other way. */
function objection(scratch: string, test: string | undefined): string | undefined {
  const isUnit = test !== undefined && test !== HOST_HISTORIES;
  const args = isUnit
    ? ["node_modules/vitest/vitest.mjs", "run", "--project=unit", "--bail=1", test]
    : ["test/simulation/main.ts", "--quick", "--bail", ...(test ? ["--hosts"] : [])];
  const env = { ...process.env, NO_COLOR: "1" };
  const result = spawnSync(process.execPath, args, { cwd: scratch, env, encoding: "utf8", timeout: LONGEST_TEST_MS });
  const output = result.stdout + result.stderr;
  const found = (isUnit ? /FAIL .*? > (.*)/ : /^broken (?!crash)(.*)/m).exec(output)?.[1];
  if (found || result.status === 0) return found;
  throw new Error(
    `${test ?? "The simulation"} failed without breaking a rule or an assertion:\n${output.slice(-2000)}`,
  );
}

function tryMutation(scratch: string, { edits, test }: Mutation): string | undefined {
  const originals = new Map(edits.map(({ file }) => [join(scratch, file), readFileSync(join(scratch, file), "utf8")]));
  try {
    for (const { file, find, put } of edits) {
      const parts = readFileSync(join(scratch, file), "utf8").split(find);
      if (parts.length !== 2) throw new Error(`${file} has this ${parts.length - 1} times, not once: ${find}`);
      writeFileSync(join(scratch, file), parts.join(put));
    }
    return objection(scratch, test);
  } finally {
    for (const [path, text] of originals) writeFileSync(path, text);
  }
}

const words = process.argv.slice(2);
const chosen = MUTATIONS.filter(({ name }) => words.length === 0 || words.some((word) => name.includes(word)));
if (chosen.length === 0) {
  console.error("Usage: npm run mutate -- [WORD...]\nIt tries the mutations whose name has one of the words, or all.");
  process.exit(2);
}

const scratch = mkdtempSync(join(tmpdir(), "nodebridge-mutate-"));
let caught = 0;
try {
  for (const path of COPIED) cpSync(join(root, path), join(scratch, path), { recursive: true });
  symlinkSync(join(root, "node_modules"), join(scratch, "node_modules"));
  for (const test of new Set(chosen.map((mutation) => mutation.test))) {
    const found = objection(scratch, test);
    if (found) throw new Error(`${test ?? "The simulation"} fails with no guard removed: ${found}`);
  }
  for (const mutation of chosen) {
    try {
      const found = tryMutation(scratch, mutation);
      if (found) caught++;
      console.log(`${found ? "caught  " : "SURVIVED"}  ${mutation.name}`);
      if (found) console.log(`          ${mutation.test ?? "simulation"}: ${found.slice(0, 140)}`);
    } catch (error) {
      console.log(`ERROR     ${mutation.name}\n${(error as Error).message}`);
    }
  }
} finally {
  rmSync(scratch, { recursive: true, force: true });
}
console.log(`${chosen.length} guards removed, ${caught} caught`);
if (caught < chosen.length) process.exitCode = 1;
