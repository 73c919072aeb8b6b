import { ConfigError, failAt } from "../../src/support/errors.ts";
import { assertConfigSize, isNull, readYaml, type YamlEntry } from "../../src/support/yaml.ts";
import { NAMESPACE } from "./config.ts";

/** The cloud controller manager's cloud-config. Harvester's is a plain kubeconfig. */
export interface CloudConfig {
  namespace?: string;
  kubeconfig?: { path: string } | { text: string };
}

// Keys that only the cloud controller manager reads. They show that the file is of the right kind.
const KNOWN_KEYS = ["kubeconfig", "namespace", "loadbalancer", "instances", "instancesv2", "infralabels", "zones"];

/** No error quotes the text, which may hold a credential. */
export function parseCloudConfig(text: string, origin: string): CloudConfig {
  assertConfigSize(text, origin);
  // Text copied from a web page brings no-break spaces with it.
  const cleaned = text.replaceAll("\u00a0", " ");
  const root = readYaml(cleaned, origin);
  const entries = root?.kind === "map" ? root.entries : [];
  const find = (name: string): YamlEntry[] => entries.filter(({ key }) => key.trim().toLowerCase() === name);
  if (["clusters", "contexts"].flatMap(find).length > 0) return { kubeconfig: { text: cleaned } };
  if (KNOWN_KEYS.flatMap(find).length === 0) {
    throw new ConfigError(
      `${origin} is neither a kubeconfig nor a KubeVirt cloud-config. ` +
        `Give a kubeconfig, or YAML with the keys "kubeconfig: FILE" and "namespace: NAME".`,
    );
  }

  function read(key: string): string | undefined {
    const [entry, second] = find(key);
    if (second) failAt(origin, second.line, `"${key}" is set twice. Keep one`);
    if (!entry || isNull(entry.value)) return undefined;
    if (entry.value.kind !== "scalar") failAt(origin, entry.line, `"${key}" must be text. Write "${key}: VALUE"`);
    return entry.value.text.trim() || undefined;
  }

  const namespace = read("namespace")?.toLowerCase();
  if (namespace && !NAMESPACE.test(namespace)) {
    const line = find("namespace")[0]?.line;
    failAt(origin, line, `"namespace" is not a namespace's name. Name the one that holds the VMs`);
  }
  const kubeconfig = read("kubeconfig");
  if (kubeconfig === undefined) return { namespace };
  // Early releases of the cloud controller manager held the kubeconfig itself here.
  return { namespace, kubeconfig: /[\n{]/.test(kubeconfig) ? { text: kubeconfig } : { path: kubeconfig } };
}
