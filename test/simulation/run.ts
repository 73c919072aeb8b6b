/** Runs one history, and shrinks one that fails. */
import { inflict, LASTING, pause } from "./faults.ts";
import { unmetGoal } from "./goals.ts";
import type { Fault, History } from "./history.ts";
import { unmetHostGoal } from "./hosts/goals.ts";
import { Dice } from "./kernel.ts";
import { NeverStuck } from "./never-stuck.ts";
import { AFTERMATH_MS, Universe } from "./universe.ts";

/** How long a fault that waits for the bridge's calls stays armed. */
const ARMED_MS = 25_000;
const STEP_AWAITED_MS = 100_000;
/** Longer than Kubernetes' own six minutes, so that whatever is still stuck then is stuck for good. */
const SETTLE_MS = 900_000;
/** Longer than `stuckAfter`, a boot, or the wait for NotReady's consequences. */
const QUIET_MS = 35_000;
const LONG_QUIET_MS = 300_000;
const CHECK_EVERY_MS = 5000;
const HINDRANCE = /^(api|infra|leader|staleWatch|lostWatch)/;

export async function run(history: History, traced = false) {
  const universe = new Universe(history, traced);
  // The product draws the jitter of its retries from here.
  const { random } = Math;
  const jitter = new Dice(history.seed, 3);
  Math.random = () => jitter.next();
  try {
    await injectFaults(universe, history.faults);
    await settle(universe, history);
    const { violation, reached, trace = [], kernel } = universe;
    return { violation, reached: [...reached], trace: [...trace], virtualMs: kernel.now };
  } finally {
    await universe.dispose();
    Math.random = random;
  }
}

function strike(universe: Universe, { kind, node: index, ms, pick }: Fault) {
  const { kernel, setup } = universe;
  const node = `node-${index % setup.nodes}`;
  const machine = universe.machines.findLast((each) => each.node === node)!;
  const line = universe.trace?.length ?? 0;
  universe.note(`FAULT ${kind} (${node}, ${ms / 1000} s)`);
  if (!inflict(universe, kind, { node, machine, ms, pick: (items) => items[pick % items.length] })) {
    return void universe.trace?.splice(line, 1);
  }
  universe.count(`fault: ${kind}`);
  if (!HINDRANCE.test(kind)) return;
  universe.hinderedAt = Math.min(universe.hinderedAt, kernel.now);
  universe.hinderedUntil = Math.max(
    universe.hinderedUntil,
    LASTING.includes(kind) ? Infinity : kernel.now + 2 * ms + AFTERMATH_MS,
  );
  universe.troubleUntil = Math.max(universe.troubleUntil, kernel.now + (kind.endsWith("Mute") ? 2 * ms : ms));
}

/** Runs until the last fault that passes has passed. */
async function injectFaults(universe: Universe, faults: Fault[]) {
  const { kernel, setup } = universe;
  const armed = new Map<Fault, number>();
  universe.served = (write) => {
    for (const [fault, left] of armed) {
      if (fault.step || (fault.writes !== undefined) !== write) continue;
      armed.set(fault, left - 1);
      if (left > 1) continue;
      armed.delete(fault);
      if (write && fault.kind === "leaderCrashes") universe.count("event: the leader crashed right after a write");
      strike(universe, fault);
    }
  };
  universe.stepBegan = (step) => {
    for (const fault of armed.keys()) {
      if (fault.step !== step) continue;
      armed.delete(fault);
      universe.forAWhile(fault.delay ?? 0, () => strike(universe, fault));
    }
  };
  for (const fault of faults) {
    const calls = fault.step ? 1 : (fault.writes ?? fault.reads);
    kernel.after(fault.at, () => (calls ? armed.set(fault, calls) : strike(universe, fault)));
  }

  const ends = faults.map(({ at, writes, reads }) => at + ((writes ?? reads) ? ARMED_MS : 0));
  await kernel.runUntil(Math.max(setup.installedAt ?? 0, 15_000, ...ends));
  for (const fault of armed.keys()) if (!fault.step) armed.delete(fault);
  const lastChance = kernel.now + STEP_AWAITED_MS;
  while (armed.size > 0 && !kernel.halted && kernel.now < lastChance)
    await kernel.runUntil(kernel.now + CHECK_EVERY_MS);
  armed.clear();
  do await kernel.runUntil(Math.max(kernel.now, Math.ceil(universe.troubleUntil)));
  while (!kernel.halted && kernel.now < universe.troubleUntil);
}

/** Runs until every goal is met and the writes have ceased, or until it is too late for that. */
async function settle(universe: Universe, history: History) {
  const { kernel, checks, setup } = universe;
  const calmAt = kernel.now;
  if (!kernel.halted) universe.note("the faults stop");
  universe.attacher.resync();
  if (setup.lastingHold === "outage") universe.infra.server.outage(3 * SETTLE_MS, "unreachable");
  if (setup.lastingHold === "pause") pause(universe, 3 * SETTLE_MS);

  const quietMs = history.seed % 51 === 0 ? LONG_QUIET_MS : QUIET_MS;
  // With both sides crawling and one throttling, a single step can take minutes.
  const slowdowns = new Set(history.faults.map(({ kind }) => kind).filter((kind) => /Crawls|Throttles/.test(kind)));
  const settleMs = slowdowns.size >= 3 ? 2 * SETTLE_MS : SETTLE_MS;
  const neverStuck = new NeverStuck(universe);
  let metSince = kernel.now;
  while (!kernel.halted) {
    await kernel.runUntil(kernel.now + CHECK_EVERY_MS);
    const silent = neverStuck.unmetGoal();
    const unmet = unmetHostGoal(universe) ?? unmetGoal(universe) ?? silent;
    // A forbidden write, or a detach reported as stuck, is tried every two minutes, so no long quiet can follow it.
    const retrying = checks.forbiddenAt > kernel.now - quietMs || neverStuck.reportsStuck("AwaitingDetach");
    const neededMs = retrying ? QUIET_MS : quietMs;
    if (unmet) metSince = kernel.now;
    else if (kernel.now - Math.max(metSince, checks.lastWriteAt) >= neededMs) break;
    if (kernel.now - calmAt > settleMs + quietMs)
      universe.violate(...(unmet ?? ["restless", "the writes never cease"]));
  }
}

/** Drops and simplifies parts of a failing history for as long as it still breaks the same rule. */
export async function shrink(history: History, rule: string): Promise<History> {
  for (const simpler of simplifications(history)) {
    // A change moves every later delay, so a race gets a few more seeds to show again.
    for (let seed = history.seed; seed < history.seed + 3; seed++) {
      if ((await run({ ...simpler, seed })).violation?.rule === rule) return shrink({ ...simpler, seed }, rule);
    }
  }
  return history;
}

function* simplifications(history: History): Generator<History> {
  const { setup, faults } = history;
  const omit = <T extends object>(object: T, key: string) =>
    Object.fromEntries(Object.entries(object).filter(([each]) => each !== key)) as T;
  for (const index of faults.keys()) yield { ...history, faults: faults.toSpliced(index, 1) };
  for (const key of Object.keys(setup)) {
    if (!["infra", "nodes", "volumes", "policy", "runStrategy", "hosts"].includes(key))
      yield { ...history, setup: omit(setup, key) };
  }
  for (const key of Object.keys(setup.policy))
    yield { ...history, setup: { ...setup, policy: omit(setup.policy, key) } };
  for (const key of ["only", "second", "basic"].filter((each) => setup.hosts?.[each]))
    yield { ...history, setup: { ...setup, hosts: omit(setup.hosts!, key) } };
  if (setup.volumes.length > 1) yield { ...history, setup: { ...setup, volumes: setup.volumes.slice(0, -1) } };
  if (setup.nodes > 2) yield { ...history, setup: { ...setup, nodes: 2 } };
}
