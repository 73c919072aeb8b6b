/** `npm run simulate`. */
import { readFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import { parseArgs } from "node:util";
import { plural } from "../../src/support/text.ts";
import { Coverage, mustReachAll } from "./coverage.ts";
import { type History, historyOf } from "./history.ts";
import { hostsHistoryOf } from "./hosts/history.ts";
import { SAVED } from "./quick.ts";
import { run, shrink } from "./run.ts";
import { type Batch, outcomesOf } from "./workers.ts";

const USAGE = `Usage: npm run simulate -- [options]
  --histories N   how many to run (default 5000)
  --from SEED     the first seed (default 0)
  --quick         run CI's set instead
  --hosts         only histories with watch-hosts, whose seeds are a series of their own
  --jobs N        how many cores to use, or "all" (default 1)
  --bail          stop at the first violation
  --seed SEED     print one history's trace, shrunk if it fails
  --saved NAME    the same for a history of saved.json, with its own seed or --seed
  --replay FILE   the same for a history written as JSON`;
const MOST_SHOWN = 20;

function readOptions() {
  const [text, flag] = [{ type: "string" }, { type: "boolean" }] as const;
  const options = {
    histories: text,
    from: text,
    jobs: text,
    seed: text,
    saved: text,
    replay: text,
    quick: flag,
    bail: flag,
    hosts: flag,
  };
  try {
    const { values } = parseArgs({ options });
    const whole = (name: "histories" | "from" | "seed") => {
      if (!/^\d{1,9}$/.test(values[name] ?? "0")) throw new Error(`--${name} takes a whole number.`);
      return values[name] === undefined ? undefined : Number(values[name]);
    };
    const seed = whole("seed");
    if (values.saved && !SAVED[values.saved])
      throw new Error(`--saved takes one of: ${Object.keys(SAVED).join(", ")}.`);
    const given = values.replay ? JSON.parse(readFileSync(values.replay, "utf8")) : SAVED[values.saved ?? ""];
    const hosts = values.hosts === true;
    const generate = hosts ? hostsHistoryOf : historyOf;
    const one = given ? { ...given, seed: seed ?? given.seed } : seed === undefined ? undefined : generate(seed);
    const seeds = values.quick ? undefined : { from: whole("from") ?? 0, count: whole("histories") ?? 5000 };
    if (!/^(all|[1-9]\d{0,2})$/.test(values.jobs ?? "1")) throw new Error('--jobs takes 1 to 999, or "all".');
    const jobs = values.jobs === "all" ? availableParallelism() : Number(values.jobs ?? 1);
    return { one, batch: { seeds, hosts }, jobs, bail: values.bail === true };
  } catch (error) {
    console.error(`${(error as Error).message}\n${USAGE}`);
    return process.exit(2);
  }
}

async function runOne(history: History) {
  const { violation } = await run(history);
  const shown = violation ? await shrink(history, violation.rule) : history;
  console.log((await run(shown, true)).trace.join("\n"));
  console.log(`\n${JSON.stringify(shown)}\n`);
  return { count: 1, violations: violation ? 1 : 0 };
}

async function runAll(batch: Batch, jobs: number, bail: boolean) {
  const coverage = new Coverage(batch.hosts);
  let [count, violations, virtualMs] = [0, 0, 0];
  for await (const { replay, violation, reached, virtualMs: ms } of outcomesOf(batch, jobs)) {
    coverage.add(reached);
    virtualMs += ms;
    if (++count % 10_000 === 0) console.error(`${count} so far`);
    if (!violation) continue;
    if (++violations <= MOST_SHOWN) {
      console.log(`broken ${violation.rule}: ${violation.message}\n  npm run simulate -- ${replay}`);
    }
    if (bail) return { count, violations };
  }
  const { user, system } = process.cpuUsage();
  const cpuMs = (user + system) / 1000 / Math.max(1, count);
  console.log(coverage.table());
  console.log(`${(virtualMs / 3_600_000).toFixed(0)} hours simulated, at ${cpuMs.toFixed(1)} ms of CPU a history`);
  if (mustReachAll(batch) && coverage.missing().length > 0) {
    console.log(`Never reached: ${coverage.missing().join("; ")}`);
    process.exitCode = 1;
  }
  return { count, violations };
}

const { one, batch, jobs, bail } = readOptions();
const { count, violations } = one ? await runOne(one) : await runAll(batch, jobs, bail);
console.log(`${count} ${count === 1 ? "history" : "histories"}, ${plural(violations, "violation")}`);
if (violations > 0) process.exitCode = 1;
