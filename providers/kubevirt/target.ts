import { resolve } from "node:path";
import { type Connection, inClusterConnection, kubeconfigConnection, runsInPod } from "../../src/kube/connection.ts";
import { fromFile, fromObject } from "../../src/provider/config.ts";
import type { Sources } from "../../src/provider/interface.ts";
import type { Document } from "../../src/support/decode.ts";
import { ConfigError } from "../../src/support/errors.ts";
import { type CloudConfig, parseCloudConfig } from "./cloud-config.ts";
import { type KubeVirtConfig, NAMESPACE, namespaceSetting } from "./config.ts";

/** The infra cluster, and the namespace in it that holds the VMs. */
export interface Target {
  connection: Connection;
  namespace: string;
}

// As the CSI driver, Cluster API, the cloud controller manager and Harvester's charts name them.
const USUAL_KEYS = ["kubeconfig", "value", "cloud-config", "cloud-provider-config", "credential", "config"];

export async function loadTarget(config: KubeVirtConfig, sources: Sources, pluginDeadlineMs?: number): Promise<Target> {
  const given = await readCloudConfigs(config, sources);
  const { kubeconfig, origin } = given.find((each) => each.kubeconfig) ?? {};
  let connection: Connection;
  if (kubeconfig && origin) {
    const document = "text" in kubeconfig ? { ...kubeconfig, origin } : await follow(kubeconfig.path, origin, sources);
    connection = kubeconfigConnection([document], undefined, pluginDeadlineMs);
  } else connection = podConnection(config, sources);

  const namespace = config.namespace ?? given.find((each) => each.namespace)?.namespace ?? connection.namespace?.trim();
  if (namespace === undefined || !NAMESPACE.test(namespace)) {
    throw new ConfigError(
      `Provider ${config.name} has no namespace, and its kubeconfig's context names none. ` +
        `Set ${namespaceSetting(config)} to the one that holds the VMs.`,
    );
  }
  return { connection, namespace };
}

/** The provider's own kubeconfig comes first, so that it wins over one that the cloud-config names. */
async function readCloudConfigs(
  { kubeconfig, secretRef, configFile, configMapRef }: KubeVirtConfig,
  sources: Sources,
): Promise<(CloudConfig & Pick<Document, "origin">)[]> {
  const documents = await Promise.all([
    kubeconfig ? fromFile(sources, kubeconfig) : secretRef && fromObject(sources, "Secret", secretRef, USUAL_KEYS),
    configFile
      ? fromFile(sources, configFile)
      : configMapRef && fromObject(sources, "ConfigMap", configMapRef, USUAL_KEYS),
  ]);
  return documents.flatMap((each) =>
    each ? { origin: each.origin, ...parseCloudConfig(each.text, each.origin.name) } : [],
  );
}

function podConnection({ name, byFlags }: KubeVirtConfig, sources: Sources): Connection {
  const problem = `Provider ${name} has no kubeconfig`;
  if (!runsInPod()) {
    const remedy = byFlags ? "Pass --kubevirt-kubeconfig FILE." : 'Set "kubeconfig" or "secretRef".';
    throw new ConfigError(`${problem} for the infra cluster, and this is not a pod. ${remedy}`);
  }
  if (sources.discovered?.mayReadFiles === false) {
    throw new ConfigError(`${problem}. This pod's token is not read for a config from another cluster.`);
  }
  return inClusterConnection();
}

/** The path is often one inside the cloud controller manager's own pod. */
async function follow(path: string, from: Document["origin"], sources: Sources): Promise<Document> {
  try {
    return await fromFile(sources, from.directory ? resolve(from.directory, path) : path);
  } catch (error) {
    if (!(error instanceof ConfigError)) throw error;
    throw new ConfigError(
      `${from.name}, key "kubeconfig": ${error.message} Or set the provider's "secretRef" or "kubeconfig", which wins.`,
    );
  }
}
