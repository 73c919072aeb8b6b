import { dirname, isAbsolute, join } from "node:path";
import { areFound } from "../../src/config/untrusted.ts";
import { type Connection, inClusterConnection, kubeconfigConnection, runsInPod } from "../../src/kube/connection.ts";
import type { KubeconfigText as Document } from "../../src/kube/kubeconfig.ts";
import type { Sources } from "../../src/provider/interface.ts";
import { ConfigError } from "../../src/support/errors.ts";
import { decodeText } from "../../src/support/text.ts";
import { parseCloudConfig } from "./cloud-config.ts";
import { type KubeVirtConfig, NAMESPACE } from "./config.ts";

/** The infra cluster, and the namespace in it that holds the VMs. */
export interface Target {
  connection: Connection;
  namespace: string;
}

// As the CSI driver, Cluster API, the cloud controller manager and Harvester's charts name them.
const USUAL_KEYS = ["kubeconfig", "value", "cloud-config", "cloud-provider-config", "credential", "config"];

export async function loadTarget(config: KubeVirtConfig, sources: Sources, pluginDeadlineMs?: number): Promise<Target> {
  const documents = await Promise.all([credentialsOf(config, sources), cloudConfigOf(config, sources)]);
  const given = documents
    .filter((document) => document !== undefined)
    .map(({ text, origin }) => ({ origin, ...parseCloudConfig(text, origin.name) }));
  const { kubeconfig, origin } = given.find((each) => each.kubeconfig) ?? {};

  let connection: Connection;
  if (kubeconfig && origin) {
    const document = "text" in kubeconfig ? { ...kubeconfig, origin } : await follow(kubeconfig.path, origin, sources);
    connection = kubeconfigConnection([document], undefined, pluginDeadlineMs);
  } else if (runsInPod()) {
    if (areFound(sources) && !sources.found.mayReadFiles) {
      throw new ConfigError(
        `Provider ${config.name} has no kubeconfig. This pod's token is not read for a config from another cluster.`,
      );
    }
    connection = inClusterConnection();
  } else {
    throw new ConfigError(
      `Provider ${config.name} has no kubeconfig for the infra cluster, and this is not a pod. ` +
        `Set "kubeconfig" or "secretRef".`,
    );
  }

  const namespace = config.namespace ?? given.find((each) => each.namespace)?.namespace ?? connection.namespace?.trim();
  if (namespace === undefined || !NAMESPACE.test(namespace)) {
    throw new ConfigError(
      `Provider ${config.name} has no namespace, and its kubeconfig's context names none. ` +
        `Set "namespace" to the one that holds the VMs.`,
    );
  }
  return { connection, namespace };
}

async function credentialsOf(
  { kubeconfig, secretRef }: KubeVirtConfig,
  sources: Sources,
): Promise<Document | undefined> {
  if (kubeconfig !== undefined) return file(kubeconfig, sources);
  if (!secretRef) return undefined;
  const { value, name } = pick("Secret", secretRef, await sources.secret(secretRef));
  return { text: decodeText(value), origin: { name, untrusted: areFound(sources) } };
}

async function cloudConfigOf(
  { configFile, configMapRef }: KubeVirtConfig,
  sources: Sources,
): Promise<Document | undefined> {
  if (configFile !== undefined) return file(configFile, sources);
  if (!configMapRef) return undefined;
  const { value, name } = pick("ConfigMap", configMapRef, await sources.configMap(configMapRef));
  return { text: decodeText(new TextEncoder().encode(value)), origin: { name, untrusted: areFound(sources) } };
}

async function file(path: string, sources: Sources): Promise<Document> {
  const read = await sources.file(path);
  return { text: read.text, origin: { name: read.path, directory: dirname(read.path) } };
}

/** The path is often one inside the cloud controller manager's own pod. */
async function follow(path: string, from: Document["origin"], sources: Sources): Promise<Document> {
  try {
    return await file(from.directory === undefined || isAbsolute(path) ? path : join(from.directory, path), sources);
  } catch (error) {
    if (!(error instanceof ConfigError)) throw error;
    throw new ConfigError(
      `${from.name}, key "kubeconfig": ${error.message} Or set the provider's "secretRef" or "kubeconfig", which wins.`,
    );
  }
}

function pick<T>(
  kind: string,
  ref: NonNullable<KubeVirtConfig["secretRef"]>,
  data: Record<string, T>,
): { value: T; name: string } {
  const what = `${kind} ${ref.namespace}/${ref.name}`;
  const entries = Object.entries(data);
  const named = (wanted: string): [string, T] | undefined =>
    entries.find(([key]) => key === wanted) ?? entries.find(([key]) => key.toLowerCase() === wanted.toLowerCase());
  const only = entries.length === 1 ? entries[0] : undefined;
  const found = ref.key === undefined ? (USUAL_KEYS.map(named).find(Boolean) ?? only) : named(ref.key);
  if (found) return { value: found[1], name: `${what}, key ${found[0]}` };
  const keys = Object.keys(data).join(", ") || "(it has none)";
  throw new ConfigError(`${what} has no key "${ref.key ?? USUAL_KEYS[0]}". Set "key" to one of: ${keys}.`);
}
