/** `nodebridge watch-hosts`: the controller for KubeVirt's hosts. */
import { once, setMaxListeners } from "node:events";
import { keepReloading } from "../config/reload.ts";
import type { HostsListener } from "../hosts/context.ts";
import { HostMetrics } from "../hosts/metrics.ts";
import { hostsReporter } from "../hosts/report.ts";
import { createProofSources, loadHostsSetup } from "../hosts/setup.ts";
import { HostWatcher } from "../hosts/watcher.ts";
import { probes } from "../http/health.ts";
import { KubeClient } from "../kube/client.ts";
import { EVENT_LIMITS, EventRecorder } from "../report/events.ts";
import { createLogger } from "../report/logger.ts";
import { systemClock } from "../support/clock.ts";
import { EXIT, type ExitStatus } from "./exit.ts";
import type { Invocation } from "./flags.ts";
import { EVENT_FLUSH_MS, startHealth, throughOutages } from "./serve.ts";
import { Interrupted } from "./stop.ts";

type Call = Invocation<{ metricsListen?: string; clusterName?: string; logLevel: string }>;

export async function watchHosts({ flags, stop }: Call): Promise<ExitStatus> {
  setMaxListeners(0, stop);
  const [log, audit] = [createLogger(flags.logLevel), createLogger("info")];
  const setup = await loadHostsSetup(flags);
  const { config, client, connection } = setup;
  const { dryRun } = flags;
  const mode = dryRun ? "dryRun" : config.policy.mode;
  let ready = false;
  let watcher: HostWatcher;
  const metrics = new HostMetrics(flags.clusterName, () => (ready ? watcher : undefined));
  await startHealth(flags, { ...probes(() => ready), "/metrics": () => metrics.page() }, log);
  log.info({ mode, server: connection.server, sources: Object.keys(config.sources) }, "starting");
  void keepReloading("kubeconfig", () => connection.reload(), log, stop);

  const guard = (): void => watcher.election.assertLeading();
  const eventClient = new KubeClient(connection, EVENT_LIMITS);
  const events = new EventRecorder({ client: eventClient, clock: systemClock, log, guard, claimUid: () => undefined });
  const reporter = hostsReporter(audit, log, mode, dryRun ? undefined : events);
  const listener: HostsListener = {
    ...reporter,
    acted(record) {
      metrics.acted(record);
      reporter.acted?.(record);
    },
  };
  try {
    const sources = await throughOutages(
      () => createProofSources(setup, log, (...call) => metrics.sourceCall(...call)),
      log,
      stop,
    );
    for (const [key, source] of sources) void keepReloading(key, async () => source.reload?.(), log, stop);
    const ownHost = process.env["NODE_NAME"] || undefined;
    watcher = new HostWatcher({ ...config, client, sources, log, listener, ownHost, dryRun });
    await throughOutages(() => watcher.open(), log, stop);
  } catch (error) {
    if (error instanceof Interrupted) return EXIT.done;
    throw error;
  }
  watcher.lead();
  ready = true;

  if (!stop.aborted) await once(stop, "abort");
  log.info({ signal: stop.reason }, "stopping");
  ready = false;
  await events.flush(EVENT_FLUSH_MS);
  await watcher.close();
  client.close();
  return EXIT.done;
}
