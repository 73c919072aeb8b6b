/** What `check` and `status` share when they are given a HostsConfig. */
import type { HostsContext } from "../hosts/context.ts";
import type { Host } from "../hosts/objects.ts";
import { coverageOf } from "../hosts/observe.ts";
import { because } from "../hosts/policy/reasons.ts";
import { createProofSources, type HostsSetup } from "../hosts/setup.ts";
import { HostWatcher } from "../hosts/watcher.ts";
import { type Cause, causeOf } from "../provider/interface.ts";
import { sleep } from "../support/clock.ts";
import { silentLog } from "../support/log.ts";
import type { Terminal } from "./terminal.ts";

/** Closing logs out of the BMCs, which allow few sessions. */
export async function withWatcher<T>(setup: HostsSetup, work: (watcher: HostWatcher) => Promise<T>): Promise<T> {
  const { config, client } = setup;
  const sources = await createProofSources(setup, silentLog);
  const watcher = new HostWatcher({ ...config, client, sources, log: silentLog, listener: {}, dryRun: true });
  try {
    await watcher.open();
    return await work(watcher);
  } finally {
    await watcher.close();
  }
}

/** A BMC is matched only to a host that is being heard, so this waits for one heartbeat of each. */
export async function surveyHosts(watcher: HostWatcher, terminal: Terminal): Promise<void> {
  const { cache, clock, sources } = watcher.context;
  if (![...sources.values()].some((source) => source.survey !== undefined)) return;
  const awaited = ({ name, ready }: Host): boolean => {
    const { state, quietForMs, limitMs } = cache.heartbeats.of(name);
    return ready && state === "undecided" && quietForMs < limitMs && clock.now() - since < 2 * limitMs;
  };
  const since = clock.now();
  terminal.progress("Listening for each host's kubelet, then asking its BMC...");
  while (cache.watched().some(awaited)) await sleep(clock, 100);
  await watcher.survey();
  terminal.progress(undefined);
}

export interface Provability {
  provable: boolean;
  /** The sources that could prove the host's death. */
  by: string[];
  /** Why each other one could not. */
  gaps: Cause[];
}

export function provabilityOf(context: HostsContext, host: Host): Provability {
  const coverage = coverageOf(context, host);
  const by = coverage.flatMap((each) => (each.provable ? [each.by] : []));
  const gaps = coverage.flatMap((each) => (each.provable ? [] : [causeOf(each)]));
  return { provable: by.length > 0, by, gaps: coverage.length > 0 ? gaps : [because.uncovered(host.name)] };
}

export const byName = (hosts: Host[]): Host[] => hosts.toSorted((a, b) => a.name.localeCompare(b.name));
