/** What the commands that run until they are stopped share. */
import { once, setMaxListeners } from "node:events";
import { createHealthServer, type Pages, probes } from "../http/health.ts";
import { listen, parseAddress } from "../http/listen.ts";
import { isOutage } from "../kube/errors.ts";
import type { EventRecorder } from "../report/events.ts";
import { createLogger } from "../report/logger.ts";
import { sleep, systemClock } from "../support/clock.ts";
import type { Log } from "../support/log.ts";
import { backoffMs } from "../support/retry.ts";
import { Interrupted, unlessStopped } from "./stop.ts";

const EVENT_FLUSH_MS = 1000;

export interface ServeFlags {
  metricsListen?: string;
  clusterName?: string;
  logLevel: string;
}

interface Replica {
  lead(): void;
  close(): Promise<void>;
}

export class Daemon {
  readonly log: Log;
  /** Audit records are written at any `--log-level`. */
  readonly audit = createLogger("info");
  readonly #flags: ServeFlags;
  readonly #stop: AbortSignal;
  #ready = false;

  constructor(flags: ServeFlags, stop: AbortSignal) {
    setMaxListeners(0, stop);
    this.log = createLogger(flags.logLevel);
    this.#flags = flags;
    this.#stop = stop;
  }

  get ready(): boolean {
    return this.#ready;
  }

  async serveHealth(metrics: Pages[string]): Promise<void> {
    const { metricsListen } = this.#flags;
    if (metricsListen === undefined) return;
    const address = parseAddress(metricsListen, "--metrics-listen");
    const server = createHealthServer({ ...probes(() => this.#ready), "/metrics": metrics });
    this.log.info({ address: await listen(server, address, "--metrics-listen") }, "serving health");
  }

  /** The API server may be the very thing that is coming back up. */
  async throughOutages<T>(work: () => Promise<T>): Promise<T> {
    for (let failures = 1; ; failures++) {
      try {
        return await unlessStopped(work(), this.#stop);
      } catch (error) {
        if (!isOutage(error)) throw error;
        this.log.warn({ cause: error.message }, "cannot reach the cluster; trying again");
        await sleep(systemClock, backoffMs(failures, 500, 10_000), this.#stop);
      }
    }
  }

  /** Campaigns with the replica that `open` gives, until a signal comes. One that comes during `open` is no error. */
  async runUntilStopped(open: () => Promise<Replica>, events: EventRecorder): Promise<void> {
    const stop = this.#stop;
    let replica: Replica;
    try {
      replica = await open();
    } catch (error) {
      if (error instanceof Interrupted) return;
      throw error;
    }
    replica.lead();
    this.#ready = true;

    if (!stop.aborted) await once(stop, "abort");
    this.log.info({ signal: stop.reason }, "stopping");
    this.#ready = false;
    await events.flush(EVENT_FLUSH_MS);
    await replica.close();
  }
}
