/** Runs a batch of histories, in this thread or shared out among several. */
import { EventEmitter, on } from "node:events";
import { isMainThread, parentPort, Worker, workerData } from "node:worker_threads";
import { quickSet, seeded } from "./quick.ts";
import { run } from "./run.ts";
import type { Violation } from "./universe.ts";

export interface Batch {
  /** Undefined for the quick set. */
  seeds?: { from: number; count: number };
  hosts: boolean;
}

interface Outcome {
  replay: string;
  violation: Violation | undefined;
  reached: string[];
  virtualMs: number;
}

/** Runs those that no other thread has. `taken` counts the histories that all of them have begun. */
async function* share({ seeds, hosts }: Batch, taken: Int32Array): AsyncGenerator<Outcome> {
  // Most errors are the model's own refusals, and their stacks are costly.
  Error.stackTraceLimit = 0;
  const trials = seeds
    ? seeded(seeds.from, seeds.count, hosts)
    : quickSet().filter(({ history }) => !hosts || history.setup.hosts);
  let [index, mine] = [0, Atomics.add(taken, 0, 1)];
  for (const { replay, history } of trials) {
    if (index++ !== mine) continue;
    yield { replay, ...(await run(history)) };
    mine = Atomics.add(taken, 0, 1);
  }
}

/** In the order in which they end. */
export async function* outcomesOf(batch: Batch, jobs: number): AsyncGenerator<Outcome> {
  const taken = new Int32Array(new SharedArrayBuffer(4));
  if (jobs === 1) return yield* share(batch, taken);
  const workers = Array.from(
    { length: jobs },
    () => new Worker(import.meta.filename, { workerData: { batch, taken } }),
  );
  const all = new EventEmitter();
  for (const worker of workers) worker.on("message", (outcome) => all.emit("message", outcome));
  try {
    for await (const [outcome] of on(all, "message")) {
      if (outcome) yield outcome;
      else if (--jobs === 0) return;
    }
  } finally {
    await Promise.all(workers.map((worker) => worker.terminate()));
  }
}

if (!isMainThread) {
  for await (const outcome of share(workerData.batch, workerData.taken)) parentPort!.postMessage(outcome);
  parentPort!.postMessage(undefined);
}
