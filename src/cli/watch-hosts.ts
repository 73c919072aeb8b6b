/** `nodebridge watch-hosts`: the controller for KubeVirt's hosts. */
import { keepReloading } from "../config/reload.ts";
import type { HostsListener } from "../hosts/context.ts";
import { HostMetrics } from "../hosts/metrics.ts";
import { hostsReporter } from "../hosts/report.ts";
import { createProofSources, loadHostsSetup } from "../hosts/setup.ts";
import { HostWatcher } from "../hosts/watcher.ts";
import { KubeClient } from "../kube/client.ts";
import { EVENT_LIMITS, EventRecorder } from "../report/events.ts";
import { systemClock } from "../support/clock.ts";
import { EXIT, type ExitStatus } from "./exit.ts";
import type { Invocation } from "./flags.ts";
import { Daemon, type ServeFlags } from "./serve.ts";

export async function watchHosts({ flags, stop }: Invocation<ServeFlags>): Promise<ExitStatus> {
  const daemon = new Daemon(flags, stop);
  const { log, audit } = daemon;
  const setup = await loadHostsSetup(flags);
  const { config, client, connection } = setup;
  const { dryRun } = flags;
  const mode = dryRun ? "dryRun" : config.policy.mode;
  let watcher: HostWatcher;
  const metrics = new HostMetrics(flags.clusterName, () => (daemon.ready ? watcher : undefined));
  await daemon.serveHealth(() => metrics.page());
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
  await daemon.runUntilStopped(async () => {
    const sources = await daemon.throughOutages(() =>
      createProofSources(setup, log, (...call) => metrics.sourceCall(...call)),
    );
    for (const [key, source] of sources) void keepReloading(key, async () => source.reload?.(), log, stop);
    const ownHost = process.env["NODE_NAME"] || undefined;
    watcher = new HostWatcher({ ...config, client, sources, log, listener, ownHost, dryRun });
    await daemon.throughOutages(() => watcher.open());
    return watcher;
  }, events);
  client.close();
  return EXIT.done;
}
