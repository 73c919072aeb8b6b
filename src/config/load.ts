/** From flags to a configuration and the clients that it is read with. Nothing here logs in to a provider. */
import { dirname, resolve } from "node:path";
import { providerTypes } from "../../providers/index.ts";
import { KubeClient } from "../kube/client.ts";
import { type Connection, inClusterConnection, runsInPod } from "../kube/connection.ts";
import type { Provider, ProviderContext, ProviderEntry, Sources } from "../provider/interface.ts";
import { systemClock } from "../support/clock.ts";
import { ConfigError } from "../support/errors.ts";
import type { Log } from "../support/log.ts";
import { anyOf } from "../support/text.ts";
import { discoverProviders } from "./discover.ts";
import { parseConfig } from "./file.ts";
import { findInstalled } from "./installed.ts";
import { type ClusterFlags, workloadConnection, type WorkloadConnection } from "./kubeconfig.ts";
import { FLAGS_HINT, providersOfFlags } from "./provider-flags.ts";
import { type Config, defaultConfig, entryOf, typeOf } from "./schema.ts";
import { createSources, discoveredSources, readTextFile } from "./sources.ts";

/** The providers' own flags arrive in the same object. */
export interface ConfigFlags extends ClusterFlags {
  config?: string;
}

export interface Setup {
  config: Config;
  /** The file or ConfigMap that `config` was read from. */
  origin: string | undefined;
  connection: WorkloadConnection;
  /** The workload cluster. */
  client: KubeClient;
}

/** A provider that has yet to be created. */
export interface ProviderPlan {
  entry: ProviderEntry;
  sources: Sources;
  /** Where its entry was found, if the operator did not give it. */
  foundIn?: string;
  byFlags?: boolean;
}

export type CallListener = (provider: string, ...call: Parameters<ProviderContext["onCall"]>) => void;

const clientOf = (connection: Connection, { limits, deadlines }: Config): KubeClient =>
  new KubeClient(connection, limits.workload, deadlines.workload);

const peeked = new WeakMap<ConfigFlags, string>();

/** Keeps the text for the next read, as `--config` may be a pipe. */
export async function peekConfig(flags: ConfigFlags, path: string): Promise<string> {
  const text = await configText(flags, path);
  peeked.set(flags, text);
  return text;
}

export async function configText(flags: ConfigFlags, path: string): Promise<string> {
  const text = peeked.get(flags) ?? (await readTextFile(path));
  peeked.delete(flags);
  return text;
}

/** Reads local files only. */
export async function loadSetup(flags: ConfigFlags): Promise<Setup> {
  const origin = flags.config;
  const config = origin === undefined ? defaultConfig() : parseConfig(await configText(flags, origin), origin);
  if (providersOfFlags(flags).length > 0 && config.providers.length > 0) {
    throw new ConfigError(`${origin} lists providers, and a flag names another. Keep one of the two.`);
  }
  const connection = await workloadConnection(flags, config.deadlines.workload);
  return { config, origin, connection, client: clientOf(connection, config) };
}

/** For an operator's commands: with no `--config`, the installed bridge's own applies. */
export async function withInstalled(setup: Setup, flags: ConfigFlags, node?: string): Promise<Setup> {
  if (flags.config !== undefined) return setup;
  const { config, origin } = await findInstalled(setup.client, node);
  const client = clientOf(setup.connection, { ...config, limits: setup.config.limits });
  // Observe mode binds the installed controller, not a person who runs `recover` in its absence.
  return { ...setup, origin, client, config: { ...config, policy: { ...config.policy, mode: "recover" } } };
}

/** The providers of the flags, else of the config, else those whose config is found in the cluster. */
export async function planProviders(
  { config, origin, client, connection }: Setup,
  flags: ConfigFlags,
): Promise<ProviderPlan[]> {
  const home = runsInPod() ? clientOf(inClusterConnection(), config) : client;
  const trusted = createSources(home, flags.config === undefined ? process.cwd() : dirname(resolve(flags.config)));
  const untrusted = discoveredSources(client, connection.ownAccount);
  const ofConfig = flags.config === undefined ? { sources: untrusted, foundIn: origin } : { sources: trusted };

  const flagged = providersOfFlags(flags, config.providers);
  if (flagged.length > 0) {
    // A flag for the namespace alone leaves the installed credentials in use, and does not make them trusted.
    return flagged.map(({ entry, inheritsSource }) => ({
      entry,
      byFlags: true,
      ...(inheritsSource ? ofConfig : { sources: trusted }),
    }));
  }
  if (config.providers.length > 0) return config.providers.map((entry) => ({ entry, ...ofConfig }));
  const discovery = await discoverProviders(client, connection.ownAccount);
  if (discovery.found.length === 0) {
    const names = anyOf(Object.values(providerTypes).flatMap((type) => type.names));
    const problem = `No provider is configured, and no ${names} config was found in the cluster.`;
    throw new ConfigError([problem, ...discovery.notes, `Pass --config FILE, or ${FLAGS_HINT}.`].join("\n"));
  }
  return discovery.found.map(({ keys, origin: foundIn }) => ({
    entry: entryOf(keys, (key) => `${foundIn}: ${key}`),
    sources: untrusted,
    foundIn,
  }));
}

/** Reads the provider's files and Secrets. It logs in only when it is first used. */
export async function createProvider(
  { entry, sources, foundIn, byFlags }: ProviderPlan,
  { client, config }: Setup,
  log: Log,
  onCall?: CallListener,
): Promise<Provider> {
  try {
    return await typeOf(entry).create(entry, {
      clock: systemClock,
      log,
      sources,
      byFlags,
      workload: client,
      limits: config.limits.provider,
      deadlineMs: config.deadlines.provider,
      onCall: (...call) => onCall?.(entry.name, ...call),
    });
  } catch (error) {
    if (!(error instanceof ConfigError) || foundIn === undefined) throw error;
    throw new ConfigError(
      `${error.message} This provider was found in ${foundIn}. To give your own, pass ${FLAGS_HINT}.`,
    );
  }
}
