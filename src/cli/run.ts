/** `nodebridge run`: the controller. */
import { Bridge } from "../bridge.ts";
import { type CallListener, createProvider, loadSetup, planProviders, type Setup } from "../config/load.ts";
import { keepReloading } from "../config/reload.ts";
import { parseAddress } from "../http/listen.ts";
import type { ApiServer } from "../http/server.ts";
import { KubeClient } from "../kube/client.ts";
import { watchPlugins } from "../kube/plugin.ts";
import { Metrics } from "../metrics/metrics.ts";
import type { Provider } from "../provider/interface.ts";
import type { NodeReporter } from "../controller/node-report.ts";
import { auditListener, joinListeners } from "../report/audit.ts";
import { eventsOf } from "../report/recorder.ts";
import { ConfigError } from "../support/errors.ts";
import type { Log } from "../support/log.ts";
import { EXIT, type ExitStatus } from "./exit.ts";
import type { Invocation } from "./flags.ts";
import { Daemon, type ServeFlags } from "./serve.ts";

interface RunFlags extends ServeFlags {
  listen?: string;
  tlsCertFile?: string;
  tlsKeyFile?: string;
}

type Flags = Invocation<RunFlags>["flags"];

export async function run({ flags, stop }: Invocation<RunFlags>): Promise<ExitStatus> {
  const daemon = new Daemon(flags, stop);
  const { log, audit } = daemon;
  const metrics = new Metrics(flags.clusterName, log);
  const { activity } = metrics;
  watchPlugins(log, (result) => activity.pluginRun(result));
  const setup = await loadSetup(flags);
  const { config, client, connection } = setup;
  const { policy, lease } = config;
  const mode = flags.dryRun ? "dryRun" : policy.mode;
  let bridge: Bridge;
  client.onCall((report) => activity.kubeCall(report));

  await daemon.serveHealth(() => metrics.page());
  const api = await startApi(flags, setup, () => (daemon.ready ? bridge.reporter : undefined), log, audit);
  log.info({ mode, server: connection.server }, "starting");
  void keepReloading("kubeconfig", () => connection.reload(), log, stop);
  if (api) void keepReloading("serving certificate", () => api.reload(), log, stop);

  const events = eventsOf(() => bridge, connection, log);
  await daemon.runUntilStopped(async () => {
    const onCall: CallListener = (...call) => activity.providerCall(...call);
    const providers = await daemon.throughOutages(() => createProviders(setup, flags, log, onCall));
    for (const each of providers) void keepReloading(`provider ${each.name}`, () => each.reload(), log, stop);
    const listener = joinListeners(auditListener(audit, log, mode), activity, ...(flags.dryRun ? [] : [events]));
    const ownNode = process.env["NODE_NAME"] || undefined;
    const uid = process.env["POD_UID"];
    const ownPod = ownNode && uid ? { uid, node: ownNode } : undefined;
    bridge = new Bridge({ client, providers, policy, lease, log, listener, ownNode, ownPod, dryRun: flags.dryRun });
    metrics.follow(bridge);
    await daemon.throughOutages(() => bridge.open("required"));
    return bridge;
  }, events);
  api?.close();
  client.close();
  return EXIT.done;
}

async function createProviders(setup: Setup, flags: Flags, log: Log, onCall?: CallListener): Promise<Provider[]> {
  const created = (await planProviders(setup, flags)).map(async (plan) => {
    const provider = await createProvider(plan, setup, log, onCall);
    log.info({ provider: provider.name, endpoints: provider.endpoints, foundIn: plan.foundIn }, "using a provider");
    return provider;
  });
  return Promise.all(created);
}

async function startApi(
  flags: Flags,
  { config, connection }: Setup,
  reporter: () => NodeReporter | undefined,
  log: Log,
  audit: Log,
): Promise<ApiServer | undefined> {
  const { tlsCertFile: certFile, tlsKeyFile: keyFile } = flags;
  const tls = certFile !== undefined && keyFile !== undefined ? { certFile, keyFile } : undefined;
  if ((certFile ?? keyFile) !== undefined && (!tls || flags.listen === undefined)) {
    throw new ConfigError("--tls-cert-file and --tls-key-file go together, with --listen. Pass all three.");
  }
  if (flags.listen === undefined) return undefined;
  const address = parseAddress(flags.listen, "--listen");
  const [{ serveApi }, { Routes }, { Authorizer }] = await Promise.all([
    import("../http/server.ts"),
    import("../http/routes.ts"),
    import("../http/auth.ts"),
  ]);
  // A client of its own, so that a flood of bad tokens can't delay a recovery.
  const limits = { concurrency: 8, requestsPerSecond: 100, burst: 300 };
  const authorizer = new Authorizer(new KubeClient(connection, limits, config.deadlines.workload));
  const routes = new Routes({ reporter, authorizer, audit });
  const api = await serveApi({ address, tls, log, handle: (request) => routes.handle(request) });
  log.info({ url: api.url }, "serving the API");
  return api;
}
