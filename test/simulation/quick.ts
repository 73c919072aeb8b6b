/** The set that CI runs, and that `npm run mutate` holds against each removed guard. */
import { readFileSync } from "node:fs";
import { type History, historyOf } from "./history.ts";
import { hostsHistoryOf } from "./hosts/history.ts";

const QUICK_SEEDS = 700;
/** Any change to the product moves every delay, so one seed alone would soon miss its race. */
const SEEDS_OF_A_SAVED_HISTORY = 10;

export interface Trial {
  /** What to give `npm run simulate` to see it again. */
  replay: string;
  history: History;
}

const read = (path: string) => JSON.parse(readFileSync(new URL(path, import.meta.url), "utf8"));

/** Shrunk histories of past bugs and of races that chance seldom reaches. One with no race needs fewer `seeds`. */
export const SAVED: Record<string, History & { seeds?: number }> = {
  ...read("saved.json"),
  ...read("hosts/saved.json"),
};

/** Every twentieth seed gives a history with `watch-hosts` too. With `hostsOnly`, each gives only that. */
export function* seeded(from: number, count: number, hostsOnly = false): Generator<Trial> {
  for (let seed = from; seed < from + count; seed++) {
    if (!hostsOnly) yield { replay: `--seed ${seed}`, history: historyOf(seed) };
    if (hostsOnly || seed % 20 === 0) yield { replay: `--hosts --seed ${seed}`, history: hostsHistoryOf(seed) };
  }
}

export function* quickSet(): Generator<Trial> {
  for (const [name, { seeds = SEEDS_OF_A_SAVED_HISTORY, ...history }] of Object.entries(SAVED)) {
    for (let seed = history.seed; seed < history.seed + seeds; seed++) {
      yield { replay: `--saved ${name} --seed ${seed}`, history: { ...history, seed } };
    }
  }
  yield* seeded(0, QUICK_SEEDS);
}
