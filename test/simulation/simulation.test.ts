import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { expect, it } from "vitest";
import { MUTATIONS } from "../../scripts/mutations/index.ts";
import { mustReachAll } from "./coverage.ts";
import { historyOf } from "./history.ts";
import { run } from "./run.ts";

const root = new URL("../../", import.meta.url);

/** In a process of its own, where the product's modules run at full speed. */
function simulate(...args: string[]) {
  const main = fileURLToPath(new URL("test/simulation/main.ts", root));
  return new Promise<{ status: unknown; output: string }>((resolve) => {
    execFile(process.execPath, [main, ...args], (error, stdout, stderr) =>
      resolve({ status: error?.code ?? 0, output: stderr + stdout }),
    );
  });
}

it("breaks no rule in the quick set, which reaches every step and fault", { timeout: 600_000 }, async () => {
  const { status, output } = await simulate("--quick");
  expect(output.split("\n").filter((line) => /^(broken|Never reached|  npm run)/.test(line))).toEqual([]);
  expect(output).toMatch(/\n\d+ histories, 0 violations\n$/);
  expect(status).toBe(0);
});

it("expects every step and fault only of the quick set, and of a range too long to miss one by chance", () => {
  const range = (count: number, hosts = false) => mustReachAll({ seeds: { from: 0, count }, hosts });
  expect(mustReachAll({ hosts: false })).toBe(true);
  expect([range(5000), range(50_000), range(100_000)]).toEqual([false, false, true]);
  expect([range(800, true), range(5000, true)]).toEqual([false, true]);
});

it("replays a history exactly", async () => {
  for (const seed of [1, 2, 3, 4, 5, 6]) {
    const { trace } = await run(historyOf(seed), true);
    expect(trace.length).toBeGreaterThan(10);
    expect((await run(historyOf(seed), true)).trace).toEqual(trace);
  }
});

it("runs the same histories in several threads as in one", async () => {
  const report = async (jobs: string) =>
    (await simulate("--histories", "8", "--jobs", jobs)).output.replace(/[\d.]+ ms of CPU/, "");
  const [one, two] = await Promise.all([report("1"), report("2")]);
  expect(one).toMatch(/\n9 histories, 0 violations\n$/);
  expect(two).toBe(one);
});

it("refuses a bad option", async () => {
  expect(await simulate("--histories", "many")).toMatchObject({
    status: 2,
    output: expect.stringContaining("takes a whole number"),
  });
});

it.each(MUTATIONS)("finds the guard that `npm run mutate` removes for $name", ({ edits }) => {
  for (const { file, find } of edits) {
    expect(readFileSync(new URL(file, root), "utf8").split(find).length - 1, `${file}: ${find}`).toBe(1);
  }
});
