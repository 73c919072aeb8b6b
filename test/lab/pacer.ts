import { cpus } from "node:os";
import type { KubeClient } from "../../src/kube/client.ts";
import { NAMESPACES } from "./cluster.ts";
import { sleep } from "./wait.ts";

/** Long enough for the last scenario's start to show as load. */
const SAMPLE_MS = 600;
const PROMPT_MS = 100;
const SPARE_CORES = 0.35;
/** So many may run on a machine that something else keeps full. */
const ALWAYS_ALLOWED = 3;

/**
 * Starts scenarios one at a time, and only while the machine and the API server have time to spare. An overload feeds
 * itself: bridges that time out lose their Leases and reconnect, and their scenarios stay while more arrive.
 */
export class Pacer {
  readonly #admin: KubeClient;
  #line: Promise<unknown> = Promise.resolve();
  #running = 0;

  constructor(admin: KubeClient) {
    this.#admin = admin;
  }

  async run(scenario: () => Promise<void>): Promise<void> {
    await (this.#line = this.#line.then(async () => {
      while (this.#running > 0 && !(await this.#hasRoom()));
      this.#running++;
    }));
    try {
      await scenario();
    } finally {
      this.#running--;
    }
  }

  async #hasRoom(): Promise<boolean> {
    const idleCores = await idleCoresOver(SAMPLE_MS);
    if (idleCores < SPARE_CORES && this.#running >= ALWAYS_ALLOWED) return false;
    const start = performance.now();
    await this.#admin.get(NAMESPACES, { name: "default" }).catch(() => {});
    return performance.now() - start < PROMPT_MS;
  }
}

async function idleCoresOver(ms: number): Promise<number> {
  const idleMs = () => cpus().reduce((sum, { times }) => sum + times.idle, 0);
  const [idleBefore, start] = [idleMs(), performance.now()];
  await sleep(ms);
  return (idleMs() - idleBefore) / (performance.now() - start);
}
