/** What the commands that run until they are stopped share. */
import { createHealthServer, type Pages } from "../http/health.ts";
import { listen, parseAddress } from "../http/listen.ts";
import { isOutage } from "../kube/errors.ts";
import { sleep, systemClock } from "../support/clock.ts";
import type { Log } from "../support/log.ts";
import { backoffMs } from "../support/retry.ts";
import { unlessStopped } from "./stop.ts";

export const EVENT_FLUSH_MS = 1000;

export async function startHealth(
  { metricsListen }: { metricsListen?: string },
  pages: Pages,
  log: Log,
): Promise<void> {
  if (metricsListen === undefined) return;
  const address = parseAddress(metricsListen, "--metrics-listen");
  log.info({ address: await listen(createHealthServer(pages), address, "--metrics-listen") }, "serving health");
}

/** The API server may be the very thing that is coming back up. */
export async function throughOutages<T>(work: () => Promise<T>, log: Log, stop: AbortSignal): Promise<T> {
  for (let failures = 1; ; failures++) {
    try {
      return await unlessStopped(work(), stop);
    } catch (error) {
      if (!isOutage(error)) throw error;
      log.warn({ cause: error.message }, "cannot reach the cluster; trying again");
      await sleep(systemClock, backoffMs(failures, 500, 10_000), stop);
    }
  }
}
