/** From flags to a configuration and the clients that it is read with. Nothing here logs in to a provider. */
import { dirname, resolve } from "node:path";
import { type ProviderEntry, providerTypes } from "../../providers/index.ts";
import { KubeClient } from "../kube/client.ts";
import { inClusterConnection, runsInPod } from "../kube/connection.ts";
import type { Provider, ProviderContext, Sources } from "../provider/interface.ts";
import { systemClock } from "../support/clock.ts";
import { ConfigError } from "../support/errors.ts";
import type { Log } from "../support/log.ts";
import { discoverProviders } from "./discover.ts";
import { parseConfig } from "./file.ts";
import { findInstalled } from "./installed.ts";
import { type ClusterFlags, workloadConnection, type WorkloadConnection } from "./kubeconfig.ts";
import { type Config, defaultConfig } from "./schema.ts";
import { createSources, readTextFile } from "./sources.ts";
import { untrustedSources } from "./untrusted.ts";

export interface ConfigFlags extends ClusterFlags {
  config?: string;
  kubevirtKubeconfig?: string;
  kubevirtNamespace?: string;
  vsphereConfig?: string;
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
}

export type CallListener = (provider: string, ...call: Parameters<ProviderContext["onCall"]>) => void;

const PROVIDER_FLAGS = "--kubevirt-kubeconfig FILE --kubevirt-namespace NS, or --vsphere-config FILE";

/** Reads local files only. */
export async function loadSetup(flags: ConfigFlags): Promise<Setup> {
  const origin = flags.config;
  const config = origin === undefined ? defaultConfig() : parseConfig(await readTextFile(origin), origin);
  if (providersOfFlags(flags).length > 0 && config.providers.length > 0) {
    throw new ConfigError(`${origin} lists providers, and a flag names another. Keep one of the two.`);
  }
  const connection = await workloadConnection(flags, config.deadlines.workload);
  return {
    config,
    origin,
    connection,
    client: new KubeClient(connection, config.limits.workload, config.deadlines.workload),
  };
}

/** For an operator's commands: with no `--config`, the installed bridge's own applies. */
export async function withInstalled(setup: Setup, flags: ConfigFlags, node?: string): Promise<Setup> {
  if (flags.config !== undefined) return setup;
  const { config, origin } = await findInstalled(setup.client, node);
  const client = new KubeClient(setup.connection, setup.config.limits.workload, config.deadlines.workload);
  // Observe mode binds the installed controller, not a person who runs `recover` in its absence.
  return { ...setup, origin, client, config: { ...config, policy: { ...config.policy, mode: "recover" } } };
}

/** The providers of the flags, else of the config, else those whose config is found in the cluster. */
export async function planProviders(
  { config, origin, client, connection }: Setup,
  flags: ConfigFlags,
): Promise<ProviderPlan[]> {
  const home = runsInPod()
    ? new KubeClient(inClusterConnection(), config.limits.workload, config.deadlines.workload)
    : client;
  const given = createSources(home, flags.config === undefined ? process.cwd() : dirname(resolve(flags.config)));
  const found = untrustedSources(createSources(client, process.cwd()), connection.ownAccount);
  const ofConfig = flags.config === undefined ? { sources: found, foundIn: origin } : { sources: given };

  const flagged = providersOfFlags(flags);
  if (flagged.length > 0) {
    return flagged.map((own) => {
      const entry = asInstalled(own, config);
      // A flag for the namespace alone leaves the installed credentials in use, and does not vouch for them.
      return entry === own || hasCredentials(own) ? { entry, sources: given } : { entry, ...ofConfig };
    });
  }
  if (config.providers.length > 0) return config.providers.map((entry) => ({ entry, ...ofConfig }));
  const discovery = await discoverProviders(client, connection.ownAccount);
  if (discovery.found.length === 0) {
    const problem = "No provider is configured, and no vSphere, KubeVirt or Harvester config was found in the cluster.";
    throw new ConfigError([problem, ...discovery.notes, `Pass --config FILE, or ${PROVIDER_FLAGS}.`].join("\n"));
  }
  return discovery.found.map(({ keys, origin: foundIn }) => ({
    entry: entryOf(keys, (key) => `${foundIn}: ${key}`),
    sources: found,
    foundIn,
  }));
}

/** Flags replace the installed provider's credentials. Its name and its limits, such as `vmSelector`, stay. */
function asInstalled(flagged: ProviderEntry, { providers }: Config): ProviderEntry {
  const [installed, second] = providers.filter(({ type }) => type === flagged.type);
  if (!installed || second) return flagged;
  const { kubeconfig, configFile, namespace } = flagged as ProviderEntry & Record<string, unknown>;
  const credentials = hasCredentials(flagged)
    ? { kubeconfig, configFile, secretRef: undefined, configMapRef: undefined }
    : {};
  return { ...installed, ...credentials, ...(namespace === undefined ? {} : { namespace }) };
}

function hasCredentials(flagged: ProviderEntry): boolean {
  const { kubeconfig, configFile } = flagged as ProviderEntry & Record<string, unknown>;
  return (kubeconfig ?? configFile) !== undefined;
}

function providersOfFlags({ kubevirtKubeconfig, kubevirtNamespace, vsphereConfig }: ConfigFlags): ProviderEntry[] {
  const entries: ProviderEntry[] = [];
  if (kubevirtKubeconfig !== undefined || kubevirtNamespace !== undefined) {
    const kubeconfig = kubevirtKubeconfig && resolve(kubevirtKubeconfig);
    entries.push(entryOf({ type: "kubevirt", kubeconfig, namespace: kubevirtNamespace }, (key) => `--kubevirt-${key}`));
  }
  if (vsphereConfig !== undefined) {
    const configFile = vsphereConfig && resolve(vsphereConfig);
    entries.push(entryOf({ type: "vsphere", configFile }, () => "--vsphere-config"));
  }
  return entries;
}

function entryOf(keys: { type: string } & Record<string, unknown>, placeOf: (key: string) => string): ProviderEntry {
  const result = typeOf(keys.type).schema.safeParse({ name: keys.type, ...keys });
  if (result.success) return result.data;
  const [issue] = result.error.issues;
  throw new ConfigError(`${placeOf(String(issue?.path[0]))}: ${issue?.message}.`);
}

function typeOf(type: string): (typeof providerTypes)[string] {
  const found = providerTypes[type];
  if (!found) throw new ConfigError(`There is no provider type "${type}".`);
  return found;
}

/** Reads the provider's files and Secrets. It logs in only when it is first used. */
export async function createProvider(
  { entry, sources, foundIn }: ProviderPlan,
  { client, config }: Setup,
  log: Log,
  onCall?: CallListener,
): Promise<Provider> {
  try {
    return await typeOf(entry.type).create(entry, {
      clock: systemClock,
      log,
      sources,
      workload: client,
      limits: config.limits.provider,
      deadlineMs: config.deadlines.provider,
      onCall: (...call) => onCall?.(entry.name, ...call),
    });
  } catch (error) {
    if (!(error instanceof ConfigError) || foundIn === undefined) throw error;
    throw new ConfigError(
      `${error.message}\nThis provider was found in ${foundIn}. To give your own, pass ${PROVIDER_FLAGS}.`,
    );
  }
}
