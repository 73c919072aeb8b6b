/** `npm run simulate`. */
import { readFileSync } from "node:fs";
import { parseArgs } from "node:util";
import { plural } from "../../src/support/text.ts";
import { Coverage } from "./coverage.ts";
import { type History, historyOf } from "./history.ts";
import { hostsHistoryOf } from "./hosts/history.ts";
import { quickSet, SAVED, seeded, type Trial } from "./quick.ts";
import { run, shrink } from "./run.ts";

const USAGE = `Usage: npm run simulate -- [options]
  --histories N   how many to run (default 5000)
  --from SEED     the first seed (default 0)
  --quick         run CI's set instead
  --hosts         only histories with watch-hosts, whose seeds are a series of their own
  --bail          stop at the first violation
  --seed SEED     print one history's trace, shrunk if it fails
  --saved NAME    the same for a history of saved.json, with its own seed or --seed
  --replay FILE   the same for a history written as JSON`;
/** Fewer histories can't be expected to reach everything. */
const FULL_COVERAGE_FROM = 800;
const MOST_SHOWN = 20;

function readOptions() {
  const [text, flag] = [{ type: "string" }, { type: "boolean" }] as const;
  const options = {
    histories: text,
    from: text,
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
    const trials = values.quick
      ? quickSet().filter(({ history }) => !hosts || history.setup.hosts)
      : seeded(whole("from") ?? 0, whole("histories") ?? 5000, hosts);
    return { one, trials, bail: values.bail === true, hosts };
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

async function runAll(trials: Iterable<Trial>, bail: boolean, hosts: boolean) {
  const coverage = new Coverage(hosts);
  let [count, violations, virtualMs] = [0, 0, 0];
  for (const { replay, history } of trials) {
    const { violation, reached, virtualMs: ms } = await run(history);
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
  if (count >= FULL_COVERAGE_FROM && coverage.missing().length > 0) {
    console.log(`Never reached: ${coverage.missing().join("; ")}`);
    process.exitCode = 1;
  }
  return { count, violations };
}

const { one, trials, bail, hosts } = readOptions();
// Most errors are the model's own refusals, and their stacks are costly.
if (!one) Error.stackTraceLimit = 0;
const { count, violations } = one ? await runOne(one) : await runAll(trials, bail, hosts);
console.log(`${count} ${count === 1 ? "history" : "histories"}, ${plural(violations, "violation")}`);
if (violations > 0) process.exitCode = 1;
